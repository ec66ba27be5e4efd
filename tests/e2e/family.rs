//! The command under `run` as a process: its signals, and what it leaves behind.

use std::os::unix::process::CommandExt;
#[cfg(target_os = "linux")]
use std::{fs, path::Path};

#[cfg(target_os = "linux")]
use rustix::process::{Pid, kill_process};
use rustix::process::{Signal, kill_process_group};

#[cfg(target_os = "linux")]
use crate::run::shell;
use crate::support::*;

/// Reports each delivery at once, since `wait` gives way to a trap. USR2 marks how far it has got.
const COUNTER: &str = r#"
for name in TERM INT HUP USR1 USR2; do trap "echo got-$name" $name; done
trap 'kill -9 $sleeper; exit' QUIT
(trap '' TERM INT HUP USR1 USR2 QUIT; echo ready; exec sleep 120) & sleeper=$!
while kill -0 $sleeper; do wait $sleeper; done"#;

fn count_signals(home: &Home, wrapper: &str) -> Running {
    let mut command = home.command(&format!("run -- {wrapper} sh -c"));
    command.arg(COUNTER).process_group(0);
    let mut running = home.spawn(command);
    running.wait_for("ready");
    running
}

/// Sends a signal, and returns how many of its kind the command has had in all once tapstone has dealt with it.
fn deliveries(running: &Running, name: &str, send: impl FnOnce()) -> usize {
    let count = |name: &str| running.said().matches(&format!("got-{name}")).count();
    let before = count(name);
    let marks = count("USR2");
    send();
    eventually(name, || (count(name) > before).then_some(()));
    running.signal(Signal::USR2);
    eventually("the mark", || (count("USR2") > marks).then_some(()));
    count(name)
}

#[test]
fn a_signal_reaches_the_command_once_whether_it_went_to_tapstone_or_to_the_group() {
    // Under `setsid` the command has left the group, and hears only what tapstone passes on.
    for wrapper in if cfg!(target_os = "linux") { &["", "setsid"][..] } else { &[""] } {
        let home = Home::new();
        let mut running = count_signals(&home, wrapper);
        for (signal, name) in
            [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")]
        {
            let to_group = || kill_process_group(running.pid(), signal).unwrap();
            assert_eq!(deliveries(&running, name, to_group), 1, "{wrapper} {name}");
            assert_eq!(deliveries(&running, name, || running.signal(signal)), 2, "{wrapper} {name}");
            assert_eq!(deliveries(&running, name, to_group), 3, "{wrapper} {name}");
        }
        running.signal(Signal::QUIT);
        running.wait();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_process_that_outlives_the_command_is_named_and_can_still_start_node() {
    let home = Home::new();
    home.play("", &[Script::of(post("/", ""), ok(""))]);
    // It has no parent, session or variable left that would show whose it is.
    let daemon = "(env -i setsid sleep 60 >/dev/null 2>&1 & echo $! ${NODE_OPTIONS#--require })";
    for flags in ["", "--quiet", "--replay ledger"] {
        let output = shell(&home, flags, daemon).env("TMPDIR", home.path("")).output().unwrap();
        let printed = text(&output.stdout);
        let said = text(&output.stderr);
        let (pid, script) = printed.trim().split_once(' ').unwrap();
        kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        assert!(said.contains(&format!("still running after the command: sleep (pid {pid})")), "{said}");
        assert!(output.status.success() && Path::new(script).is_file());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_orphan_that_ends_is_collected_and_what_the_command_did_not_start_is_not_named() {
    let home = Home::new();
    // An orphan that nobody collects would answer `kill -0` for ever.
    let script = "orphan=$(sh -c 'exit 9' & echo $!); while kill -0 $orphan 2>/dev/null; do sleep 0.01; done; exit 3";
    let mut command = home.program("sh");
    command.args(["-c", r#"sleep 60 & echo $! > earlier; exec "$0" run -- sh -c "$1""#]);
    command.args([env!("CARGO_BIN_EXE_tapstone"), script]);
    let mut running = home.spawn(command);
    let status = running.wait();
    let earlier = fs::read_to_string(home.path("earlier")).unwrap();
    kill_process(Pid::from_raw(earlier.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    assert_eq!(status.code(), Some(3));
    assert!(!running.said().contains("still running"), "{}", running.said());
}
