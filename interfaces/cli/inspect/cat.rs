//! `tapstone cat`.

use std::io::{self, IsTerminal, Write};

use tapstone_adapters::terminal;
use tapstone_analysis::{Detail, Direction, Outcome, Reader};
use tapstone_config::Settings;
use tapstone_core::event::Role;
use tapstone_supervisor::console;

use crate::{
    exit::{Result, usage},
    open::with_reader,
};

const MAX_TERMINAL_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// An id from `tapstone log` or `tapstone sessions`, the start of one, or `last`
    id: String,
    /// Left out when ID is a content id, sha256:HEX
    part: Option<Part>,
    /// The whole message as it crossed the socket, not only its body
    #[arg(long)]
    wire: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Request,
    Response,
    /// Of a run recorded with --capture-stdio
    Stdin,
    Stdout,
    Stderr,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    with_reader(settings, |reader, out| {
        if !io::stdout().is_terminal() {
            return write(reader, args, out);
        }
        let mut bytes = io::Cursor::new(vec![0; MAX_TERMINAL_BYTES].into_boxed_slice());
        let written = write(reader, args, &mut bytes);
        let bytes = &bytes.get_ref()[..bytes.position() as usize];
        let shown = terminal::lines(&String::from_utf8_lossy(bytes));
        writeln!(out, "{}", shown.trim_end_matches('\n'))?;
        out.flush()?;
        if bytes.len() == MAX_TERMINAL_BYTES || shown.as_bytes() != bytes {
            console::note("this was made fit for a terminal; redirect or pipe it for the exact bytes");
        }
        if bytes.len() == MAX_TERMINAL_BYTES { Ok(()) } else { written }
    })
}

fn write_standard_stream(reader: &mut Reader, run: &Detail, role: &Role, out: &mut dyn Write) -> Result<()> {
    anyhow::ensure!(
        reader.write_stream(run, role, out)?,
        "no standard stream was captured here; give the id of a `run --capture-stdio`, from `tapstone sessions`"
    );
    Ok(())
}

fn write(reader: &mut Reader, args: &Args, out: &mut dyn Write) -> Result<()> {
    let Some(part) = args.part else {
        let Ok(id) = args.id.parse() else { return usage("say which part: request or response") };
        return match reader.open_content_by_id(id) {
            Err(tapstone_analysis::Error::Missing(_)) => anyhow::bail!("the ledger holds no content with this id"),
            content => Ok(io::copy(&mut content?, out).map(drop)?),
        };
    };
    let entry = reader.find(&args.id)?;
    let detail = &reader.outline(&entry)?;
    anyhow::ensure!(!detail.was_erased_before_export(), "this content was erased before this copy was made");
    anyhow::ensure!(
        !entry.as_exchange().is_some_and(|exchange| exchange.in_store),
        "this content is in the store; `tapstone pull URL FOLDER` makes a copy that has it"
    );
    let direction = match part {
        Part::Request => Direction::Request,
        Part::Response => Direction::Response,
        Part::Stdin => return write_standard_stream(reader, detail, &Role::Stdin, out),
        Part::Stdout => return write_standard_stream(reader, detail, &Role::Stdout, out),
        Part::Stderr => return write_standard_stream(reader, detail, &Role::Stderr, out),
    };
    reader.write_message(detail, direction, args.wire, out)?;
    let Some(message) = reader.parts(detail, direction)? else { return Ok(()) };
    let unparsed = detail.message(direction).map_or(0, |message| message.unparsed);
    if args.wire && message.is_decoded {
        console::note("this was HTTP/2: the head and trailers are decoded fields, and the frames were not kept");
    }
    if args.wire && message.masked {
        console::note("header values were masked when this was recorded; `--headers exact` keeps them");
    }
    if args.wire && unparsed > 0 {
        console::note(format!(
            "{} that could not be parsed followed, and were not kept",
            terminal::count(unparsed, "byte")
        ));
    }
    let is_cut = detail.event(direction).is_some_and(|event| event.status != tapstone_core::Status::Recorded);
    if is_cut
        || message.is_unfinished
        || detail
            .entry
            .as_exchange()
            .is_some_and(|exchange| exchange.outcome == Outcome::Open && exchange.is_upgraded())
    {
        console::note(format!("this {} is not whole; these are the bytes that were seen", direction.word()));
    }
    Ok(())
}
