//! The list of commands. Each command's own flags are beside its code.

use std::{ffi::OsString, path::PathBuf};

use clap::{Parser, Subcommand};

use crate::{agents, flags, inspect, maintain, run, setting_flags, setup, share, testing, verify};

/// A flight recorder for Ollama and other HTTP traffic
///
/// Point an application at tapstone. It changes nothing, keeps the exact bytes, and writes a ledger that anyone can
/// check later.
#[derive(Parser)]
#[command(
    version,
    args = setting_flags::global(),
    max_term_width = 110,
    after_help = "`tapstone help COMMAND` has its flags.\nExit status: 0 fine, 1 a failed check or operation, 2 wrong usage."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Show keys and passwords as they were sent, instead of masking them
    #[arg(long, global = true, display_order = 903)]
    pub reveal: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Record a scripted session into a temporary ledger, with no model or key
    #[command(after_help = "Example:\n  tapstone demo")]
    Demo,
    /// Record whatever you point at it, until Ctrl-C
    #[command(after_help = "Example:\n  tapstone serve\n  OLLAMA_HOST=127.0.0.1:11435 ollama run llama3.2")]
    #[command(args = setting_flags::service())]
    Serve,
    /// Record one command, with no change to it
    #[command(after_help = "Example:\n  tapstone run -- python app.py")]
    Run(Box<run::Args>),
    /// List the requests that were recorded, oldest first
    #[command(after_help = "Example:\n  tapstone log --since 2h --outcome failed")]
    Log(inspect::log::Args),
    /// List conversations by their first question, with turns, tokens, cost and tools
    #[command(after_help = "Example:\n  tapstone conversations --since today")]
    Conversations(inspect::conversations::Args),
    /// Show one request with its answer, or a whole conversation
    #[command(after_help = "Example:\n  tapstone show last\n  tapstone show --conversation last")]
    Show(inspect::show::Args),
    /// Check that nothing in a ledger was changed, and name what was
    #[command(after_help = "Example:\n  tapstone verify\n  tapstone verify --expect-file anchors.txt")]
    Verify(verify::Args),
    /// Run `ollama serve` behind tapstone, to record every local client
    #[command(after_help = "Example:\n  tapstone ollama")]
    #[command(args = setting_flags::service())]
    Ollama,
    /// Find text in prompts, answers and other bodies
    #[command(after_help = "Example:\n  tapstone search \"connection pool\" --since yesterday")]
    Search(inspect::search::Args),
    /// Watch and explore in your browser
    #[command(after_help = "Example:\n  tapstone ui")]
    Ui(inspect::ui::Args),
    /// Watch and explore in the terminal
    #[command(after_help = "Example:\n  tapstone tui")]
    Tui,
    /// Total the calls, failures, tokens and cost, with speeds
    #[command(after_help = "Example:\n  tapstone stats --by day")]
    Stats(inspect::stats::Args),
    /// Show what changed between two exchanges, or two sessions
    #[command(
        after_help = "Example:\n  tapstone diff last\n  tapstone diff last~1 last\n  tapstone diff --session before --session after"
    )]
    Diff(inspect::diff::Args),
    /// Fail a CI job unless the recorded calls keep to your limits
    #[command(after_help = "Example:\n  tapstone check --min-calls 1 --no-failures --no-gaps")]
    Check(testing::check::Args),
    /// Serve the recorded answers, with no model present
    #[command(after_help = "Example:\n  tapstone replay tests/recordings")]
    Replay(testing::replay::Args),
    /// Turn vcrpy cassettes and HAR files into recordings
    #[command(after_help = "Example:\n  tapstone import tests/cassettes --to tests/recordings")]
    Import(testing::import::Args),
    /// Send recorded model calls again, as a new session
    #[command(after_help = "Example:\n  tapstone resend --session before --model qwen3 --as after")]
    Resend(Box<testing::resend::Args>),
    /// List the runs, with their sessions and commands
    #[command(after_help = "Example:\n  tapstone sessions --since today")]
    Sessions(flags::Listing),
    /// Print the exact bytes of a request or response
    #[command(after_help = "Example:\n  tapstone cat last response | jq .")]
    Cat(inspect::cat::Args),
    /// Print the ledger's latest hash, to keep elsewhere as an anchor
    #[command(after_help = "Example:\n  tapstone head >> anchors.txt")]
    Head(share::head::Args),
    /// List what was exported, erased, transferred or handed in
    #[command(after_help = "Example:\n  tapstone history --since 7d")]
    History(flags::Listing),
    /// Write the ledger, or a part of it, in another format
    #[command(after_help = "Example:\n  tapstone export --format package --id last evidence")]
    Export(Box<share::export::Args>),
    /// Sign a package with your OpenSSH key
    #[command(after_help = "Example:\n  tapstone sign evidence --key ~/.ssh/id_ed25519")]
    Sign(share::sign::Args),
    /// Commit a package's hash to a Git repository, to date it
    #[command(after_help = "Example:\n  tapstone anchor evidence --git-repo ~/anchors")]
    Anchor(share::anchor::Args),
    /// Copy one body out of a package, with parts of it masked
    #[command(after_help = "Example:\n  tapstone redact evidence disclosure --text hunter2")]
    Redact(share::redact::Args),
    /// Hand a package over, with a signed offer and receipt
    #[command(subcommand, after_help = "Example:\n  tapstone transfer send evidence outbox --from lab --to auditor")]
    Transfer(share::transfer::Action),
    /// Add a file or a statement of your own to the ledger
    #[command(after_help = "Example:\n  tapstone record --file prompt.txt --operation prompt.approved")]
    Record(share::record::Args),
    /// Seal a range of records with a PROVENANCE manifest hash
    #[command(after_help = "Example:\n  tapstone finalize --records 1..250")]
    Finalize(share::finalize::Args),
    /// Delete content for good, and keep the record that it existed
    #[command(after_help = "Example:\n  tapstone erase --containing hunter2 --dry-run")]
    Erase(maintain::erase::Args),
    /// Erase old content, by age or by total size
    #[command(after_help = "Example:\n  tapstone prune --older-than 30d")]
    Prune(maintain::prune::Args),
    /// Note a source that you or an agent used, as provtrail does
    #[command(after_help = "Example:\n  tapstone add --url https://example.com/report --claim \"Sales rose\"")]
    Add(Box<agents::add::Args>),
    /// List those sources, and whether each was seen being fetched
    #[command(after_help = "Example:\n  tapstone sources --since today")]
    Sources(flags::Listing),
    /// Serve the ledger to an agent, over MCP on stdio
    #[command(after_help = "Example:\n  claude mcp add tapstone -- tapstone mcp")]
    Mcp(agents::mcp::Args),
    /// Tell Claude Code when it has named no source
    #[command(subcommand, after_help = "Example:\n  echo '{\"session_id\": \"abc\"}' | tapstone hook stop")]
    Hook(agents::hook::Event),
    /// Back the ledger up to S3 or a folder, and print its URL there
    #[command(after_help = "Example:\n  tapstone push s3://evidence/prod")]
    Push(maintain::push::Args),
    /// Copy, restore or repair a ledger from its backup
    #[command(after_help = "Example:\n  tapstone pull s3://evidence/prod copies")]
    Pull(maintain::pull::Args),
    /// Recover interrupted runs and compress the ledger now
    #[command(after_help = "Example:\n  tapstone compact")]
    Compact(maintain::compact::Args),
    /// Find the certificate that clients must trust for HTTPS recording
    #[command(
        after_help = "Example:\n  curl --cacert \"$(tapstone ca path)\" --proxy 127.0.0.1:11435 https://example.com"
    )]
    Ca(setup::ca::Args),
    /// Check Ollama, this shell's variables and the ledger
    #[command(after_help = "Example:\n  tapstone doctor")]
    Doctor(setup::doctor::Args),
    /// Allow the tapstone.toml in this folder to say where data goes and what is kept
    #[command(after_help = "Example:\n  tapstone trust")]
    Trust(setup::trust::Args),
    /// Print the completion script for a shell
    #[command(
        after_help = "Example:\n  tapstone completions bash > ~/.local/share/bash-completion/completions/tapstone"
    )]
    Completions(CompletionsArgs),
    /// Write the man pages
    #[command(after_help = "Example:\n  tapstone man ~/.local/share/man/man1")]
    Man(ManArgs),
    #[command(hide = true)]
    Fixture(testing::fixture::Args),
    #[command(hide = true)]
    Tethered {
        #[arg(required = true)]
        command: Vec<OsString>,
    },
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    pub(crate) shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write a page for each command into this folder [default: print the main page]
    pub(crate) folder: Option<PathBuf>,
}
