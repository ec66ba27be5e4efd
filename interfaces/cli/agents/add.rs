//! `tapstone add`.

use std::path::PathBuf;

use anyhow::bail;
use tapstone_adapters::terminal;
use tapstone_config::{Settings, Sources};
use tapstone_provtrail::{Content, Source};

use crate::{
    exit::{self, Result},
    open,
};

pub const SESSION_VARIABLE: &str = "CLAUDE_CODE_SESSION_ID";

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// A plain provtrail .jsonl file, or a ledger's folder [default: as --ledger]
    #[arg(value_name = "PATH")]
    target: Option<PathBuf>,
    /// Where the source came from
    #[arg(long)]
    url: Option<String>,
    /// A file with its content
    #[arg(long, value_name = "FILE")]
    content_file: Option<PathBuf>,
    /// Or its content as text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    content_text: Option<String>,
    /// url, search, scrape, file or manual [default: url]
    #[arg(long)]
    kind: Option<String>,
    /// What fetched it
    #[arg(long)]
    tool: Option<String>,
    /// The search that found it
    #[arg(long, allow_hyphen_values = true)]
    query: Option<String>,
    /// Its title
    #[arg(long, allow_hyphen_values = true)]
    title: Option<String>,
    /// The statement that rests on it
    #[arg(long, allow_hyphen_values = true)]
    claim: Option<String>,
    /// A short quotation
    #[arg(long, allow_hyphen_values = true)]
    snippet: Option<String>,
    /// An archived copy
    #[arg(long, value_name = "URL")]
    archived_url: Option<String>,
    /// Where its content is kept, from the provtrail file's folder
    #[arg(long)]
    path: Option<String>,
    /// The session [default: $CLAUDE_CODE_SESSION_ID]
    #[arg(long, value_name = "ID", alias = "session")]
    session_id: Option<String>,
}

pub fn main(settings: &Settings, sources: &Sources, args: Args) -> Result {
    let mut source = Source {
        content: match (args.content_file, args.content_text) {
            (Some(_), Some(_)) => bail!("give --content-file or --content-text, not both"),
            (file, text) => file.map(Content::File).or(text.map(|text| Content::Bytes(text.into()))),
        },
        source_url: args.url,
        kind: args.kind,
        tool: args.tool,
        query: args.query,
        title: args.title,
        claim: args.claim,
        snippet: args.snippet,
        archived_url: args.archived_url,
        path: args.path,
        session_id: args.session_id.or(sources.variable(SESSION_VARIABLE).map(Into::into)),
        ..Default::default()
    };
    let record = match open::provtrail_file(args.target.as_deref()) {
        Some(file) => file.add(&source)?,
        None => {
            source.session_id = source.session_id.or(settings.session.clone());
            tapstone_ingest::add_source(args.target.as_ref().unwrap_or(&settings.ledger), &source)?
        }
    };
    exit::print(|out| terminal::json(out, &record))
}
