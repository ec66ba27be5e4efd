//! `/metrics` in Prometheus's text format, and `/healthz`.

use std::{convert::Infallible, io, net::TcpListener, time::Duration};

use hyper::{Request, Response, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tapstone_recorder::{Handle, Health};
use tokio::task::JoinSet;

use super::health::{TaskState, TaskStates};

const MAX_CONNECTIONS: usize = 64;

pub(crate) fn start(listener: TcpListener, run: Handle, task_states: TaskStates) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    std::thread::Builder::new()
        .name("metrics".into())
        .spawn(move || runtime.block_on(serve(listener, run, task_states)))
        .map(drop)
}

async fn serve(listener: tokio::net::TcpListener, run: Handle, task_states: TaskStates) {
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
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &run.health(), &task_states)))
        });
        connections.spawn(
            hyper::server::conn::http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(client), service),
        );
    }
}

fn answer<B>(request: &Request<B>, health: &Health, task_states: &TaskStates) -> Response<String> {
    let (status, body) = match request.uri().path() {
        "/metrics" => (200, metrics(health, task_states)),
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
    let declare =
        |name: &str, kind: &str, help: &str| format!("# HELP tapstone_{name} {help}\n# TYPE tapstone_{name} {kind}\n");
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
