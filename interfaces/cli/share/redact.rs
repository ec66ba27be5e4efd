//! `tapstone redact`.

use std::{ops::Range, path::PathBuf};

use tapstone_adapters::terminal;
use tapstone_export::Redaction;
use tapstone_supervisor::console;

use crate::exit::{self, Result};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    package: PathBuf,
    /// A new folder for the disclosure
    out: PathBuf,
    /// request or response, after ID: if the package has several; or sha256:HEX [default: the one artifact that holds the text]
    #[arg(long)]
    source: Option<String>,
    /// Mask this text, also where JSON escapes it or a stream splits it
    #[arg(long, group = "what", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    text: Vec<String>,
    /// Mask these bytes, counted from 0, without END itself
    #[arg(long, group = "what", value_name = "START:END", requires = "source", value_parser = range)]
    range: Vec<Range<u64>>,
    /// The byte to write in their place
    #[arg(long, value_name = "N", default_value_t = b'*')]
    mask_byte: u8,
}

fn range(typed: &str) -> std::result::Result<Range<u64>, &'static str> {
    let range = typed
        .split_once(':')
        .or(typed.split_once(".."))
        .and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.filter(|range| !range.is_empty()).ok_or("write two byte offsets, the smaller first, as in 10:24")
}

pub fn main(args: &Args) -> Result {
    let redaction = Redaction {
        source: args.source.clone(),
        ranges: args.range.clone(),
        texts: args.text.clone(),
        mask_byte: args.mask_byte,
    };
    let done = tapstone_export::redact(&args.package, &redaction, &args.out)?;
    let tokens = if done.masked_tokens { ", its token lists among them" } else { "" };
    console::note(format!("masked {} of {}{tokens}", terminal::count(done.masked_bytes, "byte"), done.source));
    console::note("the source's hash and the masked lengths stay visible, so a short secret can be guessed");
    exit::print(|out| writeln!(out, "{}", done.identity))
}
