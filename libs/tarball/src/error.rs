use std::{
    io,
    path::{Path, PathBuf},
};

/// Why an archive could not be unpacked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is not a tar, or it is damaged or cut short.
    #[error("{0}")]
    Corrupt(String),
    /// An entry leads out of the directory.
    #[error("{0}")]
    Unsafe(String),
    /// It is past a stated limit.
    #[error("{0}")]
    Limit(String),
    /// A file could not be written, or the input itself failed.
    #[error("{}: {source}", quote(path))]
    Io { path: PathBuf, source: io::Error },
}

impl Error {
    pub(crate) fn io(path: impl Into<PathBuf>, source: impl Into<io::Error>) -> Self {
        Self::Io { path: path.into(), source: source.into() }
    }

    /// For a failure of the stream, as against one of a file.
    pub(crate) fn input(source: io::Error) -> Self {
        match source.kind() {
            io::ErrorKind::UnexpectedEof => Self::cut(),
            _ => Self::io("the archive", source),
        }
    }

    pub(crate) fn cut() -> Self {
        Self::Corrupt("the archive is cut short".into())
    }

    pub(crate) fn through_symlink(link: &Path) -> Self {
        Self::Unsafe(format!("{} is a symlink, and nothing is written through one", quote(link)))
    }
}

/// A stranger's name for a message: escaped, and short.
pub fn quote(name: impl AsRef<Path>) -> String {
    let name = name.as_ref().to_string_lossy();
    let shown = &name[..name.floor_char_boundary(200)];
    format!("{shown:?}{}", if shown.len() < name.len() { "…" } else { "" })
}
