//! The two sides of a copy, and where it lands. Only what the user typed decides that: never a name
//! that a sandbox sent.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use berth_api::{
    Fault, Reason,
    name::{Kind, Name},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    /// Not set on this machine.
    pub sandbox: Option<String>,
    pub path: PathBuf,
}

impl From<OsString> for Location {
    /// `SANDBOX:PATH` if a sandbox's name comes before the first colon, so `./a:b` is local.
    fn from(text: OsString) -> Self {
        let remote = || {
            let colon = text.as_bytes().iter().position(|&byte| byte == b':')?;
            let name = str::from_utf8(&text.as_bytes()[..colon]).ok()?;
            Name::parse("sandbox", name, &[Kind::Sandbox]).ok()?;
            let path = match &text.as_bytes()[colon + 1..] {
                b"" => ".".into(),
                path => OsStr::from_bytes(path).into(),
            };
            Some(Self { sandbox: Some(name.into()), path })
        };
        remote().unwrap_or_else(|| Self { sandbox: None, path: text.into() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    File,
    Directory,
}

impl Shape {
    pub fn of(is_directory: bool) -> Self {
        if is_directory { Self::Directory } else { Self::File }
    }
}

/// The path that a copy of `source` gets, as under `cp -r`. `found` is what is at `target` now.
pub fn destination(
    source: &Path,
    shape: Shape,
    target: &Path,
    found: Option<Shape>,
) -> Result<PathBuf, Fault> {
    let refuse =
        |reason: Reason, problem| Err(reason.because(format!("{} {problem}", target.display())));
    match (shape, found) {
        (_, Some(Shape::Directory)) => {
            // `Path::file_name` would skip the trailing `.` that asks for the contents alone.
            match bytes(source).rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()) {
                None | Some(b"." | b"..") => Ok(target.into()),
                Some(name) => Ok(target.join(OsStr::from_bytes(name))),
            }
        }
        (Shape::Directory, Some(Shape::File)) => {
            refuse(Reason::FileExists, "is a file, and a directory cannot replace it")
        }
        (Shape::File, None) if bytes(target).ends_with(b"/") || bytes(target).ends_with(b"/.") => {
            refuse(Reason::FileNotFound, "is not an existing directory")
        }
        _ => Ok(target.components().collect()),
    }
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

#[cfg(test)]
mod tests {
    use super::{Shape::*, *};

    #[test]
    fn only_a_sandbox_name_before_the_colon_is_remote() {
        let cases: [(&[u8], _, &[u8]); 7] = [
            (b"box:/etc/a:b", Some("box"), b"/etc/a:b"),
            (b"box:", Some("box"), b"."),
            (b"sandboxes/box:\xff", Some("sandboxes/box"), b"\xff"),
            (b"./a:b", None, b"./a:b"),
            (b"logs/12:30", None, b"logs/12:30"),
            (b":a", None, b":a"),
            (b"plain", None, b"plain"),
        ];
        for (text, sandbox, path) in cases {
            let location = Location::from(OsStr::from_bytes(text).to_owned());
            assert_eq!((location.sandbox.as_deref(), bytes(&location.path)), (sandbox, path));
        }
    }

    #[test]
    fn a_copy_lands_where_cp_would_put_it() {
        let cases = [
            ("a/f", File, "t", None, Some("t")),
            ("a/f", File, "t", Some(File), Some("t")),
            ("a/f", File, "t", Some(Directory), Some("t/f")),
            ("a/f", File, "t/", None, None),
            ("a/d", Directory, "t/", None, Some("t")),
            ("a/d/", Directory, "t", Some(Directory), Some("t/d")),
            ("a/d/.", Directory, "t", Some(Directory), Some("t")),
            ("a/..", Directory, "t", Some(Directory), Some("t")),
            ("/", Directory, "t", Some(Directory), Some("t")),
            ("a/d", Directory, "t", Some(File), None),
        ];
        for (source, shape, target, found, expected) in cases {
            let landed = destination(source.as_ref(), shape, target.as_ref(), found).ok();
            assert_eq!(landed.as_deref().and_then(Path::to_str), expected, "{source} {target}");
        }
    }
}
