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
    // `*` is no path, and so is not below `/`.
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether it has `..` in any spelling that a known server accepts, or is encoded too deeply to tell.
pub(crate) fn may_climb(path: &str) -> bool {
    let plain = decoded(path);
    // Tomcat drops what follows a semicolon, C what follows a zero, and Windows final spaces.
    let mut parts = plain.split(|byte| b"/\\;?#\0".contains(byte));
    !percent_decode(&plain).eq(plain.iter().copied())
        || str::from_utf8(&plain).is_err()
        || parts.any(|part| part.trim_ascii() == b"..")
}

/// Whether any server could take a path that cannot climb for something within `prefix`.
pub(crate) fn may_reach(path: &str, prefix: &str) -> bool {
    let (names, wanted) = (loose_names(path), loose_names(prefix));
    // Rails reads `/charges.json` as `/charges`.
    let fits = |(name, wanted): (&Vec<u8>, &Vec<u8>)| {
        matches!(name.strip_prefix(&wanted[..]), Some([] | [b'.', ..]))
    };
    names.len() >= wanted.len() && names.iter().zip(&wanted).all(fits)
}

fn loose_names(path: &str) -> Vec<Vec<u8>> {
    let plain = decoded(path).to_ascii_lowercase();
    let names = plain.split(|byte| b"/\\".contains(byte));
    let names = names.filter_map(|name| name.split(|byte| b";?#\0".contains(byte)).next());
    names
        .map(<[u8]>::trim_ascii)
        .filter(|name| !matches!(*name, b"" | b"."))
        .map(Vec::from)
        .collect()
}

fn decoded(path: &str) -> Vec<u8> {
    (0..DECODINGS).fold(path.into(), |text: Vec<u8>, _| percent_decode(&text).collect())
}
