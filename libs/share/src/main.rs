use std::{env, process::ExitCode};

fn main() -> ExitCode {
    let mut numbers = env::args().skip(1).map(|argument| argument.parse::<u32>().ok());
    let Some((user, most_names)) = numbers.next().flatten().zip(numbers.next().flatten()) else {
        eprintln!("berth-share serves one microVM its files. Only a host agent starts it.");
        return ExitCode::FAILURE;
    };
    let Err(error) = berth_share::serve(user, most_names as usize);
    eprintln!("the file server failed: {error}");
    ExitCode::FAILURE
}
