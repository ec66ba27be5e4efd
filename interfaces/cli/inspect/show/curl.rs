//! `show --curl`: a shell command that repeats a request.

use std::path::Path;

use anyhow::{Context, ensure};
use tapstone_adapters::{
    credentials::MASK,
    http::Head,
    terminal::{shell_bytes, shell_word},
};
use tapstone_analysis::{Detail, Direction, Reader};
use tapstone_supervisor::console;

use crate::exit::Result;

/// Maximum size of a body that is passed as an argument. Linux allows twice as much in one argument.
const MAX_INLINE_BYTES: u64 = 64 << 10;
/// Headers that are left out, because curl writes them for its own connection.
const CONNECTION_HEADERS: [&str; 6] = ["host", "content-length", "transfer-encoding", "connection", "expect", "te"];
/// Headers that curl adds unless told not to.
const CURL_DEFAULT_HEADERS: [&str; 3] = ["Accept", "User-Agent", "Content-Type"];

pub fn command(reader: &mut Reader, detail: &Detail, ledger: &Path) -> Result<String> {
    let (exchange, request) = detail
        .entry
        .as_exchange()
        .zip(detail.message(Direction::Request))
        .context("there is no request here to repeat")?;
    let (method, url) = exchange.method.as_deref().zip(exchange.url.as_deref()).context("this request led nowhere")?;
    ensure!(method != "CONNECT", "this is a tunnel, not a request that curl can repeat");
    ensure!(request.is_kept(), "only the hash of this request's body was kept");
    let head = reader.content(request.head)?;
    let head = reader.redactor.bytes(&head).into_owned();
    let url = &*reader.redactor.text(url);
    let verb = if method == "HEAD" { "--head".into() } else { format!("--request {}", shell_word(method)) };
    let mut lines = vec![format!("curl --no-buffer --globoff --path-as-is {verb} --url {}", shell_word(url))];
    if url.contains("***") {
        console::note("a credential in the URL was masked; put it in place of ***");
    }
    for (name, value) in Head(&head).fields() {
        let lower = String::from_utf8_lossy(name).to_ascii_lowercase();
        let word = match value.strip_suffix(MASK).filter(|_| request.masked) {
            _ if CONNECTION_HEADERS.contains(&&*lower) || lower.starts_with("proxy-") => continue,
            _ if lower == "content-encoding" && request.masked && request.codings.is_empty() => continue,
            Some(scheme) => {
                let scheme: &[u8] = if lower == "cookie" { b"" } else { scheme };
                let variable =
                    format!("HEADER_{}", lower.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
                console::note(format!("{lower} was masked; set {variable} to its value"));
                format!("{}\"${variable}\"", shell_bytes(&[name, b": ", scheme].concat()))
            }
            None if value.is_empty() => shell_bytes(&[name, b";"].concat()),
            None => shell_bytes(&[name, b": ", value].concat()),
        };
        lines.push(format!("--header {word}"));
    }
    lines.extend(
        CURL_DEFAULT_HEADERS
            .iter()
            .filter(|name| Head(&head).values(name).next().is_none())
            .map(|name| format!("--header {name}:")),
    );
    if Head(&head).values("accept-encoding").any(|value| value != b"identity") {
        lines[0] += " --compressed";
    }
    let small = (request.body.len <= MAX_INLINE_BYTES).then(|| reader.content(request.body)).transpose()?;
    if request.masked && small.as_ref().is_some_and(|body| body.windows(MASK.len()).any(|bytes| bytes == MASK)) {
        console::note("a credential in the body was masked; put it in place of ***");
    }
    // A body with a secret is piped in, so that the command works and does not show it.
    let is_inline = |body: &String| !body.contains('\0') && reader.redactor.text(body) == **body;
    match small.and_then(|body| String::from_utf8(body).ok()).filter(is_inline) {
        Some(body) if body.is_empty() && Head(&head).values("content-length").next().is_none() => {}
        Some(body) => lines.push(format!("--data-raw {}", shell_word(&body))),
        None => {
            let ledger = shell_bytes(std::path::absolute(ledger)?.as_os_str().as_encoded_bytes());
            lines[0] = format!("tapstone cat --ledger {ledger} {} request | {}", exchange.id, lines[0]);
            lines.push("--data-binary @-".into());
        }
    }
    Ok(lines.join(" \\\n  "))
}
