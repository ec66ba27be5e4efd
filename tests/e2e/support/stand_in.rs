//! A server whose every answer the test chooses just before it asks.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use serde_json::Value;

use super::*;

pub struct StandIn {
    pub address: SocketAddr,
    next: Arc<Mutex<Vec<u8>>>,
    /// The answer to `/api/ps`, and how often it was asked for.
    pub loaded: Arc<Mutex<(Value, usize)>>,
    /// While a test holds this, `/api/ps` is counted and not yet answered.
    pub delay: Arc<Mutex<()>>,
}

impl StandIn {
    pub fn new() -> Self {
        let next = Arc::<Mutex<Vec<u8>>>::default();
        let loaded = Arc::<Mutex<(Value, usize)>>::default();
        let delay = Arc::<Mutex<()>>::default();
        let answer = next.clone();
        let waiting = delay.clone();
        let list = loaded.clone();
        let address = origin(move |mut wire| {
            while let Ok((head, _)) = wire.try_message() {
                let response = if head.starts_with("GET /api/ps ") {
                    list.lock().unwrap().1 += 1;
                    drop(waiting.lock());
                    ok(list.lock().unwrap().0.to_string())
                } else {
                    answer.lock().unwrap().clone()
                };
                let _ = wire.try_send(response);
            }
        });
        Self { address, next, loaded, delay }
    }

    /// `start` is the method and the path, then any headers on lines of their own.
    pub fn call(&self, wire: &mut Wire, start: &str, request: &Value, status: u16, answer: &Value) {
        *self.next.lock().unwrap() = message(&format!("HTTP/1.1 {status} X\r\n"), answer.to_string());
        let (line, headers) = start.split_once('\n').unwrap_or((start, "Accept: */*"));
        let head = format!("{line} HTTP/1.1\r\nHost: localhost\r\n{}\r\n", headers.replace('\n', "\r\n"));
        let body = if request.is_null() { String::new() } else { request.to_string() };
        assert_eq!(wire.ask(message(&head, body)).0, status);
    }
}
