//! `--help`, the man pages and shell completions. All three come from the definitions in `args`.

use std::{fmt::Write, io, process::ExitCode};

use anyhow::Context;
use clap::CommandFactory;

use crate::{
    args::{Cli, CompletionsArgs, ManArgs},
    exit::{self, Result},
};

/// The headings of `--help`, with their commands. Each command of the first group is shown with an example.
const GROUPS: [(&str, &[&str]); 7] = [
    ("Start here", &["demo", "run", "serve", "log", "show", "verify"]),
    ("Look around", &["conversations", "ui", "tui", "search", "stats", "diff", "cat", "sessions", "history"]),
    ("Test", &["check", "replay", "import", "resend"]),
    ("Hand evidence over", &["head", "export", "sign", "anchor", "redact", "transfer", "record", "finalize"]),
    ("Keep the ledger", &["erase", "prune", "compact", "push", "pull"]),
    ("Agents and provtrail", &["add", "sources", "hook", "mcp"]),
    ("Set up", &["doctor", "trust", "ollama", "ca", "completions", "man"]),
];

/// Help text that one command has for a shared flag, as (command, flag, help).
const HELP_OVERRIDES: [(&str, &str, &str); 6] = [
    ("run", "listen", "Where to listen [default: a free port on 127.0.0.1]"),
    ("run", "quiet", "Print no summary"),
    ("run", "intercept", "Decrypt and record HTTPS to this host; * matches anything [default: well-known model APIs]"),
    ("ollama", "listen", "Where to listen [default: OLLAMA_HOST, else 127.0.0.1:11434]"),
    ("ollama", "upstream", "Another server to pass requests to, under /NAME. Write it as NAME=URL"),
    (
        "ollama",
        "ask_ollama",
        "Ask Ollama which weights and window it has loaded, and record the answer [default: true]",
    ),
];
const WITHOUT_SETTINGS: &[&str] = &["demo", "sign", "anchor", "redact", "hook", "trust", "completions", "man"];
const WITH_REVEAL: &[&str] = &[
    "serve", "run", "ollama", "log", "show", "search", "diff", "resend", "sessions", "history", "sources", "export",
    "ui", "tui", "mcp",
];
const WITH_PRICES: &[&str] = &[
    "serve",
    "run",
    "ollama",
    "log",
    "conversations",
    "show",
    "search",
    "stats",
    "diff",
    "check",
    "export",
    "ui",
    "tui",
    "mcp",
    "push",
];

/// Returns the command line with each command's own defaults in its help. A command hides the global flags that it does
/// not use, but still accepts them.
fn tailored() -> clap::Command {
    let mut command = Cli::command();
    for (name, flag, help) in HELP_OVERRIDES {
        command = command.mut_subcommand(name, |subcommand| {
            subcommand.mut_args(|arg| if arg.get_id() == flag { arg.help(help) } else { arg })
        });
    }
    let globals: Vec<clap::Arg> = command.get_arguments().filter(|flag| flag.is_global_set()).cloned().collect();
    command.mut_subcommands(|subcommand| {
        let name = subcommand.get_name().to_owned();
        let is_unused = |flag: &&clap::Arg| match flag.get_id().as_str() {
            "prices" => !WITH_PRICES.contains(&&*name),
            "reveal" => !WITH_REVEAL.contains(&&*name),
            _ => WITHOUT_SETTINGS.contains(&&*name),
        };
        subcommand.args(globals.iter().filter(is_unused).map(|flag| flag.clone().hide(true)))
    })
}

/// Returns the command line with its commands listed in groups, which clap cannot do by itself.
pub fn command() -> clap::Command {
    let command = tailored();
    let header = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut list = String::new();
    for (n, (heading, names)) in GROUPS.iter().enumerate() {
        let _ = writeln!(list, "{header}{heading}:{header:#}");
        for subcommand in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let _ = writeln!(
                list,
                "  {literal}{:<13}{literal:#} {}",
                subcommand.get_name(),
                subcommand.get_about().unwrap_or_default()
            );
            if n == 0
                && let Some(example) = examples(subcommand).first()
            {
                let _ = writeln!(list, "{:18}{example}", "");
            }
        }
        list.push('\n');
    }
    command.help_template(format!("{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{list}{header}Options:{header:#}\n{{options}}{{after-help}}"))
}

fn examples(command: &clap::Command) -> Vec<String> {
    command.get_after_help().unwrap_or_default().to_string().lines().skip(1).map(|line| line.trim().into()).collect()
}

pub fn completions(args: &CompletionsArgs) -> Result {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut tailored(), "tapstone", &mut script);
    exit::print(|out| out.write_all(&script))
}

pub fn man(args: &ManArgs) -> Result {
    let command = tailored().disable_help_subcommand(true);
    let Some(folder) = &args.folder else {
        return exit::print(|out| clap_mangen::Man::new(command).render(out));
    };
    let write = || -> io::Result<()> {
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder))
    };
    write().with_context(|| format!("cannot write the pages to {}; name another folder", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    /// Returns the words of each `tapstone ...` command in a line of shell.
    fn calls(line: &str) -> Vec<Vec<String>> {
        let words = shlex::split(line).unwrap_or_default();
        let commands = words.split(|word| ["|", "&&", "&", ">", ">>", "<"].contains(&&**word));
        commands.filter(|command| command.first().is_some_and(|first| first == "tapstone")).map(Into::into).collect()
    }

    #[test]
    fn every_command_is_in_one_group_and_has_an_example_that_parses() {
        let command = command();
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
            let name = subcommand.get_name();
            grouped.remove(grouped.iter().position(|listed| *listed == name).expect(name));
            assert!(examples(subcommand)[0].contains(&format!("tapstone {name}")));
            for call in examples(subcommand).iter().flat_map(|line| calls(line)) {
                command.clone().try_get_matches_from(call).unwrap();
            }
        }
        assert!(grouped.is_empty(), "{grouped:?}");
    }

    #[test]
    fn each_command_shows_its_own_defaults_and_flags_and_still_takes_the_global_ones() {
        let help = |name| command().try_get_matches_from(["tapstone", name, "--help"]).unwrap_err().to_string();
        assert!(help("serve").contains("11435") && !help("run").contains("11435") && !help("ollama").contains("11435"));
        assert!(help("stats").contains("--prices") && !help("verify").contains("--prices"));
        assert!(help("verify").contains("--ledger") && !help("sign").contains("--ledger"));
        let matches = command().try_get_matches_from(["tapstone", "man", "--ledger", "a"]).unwrap();
        assert_eq!(crate::setting_flags::given(&matches)["ledger"], ["a"]);
    }

    #[test]
    fn every_command_in_the_manual_parses() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let pages =
            fs::read_dir(root.join("docs")).unwrap().map(|page| page.unwrap().path()).chain([root.join("README.md")]);
        let text: String = pages.filter_map(|page| fs::read_to_string(page).ok()).collect();
        let blocks = text
            .split("```")
            .skip(1)
            .step_by(2)
            .filter(|block| ["sh", "yaml", "console"].iter().any(|kind| block.starts_with(kind)));
        let all: Vec<_> = blocks
            .flat_map(|block| {
                block.lines().filter_map(move |line| {
                    if block.starts_with("console") { line.strip_prefix("$ ") } else { Some(line) }
                })
            })
            .filter(|line| !line.contains("$("))
            .flat_map(|line| calls(line.trim().trim_start_matches("- run:")))
            .collect();
        assert!(all.len() > 40);
        for call in &all {
            command().try_get_matches_from(call).unwrap_or_else(|error| panic!("{call:?}: {error}"));
        }
    }
}
