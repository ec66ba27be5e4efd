//! `tapstone ui`, and `--ui`.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use tapstone_config::{Listen, Settings};
use tapstone_supervisor::{console, platform::signals::stop_request};
use tapstone_viewer::Viewer;

use crate::{
    exit::{self, Result, usage},
    progress::Meter,
};

#[derive(clap::Args)]
pub struct Args {
    /// A ledger, bundle, package or proof [default: as --ledger]
    path: Option<PathBuf>,
    /// A loopback address [default: a free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let address = args.listen.map_or((Ipv4Addr::LOCALHOST, 0).into(), |listen| listen.0);
    if !address.ip().is_loopback() {
        return usage("the viewer listens only on loopback; from another machine, forward its port with `ssh -L`");
    }
    let viewer = Viewer::open(args.path.as_ref().unwrap_or(&settings.ledger), Meter::for_index())?;
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; leave --listen out for a free port"))?;
    let link = viewer.link(&listener)?;
    let stop = stop_request()?;
    console::note("open this link; whoever has it can read the record until you press Ctrl-C:");
    exit::print(|out| writeln!(out, "{link}"))?;
    viewer.serve(listener, stop)?;
    Ok(ExitCode::SUCCESS)
}

/// Starts the viewer on a thread of its own, so that catching up with a large ledger does not delay recording.
pub fn start_beside_recorder(ledger: &Path, recorder: SocketAddr) -> std::io::Result<()> {
    let ledger = ledger.to_owned();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let view = move || -> Result<()> {
        let viewer = Viewer::open(&ledger, drop)?.beside_recorder(recorder);
        console::note(format!("watch at {}", viewer.link(&listener)?));
        Ok(viewer.serve(listener, std::future::pending::<()>())?)
    };
    std::thread::Builder::new().name("viewer".into()).spawn(move || view().map_err(console::warn))?;
    Ok(())
}
