//! `tapstone doctor`, which checks the setup and changes nothing.

mod front;
mod ledger;
mod shell;
mod state;
mod upstream;

use serde::Serialize;
use tapstone_adapters::terminal;
use tapstone_config::{Listen, Settings, Sources};

use self::state::CheckState;
use crate::{
    exit::{self, Result},
    setting_flags::{list, value},
};

#[derive(clap::Args)]
#[command(args = [
    value("listen", "ADDR", "Where tapstone listens [default: where `tapstone ollama` does, else 127.0.0.1:11435]"),
    list("upstream", "URL", "The server behind it [default: OLLAMA_HOST, else 127.0.0.1:11434]"),
])]
pub struct Args {
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    state: CheckState,
    detail: String,
}

pub fn main(settings: &Settings, sources: &Sources, args: &Args) -> Result {
    let (listen, upstreams, proxy, is_in_front) = match front::find(settings, sources) {
        Some(found) => (found.local_address(), found.upstreams(settings), front::check(&found, settings), true),
        None => {
            let listen = settings.listen.unwrap_or(Listen::DEFAULT).0;
            (
                listen,
                tapstone_supervisor::upstreams(settings, sources, listen)?,
                vec![upstream::check_listener(listen)],
                false,
            )
        }
    };
    let checks = [
        (
            "settings",
            Vec::from_iter(settings.files.iter().map(|file| (CheckState::Ok, format!("read from {}", file.display())))),
        ),
        ("upstream", upstream::check(&upstreams)?),
        ("proxy", proxy),
        ("shell", shell::check(sources, listen, is_in_front)),
        ("ledger", ledger::check(settings)),
    ];
    let findings = checks
        .into_iter()
        .flat_map(|(check, found)| found.into_iter().map(move |(state, detail)| Finding { check, state, detail }));
    let findings: Vec<Finding> = findings.collect();
    exit::verdict(findings.iter().all(|finding| finding.state != CheckState::Failed), |out| {
        findings.iter().try_for_each(|finding| match args.json {
            true => terminal::json(out, finding),
            false => writeln!(
                out,
                "{:<6}  {:<8}  {}",
                ["ok", "note", "FAILED"][finding.state as usize],
                finding.check,
                terminal::inline(&finding.detail)
            ),
        })
    })
}
