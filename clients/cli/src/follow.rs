//! Stands in for a process: its output becomes ours, and our input, signals and terminal its own.

use std::{future::pending, process::ExitCode, time::Duration};

use anyhow::Result;
use berth_api::{
    Fault, Reason,
    process::v1::{ProcessEvent, exit::Cause, output::Stream, process_event},
};
use berth_client::{Event, Execution, Exit, Input, ProcessHandle, Source};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::timeout,
};

use crate::{
    exit,
    output::{Printer, json, note},
    signals::{INTERRUPT, Signals},
    stdio::{self, RawMode, STDERR, STDOUT},
};

/// How long we stay to end a process once we are on our way out.
pub const FAREWELL: Duration = Duration::from_secs(5);

pub struct Role {
    /// Our standard input is its input.
    pub input: bool,
    /// We started it, so it ends if we cannot serve its streams.
    pub owner: bool,
    /// Forwarded to it. Without these we only watch, and a signal ends us alone.
    pub signals: Option<Signals>,
    /// A signal that arrived while it was starting.
    pub early_signal: Option<i32>,
}

pub async fn follow(execution: Execution, role: Role, out: Printer) -> Result<ExitCode> {
    let (process, input) = (execution.handle(), execution.input());
    let id = execution.process().id.clone();
    let terminal = execution.process().terminal && role.signals.is_some();
    let raw_mode = if terminal && role.input { RawMode::enter()? } else { None };
    let ending = tokio::select! {
        exit = relay(execution, out) => exit.map(Some),
        Err(fault) = feed(input, stdio::input()), if role.input => Err(fault.into()),
        Err(error) = resize(&process), if terminal => Err(error),
        () = forward(&process, role.signals, role.early_signal) => Ok(None),
    };
    drop(raw_mode);
    match ending {
        Ok(Some(exit)) => {
            explain(&exit);
            Ok(exit::of_process(&exit).into())
        }
        Ok(None) => {
            let late = Reason::DeadlineExceeded.because("the process may not have been killed");
            timeout(FAREWELL, process.kill()).await.unwrap_or(Err(late))?;
            Ok(exit::KILLED.into())
        }
        // Killing it would wake the sandbox, and undo what the pause was for.
        Err(error) if is_pause(&error) => Err(error.context(format!(
            "process {id} is saved, and `berth process attach` follows it again"
        ))),
        Err(error) => {
            if role.owner {
                let _ = timeout(FAREWELL, process.kill()).await;
            }
            Err(error)
        }
    }
}

fn is_pause(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Fault>().is_some_and(|fault| fault.reason == Reason::SandboxPaused)
}

/// Returns once the last of the output has been written.
async fn relay(execution: Execution, out: Printer) -> Result<Exit> {
    use process_event::Event as Wire;

    let mut ending = Exit::default();
    let started = out.json.then(|| Ok(Wire::Started(execution.process().clone())));
    let events = execution.map_ok(|event| match event {
        Event::Output(output) => Wire::Output(output),
        Event::Exit(exit) => {
            ending = exit;
            Wire::Exit(exit)
        }
    });
    let pieces = stream::iter(started).chain(events).map(|event| match event? {
        event if out.json => {
            let line = json::line("process.v1.ProcessEvent", &ProcessEvent { event: Some(event) })?;
            Ok((STDOUT, (line + "\n").into()))
        }
        Wire::Output(output) if output.stream() == Stream::Stderr => Ok((STDERR, output.data)),
        Wire::Output(output) => Ok((STDOUT, output.data)),
        Wire::Started(_) | Wire::Exit(_) => Ok((STDOUT, Default::default())),
    });
    stdio::write(pieces).await?;
    Ok(ending)
}

pub async fn feed(mut input: Input, source: Source) -> Result<(), Fault> {
    use Reason::{OutOfMemory, ProcessNotFound, ProcessNotReady, SandboxNotRunning};

    match input.feed(source).await {
        // The process takes no more, and its events tell why.
        Err(fault)
            if matches!(
                fault.reason,
                ProcessNotReady | ProcessNotFound | SandboxNotRunning | OutOfMemory
            ) =>
        {
            Ok(())
        }
        fed => fed,
    }
}

async fn resize(process: &ProcessHandle) -> Result<()> {
    let mut changes = signal(SignalKind::window_change())?;
    loop {
        // Also at first: the window may have changed since the process started, or be another.
        let size = stdio::terminal_size();
        if size.rows > 0 {
            let _ = process.resize(size).await;
        }
        changes.recv().await;
    }
}

/// Returns at the second Ctrl-C.
async fn forward(process: &ProcessHandle, signals: Option<Signals>, mut early: Option<i32>) {
    let Some(mut signals) = signals else { return pending().await };
    let (mut deliveries, mut interrupted) = (JoinSet::new(), false);
    loop {
        let signal = match early.take() {
            Some(signal) => signal,
            None => signals.next().await,
        };
        if signal == INTERRUPT && std::mem::replace(&mut interrupted, true) {
            return;
        }
        // In a task, so that a delivery that hangs does not hide the second Ctrl-C.
        let process = process.clone();
        deliveries.spawn(async move { process.signal(signal).await });
        while deliveries.try_join_next().is_some() {}
    }
}

/// Says what an exit code alone cannot.
fn explain(exit: &Exit) {
    match exit.cause() {
        Cause::TimedOut => note("the command timed out and was killed"),
        Cause::OutOfMemory => note("out of memory: the sandbox passed its limit and was stopped"),
        Cause::Abandoned => note("the command was killed because nobody was attached to it"),
        Cause::Exited | Cause::Signaled | Cause::Killed | Cause::Unspecified => {}
    }
}
