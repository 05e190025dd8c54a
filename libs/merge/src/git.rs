//! What is known of a `.git` directory without running git, as gitrepository-layout(5) has it.

use berth_api::path::parents;

/// A repository is none without these, even if they are empty.
pub const DIRECTORIES: [&str; 2] = ["objects", "refs"];

/// The outermost `.git` directory that a path is in, and the rest of the path.
pub fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let repository = parents(path).find(|it| *it == b".git" || it.ends_with(b"/.git"))?;
    Some((repository, &path[repository.len() + 1..]))
}

/// Whether it belongs to a git command that was running.
pub(crate) fn is_passing(within: &[u8]) -> bool {
    within.ends_with(b".lock") || is_among_objects(within) && name(within).starts_with(b"tmp_")
}

fn is_among_objects(within: &[u8]) -> bool {
    !within.starts_with(b"refs/") && parents(within).any(|it| name(it) == b"objects")
}

/// Whether it is named by its content, so that adding it can do no harm: a loose object or a pack, also
/// of a submodule or of LFS.
pub fn is_object(within: &[u8]) -> bool {
    let name = name(within);
    let loose = name.len() >= 38 && name.iter().all(u8::is_ascii_hexdigit);
    is_among_objects(within) && (loose || name.starts_with(b"pack-"))
}

/// Whether the objects make sense only together with this file.
pub fn qualifies_objects(within: &[u8]) -> bool {
    matches!(within, b"shallow" | b"objects/info/alternates")
}

fn name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// What HEAD or another ref says.
#[derive(Debug, PartialEq, Eq)]
pub enum Target<'a> {
    Commit(&'a str),
    Ref(&'a str),
}

pub fn parse_ref(content: &[u8]) -> Option<Target<'_>> {
    let text = str::from_utf8(content).ok()?.trim();
    match text.strip_prefix("ref:").map(str::trim) {
        Some(name) => {
            let fits = name.len() <= 1024 && !name.contains(char::is_control);
            (fits && name.starts_with("refs/")).then_some(Target::Ref(name))
        }
        None => is_commit(text).then_some(Target::Commit(text)),
    }
}

/// Finds a ref in the file `packed-refs`.
pub fn find_packed<'a>(content: &'a [u8], name: &str) -> Option<&'a str> {
    content.split(|&byte| byte == b'\n').find_map(|line| {
        let (commit, own) = str::from_utf8(line).ok()?.split_once(' ')?;
        (own == name && is_commit(commit)).then_some(commit)
    })
}

fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
