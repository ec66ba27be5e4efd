//! Sending a request to its server, and keeping the answer while the client gets it.

use std::{
    future::pending,
    io,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited, channel::Channel};
use hyper::{
    Request, Response, StatusCode,
    body::{Body as _, Incoming},
    header::{
        ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, EXPECT, HOST, HeaderValue, TRANSFER_ENCODING, UPGRADE,
    },
    http::response::Parts,
};
use tapstone_adapters::credentials::{Endpoint, STAND_IN};
use tokio::{
    sync::oneshot,
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    active_scope::GRACE,
    context::FolderContext,
    reply::{MAX_ANSWER_BYTES, Reply},
    stand_ins::{Login, in_json, in_url},
    writer::{AnswerWriter, Ending},
};
use crate::{
    Network,
    answer::{Body, FLUSH_BEFORE_CUT},
    forward,
    matching::MAX_PARSED_BYTES,
    presence::Presence,
    received::ReceivedRequest,
};

/// The limit on an answer's chunks. The client's channel holds them all, since a slow client must not hold up the
/// server while other workers wait for the file.
const MAX_CHUNKS: usize = 1 << 20;
/// A login may need the cookie of an earlier page, which may need another.
const MAX_CHAINED_LOGINS: usize = 8;
const TICK: Duration = Duration::from_millis(100);

type Sender = http_body_util::channel::Sender<Bytes, io::Error>;
type Outcome = Result<Response<Body>, String>;

/// Sends the request and records its answer, in a task of its own so that the answer is kept even if the client leaves.
pub(super) async fn record(network: Arc<dyn Network>, writer: AnswerWriter, presence: Presence) -> Outcome {
    let (respond, response) = oneshot::channel();
    tokio::spawn(async move {
        let clock = Clock { began: Instant::now(), left: OnceLock::new() };
        let watching = async {
            presence.ended().await;
            clock.left.get_or_init(Instant::now);
            pending().await
        };
        tokio::select! {
            () = send_and_save(&*network, writer, respond, &clock) => {}
            () = watching => {}
        }
    });
    response.await.unwrap_or_else(|_| Err("recording it failed".into()))
}

/// When a request came, and when its client left.
struct Clock {
    began: Instant,
    left: OnceLock<Instant>,
}

impl Clock {
    fn millis_until_left(&self) -> Option<u64> {
        self.left.get().map(|left| (*left - self.began).as_millis() as u64)
    }
}

async fn send_and_save(network: &dyn Network, writer: AnswerWriter, respond: oneshot::Sender<Outcome>, clock: &Clock) {
    let sent = tokio::select! {
        sent = send_logged_in(network, &writer) => Some(sent),
        () = writer.abandoned() => None,
    };
    match (sent, clock.millis_until_left()) {
        (Some(Ok(live)), _) => return relay(live, writer, respond, clock).await,
        (_, Some(left)) => {
            let status = StatusCode::GATEWAY_TIMEOUT.as_u16();
            let chunks = vec![(left + 1, 0)];
            let reply = Reply { status, chunks, is_cut: true, client_left: Some(left), ..Reply::default() };
            let _ = spawn_blocking(move || writer.save_answer(reply, Ending::ClientLeft)).await;
        }
        (Some(Err(why)), None) => return drop(respond.send(Err(format!("it cannot be recorded: {why}")))),
        (None, None) => writer.fail("the test ended before its server answered"),
    }
    // A miss would count against whichever test is running by now, so the answer is broken off instead.
    drop(respond.send(Ok(broken_off())));
}

fn broken_off() -> Response<Body> {
    let (sender, body) = Channel::new(1);
    sender.abort(io::Error::other("it was not recorded"));
    Response::new(body)
}

