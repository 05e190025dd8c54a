//! Values as people read them.

use std::fmt::Write;

use prost_types::Timestamp;

/// Whether a terminal would act on it: a control, or a mark that reorders text.
pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out unsafe characters and bytes that are not UTF-8. Doing it twice changes nothing.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match is_unsafe(character) {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

pub fn time(time: Option<Timestamp>) -> String {
    time.map(|time| Timestamp { nanos: 0, ..time }.to_string()).unwrap_or_default()
}

/// An enum's value, such as "out of memory" for `CAUSE_OUT_OF_MEMORY`.
pub fn word(name: &str) -> String {
    match name.split_once('_') {
        None | Some((_, "UNSPECIFIED")) => "unknown".into(),
        Some((_, value)) => value.to_lowercase().replace('_', " "),
    }
}
