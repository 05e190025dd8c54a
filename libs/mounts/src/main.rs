use std::process::ExitCode;

fn main() -> ExitCode {
    match berth_mounts::main() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
