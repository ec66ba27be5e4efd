//! The artifacts that say where requests came from. A run has one for each address.

use std::{collections::HashMap, net::IpAddr};

use tapstone_adapters::model::Caller;
use tapstone_core::Tag;

use crate::collect::Collected;

const MOST_REMEMBERED: usize = 1024;

pub(crate) struct Clients {
    key: Tag,
    known: HashMap<IpAddr, Collected>,
}

impl Clients {
    pub fn new() -> Self {
        Self { key: tapstone_store::random_tag(), known: HashMap::new() }
    }

    pub fn artifact_of(&mut self, address: IpAddr) -> Collected {
        if self.known.len() == MOST_REMEMBERED && !self.known.contains_key(&address) {
            self.known.clear();
        }
        let make = || Collected::of(Caller::address_artifact(address, self.key).into_bytes());
        self.known.entry(address).or_insert_with(make).clone()
    }
}
