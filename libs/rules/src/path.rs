//! The paths of HTTP requests. A path goes upstream as it came, so it matches a prefix only if no
//! server could read it as leaving that prefix.

use percent_encoding::percent_decode;

/// Some servers sit behind others, and each decodes once.
const DECODINGS: usize = 3;

pub(crate) fn check_prefix(text: &str) -> Result<String, &'static str> {
    if !text.starts_with('/') {
        Err("must begin with /")
    } else if text.contains('*') {
        Err("has a wildcard, but a path already stands for all below it")
    } else if !text.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte)) {
        Err("must be percent-encoded, with no query")
    } else if may_climb(text) {
        Err("has a .. in it")
    } else {
        Ok(text.trim_end_matches('/').into())
    }
}

pub(crate) fn is_within(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether it has `..` in any spelling that a known server accepts, or is encoded too deeply to tell.
pub(crate) fn may_climb(path: &str) -> bool {
    let decode = |text: &[u8]| Vec::from_iter(percent_decode(text));
    let plain = (0..DECODINGS).fold(path.as_bytes().to_vec(), |text, _| decode(&text));
    // Tomcat drops what follows a semicolon, C what follows a zero, and Windows final spaces.
    let mut parts = plain.split(|byte| b"/\\;?#\0".contains(byte));
    decode(&plain) != plain
        || str::from_utf8(&plain).is_err()
        || parts.any(|part| part.trim_ascii() == b"..")
}
