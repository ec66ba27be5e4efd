//! One run: the proxy and the recorder joined, and what they tell the user.

use std::{io, sync::Arc};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tapstone_adapters::mask::{Headers, Masker};
use tapstone_config::{self as config, Settings};
use tapstone_proxy::{Limits, Origin, Scheme};
use tapstone_recorder::{Keep, Notice, Policy, Recorder, Rule, Stopped, Summary};
use tapstone_store::{Ledger, Recovered};

use super::{listener::Listener, printer::Printer, signals};
use crate::{exit::Result, text};

/// A connection has two sockets, and may spool both its bodies.
const FILES_PER_CONNECTION: u64 = 4;
const FILES_FOR_THE_LEDGER: u64 = 256;

pub struct Recording {
    pub listener: Listener,
    pub recorder: Recorder,
    pub proxy: tapstone_proxy::Options,
    /// For stderr.
    pub notes: Printer,
    pub exchanges: Option<Printer>,
}

impl Recording {
    /// Returns once the run's start is durable. Each exchange gets a line on `exchanges`.
    pub fn start(
        settings: &Settings,
        listener: Listener,
        upstreams: &[config::Upstream],
        exchanges: Option<Printer>,
    ) -> Result<Self> {
        let proxy = proxy_options(settings, &listener, upstreams);
        signals::survive_file_size_limit()?;
        let notes = Printer::start(io::stderr())?;
        let (to_notes, to_exchanges) = (notes.clone(), exchanges.clone());
        let notify = move |notice| match notice {
            Notice::Exchange(summary) => to_exchanges.iter().for_each(|printer| printer.print(line(&summary))),
            Notice::Recovered(recovered) => to_notes.print(text::noted(describe_recovery(&recovered))),
            Notice::Warning(message) => to_notes.print(text::noted(format_args!("warning: {message}"))),
        };
        let recorder = Recorder::start(Ledger::create(&settings.ledger)?, recorder_options(settings), notify)?;
        Ok(Self { listener, recorder, proxy, notes, exchanges })
    }

    /// Proxies until `stop` completes, then finishes writing and prints the totals and the anchor.
    pub fn until(mut self, stop: impl Future) -> Result<Stopped> {
        let Listener { runtime, socket, .. } = self.listener;
        let limits = &mut self.proxy.limits;
        limits.max_connections = limits.max_connections.min(connections_allowed());
        let served = runtime.block_on(tapstone_proxy::serve(socket, self.proxy, self.recorder.sink(), stop));
        runtime.shutdown_background();
        let stopped = self.recorder.stop();
        self.exchanges.iter().for_each(Printer::flush);
        if let Ok(stopped) = &stopped {
            self.notes.print(text::noted(describe_run(stopped)));
        }
        self.notes.flush();
        served?;
        Ok(stopped?)
    }
}

/// Raises the limit on open files as far as it goes, and leaves enough of it for the ledger.
fn connections_allowed() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS refuses a soft limit above 10240 on older systems, whatever the hard limit says.
    let mut higher =
        [maximum.unwrap_or(u64::MAX).min(1 << 20), 10240].into_iter().filter(|&files| Some(files) > current);
    let raised = higher.find(|&files| setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum }).is_ok());
    let files = raised.or(current).unwrap_or(1 << 20);
    ((files - FILES_FOR_THE_LEDGER.min(files / 2)) / FILES_PER_CONNECTION).max(1) as usize
}

fn proxy_options(settings: &Settings, listener: &Listener, upstreams: &[config::Upstream]) -> tapstone_proxy::Options {
    let upstream = |config::Upstream { name, address }: &config::Upstream| {
        let scheme = if address.https { Scheme::Https } else { Scheme::Http };
        tapstone_proxy::Upstream {
            mount: name.as_ref().map(|name| format!("/{name}")).unwrap_or_default(),
            origin: Arc::new(Origin { scheme, host: address.host.clone(), port: address.port }),
            prefix: address.prefix.clone(),
        }
    };
    let is_exposed = !listener.address.ip().to_canonical().is_loopback();
    let new_token = || format!("{}{}", tapstone_store::random_tag(), tapstone_store::random_tag());
    let machine = rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase();
    tapstone_proxy::Options {
        upstreams: upstreams.iter().map(upstream).collect(),
        limits: Limits {
            max_head: settings.max_head as usize,
            max_connections: settings.max_connections,
            head_timeout: settings.head_timeout,
            idle_timeout: settings.idle_timeout,
            grace: settings.stop_grace,
        },
        token: settings.proxy_token.clone().or_else(|| is_exposed.then(new_token)),
        allowed_hosts: settings.allow_hosts.iter().cloned().chain([machine]).collect(),
    }
}

fn recorder_options(settings: &Settings) -> tapstone_recorder::Options {
    let headers = match settings.headers {
        config::Headers::Masked => Headers::Masked,
        config::Headers::Exact => Headers::Exact,
        config::Headers::Names => Headers::Names,
    };
    let rule = |rule: &config::Retention| {
        Rule::new(&rule.host, &rule.path, if rule.keeps_content { Keep::Content } else { Keep::Digest })
    };
    tapstone_recorder::Options {
        policy: match settings.policy {
            config::Policy::FailOpen => Policy::FailOpen { max_stall: settings.max_stall },
            config::Policy::FailClosed => Policy::FailClosed,
        },
        masker: Masker::new(headers, &settings.mask),
        rules: settings.retention.iter().map(rule).collect(),
        max_body: settings.max_body,
        memory: settings.memory as usize,
        seal_at: settings.seal_at,
        session: settings.session.clone(),
    }
}

fn line(summary: &Summary) -> String {
    let origin = summary.origin.as_ref().map(ToString::to_string).unwrap_or_default();
    let line = text::ExchangeLine {
        id: summary.id,
        time: summary.began,
        status: summary.status,
        duration_micros: Some(summary.elapsed_micros),
        method: summary.method.as_deref(),
        url: &(origin + &summary.target),
        model: summary.model.as_deref(),
        tokens: (summary.input_tokens, summary.output_tokens),
        failure: summary.failure.as_deref(),
        is_open: false,
    };
    line.to_string()
}

pub fn describe_recovery(Recovered { run, gap_from, open_exchanges, torn_bytes }: &Recovered) -> String {
    format!(
        "run {} did not stop cleanly. Declared a gap from {}, ended {} and kept {}",
        text::short_id(*run),
        text::local_time(*gap_from),
        text::count(*open_exchanges as u64, "open exchange"),
        text::count(*torn_bytes, "torn byte"),
    )
}

fn describe_run(Stopped { head, totals }: &Stopped) -> String {
    let mut parts = vec![format!("recorded {}", text::count(totals.exchanges, "exchange"))];
    parts.extend((totals.failed > 0).then(|| format!("{} failed", totals.failed)));
    parts.extend((totals.gaps > 0).then(|| text::count(totals.gaps, "gap")));
    let (input, output) = (totals.input_tokens, totals.output_tokens);
    parts.extend((input > 0 || output > 0).then(|| format!("{input} tokens in, {output} out")));
    format!("{}. Anchor: {}", parts.join(", "), head.map_or("none".into(), |head| head.to_string()))
}
