//! `tapstone ui`, and `--ui`.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use tapstone_adapters::terminal;
use tapstone_config::{Listen, Settings, host_pattern};
use tapstone_supervisor::{console, platform::signals::stop_request};
use tapstone_viewer::{Listener, NamedLinks, Rights, Viewer};

use crate::{
    exit::{self, Result, usage},
    progress::Meter,
};

const OTHERS: &str = "Other people";

/// These flags are not settings, so that opening the proxy to other machines never opens the viewer too.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("links").conflicts_with_all(["listen", "allow_remote"]))]
pub struct Args {
    /// A ledger, bundle, package or proof [default: as --ledger]
    path: Option<PathBuf>,
    /// Where to listen [default: a free port on loopback]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,
    /// Serve other machines, over TLS or behind a reverse proxy
    #[arg(long, help_heading = OTHERS)]
    allow_remote: bool,
    /// The name at which people reach the viewer or its reverse proxy; * matches anything
    #[arg(long, value_name = "NAME", requires = "allow_remote", value_parser = host_pattern, help_heading = OTHERS)]
    allow_host: Vec<String>,
    /// Serve TLS with this certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = OTHERS)]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = OTHERS)]
    tls_key: Option<PathBuf>,
    /// Print the end of a new link that lasts until it is revoked, and exit
    #[arg(long, value_name = "NAME", group = "links", help_heading = OTHERS)]
    add_link: Option<String>,
    /// Let the new link show only totals and charts
    #[arg(long, requires = "add_link", conflicts_with_all = ["revoke_link", "list_links"], help_heading = OTHERS)]
    totals_only: bool,
    /// End this link at once, and exit
    #[arg(long, value_name = "NAME", group = "links", help_heading = OTHERS)]
    revoke_link: Option<String>,
    /// List the lasting links, and exit
    #[arg(long, group = "links", help_heading = OTHERS)]
    list_links: bool,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let subject = args.path.as_ref().unwrap_or(&settings.ledger);
    let named = || settings.viewer_links.as_ref().map(|folder| NamedLinks::of(folder, subject)).transpose();
    if args.add_link.is_some() || args.revoke_link.is_some() || args.list_links {
        return manage_links(&named()?.context("there is no home folder to keep links in; set HOME")?, args);
    }
    let listener = listen(args)?;
    let viewer = Viewer::open(subject, Meter::for_index())?.with_named_links(named()?);
    let [link, for_totals] = [Rights::Everything, Rights::Totals].map(|rights| viewer.link(&listener, rights));
    let (link, for_totals) = (link?, for_totals?);
    let stop = stop_request()?;
    console::note("open this link; whoever has it can read the record until you press Ctrl-C:");
    exit::print(|out| writeln!(out, "{link}"))?;
    if args.allow_remote {
        console::note("this one shows only totals and charts:");
        exit::print(|out| writeln!(out, "{for_totals}"))?;
    }
    viewer.serve(listener, stop)?;
    Ok(ExitCode::SUCCESS)
}

fn listen(args: &Args) -> Result<Listener> {
    let address = args.listen.map_or((Ipv4Addr::LOCALHOST, 0).into(), |listen| listen.0);
    if !address.ip().is_loopback() && !args.allow_remote {
        return usage("the viewer listens only on loopback without --allow-remote; `ssh -L` also reaches it from afar");
    }
    if args.allow_remote && args.tls_cert.is_none() && args.allow_host.iter().all(|host| host.contains('*')) {
        return usage(
            "the viewer is never served in clear; add --tls-cert and --tls-key, or name its reverse proxy with --allow-host",
        );
    }
    let socket = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; leave --listen out for a free port"))?;
    if args.allow_remote {
        console::note(format!("listening on {}", socket.local_addr()?));
    }
    let listener = Listener::new(socket, args.allow_host.clone());
    Ok(match args.tls_cert.as_ref().zip(args.tls_key.as_ref()) {
        Some((chain, key)) => listener.with_tls(chain, key)?,
        None => listener,
    })
}

fn manage_links(links: &NamedLinks, args: &Args) -> Result {
    if let Some(name) = &args.add_link {
        let token = links.add(name, if args.totals_only { Rights::Totals } else { Rights::Everything })?;
        console::note("put this after the viewer's address, as in https://HOST/…/. It is not shown again:");
        exit::print(|out| writeln!(out, "/{token}/"))?;
    } else if let Some(name) = &args.revoke_link {
        links.revoke(name)?;
        console::note(format!("revoked the link {}", terminal::inline(name)));
    } else {
        for link in links.list()? {
            let shows = if link.rights == Rights::Totals { "totals only" } else { "everything " };
            let made = terminal::local_time(link.made);
            exit::print(|out| writeln!(out, "{made}  {shows}  {}", terminal::inline(&link.name)))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Starts the viewer on a thread of its own, so that catching up with a large ledger does not delay recording.
pub fn start_beside_recorder(ledger: &Path, recorder: SocketAddr) -> std::io::Result<()> {
    let ledger = ledger.to_owned();
    let listener = Listener::new(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, Vec::new());
    let view = move || -> Result<()> {
        let viewer = Viewer::open(&ledger, drop)?.beside_recorder(recorder);
        console::note(format!("watch at {}", viewer.link(&listener, Rights::Everything)?));
        Ok(viewer.serve(listener, std::future::pending::<()>())?)
    };
    std::thread::Builder::new().name("viewer".into()).spawn(move || view().map_err(console::warn))?;
    Ok(())
}
