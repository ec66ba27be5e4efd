//! `/metrics` in Prometheus's text format, and `/healthz`.

use std::{collections::BTreeMap, convert::Infallible, io, net::TcpListener, sync::Arc, time::Duration};

use hyper::{Request, Response, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tapstone_analysis::{Exchange, WarningKind};
use tapstone_recorder::{Handle, Health};
use tokio::task::JoinSet;

use super::health::{TaskState, TaskStates};

const MAX_CONNECTIONS: usize = 64;
/// Clients choose the names of models, so later and longer ones than this share the label `other`.
const MAX_MODELS: usize = 50;
const MAX_LABEL_BYTES: usize = 100;

/// Counts of what the run's calls used and showed. Clones share the same counts.
#[derive(Clone, Default)]
pub(crate) struct CallMetrics(Arc<Mutex<CallCounts>>);

#[derive(Default)]
struct CallCounts {
    models: BTreeMap<String, ModelCounts>,
    warnings: BTreeMap<WarningKind, u64>,
    secrets: u64,
}

#[derive(Default)]
struct ModelCounts {
    calls: u64,
    input_tokens: u64,
    output_tokens: u64,
    waited_micros: u64,
}

impl CallMetrics {
    pub fn add(&self, exchange: &Exchange) {
        let mut counts = self.0.lock();
        for warning in &exchange.warnings {
            *counts.warnings.entry(*warning).or_default() += 1;
        }
        let Some(name) = exchange.model.as_deref().filter(|_| exchange.is_model_call()) else { return };
        let is_plain =
            name.len() <= MAX_LABEL_BYTES && name.chars().all(|it| it.is_ascii_graphic() && !"\"\\".contains(it));
        let has_label = is_plain && (counts.models.len() < MAX_MODELS || counts.models.contains_key(name));
        let model = counts.models.entry(if has_label { name } else { "other" }.into()).or_default();
        model.calls += 1;
        model.input_tokens = model.input_tokens.saturating_add(exchange.input_tokens.unwrap_or(0));
        model.output_tokens = model.output_tokens.saturating_add(exchange.output_tokens.unwrap_or(0));
        model.waited_micros = model.waited_micros.saturating_add(exchange.waited_micros.unwrap_or(0));
    }

    pub fn add_secrets(&self, count: u64) {
        self.0.lock().secrets += count;
    }

    fn text(&self) -> String {
        let counts = self.0.lock();
        let by_model = |name: &str, help: &str, value: fn(&ModelCounts) -> f64| {
            let line =
                |(model, counts): (&String, _)| format!("tapstone_{name}{{model=\"{model}\"}} {}\n", value(counts));
            declare(name, "counter", help) + &counts.models.iter().map(line).collect::<String>()
        };
        let mut text = by_model("model_calls_total", "Calls that have ended.", |it| it.calls as f64);
        text += &by_model("model_input_tokens_total", "As the servers declared them.", |it| it.input_tokens as f64);
        text += &by_model("model_output_tokens_total", "As the servers declared them.", |it| it.output_tokens as f64);
        text +=
            &by_model("model_waited_seconds_total", "Time in the server's queue.", |it| it.waited_micros as f64 / 1e6);
        text += &declare("warnings_total", "counter", "Calls with each warning.");
        for kind in WarningKind::ALL {
            text +=
                &format!("tapstone_warnings_total{{warning=\"{kind}\"}} {}\n", counts.warnings.get(kind).unwrap_or(&0));
        }
        text += &declare("secrets_sent_total", "counter", "Each secret in each request counts once.");
        text + &format!("tapstone_secrets_sent_total {}\n", counts.secrets)
    }
}

fn declare(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP tapstone_{name} {help}\n# TYPE tapstone_{name} {kind}\n")
}

pub(crate) fn start(listener: TcpListener, run: Handle, task_states: TaskStates, calls: CallMetrics) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    std::thread::Builder::new()
        .name("metrics".into())
        .spawn(move || runtime.block_on(serve(listener, run, task_states, calls)))
        .map(drop)
}

async fn serve(listener: tokio::net::TcpListener, run: Handle, task_states: TaskStates, calls: CallMetrics) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let run = run.clone();
        let task_states = task_states.clone();
        let calls = calls.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &run.health(), &task_states, &calls)))
        });
        connections.spawn(
            hyper::server::conn::http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(client), service),
        );
    }
}

fn answer<B>(request: &Request<B>, health: &Health, task_states: &TaskStates, calls: &CallMetrics) -> Response<String> {
    let (status, body) = match request.uri().path() {
        "/metrics" => (200, metrics(health, task_states) + &calls.text()),
        "/healthz" if health.is_disk_failing => (503, "the ledger cannot be written\n".into()),
        "/healthz" => match (task_states.first_in(TaskState::Dead), task_states.first_in(TaskState::Failing)) {
            (Some(task), _) => (503, format!("{task} has stopped; restart tapstone\n")),
            // A restart would not bring a store back, and would cut the traffic.
            (_, Some(task)) => (200, format!("recording, but {task} is failing\n")),
            _ => (200, "ok\n".into()),
        },
        _ => (404, "try /metrics or /healthz\n".into()),
    };
    Response::builder()
        .status(status)
        .header("content-type", "text/plain; version=0.0.4")
        .body(body)
        .unwrap_or_default()
}

fn metrics(health: &Health, task_states: &TaskStates) -> String {
    let totals = health.totals;
    let mut text = String::new();
    for (name, value, help) in [
        ("exchanges_total", totals.exchanges, "Exchanges that have ended and are durable."),
        ("failures_total", totals.failed, "Those of them that failed."),
        (
            "gaps_total",
            totals.gaps + health.recovered_gaps,
            "Gaps that this run has declared, also for runs that died.",
        ),
        ("input_tokens_total", totals.input_tokens, "As the servers declared them."),
        ("output_tokens_total", totals.output_tokens, "As the servers declared them."),
        ("queue_bytes", health.queue_bytes as u64, "Capture that waits for the recorder."),
        ("queue_limit_bytes", health.queue_limit as u64, "Past this, the policy applies."),
        ("disk_failing", health.is_disk_failing.into(), "1 while the ledger cannot be written."),
    ] {
        text += &format!(
            "{}tapstone_{name} {value}\n",
            declare(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)
        );
    }
    text += &declare("background_failing", "gauge", "1 while work beside the run is failing, or has stopped.");
    for (task, state) in task_states.all() {
        text += &format!("tapstone_background_failing{{work=\"{task}\"}} {}\n", u8::from(state != TaskState::Working));
    }
    text += &declare("commit_seconds", "histogram", "Writing and syncing one group of events.");
    for (bound, count) in Health::COMMIT_BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]).zip(health.commits) {
        text += &format!("tapstone_commit_seconds_bucket{{le=\"{bound}\"}} {count}\n");
    }
    let [.., count] = health.commits;
    let sum = health.commit_time.as_secs_f64();
    text + &format!("tapstone_commit_seconds_sum {sum}\ntapstone_commit_seconds_count {count}\n")
}
