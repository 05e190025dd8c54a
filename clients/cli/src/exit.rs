//! Exit codes.

use std::io;

use berth_api::{Fault, Reason, process::v1::exit::Cause};
use berth_client::Exit;

pub const USAGE: u8 = 2;
const TIMED_OUT: u8 = 124;
pub const BERTH_FAILED: u8 = 125;
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;
pub const KILLED: u8 = 128 + 9;
/// As if SIGPIPE had ended us.
pub const CLOSED_OUTPUT: u8 = 128 + 13;

pub fn of_signal(signal: i32) -> u8 {
    u8::try_from(signal).ok().and_then(|signal| signal.checked_add(128)).unwrap_or(BERTH_FAILED)
}

pub fn of_process(exit: &Exit) -> u8 {
    match exit.cause() {
        Cause::Signaled => of_signal(exit.signal),
        Cause::TimedOut => TIMED_OUT,
        Cause::Killed | Cause::OutOfMemory | Cause::Abandoned => KILLED,
        Cause::Exited | Cause::Unspecified => u8::try_from(exit.code).unwrap_or(BERTH_FAILED),
    }
}

/// For a command whose other codes are those of a process.
pub fn of_error(error: &anyhow::Error) -> u8 {
    match error.downcast_ref::<Fault>().map(|fault| fault.reason) {
        Some(Reason::ProgramNotFound) => NOT_FOUND,
        Some(Reason::ProgramNotExecutable | Reason::BadDirectory | Reason::UnknownUser) => {
            CANNOT_START
        }
        Some(Reason::OutOfMemory) => KILLED,
        _ => BERTH_FAILED,
    }
}

pub fn is_closed_output(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bad_ending_wraps_around_to_success() {
        let code =
            |cause: Cause, code, signal| of_process(&Exit { cause: cause.into(), code, signal });
        assert_eq!(code(Cause::Exited, 42, 0), 42);
        assert_eq!(code(Cause::Signaled, 139, 11), 139);
        assert_eq!(code(Cause::Exited, 256, 0), BERTH_FAILED);
        assert_eq!(code(Cause::Signaled, 0, 128), BERTH_FAILED);
        assert_eq!(code(Cause::OutOfMemory, 0, 0), KILLED);
    }
}
