//! Named lists of hosts.

use std::{collections::BTreeMap, sync::LazyLock};

/// Each preset's name, with its hosts.
pub fn presets() -> &'static BTreeMap<String, Vec<String>> {
    static PRESETS: LazyLock<BTreeMap<String, Vec<String>>> =
        LazyLock::new(|| toml::from_str(include_str!("presets.toml")).expect("a test reads it"));
    &PRESETS
}
