//! Paths as bytes. Nothing here looks at a filesystem, so no link is followed.

/// Whether `path` is `top` or below it. Both are names joined by single slashes, and the empty path is
/// above all.
pub fn is_within(path: &[u8], top: &[u8]) -> bool {
    top.is_empty() || matches!(path.strip_prefix(top), Some([] | [b'/', ..]))
}

/// The names that `path` leads to from the directory `start`, with each `.` and `..` applied.
pub fn resolve<'a>(start: &[&'a [u8]], path: &'a [u8]) -> Vec<&'a [u8]> {
    let mut names = if path.starts_with(b"/") { Vec::new() } else { start.to_vec() };
    for name in path.split(|&byte| byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    names
}

/// The directories that lead to a relative path, outermost first.
pub fn parents(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    (0..path.len()).filter(|&end| path[end] == b'/').map(|end| &path[..end])
}
