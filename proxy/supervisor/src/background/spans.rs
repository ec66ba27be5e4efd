//! Which collector gets a run's spans, by `--otlp` and OpenTelemetry's own variables.

use std::{io, net::SocketAddr, sync::Arc};

use tapstone_config::{Settings, Sources, read_text};
use tapstone_export::telemetry::{Collector, Dial, Stream, Variables};
use tapstone_relay::{Origin, Outbound, Scheme};

use crate::{
    Error, console,
    error::{Result, usage},
    options::{self, MAX_PEM_BYTES},
};

/// The value of `--otlp` that takes the collector from the variables.
const FROM_VARIABLES: &str = "env";
const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];

/// Turns spans on if OpenTelemetry's variables name a collector. `run` does not call this function, since there the
/// variables are meant for the command.
pub(crate) fn heed_variables(settings: &mut Settings, sources: &Sources) {
    if ENDPOINTS.iter().any(|name| sources.variable(name).is_some()) {
        settings.otlp.get_or_insert_with(|| FROM_VARIABLES.into());
    }
}

/// Returns the collector, and the name of our service.
pub(crate) fn collector(
    settings: &Settings,
    sources: &Sources,
    listener: SocketAddr,
) -> Result<Option<(Collector, String)>> {
    let Some(named) = &settings.otlp else { return Ok(None) };
    let wrong = |error: tapstone_export::Error| Error::Usage(error.to_string());
    let variables = Variables::read(|name| sources.variable(name)).map_err(wrong)?;
    if variables.is_disabled {
        console::note("no spans are sent, since OTEL_SDK_DISABLED or OTEL_TRACES_EXPORTER turns them off");
        return Ok(None);
    }
    let url = match &variables.endpoint {
        _ if named != FROM_VARIABLES => Collector::traces_url(named),
        None => return usage(format!("--otlp {FROM_VARIABLES} needs {} or {}", ENDPOINTS[0], ENDPOINTS[1])),
        Some(_) if variables.wants_grpc => {
            console::warn(
                "no spans are sent: OTEL_EXPORTER_OTLP_PROTOCOL asks for gRPC. Name the collector's HTTP port with --otlp",
            );
            return Ok(None);
        }
        Some(url) => url.clone(),
    };
    let mut trust = options::trust(settings)?;
    if let Some(path) = &variables.certificate {
        trust.add_pem(&read_text(path, MAX_PEM_BYTES)?, path).map_err(|error| Error::Usage(error.to_string()))?;
    }
    let collector = Collector::at(&url, &variables, || trust.client_config()).map_err(wrong)?;
    if named == FROM_VARIABLES {
        console::note(format!("sending spans to {}", collector.url()));
    }
    let outbound = Outbound::new(trust, options::parents(sources, listener)?, listener);
    Ok(Some((collector.with_dialer(dial(outbound)), variables.service)))
}

/// Connects as the proxy reaches a server: through the proxy of our environment, and trying addresses side by side.
fn dial(outbound: Outbound) -> Dial {
    let outbound = Arc::new(outbound);
    Box::new(move |host, port, is_https| {
        let outbound = outbound.clone();
        Box::pin(async move {
            let origin = Origin { scheme: Scheme::http_or_https(is_https), host, port };
            let stream = outbound.connect(&origin).await.map_err(|failure| io::Error::other(failure.to_string()))?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    })
}
