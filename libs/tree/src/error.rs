use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] berth_objects::Error),
    /// Something stored is missing, or is not what was written.
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("{} does not exist", quote(.0))]
    NotFound(Vec<u8>),
    #[error("{} is not a directory", quote(.0))]
    NotADirectory(Vec<u8>),
    #[error("{0}")]
    Key(String),
    #[error("{0}")]
    Limit(String),
    #[error("the work was cancelled")]
    Cancelled,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

impl From<berth_keys::Error> for Error {
    fn from(error: berth_keys::Error) -> Self {
        match error {
            berth_keys::Error::Key(problem) => Self::Key(problem),
            berth_keys::Error::Damaged(problem) => Self::Damaged(problem),
        }
    }
}

impl Error {
    pub(crate) fn malformed(what: &str) -> Self {
        Self::Damaged(format!("{what} is malformed"))
    }

    /// Says which path the error is about.
    pub(crate) fn at(self, path: &[u8]) -> Self {
        let path = quote(path);
        match self {
            Self::Io(error) => Self::Io(io::Error::new(error.kind(), format!("{path}: {error}"))),
            Self::Damaged(problem) => Self::Damaged(format!("{path}: {problem}")),
            Self::Limit(problem) => Self::Limit(format!("{path}: {problem}")),
            other => other,
        }
    }
}

/// A guest's path, made short and safe to print.
fn quote(path: &[u8]) -> String {
    const SHOWN: usize = 256;
    match path.len() {
        0 => "\".\"".into(),
        1..=SHOWN => format!("{:?}", String::from_utf8_lossy(path)),
        length => format!("...{:?}", String::from_utf8_lossy(&path[length - SHOWN..])),
    }
}
