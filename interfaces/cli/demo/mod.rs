//! `tapstone demo`: a scripted client and a scripted model, with the real proxy and recorder between them.

mod session;

use std::{
    io::{self, BufRead, BufReader, IsTerminal, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    process::ExitCode,
    sync::Arc,
    thread,
};

use anyhow::Context;
use clap::Parser;
use tapstone_adapters::terminal;
use tapstone_config::{Settings, Sources};
use tapstone_supervisor::serve;

use self::session::Call;
use crate::{
    args::{Cli, Command},
    confirm::confirm,
    exit::{self, Result},
    inspect,
};

const OPENING: &str = "\
This demo needs no model, key or network. The model and its two clients are scripted, and so are
their token counts. The proxy and the ledger are real, and the findings come from the recorded bytes.
";
const SHOWN: [&[&str]; 2] = [&["conversations"], &["search", "--secrets"]];
const NEXT: [(&str, &str); 5] = [
    ("show last", "the prompt that was cut"),
    ("show --conversation last~1", "the agent's turns and tools"),
    ("show --context last~1", "what fills its window"),
    ("verify", "check that nothing was changed"),
    ("ui", "all of it in a browser"),
];

pub fn main() -> Result {
    let folder =
        tempfile::Builder::new().prefix("tapstone-demo-").tempdir().context("cannot make a temporary folder")?.keep();
    let model = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let ledger = folder.to_string_lossy().into_owned();
    let flags = [("ledger", ledger.clone()), ("upstream", model.local_addr()?.to_string()), ("session", "demo".into())];
    // None of the user's settings apply, since they could push the demo somewhere or run an alert.
    let sources = Sources {
        flags: flags.map(|(name, value)| (name.into(), vec![value])).into(),
        working_folder: folder,
        ..Sources::default()
    };
    let settings = Settings::load(&sources)?;

    exit::print(|out| writeln!(out, "{OPENING}"))?;
    let calls = Arc::new(session::calls());
    let for_model = calls.clone();
    // If the model fails, the client's call does, and that error is reported.
    thread::spawn(move || for_model.iter().try_for_each(|call| answer(model.accept()?.0, call)));
    serve::record_client(&settings, &sources, move |proxy| calls.iter().try_for_each(|call| ask(proxy, call)))?;

    for words in SHOWN {
        exit::print(|out| writeln!(out, "\n$ tapstone {}", words.join(" ")))?;
        look(&settings, words)?;
    }
    exit::print(|out| {
        writeln!(
            out,
            "\nYour own ledger is untouched. Look further into the demo's, and delete its folder when you are done:\n"
        )?;
        let ledger = terminal::shell_word(&ledger);
        for (words, what) in NEXT {
            writeln!(out, "  tapstone --ledger {ledger} {words:<26}  # {what}")?;
        }
        writeln!(out, "\nThen record a program of your own: tapstone run -- python app.py")
    })?;
    if io::stdin().is_terminal() && io::stderr().is_terminal() && confirm("\nStart the viewer now?")? {
        return look(&settings, &["ui"]);
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs one of the commands that the demo shows.
fn look(settings: &Settings, words: &[&str]) -> Result {
    match Cli::try_parse_from(["tapstone"].iter().chain(words))?.command {
        Command::Conversations(args) => inspect::conversations::main(settings, &args),
        Command::Search(args) => inspect::search::main(settings, &args),
        Command::Ui(args) => inspect::ui::main(settings, &args),
        _ => exit::usage("the demo does not show that command"),
    }
}

fn ask(proxy: SocketAddr, call: &Call) -> io::Result<()> {
    let Call { path, app, request, .. } = call;
    let mut server = TcpStream::connect(proxy)?;
    let head = format!("POST {path} HTTP/1.1\r\nHost: {proxy}\r\nUser-Agent: {app}\r\nConnection: close");
    send(&mut server, &head, request)?;
    let mut answer = String::new();
    server.read_to_string(&mut answer)?;
    if answer.ends_with(&call.answer) {
        Ok(())
    } else {
        Err(io::Error::other(format!("the scripted model did not answer: {answer}")))
    }
}

fn answer(mut client: TcpStream, call: &Call) -> io::Result<()> {
    let mut request = BufReader::new(&client).take(2 * call.request.len() as u64 + 1000);
    request.by_ref().lines().find(|line| !line.as_ref().is_ok_and(|line| !line.is_empty())).transpose()?;
    request.read_exact(&mut vec![0; call.request.len()])?;
    thread::sleep(call.duration);
    send(&mut client, "HTTP/1.1 200 OK\r\nConnection: close", &call.answer)
}

fn send(peer: &mut TcpStream, head: &str, body: &str) -> io::Result<()> {
    let message = format!("{head}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    peer.write_all(message.as_bytes())
}
