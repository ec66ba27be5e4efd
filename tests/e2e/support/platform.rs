//! Starting and stopping a program, and its environment, where systems differ.

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

#[cfg(unix)]
mod unix {
    pub use std::process::Child;
    use std::{
        process::Command,
        sync::{Arc, Once},
    };

    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::{
        consts::{SIGHUP, SIGINT, SIGQUIT},
        flag::register_conditional_default,
    };

    use crate::support::Running;

    pub const INHERITED: &[&str] = &["PATH"];

    /// A background job or `nohup` ignores these, and so would the programs under test. A handled signal is not inherited.
    pub fn stop_ignoring_interrupts() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            for signal in [SIGHUP, SIGINT, SIGQUIT] {
                register_conditional_default(signal, Arc::new(true.into())).unwrap();
            }
        });
    }

    pub fn spawn(command: &mut Command) -> Child {
        command.spawn().unwrap()
    }

    impl Running {
        pub fn pid(&self) -> Pid {
            Pid::from_child(&self.child)
        }

        pub fn signal(&self, signal: Signal) {
            kill_process(self.pid(), signal).unwrap();
        }

        pub fn interrupt(&mut self) {
            self.signal(Signal::INT);
        }
    }
}

#[cfg(windows)]
mod windows {
    use std::process::Command;

    pub use send_ctrlc::InterruptibleChild as Child;
    use send_ctrlc::{Interruptible, InterruptibleCommand};

    use crate::support::Running;

    /// Sockets do not work without `SystemRoot`.
    pub const INHERITED: &[&str] = &["PATH", "PATHEXT", "SystemRoot", "TMP"];

    pub fn stop_ignoring_interrupts() {}

    pub fn spawn(command: &mut Command) -> Child {
        command.spawn_interruptible().unwrap()
    }

    impl Running {
        /// With Ctrl-Break, since Ctrl-C cannot be sent to one process.
        pub fn interrupt(&mut self) {
            self.child.terminate().unwrap();
        }
    }
}
