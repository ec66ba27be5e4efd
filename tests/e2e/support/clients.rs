//! Asking the viewer and the MCP server, as a page and an agent do.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use serde_json::{Value, json};

use super::*;

pub struct Viewer {
    _running: Running,
    host: String,
    path: String,
}

impl Viewer {
    pub fn start(home: &Home) -> Self {
        let mut running = home.spawn(home.command("ui"));
        running.wait_for("http://");
        let said = running.said();
        let link = said.split("http://").nth(1).unwrap().split_whitespace().next().unwrap();
        let (host, path) = link.split_at(link.find('/').unwrap());
        Self { host: host.into(), path: path.into(), _running: running }
    }

    pub fn ask(&self, question: &str) -> String {
        let request = format!("GET {}{question} HTTP/1.1\r\nHost: {}\r\n\r\n", self.path, self.host);
        Wire::connect(self.host.parse().unwrap()).ask(request).1
    }
}

/// The replies to these methods and their parameters, from one run of `tapstone WORDS`.
pub fn ask_mcp(home: &Home, words: &str, requests: &[(&str, Value)]) -> Vec<Value> {
    let mut server = home.command(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let mut replies = Vec::new();
    for (id, (method, params)) in [("initialize", hello)].iter().chain(requests).enumerate() {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).unwrap();
        replies.push(serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap());
        if id == 0 {
            writeln!(input, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).unwrap();
        }
    }
    drop(input);
    server.wait().unwrap();
    replies.split_off(1)
}
