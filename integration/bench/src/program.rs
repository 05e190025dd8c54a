//! Running this machine's programs. They block, and are out of Ctrl-C's reach.

use std::{
    io::Read,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// Runs a program that must succeed, and returns its output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.process_group(0).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{:?} failed: {}", command.get_program(), said.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// Runs a program that must print `expected`. Gives the time from `start` to its first byte.
pub fn first_output(start: Instant, command: &mut Command, expected: &str) -> Result<Duration> {
    let mut child = command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let (mut stdout, mut said) = (child.stdout.take().context("no output")?, vec![0]);
    let first = stdout.read_exact(&mut said);
    let time = start.elapsed();
    let heard = first.and_then(|()| stdout.read_to_end(&mut said)).is_ok();
    let right = child.wait()?.success() && heard && said == expected.as_bytes();
    ensure!(right, "{command:?} gave \"{}\"", said.escape_ascii());
    Ok(time)
}
