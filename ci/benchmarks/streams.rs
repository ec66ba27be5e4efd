//! Both ends of many token streams, on one clock. Prints the delays from writing a token to reading it.
//!
//! `streams ORIGIN_PORT PORT_TO_ASK STREAMS TOKENS`

use std::{io, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

const TOKEN_EVERY: Duration = Duration::from_millis(20);
const REQUEST: &str = "POST /api/generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: 13\r\n\r\n{\"model\":\"m\"}";

async fn generate(mut client: TcpStream, tokens: u32, epoch: Instant) -> io::Result<()> {
    client.set_nodelay(true)?;
    while client.read_u8().await? != b'}' {}
    client.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await?;
    let began = Instant::now();
    for n in 1..=tokens {
        sleep_until(began + n * TOKEN_EVERY).await;
        let now = epoch.elapsed().as_micros();
        let done = n == tokens;
        let line = format!(
            r#"{{"at":{now},"model":"m","created_at":"2026-01-01T00:00:00.{now:09}Z","response":" token {n}","done":{done}}}"#
        );
        client.write_all(format!("{:x}\r\n{line}\n\r\n", line.len() + 1).as_bytes()).await?;
    }
    client.write_all(b"0\r\n\r\n").await
}

async fn read(port: u16, epoch: Instant) -> io::Result<Vec<u128>> {
    let mut server = BufReader::new(TcpStream::connect(("127.0.0.1", port)).await?);
    server.write_all(REQUEST.as_bytes()).await?;
    let mut delays = Vec::new();
    let mut lines = server.lines();
    while let Some(line) = lines.next_line().await?.filter(|line| line != "0") {
        let written = line.strip_prefix(r#"{"at":"#).and_then(|rest| rest.split(',').next()?.parse::<u128>().ok());
        delays.extend(written.map(|written| epoch.elapsed().as_micros() - written));
    }
    Ok(delays)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let numbers = std::env::args().skip(1).map(|number| number.parse()).collect::<Result<Vec<u16>, _>>()?;
    let [origin, port, streams, tokens] = numbers[..] else { anyhow::bail!("give four numbers") };
    let socket = TcpSocket::new_v4()?;
    let epoch = Instant::now();
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], origin).into())?;
    let listener = socket.listen(4096)?;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(generate(client, tokens.into(), epoch));
        }
    });
    let mut readers = JoinSet::new();
    for _ in 0..streams {
        readers.spawn(read(port, epoch));
        sleep(Duration::from_micros(100)).await;
    }
    let mut delays = readers.join_all().await.into_iter().collect::<io::Result<Vec<_>>>()?.concat();
    anyhow::ensure!(delays.len() == usize::from(streams) * usize::from(tokens), "tokens were lost");
    delays.sort_unstable();
    println!(r#"{{"p50":{},"p99":{}}}"#, delays[delays.len() / 2], delays[delays.len() * 99 / 100]);
    Ok(())
}
