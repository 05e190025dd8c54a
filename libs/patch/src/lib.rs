//! Patches as git writes them, and as `git apply` reads them. Text is bytes in any encoding, and only a
//! line feed ends a line.

mod hunks;
mod quote;
#[cfg(test)]
mod tests;

pub use self::quote::quote;

/// A file with more bytes or lines is only said to differ.
pub const TEXT_BYTES: u64 = 4 << 20;
pub const TEXT_LINES: usize = 200_000;
/// A file with a zero byte this near its start is binary, as it is for git.
const SNIFFED_BYTES: usize = 8000;

/// What one side has at a path.
#[derive(Clone, Copy, Debug)]
pub struct Version<'a> {
    pub kind: Kind,
    pub permissions: u32,
    /// Of a symlink, its target. `None` if it is special or too large.
    pub content: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Symlink,
    /// A FIFO, socket or device.
    Special,
}

impl Version<'_> {
    fn mode(&self) -> String {
        match self.kind {
            Kind::File => format!("{:06o}", 0o100_000 | self.permissions),
            Kind::Symlink => "120000".into(),
            Kind::Special => format!("{:06o}", self.permissions),
        }
    }
}

/// The patch of one path.
pub fn patch(path: &[u8], old: Option<Version>, new: Option<Version>) -> Vec<u8> {
    let [a, b] = [b"a/", b"b/"].map(|side| quote(&[side, path].concat()));
    let modes = match (old, new) {
        (Some(was), Some(is)) if was.kind != is.kind => {
            return [patch(path, old, None), patch(path, None, new)].concat();
        }
        (Some(old), Some(new)) if old.mode() != new.mode() => {
            format!("old mode {}\nnew mode {}\n", old.mode(), new.mode())
        }
        (Some(old), None) => format!("deleted file mode {}\n", old.mode()),
        (None, Some(new)) => format!("new file mode {}\n", new.mode()),
        _ => String::new(),
    };
    let header = format!("diff --git {a} {b}\n{modes}");

    let [(a, old), (b, new)] = [(&*a, old), (&*b, new)].map(|(name, version)| match version {
        Some(version) => (name, version.content),
        None => ("/dev/null", Some(&[][..])),
    });
    // `git apply` knows both of these lines, and refuses the patch.
    let differ = |files| format!("{header}{files} {a} and {b} differ\n").into();
    match old.zip(new) {
        Some((old, new)) if old == new => header.into(),
        Some((old, new)) if is_binary(old) || is_binary(new) => differ("Binary files"),
        Some((old, new)) if is_short(old) && is_short(new) => {
            // A tab ends a name that has a space.
            let [a, b] =
                [a, b].map(|name| format!("{name}{}", if name.contains(' ') { "\t" } else { "" }));
            let mut patch = format!("{header}--- {a}\n+++ {b}\n").into();
            hunks::write(&mut patch, old, new);
            patch
        }
        _ => differ("Files"),
    }
}

/// Whether it is handled line by line.
pub fn is_text(content: &[u8]) -> bool {
    !is_binary(content) && is_short(content)
}

fn is_binary(content: &[u8]) -> bool {
    content[..content.len().min(SNIFFED_BYTES)].contains(&0)
}

fn is_short(text: &[u8]) -> bool {
    imara_diff::sources::byte_lines(text).nth(TEXT_LINES).is_none()
}
