//! libFuzzer's entry. `make fuzz` runs it.

#![no_main]

use std::{env, fs, path::PathBuf, sync::LazyLock};

use berth_fuzz::{PARSERS, Parser};

/// The one that the directory `BERTH_FUZZ_CORPUS` is named after. Its seeds are put there.
static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let corpus = PathBuf::from(env::var_os("BERTH_FUZZ_CORPUS").expect("BERTH_FUZZ_CORPUS"));
    let parser = PARSERS.iter().find(|it| corpus.ends_with(it.name)).expect("no such parser");
    for (number, seed) in (parser.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("cannot write a seed");
    }
    parser
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&PARSER), |data: &[u8]| {
    (PARSER.check)(data);
});
