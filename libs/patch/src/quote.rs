//! A path as one word of printable text, which git reads back as the same bytes.

/// Leaves printable UTF-8 as it is. Any other path is put in quotes, with C's escapes.
pub fn quote(path: &[u8]) -> String {
    let is_plain = |text: &&str| text.split('\'').all(|part| part.escape_debug().eq(part.chars()));
    if let Some(text) = str::from_utf8(path).ok().filter(is_plain) {
        return text.into();
    }
    let escape = |&byte: &u8| match byte {
        b'\t' | b'\n' | b'\r' | b'"' | b'\\' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", path.iter().map(escape).collect::<String>())
}
