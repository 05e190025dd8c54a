use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::ffi::OsStringExt,
    pin::pin,
    process::ExitCode,
};

use anyhow::Result;
use berth_client::{Command, Process};
use clap::Args;
use tokio::time::timeout;

use super::labels::NewLabels;
use crate::{
    context::Context,
    exit,
    follow::{FAREWELL, Role, follow},
    output::Resource,
    parse,
    signals::Signals,
    stdio,
};

#[derive(Args)]
#[command(after_help = "Exits with the program's code, 128+N for a signal, 124 on a timeout, \
    126 or 127 when it cannot start, and 125 when Berth itself failed.")]
pub struct Exec {
    sandbox: String,
    /// Streams standard input to it
    #[arg(long, short)]
    interactive: bool,
    /// Runs it on a terminal
    #[arg(long, short)]
    tty: bool,
    /// Kills it, and all that it started, after this long
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    timeout: Option<prost_types::Duration>,
    /// Leaves it running, and prints its process id
    #[arg(long, short)]
    detach: bool,
    /// Keeps the sandbox from an idle pause while it runs, as is the default except for a detached
    /// program that listens on a socket
    #[arg(long)]
    keep_awake: bool,
    /// Lets the sandbox pause while it runs detached and uses little CPU
    #[arg(long, conflicts_with = "keep_awake")]
    let_sleep: bool,
    /// Sent to its group after each resume, and each fork or restore with memory
    #[arg(long, value_name = "SIGNAL", value_parser = parse::signal)]
    wake_signal: Option<i32>,
    /// Where it starts [default: /workspace]
    #[arg(long, value_name = "DIR")]
    cwd: Option<OsString>,
    /// A variable, over those of the image and the sandbox; may be repeated
    #[arg(long, short, value_name = "K=V", value_parser = parse::pair)]
    env: Vec<(String, String)>,
    /// Who runs it: user, uid, user:group or uid:gid [default: the image's user]
    #[arg(long, short)]
    user: Option<String>,
    #[command(flatten)]
    labels: NewLabels,
    /// The program and its arguments; no shell reads them
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    argv: Vec<OsString>,
}

impl Exec {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let client = context.client()?;
        // A terminal is of no use without its keyboard.
        let input = self.interactive || (self.tty && io::stdin().is_terminal());
        let command = Command {
            argv: self.argv.into_iter().map(|word| word.into_vec().into()).collect(),
            cwd: self.cwd.unwrap_or_default().into_vec().into(),
            env: self.env.into_iter().collect(),
            user: self.user.unwrap_or_default(),
            stdin: input,
            terminal: self.tty.then(stdio::terminal_size),
            timeout: self.timeout,
            labels: self.labels.into(),
            keep_awake: (self.keep_awake || self.let_sleep).then_some(self.keep_awake),
            wake_signal: self.wake_signal.unwrap_or_default(),
        };
        if self.detach {
            let process = client.start_process(&self.sandbox, command).await?;
            context.out.reply(Process::MESSAGE, &process, [&process.id])?;
            return Ok(ExitCode::SUCCESS);
        }

        let mut signals = Signals::catch()?;
        let mut start = pin!(client.exec(&self.sandbox, command));
        let (execution, early_signal) = tokio::select! {
            started = &mut start => (started?, None),
            // The program may be running already, and leaving now would strand it.
            signal = signals.next() => tokio::select! {
                started = timeout(FAREWELL, start) => match started {
                    Ok(Ok(execution)) => (execution, Some(signal)),
                    _ => return Ok(exit::of_signal(signal).into()),
                },
                again = signals.next() => return Ok(exit::of_signal(again).into()),
            },
        };
        let role = Role { input, owner: true, signals: Some(signals), early_signal };
        follow(execution, role, context.out).await
    }
}
