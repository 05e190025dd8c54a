//! Running one runsc command for an instance.

use std::{
    fs, io,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use berth_runtime::{Error, PANIC_LOG, Process};
use berth_sys::filter;
use rustix::process::Pid;

use crate::spec::FLAGS;

const LOG: &str = "errors.json";
/// Within the five minutes that a call may take. Saving and loading memory are the slow ones.
const PATIENCE: Duration = Duration::from_secs(240);

pub(crate) enum Failure {
    /// All of runsc's words.
    Said(String),
    Late,
    Io(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Said(why) => Self::Refused(format!("runsc failed: {}", gist(&why))),
            Failure::Late => Self::Late { program: "runsc", patience: PATIENCE },
            Failure::Io(error) => Self::Io(error),
        }
    }
}

pub(crate) fn command(runsc: &Path, instance: &Path) -> Command {
    let mut command = Command::new(runsc);
    command.args(FLAGS).args([&format!("--log={LOG}"), &format!("--panic-log={PANIC_LOG}")]);
    // The sandbox inherits these: so no secret, and no file that a guest could fill.
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.current_dir(instance);
    command
}

/// Each of runsc's processes begins by registering for private memory barriers, which waits about 10 ms
/// for every CPU. Only its KVM platform uses them, and it does without where the kernel has none.
pub(crate) fn finish(command: &mut Command) -> Result<(), Failure> {
    filter::without_private_barriers(|| Ok(run(command)))?
}

fn run(command: &mut Command) -> Result<(), Failure> {
    let log = command.get_current_dir().unwrap_or(Path::new("")).join(LOG);
    // An earlier command's, if there is one.
    fs::remove_file(&log).ok();
    let mut child = command.spawn()?;
    let in_time = Process::open(&[Pid::from_child(&child)]).map(|it| it.ends_within(PATIENCE));
    if !matches!(in_time, Ok(true)) {
        child.kill()?;
    }
    let status = child.wait()?;
    if status.success() {
        return Ok(());
    }
    Err(match in_time? {
        true => Failure::Said(first_error(&log).unwrap_or_else(|| status.to_string())),
        false => Failure::Late,
    })
}

/// The first is the cause; runsc's other processes then fail for want of that one.
fn first_error(log: &Path) -> Option<String> {
    let log = io::BufReader::new(fs::File::open(log).ok()?);
    let mut entries = serde_json::Deserializer::from_reader(log).into_iter::<serde_json::Value>();
    Some(entries.next()?.ok()?["msg"].as_str()?.to_owned())
}

/// A message without the steps that name the instance before it, or a stack trace after it.
fn gist(message: &str) -> &str {
    let line = message.lines().next().unwrap_or_default().trim_end_matches(':');
    let cause = line.split_once("container \"berth-").and_then(|(_, rest)| rest.split_once("\": "));
    cause.map_or(line, |(_, cause)| cause)
}
