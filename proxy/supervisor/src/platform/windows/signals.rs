//! The console's events, turned into a request to stop.

use std::{io, task::Poll};

use tokio::{
    signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown},
    sync::oneshot,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    /// Ctrl-C or Ctrl-Break.
    Typed,
    /// The window is closing or the machine shutting down, which leaves us a few seconds.
    Closing,
}

/// Hands each console event to `handle`, instead of letting it end the process.
pub(super) fn listen(mut handle: impl FnMut(Event) + Send + 'static) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let (mut c, mut pause, mut close, mut shutdown) = {
        let _within = runtime.enter();
        (ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?)
    };
    let listening = std::future::poll_fn(move |context| {
        while c.poll_recv(context).is_ready() || pause.poll_recv(context).is_ready() {
            handle(Event::Typed);
        }
        while close.poll_recv(context).is_ready() || shutdown.poll_recv(context).is_ready() {
            handle(Event::Closing);
        }
        Poll::<()>::Pending
    });
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(listening)).map(drop)
}

/// Does nothing, since Windows has no limit on file size.
pub(crate) fn survive_file_size_limit() -> io::Result<()> {
    Ok(())
}

/// Does nothing, since on Windows a container's first process gets events like any other.
pub fn handle_signals_as_pid_1() {}

/// Completes at the first event. A later Ctrl-C ends the process at once.
pub fn stop_request() -> io::Result<oneshot::Receiver<()>> {
    let (stop, stopped) = oneshot::channel();
    let mut stop = Some(stop);
    listen(move |event| match stop.take() {
        Some(stop) => drop(stop.send(())),
        None if event == Event::Typed => crate::platform::give_up(),
        None => {}
    })?;
    Ok(stopped)
}

/// Runs `clean_up` when an event is about to end the process.
pub fn on_interrupt(clean_up: fn()) -> io::Result<()> {
    listen(move |_| {
        clean_up();
        crate::platform::give_up()
    })
}
