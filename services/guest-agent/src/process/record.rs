//! One command, while it runs and after it has ended.
//!
//! Its exit is set only when its log is complete, and after a kill only when its whole tree is
//! gone.

use std::{
    io,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use berth_api::{
    Fault, Reason,
    process::v1::{self as api, Command, Exit, TerminalSize, exit::Cause},
};
use bytes::Bytes;
use rustix::process::{Pid, Signal, getsid, kill_process_group};
use tokio::sync::SetOnce;

use super::{
    cgroups::{Tree, signal_all},
    input::Input,
    stdio,
};
use crate::{output::Log, source::Sender};

/// How much of a command line a list shows.
const LISTED_ARGV_BYTES: usize = 1 << 10;

pub struct Process {
    /// The part of its description that never changes.
    pub(super) identity: api::Process,
    pid: Pid,
    pub(super) keep_awake: Option<bool>,
    wake_signal: Option<Signal>,
    pub(super) tree: Tree,
    pub(super) input: Option<Input>,
    pub log: Arc<Log>,
    /// Why the agent is killing it, if it is.
    pub(super) verdict: OnceLock<Cause>,
    pub(super) exit: SetOnce<Exit>,
}

impl Process {
    pub(super) fn new(
        id: String,
        command: Command,
        detached: bool,
        (pid, tree, input): (Pid, Tree, Option<Sender>),
        log: Arc<Log>,
    ) -> Self {
        let terminal = command.terminal.is_some();
        let identity = api::Process {
            id,
            pid: pid.as_raw_pid().cast_unsigned(),
            // A slice would keep the whole buffer that the request arrived in.
            argv: command.argv.iter().map(|argument| Bytes::copy_from_slice(argument)).collect(),
            labels: command.labels,
            detached,
            terminal,
            start_time: Some(SystemTime::now().into()),
            ..Default::default()
        };
        let input = input.map(|end| Input::new(end, terminal));
        Self {
            identity,
            pid,
            keep_awake: command.keep_awake,
            wake_signal: berth_sys::spawn::signal(command.wake_signal),
            tree,
            input,
            log,
            verdict: OnceLock::new(),
            exit: SetOnce::new(),
        }
    }

    pub fn id(&self) -> &str {
        &self.identity.id
    }

    pub fn describe(&self) -> api::Process {
        let output = self.log.range();
        api::Process {
            output_start: output.start,
            output_end: output.end,
            input_bytes: self.input_bytes(),
            exit: self.exit.get().copied(),
            ..self.identity.clone()
        }
    }

    /// Its description in a list.
    pub fn summarize(&self) -> api::Process {
        let mut summary = self.describe();
        let mut room = LISTED_ARGV_BYTES;
        summary.argv.retain_mut(|argument| {
            let fits = room > 0;
            argument.truncate(room);
            room = room.saturating_sub(argument.len().max(1));
            fits
        });
        summary
    }

    pub async fn ended(&self) -> Exit {
        *self.exit.wait().await
    }

    pub fn input_bytes(&self) -> u64 {
        self.input.as_ref().map_or(0, Input::taken)
    }

    /// False once the process takes no more input.
    pub async fn write(&self, offset: Option<u64>, data: &[u8], last: bool) -> Result<bool, Fault> {
        let input =
            self.input.as_ref().ok_or_else(|| self.not_ready("was started with no input"))?;
        tokio::select! {
            biased;
            open = input.write(offset, data, last) => open,
            _ = self.ended() => Ok(false),
        }
    }

    pub fn resize(&self, size: TerminalSize) -> Result<(), Fault> {
        self.check_running()?;
        let master = self.input.as_ref().and_then(Input::terminal);
        let master = master.ok_or_else(|| self.not_ready("has no terminal"))?;
        stdio::resize(&master, size).map_err(internal)?;
        // gVisor neither tells the foreground of a new size nor says who that is.
        let mut session = self.tree.members().map_err(internal)?;
        session.retain(|&member| getsid(Some(member)) == Ok(self.pid));
        signal_all(&session, Signal::WINCH);
        Ok(())
    }

    pub fn signal(&self, number: i32) -> Result<(), Fault> {
        let signal = berth_sys::spawn::signal(number);
        let signal = signal.ok_or_else(|| Fault::invalid("signal", "must be from 1 to 64"))?;
        self.check_running()?;
        kill_process_group(self.pid, signal).map_err(|_| self.not_ready("has ended"))
    }

    /// Tells it that it has come back from saved memory, if it asked to be told.
    pub(super) fn wake(&self) {
        if let Some(signal) = self.wake_signal {
            let _ = kill_process_group(self.pid, signal);
        }
    }

    /// Returns once it has ended and all that it started is gone.
    pub async fn kill(&self, cause: Cause) -> Result<(), Fault> {
        let _ = self.verdict.set(cause);
        self.tree.kill().await.map_err(internal)?;
        self.ended().await;
        Ok(())
    }

    fn check_running(&self) -> Result<(), Fault> {
        if self.exit.initialized() { Err(self.not_ready("has ended")) } else { Ok(()) }
    }

    fn not_ready(&self, state: &str) -> Fault {
        Reason::ProcessNotReady.because(format!("process \"{}\" {state}", self.id()))
    }
}

fn internal(error: io::Error) -> Fault {
    Reason::Internal.because(error)
}
