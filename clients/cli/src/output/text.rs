//! Values as people read them.

use std::fmt::Write;

use berth_client::Labels;
use bytesize::ByteSize;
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

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string().replace(' ', "").replace(".0", "")
}

pub fn time(time: Option<Timestamp>) -> String {
    time.map(|time| Timestamp { nanos: 0, ..time }.to_string()).unwrap_or_default()
}

pub fn pairs(pairs: &Labels) -> String {
    pairs.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// An enum's value, such as "out of memory" for `CAUSE_OUT_OF_MEMORY`.
pub fn word(name: &str) -> String {
    match name.split_once('_') {
        None | Some((_, "UNSPECIFIED")) => "unknown".into(),
        Some((_, value)) => value.to_lowercase().replace('_', " "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_steer_a_terminal_is_escaped() {
        assert_eq!(escape("naïve 'x' 日本"), "naïve 'x' 日本");
        assert_eq!(escape("\x1b]0;\x07\r\u{9b}\u{202e}"), r"\u{1b}]0;\u{7}\r\u{9b}\u{202e}");
        assert_eq!(escape(b"a\xffb"), r"a\xffb");
    }

    #[test]
    fn a_printed_size_can_be_typed_back() {
        for (bytes, text) in [(10 << 30, "10GiB"), (3 << 19, "1.5MiB"), (100, "100B")] {
            assert_eq!((size(bytes).as_str(), crate::parse::size(text)), (text, Ok(bytes)));
        }
    }
}
