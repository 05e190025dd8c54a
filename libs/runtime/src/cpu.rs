//! What this machine's CPU is, as far as saved memory can depend on it.

use std::fs;

/// How the names of instruction sets begin. A CPU's other flags come and go with its microcode and
/// its kernel; should one of those matter, the runtime refuses the image by itself.
#[rustfmt::skip]
const INSTRUCTIONS: [&str; 27] = [
    "abm", "adx", "aes", "amx", "asimd", "atomics", "avx", "bmi", "crc32", "cx16", "f16c", "fma",
    "fsgsbase", "gfni", "movbe", "pclmul", "pmull", "popcnt", "rdrand", "rdseed", "sha", "sse",
    "ssse", "sve", "vaes", "vpclmul", "xsave",
];

/// The instruction sets that programs on this machine may have found and come to rely on. Sorted.
pub fn cpu_features() -> Vec<String> {
    let [flags, features] = describe(["flags", "Features"]);
    let mut found = Vec::from_iter((flags + &features).split_whitespace().map(String::from));
    found.retain(|flag| INSTRUCTIONS.iter().any(|set| flag.starts_with(set)));
    found.sort();
    found
}

/// A feature that only CPUs of one model have. A saved kernel depends on more than instruction sets.
pub fn cpu_model() -> String {
    format!("model:{}", describe(["vendor_id", "cpu family", "model"]).join("-"))
}

fn describe<const N: usize>(fields: [&str; N]) -> [String; N] {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    fields.map(|field| {
        let mut pairs = info.lines().filter_map(|line| line.split_once(':'));
        pairs.find(|(name, _)| name.trim() == field).map_or("", |(_, value)| value.trim()).into()
    })
}
