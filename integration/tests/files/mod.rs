//! Files in a sandbox.

mod content;
mod entries;
mod trees;
mod watch;

use std::fmt::Debug;

use berth_client::{Fault, Reason};

/// Asserts that the filesystem refused with `errno`.
#[track_caller]
fn fails_with<T: Debug>(result: Result<T, Fault>, errno: rustix::io::Errno) {
    let fault = result.expect_err("the call should have been refused");
    assert_eq!(fault.reason, Reason::FileError, "{fault}");
    assert_eq!(fault.metadata["errno"], errno.raw_os_error().to_string(), "{fault}");
}
