//! One entry in full, as `show --json` prints it.

use serde_json::{Value, json};
use tapstone_adapters::model::Call;
use tapstone_core::{Artifact, Record};

use crate::{Detail, Entry, Error, Reader, Side, SocketMessage};

impl Reader {
    /// Why it failed, in the best words there are.
    pub fn problem(&mut self, detail: &Detail, call: Option<&Call>) -> Result<Option<String>, Error> {
        let Some(category) = detail.entry.as_exchange().and_then(|exchange| exchange.failure.clone()) else {
            return Ok(None);
        };
        let died = (category == "recorder-died").then(|| "tapstone was killed while the exchange was running".into());
        let client_left = detail.event(Side::Response).is_some_and(|event| event.facts.flag("client_closed"));
        let in_answer = call
            .and_then(Call::problem)
            .map(|problem| if client_left { format!("the client hung up, and then: {problem}") } else { problem });
        Ok(self.failure(detail)?.or(died).or(in_answer).or(Some(category)))
    }

    pub fn describe(&mut self, detail: &Detail, call: Option<&Call>) -> Result<Value, Error> {
        let mut object = json!(detail.entry.json());
        object["events"] = detail.records.iter().map(event_json).collect();
        if let Entry::Run(_) = detail.entry {
            object["argv"] = json!(self.command(detail)?);
            return Ok(object);
        }
        let (answer, problem) = (call.and_then(|call| call.answer.as_ref()), self.problem(detail, call)?);
        let we_answered = detail.event(Side::Response).is_some_and(|event| event.facts.text("answered_by").is_some());
        object["text"] = json!(answer.map(|answer| &answer.text));
        object["tool_calls"] = json!(answer.map_or(&[][..], |answer| &answer.tool_calls));
        object["error"] = json!(call.and_then(|call| call.error.clone()).or(problem.clone().filter(|_| we_answered)));
        (object["problem"], object["call"]) = (json!(problem), json!(call));
        let mut messages = Vec::new();
        let is_socket = self.socket_messages(detail, |SocketMessage { side, after_micros, message }| {
            let (read, problem) = (message.as_ref().ok(), message.as_ref().err());
            messages.push(json!({
                "from": side.sender(), "after_micros": after_micros, "kind": read.map(|read| read.kind), "problem": problem,
                "text": read.and_then(|read| read.text()), "byte_count": read.map(|read| read.payload.len()),
            }));
            Ok::<_, Error>(())
        })?;
        object["websocket_messages"] = is_socket.then_some(messages).into();
        Ok(object)
    }
}

pub fn event_json(record: &Record) -> Value {
    let artifact = |(role, Artifact { id, len, retention })| json!({"role": role, "content_identity": id, "byte_count": len, "retention": retention});
    let mut event = json!(record.event);
    (event["seq"], event["record_hash"]) = (json!(record.anchor().seq), json!(record.anchor().record_hash));
    (event["event_identity"], event["time"], event["facts"]) =
        (json!(record.event_id), json!(record.time), json!(record.facts));
    event["artifacts"] = record.roles().map(artifact).collect();
    event
}
