use std::{env, path::Path, process::ExitCode};

fn main() -> ExitCode {
    let Some(tree) = env::args_os().nth(1).filter(|tree| Path::new(tree).is_absolute()) else {
        eprintln!("berth-scope holds one workspace to its scope. Only a host agent starts it.");
        return ExitCode::FAILURE;
    };
    let Err(error) = berth_scope::serve(Path::new(&tree));
    eprintln!("{error}");
    ExitCode::FAILURE
}
