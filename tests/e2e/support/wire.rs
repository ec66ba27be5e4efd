//! Scripted sockets, for both ends.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    time::Duration,
};

use super::{PATIENCE, text};

pub struct Wire(pub BufReader<TcpStream>);

pub fn post(path: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

pub fn ok(body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

pub fn chunk(data: &str) -> String {
    format!("{:x}\r\n{data}\r\n", data.len())
}

/// Runs `script` on a thread for each connection.
pub fn origin(script: impl Fn(Wire) + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = Arc::new(script);
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let script = script.clone();
            std::thread::spawn(move || script(Wire::new(stream)));
        }
    });
    address
}

/// Answers each request with its body.
pub fn echo_origin() -> SocketAddr {
    origin(|mut wire| while wire.try_message().and_then(|(_, body)| wire.try_send(ok(body))).is_ok() {})
}

/// Refuses connections, and stays ours for as long as the socket is held.
pub fn closed_port() -> (socket2::Socket, SocketAddr) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

impl Wire {
    pub fn new(stream: TcpStream) -> Self {
        let _ = (
            stream.set_read_timeout(Some(PATIENCE)),
            stream.set_write_timeout(Some(PATIENCE)),
            stream.set_nodelay(true),
        );
        Self(BufReader::new(stream))
    }

    pub fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).unwrap())
    }

    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_send(bytes).unwrap();
        self
    }

    #[track_caller]
    pub fn expect(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut found = vec![0; bytes.as_ref().len()];
        self.0.read_exact(&mut found).unwrap();
        assert!(found == bytes.as_ref(), "got {:.500}, not {:.500}", text(&found), text(bytes.as_ref()));
        self
    }

    pub fn try_head(&mut self) -> io::Result<String> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if self.0.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(text(&head))
    }

    /// A head, and as many bytes as its `Content-Length` says.
    pub fn try_message(&mut self) -> io::Result<(String, Vec<u8>)> {
        let head = self.try_head()?;
        let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut body)?;
        Ok((head, body))
    }

    /// The joined chunks of the answer to `request`.
    #[track_caller]
    pub fn ask_in_chunks(&mut self, request: impl AsRef<[u8]>) -> (u16, String) {
        let (status, mut body) = self.ask(request);
        loop {
            let mut size = String::new();
            io::BufRead::read_line(&mut self.0, &mut size).unwrap();
            let mut chunk = vec![0; usize::from_str_radix(size.trim(), 16).unwrap() + 2];
            self.0.read_exact(&mut chunk).unwrap();
            if chunk.len() == 2 {
                return (status, body);
            }
            body += str::from_utf8(&chunk[..chunk.len() - 2]).unwrap();
        }
    }

    #[track_caller]
    pub fn message(&mut self) -> (String, Vec<u8>) {
        self.try_message().unwrap()
    }

    /// The status and body of the answer to `request`.
    #[track_caller]
    pub fn ask(&mut self, request: impl AsRef<[u8]>) -> (u16, String) {
        let (head, body) = self.send(request).message();
        (head[9..12].parse().unwrap(), text(&body))
    }

    /// All that is still to come, up to a clean end.
    pub fn rest(&mut self) -> io::Result<Vec<u8>> {
        let mut rest = Vec::new();
        self.0.read_to_end(&mut rest).map(|_| rest)
    }

    pub fn half_close(&mut self) -> &mut Self {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
        self
    }

    pub fn reset(self) {
        socket2::SockRef::from(self.0.get_ref()).set_linger(Some(Duration::ZERO)).unwrap();
    }
}
