//! Recording exchanges whose every byte the test has written beforehand.

use std::{
    io::Write,
    sync::{Mutex, mpsc},
};

use super::{Home, Wire, origin};

/// What the client and the server say in turn, on one connection.
#[derive(Clone)]
pub struct Script(pub Vec<(Vec<u8>, Vec<u8>)>);

impl Script {
    pub fn of(request: impl AsRef<[u8]>, response: impl AsRef<[u8]>) -> Self {
        Self(Vec::new()).then(request, response)
    }

    pub fn then(mut self, sent: impl AsRef<[u8]>, received: impl AsRef<[u8]>) -> Self {
        self.0.push((sent.as_ref().into(), received.as_ref().into()));
        self
    }
}

/// `start` is the first line and any fields, each with its line end.
pub fn message(start: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("{start}Content-Length: {}\r\n\r\n", body.as_ref().len()).as_bytes(), body.as_ref()].concat()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

impl Home {
    /// Plays each script through one run of `serve`, and returns the ids of the new exchanges in order.
    pub fn play(&self, flags: &str, scripts: &[Script]) -> Vec<String> {
        let (accepted, connections) = mpsc::channel::<Wire>();
        let accepted = Mutex::new(accepted);
        let address = origin(move |wire| accepted.lock().unwrap().send(wire).unwrap());
        let serve = self.serve(address, &format!("--quiet --policy fail-closed {flags}"));
        for Script(turns) in scripts {
            let mut client = serve.connect();
            let mut server = None;
            for (sent, received) in turns {
                std::thread::scope(|scope| {
                    scope.spawn(|| client.try_send(sent).unwrap());
                    server.get_or_insert_with(|| connections.recv().unwrap()).expect(sent);
                });
                std::thread::scope(|scope| {
                    scope.spawn(|| server.as_mut().unwrap().try_send(received).unwrap());
                    client.expect(received);
                });
            }
        }
        serve.stop();
        let log = self.log();
        log[log.len() - scripts.len()..].iter().map(|entry| entry["id"].as_str().unwrap().into()).collect()
    }
}
