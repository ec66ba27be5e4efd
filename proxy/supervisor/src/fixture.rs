//! `tapstone fixture`, which a test runner starts beside itself. `python/` and `javascript/` are its clients.
//!
//! The command prints one line of JSON with the variables to set. Then it answers each line on stdin with another line
//! until stdin closes, which also happens when the runner is killed.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read, Write},
    net::Ipv4Addr,
    path::PathBuf,
    process::{Command, ExitCode},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::{Value, json};
use tapstone_adapters::terminal;
use tapstone_config::{Settings, Sources};
use tapstone_replay::Folder;

use crate::{
    command::process_tree::ProcessTree,
    console::printer::Printer,
    error::{Result, failed},
    listener::Listener,
    replay::{ReplayEnvironment, ReplayHooks, folder::ReplayOptions},
};

const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
enum Order {
    /// The following requests belong to the test with this file and name, or to no one test.
    Enter {
        test: Option<(String, String)>,
    },
    Problems,
    Calls,
    Finish {
        passed: bool,
    },
    /// These are all the tests of some of the files under `project`.
    Tests {
        project: PathBuf,
        tests: BTreeMap<String, Vec<String>>,
    },
    Strays,
    Script {
        step: Value,
    },
    Drop {
        files: Vec<PathBuf>,
    },
}

pub fn serve(settings: &Settings, sources: &Sources, folder: &Folder, options: &ReplayOptions<'_>) -> Result {
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), settings, "No port is free")?;
    let printer = Printer::start(io::stderr())?;
    // This command is never started, and only collects the variables.
    let mut runner = Command::new("");
    let ReplayEnvironment { network, preload, bundles: _bundles } = ReplayEnvironment::prepare(
        settings,
        sources,
        &listener,
        &mut runner,
        options,
        ProcessTree::of_parent(),
        &printer,
    )?;
    let mut hooks = ReplayHooks::new(settings, &printer, false);
    hooks.prints_misses = false;
    let Listener { runtime, socket, .. } = listener;
    let forever = std::future::pending::<()>();
    runtime.spawn(tapstone_replay::serve(Some(Arc::new(network)), socket, folder.clone().into(), hooks, forever));

    let text_of = |word: &std::ffi::OsStr| word.to_string_lossy().into_owned();
    let variables = BTreeMap::from_iter(runner.get_envs().map(|(name, value)| (text_of(name), value.map(text_of))));
    say(&json!({"environment": variables, "preload": preload.path(), "drops_unused": options.drops_unused}))?;
    let mut line = String::new();
    while io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line)? > 0 {
        let order = serde_json::from_str(&std::mem::take(&mut line))
            .map_err(|error| failed(format!("the test runner's package is not of this tapstone's version: {error}")))?;
        let enters = matches!(order, Order::Enter { .. });
        let answer = runtime.block_on(carry_out(folder, order))?;
        printer.flush();
        say(&answer)?;
        if enters {
            folder.read_ahead();
        }
    }
    runtime.shutdown_background();
    Ok(ExitCode::SUCCESS)
}

async fn carry_out(folder: &Folder, order: Order) -> Result<Value> {
    let printable = |lines: &[String]| Vec::from_iter(lines.iter().map(|line| terminal::lines(line)));
    match order {
        Order::Enter { test } => folder.enter(test.as_ref().map(|(file, name)| (&**file, &**name))),
        Order::Problems => return Ok(printable(&folder.take_problems().await).into()),
        Order::Calls => return Ok(folder.calls().await.into()),
        Order::Finish { passed } => {
            let mut problems = folder.take_problems().await;
            let mut report = folder.finish(passed && problems.is_empty()).await;
            problems.extend(report.take_problems());
            return Ok(json!({
                "problems": printable(&problems),
                "warnings": printable(&report.warnings),
                "recorded": printable(&report.recorded),
                "moved": printable(&report.moved),
                "borrowed": serde_json::to_value(&report.borrowed)?,
                "replayed": report.replayed,
                "unchanged": report.unchanged,
                "missed": report.missed,
                "used": serde_json::to_value(&report.used)?,
                "unused": serde_json::to_value(&report.unused)?,
            }));
        }
        Order::Tests { project, tests } => folder.set_tests(project, tests),
        Order::Strays => return Ok(serde_json::to_value(folder.strays()?)?),
        // A wrong step fails only its test, so its problem is the answer.
        Order::Script { step } => {
            let step = serde_json::from_value(step).map_err(|error| error.to_string());
            return Ok(step.and_then(|step| folder.script(step)).err().into());
        }
        Order::Drop { files } => {
            for path in files {
                folder.remove(&path).map_err(|error| failed(format!("cannot delete {}: {error}", path.display())))?;
            }
        }
    }
    Ok(Value::Null)
}

fn say(answer: &Value) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{answer}")?;
    out.flush()
}
