//! Running tapstone with a home folder of its own.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Output, Stdio},
    sync::{Arc, Once},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use signal_hook::{
    consts::{SIGINT, SIGQUIT},
    flag::register_conditional_default,
};
use tempfile::{NamedTempFile, TempDir};

use super::{Wire, eventually};

pub struct Home(TempDir);

/// Killed when dropped.
pub struct Running {
    pub child: Child,
    pub address: SocketAddr,
    output: NamedTempFile,
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A shell's background job ignores these, and so would the programs under test. A handled signal is not inherited.
fn stop_ignoring_interrupts() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        for signal in [SIGINT, SIGQUIT] {
            register_conditional_default(signal, Arc::new(true.into())).unwrap();
        }
    });
}

impl Home {
    pub fn new() -> Self {
        stop_ignoring_interrupts();
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn ledger(&self) -> PathBuf {
        self.path("ledger")
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("TZ", "UTC");
        command
            .env("HOME", self.0.path())
            .env("TAPSTONE_LEDGER", self.ledger())
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
    }

    /// `words` are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_tapstone"));
        command.args(words.split_whitespace());
        command
    }

    pub fn output(&self, words: &str) -> Output {
        self.command(words).output().unwrap()
    }

    #[track_caller]
    pub fn bytes(&self, words: &str) -> Vec<u8> {
        let output = self.output(words);
        assert!(output.status.success(), "{words}: {}{}", text(&output.stdout), text(&output.stderr));
        output.stdout
    }

    #[track_caller]
    pub fn text(&self, words: &str) -> String {
        text(&self.bytes(words))
    }

    /// All that it printed, having exited with `code`.
    #[track_caller]
    pub fn fails(&self, words: &str, code: i32) -> String {
        let output = self.output(words);
        let said = text(&output.stdout) + &text(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{words}: {said}");
        said
    }

    #[track_caller]
    pub fn objects(&self, words: &str) -> Vec<Value> {
        self.text(&format!("{words} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.objects(words).remove(0)
    }

    #[track_caller]
    pub fn log(&self) -> Vec<Value> {
        self.objects("log")
    }

    /// Waits until `count` exchanges have ended.
    #[track_caller]
    pub fn ended(&self, count: usize) -> Vec<Value> {
        let ended = |log: &Vec<Value>| {
            log.iter().filter(|entry| entry["type"] == "exchange" && entry["outcome"] != "open").count()
        };
        eventually("the exchanges end", || Some(self.log()).filter(|log| ended(log) >= count))
    }

    pub fn serve(&self, upstream: SocketAddr, flags: &str) -> Running {
        self.start(self.command(&format!("serve --listen :0 --upstream {upstream} {flags}")))
    }

    /// Starts a command, without waiting for it to listen.
    pub fn spawn(&self, mut command: Command) -> Running {
        let output = NamedTempFile::new_in(self.0.path()).unwrap();
        let appending = || File::options().append(true).open(output.path()).unwrap();
        let child = command.stdout(appending()).stderr(appending()).spawn().unwrap();
        Running { child, address: ([0, 0, 0, 0], 0).into(), output }
    }

    pub fn start(&self, command: Command) -> Running {
        let mut running = self.spawn(command);
        running.address = running.wait_for("export OLLAMA_HOST=http://").parse().unwrap();
        running
    }
}

impl Running {
    pub fn connect(&self) -> Wire {
        Wire::connect(self.address)
    }

    /// Both stdout and stderr.
    pub fn said(&self) -> String {
        text(&fs::read(self.output.path()).unwrap())
    }

    /// The rest of the first line that holds `words`.
    #[track_caller]
    pub fn wait_for(&mut self, words: &str) -> String {
        eventually(words, || {
            let (has_exited, said) = (self.child.try_wait().unwrap().is_some(), self.said());
            let rest = said.split_once(words).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(rest.is_some() || !has_exited, "it exited without saying {words:?}: {said}");
            rest.map(|(rest, _)| rest.to_owned())
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("it exits", || self.child.try_wait().unwrap())
    }

    /// Stops it cleanly, and returns all that it said.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal(Signal::INT);
        assert!(self.wait().success(), "{}", self.said());
        self.said()
    }

    pub fn kill(self) {}
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