/// Sends the request, after first sending each replayed login whose stand-ins it carries. No server accepts a stand-in.
async fn send_logged_in(network: &dyn Network, writer: &AnswerWriter) -> Result<Response<Incoming>, String> {
    let context = &*writer.context;
    let received = &writer.asked.received;
    let one_at_a_time = context.logging_in.lock().await;
    let mut logins = Vec::new();
    loop {
        let waiting = logins.last().map_or(received, |login: &Arc<Login>| &login.received);
        let needed =
            if logins.len() < MAX_CHAINED_LOGINS { context.stand_ins.lock().login_behind(waiting) } else { None };
        if let Some(needed) = needed {
            logins.push(needed);
            continue;
        }
        let Some(login) = logins.pop() else { break };
        let (head, body) = send(network, context, &login.received).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|error| error.to_string())?;
        let method = login.received.head.method.as_str();
        let path = login.received.path();
        let mut reply = Reply { body: body.to_bytes(), ..reply_to(&head) }.tidied(method);
        let issued = context.credential_finder().replace(&mut reply, path, "");
        if issued.is_empty() {
            return Err(format!(
                "{method} {path} was sent for real credentials, and gave none (status {})",
                head.status
            ));
        }
        for (real, _) in issued {
            if let Some(stand_in) = login.stand_ins.iter().find(|stand_in| stand_in.field == real.field) {
                context.stand_ins.lock().learn(stand_in.value.clone(), real.value);
            }
        }
        writer
            .warn(format!("{method} {path} was also sent to its server, since a new request needed real credentials"));
    }
    drop(one_at_a_time);
    send(network, context, received).await
}

async fn send(
    network: &dyn Network,
    context: &FolderContext,
    received: &ReceivedRequest,
) -> Result<Response<Incoming>, String> {
    if received.head.headers.get(UPGRADE).is_some_and(|protocol| protocol != "h2c") {
        return Err("WebSockets are not replayed; let its host through with --pass".into());
    }
    if !received.body.is_whole || received.body.hasher.count() > MAX_PARSED_BYTES {
        return Err(format!("its body broke off, or is over the limit of {} MiB", MAX_PARSED_BYTES >> 20));
    }
    let written = received.head.uri.path_and_query().map_or("/", |target| target.as_str());
    let (server, target) = match &received.server {
        Some(server) => (server.clone(), written.into()),
        None => network.upstream(written).ok_or("no upstream is set for its path")?,
    };
    let mut request = with_real_credentials(context, received, &target).ok_or("a credential does not fit in it")?;
    let fields = request.headers_mut();
    if let (None, Ok(host)) = (&received.server, server.authority().try_into()) {
        fields.insert(HOST, host);
    }
    // A compressed stream has no chunks that could be read in a file.
    fields.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for name in [EXPECT, TRANSFER_ENCODING, UPGRADE] {
        fields.remove(name);
    }
    forward::request(network, &server, request).await
}

fn with_real_credentials(
    context: &FolderContext,
    received: &ReceivedRequest,
    target: &str,
) -> Option<Request<Full<Bytes>>> {
    let stand_ins = context.stand_ins.lock();
    let mut head = received.head.clone();
    head.uri = stand_ins.restore(target.as_bytes(), in_url).try_into().ok()?;
    for (name, value) in &mut head.headers {
        let mut real = stand_ins.restore(value.as_bytes(), str::to_owned);
        // A cookie that came with a model's answer is not worth repeating that call for.
        if name == COOKIE {
            let cookies = String::from_utf8_lossy(&real).into_owned();
            let kept = cookies.split(';').map(str::trim).filter(|cookie| !cookie.contains(STAND_IN));
            real = if cookies.contains(STAND_IN) { Vec::from_iter(kept).join("; ").into() } else { real };
        }
        *value = real.try_into().ok()?;
    }
    let is_form =
        head.headers.get(CONTENT_TYPE).is_some_and(|media| media.as_bytes().starts_with(b"application/x-www"));
    let body = match Endpoint::at(received.path()) {
        Endpoint::Model => received.body.bytes.clone(),
        _ => stand_ins.restore(&received.body.bytes, if is_form { in_url } else { in_json }),
    };
    if head.headers.contains_key(CONTENT_LENGTH) {
        head.headers.insert(CONTENT_LENGTH, body.len().into());
    }
    Some(Request::from_parts(head, body.into()))
}

