//! What a run's exchanges add up to, for the lines that it prints at its end.

use std::collections::BTreeSet;

use tapstone_adapters::model::SocketCalls;
use tapstone_recorder::Summary;

const MAX_HOSTS: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Overview {
    pub first_failure: Option<String>,
    pub has_model_call: bool,
    pub model_calls: u64,
    pub failed_model_calls: u64,
    /// Why the first few servers could not be reached. The command saw only a failed connection.
    pub unreachable: BTreeSet<String>,
    /// The hosts of the first few tunnels that passed unread.
    unread_hosts: BTreeSet<String>,
    has_more_hosts: bool,
}

impl Overview {
    pub fn add(&mut self, summary: &Summary) {
        let is_model_socket = summary.status == Some(101)
            && SocketCalls::at(summary.target.split('?').next().unwrap_or_default()).is_some();
        self.has_model_call |= summary.is_model_call || is_model_socket;
        self.model_calls += u64::from(summary.is_model_call);
        let is_failed_call = summary.is_model_call && summary.failure.is_some();
        self.failed_model_calls += u64::from(is_failed_call);
        // A failed model call matters more than a failed check for updates.
        if self.first_failure.is_none() || (is_failed_call && self.failed_model_calls == 1) {
            self.first_failure.clone_from(&summary.failure);
        }
        if summary.is_unreachable && self.unreachable.len() < MAX_HOSTS {
            self.unreachable.extend(summary.failure.clone());
        }
        if let Some(origin) = summary.origin.as_ref().filter(|_| summary.is_unread_tunnel) {
            if self.unread_hosts.len() < MAX_HOSTS {
                self.unread_hosts.insert(origin.host.clone());
            }
            self.has_more_hosts |= !self.unread_hosts.contains(&origin.host);
        }
    }

    pub fn unread_hosts(&self) -> String {
        let hosts = Vec::from_iter(self.unread_hosts.iter().map(String::as_str)).join(", ");
        if self.has_more_hosts { hosts + " and others" } else { hosts }
    }
}
