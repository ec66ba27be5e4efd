//! What release 1 made public and the product no longer uses.

#![allow(deprecated)]

use std::io;

use serde_json::{Value, json};
use tapstone_adapters::model::Call;
use tapstone_core::{
    Artifact, Micros, Record, Tag,
    event::{Role, StreamClosed},
};

use crate::{
    Assertion, Demands, Detail, Entry, ErasureRequest, Error, EventJson, Filter, Gate, GroupBy, Hit, Plan, Reader,
    Side, SocketMessage, Source, Stats, Terms, VerifiedReader, describe, detail::stream_part,
};

/// What is to go.
#[deprecated(note = "use `ErasureRequest`")]
#[derive(Clone, Debug, Default)]
pub struct Doomed {
    pub exchanges: Vec<Tag>,
    pub containing: Vec<String>,
    pub unused_since: Option<Micros>,
    pub keep_bytes: Option<u64>,
}

#[deprecated(note = "use `EventJson::of`")]
pub fn event_json(record: &Record) -> Value {
    json!(EventJson::of(record))
}

impl Reader {
    /// Verifies the ledger, and then does as [`VerifiedReader::gate`].
    #[deprecated(note = "use `VerifiedReader::gate`")]
    pub fn check(&mut self, filter: &Filter, assertions: &[Assertion]) -> Result<Gate, Error> {
        let demands = Demands { assertions: assertions.to_vec(), ..Demands::default() };
        VerifiedReader::open(self.ledger().root(), drop)?.gate(filter, &demands)
    }

    /// Verifies the ledger, and then does as [`VerifiedReader::plan_erasure`].
    #[deprecated(note = "use `VerifiedReader::plan_erasure`")]
    pub fn plan_erasure(&mut self, doomed: &Doomed) -> Result<Plan, Error> {
        let Doomed { exchanges: ids, containing, unused_since, keep_bytes } = doomed.clone();
        let request =
            ErasureRequest { keep_on_disk: None, ids, containing, unused_since, keep_bytes, keep_shared: false };
        Ok(VerifiedReader::open(self.ledger().root(), drop)?.plan_erasure(&request)?.plan().clone())
    }

    /// Returns the entry with all of its records in memory, of which a stream can have any number.
    #[deprecated(note = "use `Reader::outline` and `Reader::each_record_of`")]
    pub fn detail(&mut self, entry: &Entry) -> Result<Detail, Error> {
        let outline = self.outline(entry)?;
        let mut records = Vec::new();
        self.each_record_of(&outline, |_, record| {
            records.push(record.clone());
            Ok::<_, Error>(true)
        })?;
        Ok(Detail { records, ..outline })
    }

    #[deprecated(note = "use the function `search`")]
    pub fn search<E: From<Error>>(
        &mut self,
        terms: &Terms,
        filter: &Filter,
        newest: Option<usize>,
        visit: impl FnMut(Hit) -> Result<(), E>,
    ) -> Result<(), E> {
        crate::search(self, terms, filter, newest, visit)
    }

    #[deprecated(note = "use the function `socket_messages`")]
    pub fn socket_messages<E: From<Error>>(
        &mut self,
        detail: &Detail,
        visit: impl FnMut(SocketMessage) -> Result<(), E>,
    ) -> Result<bool, E> {
        crate::socket_messages(self, detail, visit)
    }

    #[deprecated(note = "use the function `sources`")]
    pub fn sources(&mut self, filter: &Filter) -> Result<Vec<Source>, Error> {
        crate::sources(self, filter)
    }

    #[deprecated(note = "use the function `stats`")]
    pub fn stats(&mut self, filter: &Filter, by: &GroupBy) -> Result<Stats, Error> {
        crate::stats(self, filter, by)
    }

    #[deprecated(note = "use the function `turn_before`")]
    pub fn turn_before(&mut self, entry: &Entry, call: &Call) -> Result<Option<(Entry, usize)>, Error> {
        crate::turn_before(self, entry, call)
    }

    #[deprecated(note = "use the function `problem`")]
    pub fn problem(&mut self, detail: &Detail, call: Option<&Call>) -> Result<Option<String>, Error> {
        crate::problem(self, detail, call)
    }

    #[deprecated(note = "use the function `description`")]
    pub fn describe(&mut self, detail: &Detail, call: Option<&Call>) -> Result<Value, Error> {
        Ok(serde_json::to_value(describe::description(self, detail, call)?).map_err(io::Error::from)?)
    }
}

impl Detail {
    /// The end of a tunnel or an upgraded connection.
    #[deprecated(note = "use `Detail::get` or `Detail::record`")]
    pub fn closing(&self) -> Option<&Record> {
        self.record::<StreamClosed>()
    }

    /// One direction's bytes after a `101` or a `CONNECT`. A stream that was not kept is one digest-only artifact.
    #[deprecated(note = "use `Reader::each_part_of_stream`")]
    pub fn stream(&self, side: Side) -> Vec<Artifact> {
        self.records.iter().filter_map(|record| stream_part(record, &side.stream_role())).collect()
    }

    /// Every artifact with this role, in order.
    #[deprecated(note = "use `Detail::get`")]
    pub fn artifacts(&self, role: &str) -> Vec<Artifact> {
        let role = Role::from_word(role);
        self.records.iter().filter_map(|record| crate::detail::artifact_as(record, &role)).collect()
    }
}
