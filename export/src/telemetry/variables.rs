//! The standard `OTEL_*` environment variables, as the specification of the OTLP exporter defines them.

use std::{path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;

use crate::{Error, error::refuse};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Variables {
    /// The whole URL for traces, if a variable names a collector.
    pub endpoint: Option<String>,
    /// Whether `OTEL_SDK_DISABLED` is true, or `OTEL_TRACES_EXPORTER` is set and lacks `otlp`.
    pub is_disabled: bool,
    /// Whether the variables ask for gRPC, whose port does not take OTLP over HTTP.
    pub wants_grpc: bool,
    pub headers: String,
    /// A file of extra root certificates to verify the collector with.
    pub certificate: Option<PathBuf>,
    pub timeout: Duration,
    pub service: String,
    pub resource: Vec<(String, String)>,
}

/// Parses comma-separated `NAME=VALUE` pairs with percent-encoded values. Returns `None` if `text` has another form.
pub(super) fn parse_pairs(text: &str) -> Option<Vec<(String, String)>> {
    let pair = |pair: &str| {
        let (name, value) = pair.split_once('=').filter(|(name, _)| !name.trim().is_empty())?;
        Some((name.trim().into(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()))
    };
    text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
}

impl Variables {
    /// Reads the variables through `variable`, which returns the value of a variable that is set and not empty.
    pub fn read<'a>(variable: impl Fn(&str) -> Option<&'a str>) -> Result<Self, Error> {
        let of_traces = |name: &str| variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"));
        let of_all = |name: &str| variable(&format!("OTEL_EXPORTER_OTLP_{name}"));
        let setting = |name: &str| of_traces(name).or(of_all(name));
        let Some(mut resource) = parse_pairs(variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default()) else {
            return refuse("OTEL_RESOURCE_ATTRIBUTES must be NAME=VALUE pairs with commas between them");
        };
        let Ok(millis) = setting("TIMEOUT").map(str::parse::<u32>).transpose() else {
            return refuse("OTEL_EXPORTER_OTLP_TIMEOUT must be a whole number of milliseconds, such as 10000");
        };
        let named_in_resource =
            resource.extract_if(.., |(name, _)| name == "service.name").last().map(|(_, name)| name);
        let exporters = variable("OTEL_TRACES_EXPORTER").unwrap_or("otlp").to_ascii_lowercase();
        let under_base = |base: &str| format!("{}/v1/traces", base.trim_end_matches('/'));
        Ok(Self {
            endpoint: of_traces("ENDPOINT").map(Into::into).or(of_all("ENDPOINT").map(under_base)),
            is_disabled: variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
                || !exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
            wants_grpc: setting("PROTOCOL").is_some_and(|protocol| protocol.eq_ignore_ascii_case("grpc")),
            headers: setting("HEADERS").unwrap_or_default().into(),
            certificate: setting("CERTIFICATE").map(Into::into),
            timeout: millis
                .filter(|millis| *millis > 0)
                .map_or(DEFAULT_TIMEOUT, |millis| Duration::from_millis(millis.into())),
            service: variable("OTEL_SERVICE_NAME").map(Into::into).or(named_in_resource).unwrap_or("tapstone".into()),
            resource,
        })
    }
}
