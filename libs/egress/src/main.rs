//! The egress proxy's process. Only a host agent starts it.

use std::process::ExitCode;

fn main() -> ExitCode {
    let Err(error) = berth_egress::run() else { return ExitCode::SUCCESS };
    eprintln!("berth-egress: {error}");
    ExitCode::FAILURE
}
