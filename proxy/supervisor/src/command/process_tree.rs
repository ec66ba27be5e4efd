//! The processes that the command started. Only Linux shows them.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{BufRead, BufReader},
    time::{Duration, Instant},
};

use tapstone_adapters::terminal;

use crate::{console, platform};

/// Helpers often end just after their parent, and are not worth a warning.
const EXIT_GRACE: Duration = Duration::from_millis(300);
const MAX_NAMED: usize = 5;
/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

#[derive(Clone)]
pub(crate) struct ProcessTree {
    /// Children that we had before the command, such as those of a shell that became us by `exec`.
    excluded: HashSet<u32>,
    /// The process whose descendants are the members. It is a member too, unless it is our own process.
    root: u32,
}

struct Process {
    id: u32,
    parent: u32,
    name: String,
}

impl ProcessTree {
    /// Returns the tree of our own descendants. Call this function before the command starts. The command's orphans
    /// then become our children, so they can be found and must be reaped.
    pub fn adopt() -> Self {
        platform::adopt_orphans();
        let root = std::process::id();
        let earlier = Self { excluded: HashSet::new(), root }.members().unwrap_or_default();
        Self { excluded: earlier.iter().map(|process| process.id).collect(), root }
    }

    /// Returns the tree of the test runner that started us, without our own process.
    pub fn of_parent() -> Self {
        Self { excluded: HashSet::from([std::process::id()]), root: platform::parent_id() }
    }

    /// Warns of the members that are still running. Returns whether there may be any.
    pub fn report_survivors(&self) -> bool {
        let began = Instant::now();
        let survivors = loop {
            match self.members() {
                None => return true,
                Some(members) if members.is_empty() => return false,
                Some(members) if began.elapsed() > EXIT_GRACE => break members,
                Some(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        };
        let name = |process: &Process| format!("{} (pid {})", terminal::inline(&process.name), process.id);
        let mut names: Vec<String> = survivors.iter().take(MAX_NAMED).map(name).collect();
        if survivors.len() > MAX_NAMED {
            names.push(format!("and {} more", survivors.len() - MAX_NAMED));
        }
        console::warn(format!(
            "still running after the command: {}. Requests from there will now fail, because tapstone is their proxy. \
             Have the command wait for what it starts, or record with `tapstone serve`",
            names.join(", ")
        ));
        true
    }

    /// Returns the name of the member that listens on this TCP port.
    pub fn listener_on(&self, port: u16) -> Option<String> {
        let sockets = listening_sockets(port);
        if sockets.is_empty() {
            return None;
        }
        let holds_one = |process: &Process| {
            let files = fs::read_dir(format!("/proc/{}/fd", process.id)).into_iter().flatten().flatten();
            let mut targets = files.filter_map(|file| fs::read_link(file.path()).ok());
            targets.any(|target| sockets.iter().any(|socket| target.as_os_str() == socket.as_str()))
        };
        self.members()?.into_iter().find(holds_one).map(|process| process.name)
    }

    /// Returns the running members, or `None` if the system does not show them.
    fn members(&self) -> Option<Vec<Process>> {
        let us = std::process::id();
        // In a container, /proc may be that of another namespace, whose ids are not ours.
        fs::read_link("/proc/self").ok().filter(|id| id.as_os_str() == us.to_string().as_str())?;
        let ids = fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut others: Vec<Process> = ids.filter(|id| !self.excluded.contains(id)).filter_map(running).collect();
        let mut members = Vec::from_iter(running(self.root).filter(|_| self.root != us));
        let mut parents = vec![self.root];
        while let Some(parent) = parents.pop() {
            for child in others.extract_if(.., |process| process.parent == parent) {
                parents.push(child.id);
                members.push(child);
            }
        }
        Some(members)
    }
}

/// Reads a process's status. Returns `None` if the process has ended, even if it was not yet reaped.
fn running(id: u32) -> Option<Process> {
    let line = fs::read(format!("/proc/{id}/stat")).ok()?;
    let line = String::from_utf8_lossy(&line);
    // The name may hold spaces and brackets of its own.
    let (name, rest) = line.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace();
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    Some(Process { id, parent: fields.next()?.parse().ok()?, name: name.into() })
}

/// Returns the sockets that listen on `port`, as the links in `/proc/ID/fd` name them.
fn listening_sockets(port: u16) -> Vec<String> {
    let ending = format!(":{port:04X}");
    let socket = |line: String| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if local.ends_with(&ending) => {
            Some(format!("socket:[{inode}]"))
        }
        _ => None,
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|table| File::open(table).ok());
    tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok)).filter_map(socket).collect()
}
