//! Advice for the mistakes that newcomers make, in place of clap's guess at a similar word.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Returns what the user probably meant. `command` is the first word after the program's name.
pub fn hint(error: &clap::Error, command: &str) -> Option<String> {
    let word = |kind| match error.get(kind) {
        Some(ContextValue::String(word)) => Some(word.as_str()),
        _ => None,
    };
    let wrong = match error.kind() {
        ErrorKind::InvalidSubcommand => word(ContextKind::InvalidSubcommand),
        ErrorKind::UnknownArgument => word(ContextKind::InvalidArg),
        _ => None,
    }?;
    let advice = match (command, wrong) {
        ("list" | "ls", _) => "`tapstone log` lists the exchanges, and `tapstone conversations` the conversations",
        ("start" | "proxy" | "listen", _) => {
            "`tapstone serve` records until Ctrl-C, and `tapstone run -- COMMAND` records one command"
        }
        ("delete" | "rm" | "remove", _) => "`tapstone erase` deletes content, and `tapstone prune` deletes old content",
        ("view" | "web" | "open", _) => "`tapstone ui` shows the ledger in a browser",
        ("serve" | "ollama" | "replay" | "ui" | "run", "--port" | "-p") => {
            "give the port with --listen, as in --listen :8080"
        }
        ("ollama", "serve") => "`tapstone ollama` starts Ollama's server by itself",
        ("ollama", _) if !wrong.starts_with('-') => {
            return Some(format!(
                "`tapstone ollama` starts Ollama's server, and takes none of its commands. To record one, write `tapstone run -- ollama {wrong}{}`",
                if wrong == "run" { " MODEL" } else { "" }
            ));
        }
        _ => return None,
    };
    Some(format!("there is no `{wrong}`; {advice}"))
}
