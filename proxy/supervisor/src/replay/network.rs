//! The servers that a command may reach under `run --replay`: its own, and the hosts that the user lets through.

use std::{collections::HashSet, net::SocketAddr, path::PathBuf};

use parking_lot::Mutex;
use tapstone_adapters::model::vendor_hosts;
use tapstone_config::{Settings, Sources, Upstream};
use tapstone_relay::{NoProxy, Origin, Outbound, ParentProxies};
use tapstone_replay::{Folder, Listing, Network};
use wildmatch::WildMatch;

use crate::{
    command::{environment, process_tree::ProcessTree, roots},
    console::printer::Printer,
    error::Result,
    options,
};

const MAX_WARNINGS: usize = 100;

pub(crate) struct CommandNetwork {
    passed: NoProxy,
    exempt: NoProxy,
    /// Hosts that `no_proxy` does not let through, since much that they serve runs a model or costs money.
    model_hosts: Vec<WildMatch>,
    default_hosts: Vec<String>,
    /// Where base URLs lead. There are none unless requests are being recorded.
    upstreams: Vec<Upstream>,
    processes: ProcessTree,
    outbound: Outbound,
    reporter: NetworkReporter,
}

pub(crate) struct NetworkReporter {
    printer: Printer,
    is_verbose: bool,
    /// The settings file of the folder that is being recorded into, if any.
    settings_file: Option<PathBuf>,
    warned: Mutex<HashSet<String>>,
}

impl CommandNetwork {
    pub fn new(
        settings: &Settings,
        sources: &Sources,
        us: SocketAddr,
        passed: &[String],
        upstreams: Option<Vec<Upstream>>,
        processes: ProcessTree,
        reporter: NetworkReporter,
    ) -> Result<Self> {
        let mut trust = options::trust(settings)?;
        roots::share(&mut trust, sources);
        // While nothing leaves this machine, a broken proxy variable is no obstacle.
        let parents = if passed.is_empty() && upstreams.is_none() {
            ParentProxies::new("", "", "")
        } else {
            options::parents(sources, us)?
        };
        let intercepted = settings.intercept.iter().flatten().cloned();
        Ok(Self {
            passed: NoProxy::new(&passed.join(",")),
            exempt: NoProxy::new(&options::no_proxy(sources)),
            model_hosts: intercepted.chain(vendor_hosts()).map(|host| WildMatch::new(&host)).collect(),
            default_hosts: environment::default_hosts(sources),
            upstreams: upstreams.unwrap_or_default(),
            processes,
            outbound: Outbound::new(trust, parents, us),
            reporter,
        })
    }
}

impl Network for CommandNetwork {
    fn listing(&self, server: &Origin) -> Listing {
        let is_model_host = self.model_hosts.iter().any(|host| host.matches(server.host.trim_end_matches('.')));
        if self.passed.contains(server) {
            Listing::Passed
        } else if self.exempt.contains(server) && !is_model_host {
            Listing::Exempt
        } else {
            Listing::Unlisted
        }
    }

    fn is_applications(&self, port: u16) -> bool {
        // A script may start Ollama before its tests.
        self.processes.listener_on(port).is_some_and(|name| name != "ollama")
    }

    fn is_default_host(&self, host: &str) -> bool {
        self.default_hosts.iter().any(|default| default == host)
    }

    fn upstream(&self, target: &str) -> Option<(Origin, String)> {
        let under = |upstream: &Upstream| {
            let rest = target.strip_prefix('/')?.strip_prefix(upstream.name.as_deref()?)?;
            (rest.is_empty() || rest.starts_with(['/', '?'])).then_some(rest)
        };
        let named = self.upstreams.iter().find_map(|upstream| Some((upstream, under(upstream)?)));
        let default = || Some((self.upstreams.iter().find(|upstream| upstream.name.is_none())?, target));
        let (Upstream { address, .. }, rest) = named.or_else(default)?;
        let target = format!("{}{rest}", address.prefix);
        Some((options::origin(address), if target.starts_with('/') { target } else { format!("/{target}") }))
    }

    fn outbound(&self) -> &Outbound {
        &self.outbound
    }

    fn passed(&self, request: &str, server: &Origin, outcome: std::result::Result<(), &str>) {
        let address = server.host_and_port();
        match outcome {
            Ok(()) if self.reporter.is_verbose => {
                self.reporter.printer.note(format_args!("passed {request} to {address}"));
            }
            Ok(()) => {
                let is_unlisted = self.listing(server) == Listing::Unlisted;
                if let Some(file) = self.reporter.settings_file.as_ref().filter(|_| is_unlisted)
                    && !self.is_applications(server.port)
                {
                    self.reporter.warn_once(format!(
                        "requests to {address} go through and are not recorded, since it may be the application under \
                         test. If it is not, add servers = [\"{address}\"] to {}",
                        file.display()
                    ));
                }
            }
            Err(why) => self
                .reporter
                .warn_once(format!("what is asked of {address} goes through and is not replayed, but {why}")),
        }
    }

    fn withheld(&self, request: &str, server: &Origin) {
        let address = server.host_and_port();
        self.reporter.warn_once(format!(
            "{request} is a model call, so it was kept from the command's own server at {address}, which this run does \
             not test. To test it, have its client bypass the proxy"
        ));
    }
}

impl NetworkReporter {
    pub fn new(printer: Printer, is_verbose: bool, recorded: Option<&Folder>) -> Self {
        Self { printer, is_verbose, settings_file: recorded.map(Folder::settings_file), warned: Mutex::default() }
    }

    /// Prints each distinct warning once, since a test that waits for its server asks many times.
    fn warn_once(&self, message: String) {
        let mut warned = self.warned.lock();
        if warned.len() < MAX_WARNINGS && !warned.contains(&message) {
            self.printer.warn(&message);
            warned.insert(message);
        }
    }
}
