//! Running tapstone with a home folder of its own.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::PathBuf,
    process::{Command, ExitStatus, Output, Stdio},
};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{
    Wire, eventually,
    platform::{self, Child, INHERITED, stop_ignoring_interrupts},
};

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

/// `TAPSTONE_TESTED` names another, such as a script that runs the Windows build under Wine.
fn tested_program() -> String {
    std::env::var("TAPSTONE_TESTED").unwrap_or(env!("CARGO_BIN_EXE_tapstone").into())
}

/// The file that stands for one of the ledger's locks, in whichever build is tested.
pub fn lock_file(home: &Home, name: &str) -> File {
    let stand_in = File::open(home.ledger().join(format!(".{name}.lock")));
    stand_in.or_else(|_| File::open(home.ledger().join(name))).unwrap()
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

    /// Makes the ledger look as it would on another machine, which has never seen its head.
    pub fn forget_heads(&self) {
        let heads =
            super::files_under(self.0.path()).into_iter().filter(|file| file.parent().unwrap().ends_with("heads"));
        heads.for_each(|file| std::fs::remove_file(file).unwrap());
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .env("TZ", "UTC");
        // With this, the Windows build prints the same lines to paste as any other.
        command.env("MSYSTEM", "MINGW64");
        command
            .envs(["HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"].map(|name| (name, self.0.path())))
            .env("TAPSTONE_LEDGER", self.ledger())
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
    }

    /// `words` are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(&tested_program());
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
        let child = platform::spawn(command.stdout(appending()).stderr(appending()));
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
            let has_exited = self.child.try_wait().unwrap().is_some();
            let said = self.said();
            let rest = said.split_once(words).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(rest.is_some() || !has_exited, "it exited without saying {words:?}: {said}");
            rest.map(|(rest, _)| rest.to_owned())
        })
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("it exits", || self.child.try_wait().unwrap())
    }

    /// Stops it cleanly, and returns all that it said.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.interrupt();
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