fn reply_to(head: &Parts) -> Reply {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let headers = head.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect();
    Reply { status: head.status.as_u16(), headers, ..Reply::default() }
}

async fn relay(live: Response<Incoming>, writer: AnswerWriter, respond: oneshot::Sender<Outcome>, clock: &Clock) {
    let (head, incoming) = live.into_parts();
    let mut reply = reply_to(&head);
    // In two cases the answer is saved before the client gets any of it. If the file keeps its earlier answer, the
    // client must get the earlier ids, which its next request will hold. An answer with no body is complete as soon as
    // its head is sent.
    if writer.may_keep_earlier_ids() || incoming.is_end_stream() {
        let (ending, _) = read(incoming, &mut reply, None, &writer, clock).await;
        let answer = spawn_blocking(move || writer.save_answer(reply, ending)).await.ok().flatten();
        let _ = match answer {
            Some(answer) => respond.send(Ok(answer.send(None).await)),
            None => respond.send(Ok(broken_off())),
        };
        return;
    }
    let (mut sender, body) = Channel::new(MAX_CHUNKS);
    let _ = respond.send(Ok(Response::from_parts(head, body)));
    let (ending, last) = read(incoming, &mut reply, Some(&mut sender), &writer, clock).await;
    // The client's next request may carry a credential from this answer, so it is kept before its end is sent.
    let _ = spawn_blocking(move || writer.save_answer(reply, ending)).await;
    if let Some(last) = last {
        let _ = sender.send_data(last).await;
    }
    if ending != Ending::Whole {
        sleep(FLUSH_BEFORE_CUT).await;
        sender.abort(io::Error::other("the answer was cut here"));
    }
}

/// Reads the body into `reply` and passes each chunk on. The chunk that completes a body of known length is returned
/// instead of being passed on.
async fn read(
    mut incoming: Incoming,
    reply: &mut Reply,
    mut client: Option<&mut Sender>,
    writer: &AnswerWriter,
    clock: &Clock,
) -> (Ending, Option<Bytes>) {
    let mut body = Vec::new();
    let mut last = None;

    let mut abandoned = pin!(writer.abandoned());
    let ending = loop {
        // Clients hang up on seeing the final event, just before the stream ends.
        if clock.left.get().is_some_and(|time| time.elapsed() > GRACE) {
            break Ending::ClientLeft;
        }
        let frame = tokio::select! {
            frame = incoming.frame() => frame,
            () = sleep(TICK) => continue,
            () = &mut abandoned => break Ending::ClientLeft,
        };
        let data = match frame.map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default())) {
            None => break Ending::Whole,
            Some(Err(_)) => break Ending::ServerLeft,
            Some(Ok(data)) if data.is_empty() => continue,
            Some(Ok(data)) => data,
        };
        if body.len() + data.len() > MAX_ANSWER_BYTES || reply.chunks.len() + 1 == MAX_CHUNKS {
            break Ending::TooLarge;
        }
        body.extend_from_slice(&data);
        reply.chunks.push((clock.began.elapsed().as_millis() as u64, data.len()));
        if incoming.is_end_stream() {
            last = Some(data);
        } else if let Some(client) = &mut client
            && client.send_data(data).await.is_err()
        {
            clock.left.get_or_init(Instant::now);
        }
    };
    reply.body = body.into();
    reply.is_cut = ending != Ending::Whole;
    if reply.chunks.is_empty() {
        reply.chunks.push((clock.began.elapsed().as_millis() as u64, 0));
    }
    reply.client_left =
        clock.millis_until_left().filter(|&left| ending == Ending::ClientLeft || reply.last_millis() > left);
    (ending, last)
}
