//! Coding agents that would hand their calls to a background server.
//!
//! Such a server is either already running, and then goes around tapstone, or it outlives the run with a proxy that is
//! gone.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
    process::{Command, Stdio},
};

use crate::{
    console,
    error::{Result, usage},
    platform,
};

const NO_DAEMON: &str = "--no-daemon";
/// With one of these arguments, Codex either uses no background server or cannot do without it.
const CODEX_OTHER_USES: &[&str] = &[
    NO_DAEMON,
    "--remote",
    "--help",
    "-h",
    "--version",
    "-V",
    "exec",
    "e",
    "review",
    "agents",
    "queue",
    "remote-control",
    "app-server",
    "login",
    "logout",
    "mcp",
    "plugin",
    "features",
    "doctor",
    "update",
    "sandbox",
    "completion",
];
const CLAUDE_SWITCH: &str = "CLAUDE_CODE_DISABLE_AGENT_VIEW";
/// Programs that run the package or the program which their first plain argument names.
const LAUNCHERS: &[&str] = &["npx", "bunx", "pnpx", "env"];

/// Builds the command to run, which may differ from `words`. Each change is announced.
pub(crate) fn command(words: &[OsString]) -> Result<Command> {
    let (agent, place) = program_in(words);
    let (start, arguments) = words.split_at(place + 1);
    let build = || {
        let mut command = platform::command(&start[0]);
        command.args(&start[1..]);
        command
    };
    let has_any = |wanted: &[&str]| arguments.iter().any(|word| wanted.iter().any(|wanted| word == wanted));
    let mut command = build();
    match agent {
        "codex" if !has_any(CODEX_OTHER_USES) && has_flag(build(), NO_DAEMON) => {
            console::note("added --no-daemon, since Codex's background server would make its calls unrecorded");
            command.arg(NO_DAEMON);
        }
        "claude" | "claude-code" if has_any(&["--bg", "--background"]) => {
            return usage(
                "a background session of Claude Code would outlive tapstone. Leave --bg out, or start `tapstone serve \
                 --upstream https://api.anthropic.com` and point ANTHROPIC_BASE_URL at it",
            );
        }
        "claude" | "claude-code" if !has_any(&["-p", "--print"]) => {
            console::note(format!(
                "set {CLAUDE_SWITCH}=1, since Claude Code's background sessions would be unrecorded"
            ));
        }
        "ollama" if arguments.first().is_some_and(|word| word == "launch") => console::warn(
            "`ollama launch` saves OLLAMA_HOST in other programs' settings, and this run's port will close. \
             Start `tapstone ollama` instead, and run `ollama launch` by itself",
        ),
        _ => {}
    }
    // A script may start Claude Code too, and no other program reads this variable.
    command.args(arguments).env(CLAUDE_SWITCH, "1");
    Ok(command)
}

/// Returns the name of the program that `words` run, without its folder, scope or version, and its index in `words`.
fn program_in(words: &[OsString]) -> (&str, usize) {
    fn name(word: &OsStr) -> &str {
        let file = Path::new(word).file_name().and_then(OsStr::to_str).unwrap_or_default();
        file.split(['@', '.']).next().unwrap_or_default()
    }
    let is_plain = |word: &OsString| word.to_str().is_some_and(|word| !word.starts_with('-') && !word.contains('='));
    let launched = words.iter().skip(1).position(is_plain).filter(|_| LAUNCHERS.contains(&name(&words[0])));
    let place = launched.map_or(0, |place| place + 1);
    (name(&words[place]), place)
}

/// Returns whether the program's help lists `flag`. An older version would refuse to start with an unknown flag.
fn has_flag(mut program: Command, flag: &str) -> bool {
    let help = program.arg("--help").stdin(Stdio::null()).stderr(Stdio::null()).output();
    help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains(flag))
}
