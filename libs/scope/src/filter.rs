//! Starting a filter and giving it orders. Every function blocks.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::{
        fd::OwnedFd,
        unix::{
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use berth_api::policy::v1::{AuditEvent, Scope};
use berth_sys::{
    command::reap,
    fuse::new_mount,
    socket::{ShortPath, receive_message, send_message},
};

use crate::wire::{Answer, Order, Request, Stale};

const SOCKET: &str = "scope.sock";
const LOG: &str = "scope.log";
/// For orders that may have to write out or search a whole tree.
const PATIENCE: Duration = Duration::from_secs(120);
const QUICK: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot mount with /dev/fuse, which scopes need: {0}")]
    NoFuse(io::Error),
    #[error("cannot run {}: {source}", program.display())]
    NoProgram { program: PathBuf, source: io::Error },
    #[error("the scope's filter has ended: {0}")]
    Ended(String),
    #[error("the scope's filter failed: {0}")]
    Failed(String),
    #[error("cannot reach the scope's filter: {0}")]
    Io(#[from] io::Error),
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// A filter, by the directory that has its socket and its log.
#[derive(Clone)]
pub struct Filter {
    directory: PathBuf,
}

impl Filter {
    /// Starts one for `tree`, which may be renamed afterwards. Returns its mount, attached nowhere.
    pub fn start(
        program: &Path,
        directory: &Path,
        tree: &Path,
        scope: &Scope,
    ) -> Result<OwnedFd, Error> {
        let filter = Self { directory: directory.into() };
        let (device, mount) = new_mount("berth-scope", true).map_err(Error::NoFuse)?;
        let listener = OwnedFd::from(UnixListener::bind(filter.socket()?)?);
        let child = Command::new(program)
            .arg(tree)
            .env_clear()
            .process_group(0)
            .stdin(device)
            .stdout(listener)
            .stderr(File::create(directory.join(LOG))?)
            .spawn()
            .map_err(|source| Error::NoProgram { program: program.into(), source })?;
        reap(child)?;
        filter.enforce(scope)?;
        Ok(mount)
    }

    /// The one that was started in `directory`, if any. It may have ended since.
    pub fn find(directory: &Path) -> io::Result<Option<Self>> {
        Ok(directory.join(SOCKET).try_exists()?.then(|| Self { directory: directory.into() }))
    }

    /// On return `scope` holds, for open and mapped files too. What was written before is kept.
    pub fn enforce(&self, scope: &Scope) -> Result<Stale, Error> {
        Ok(self.ask(Order::Enforce(scope.clone()), PATIENCE)?.stale())
    }

    /// While this is on, any file can be found and opened, as loading saved memory needs. Reading
    /// and writing them is still up to the scope.
    pub fn allow_reopening(&self, on: bool) -> Result<(), Error> {
        self.ask(Order::Reopening(on), PATIENCE).map(drop)
    }

    /// Puts in the tree what has been written to mapped files. All other writes are there already.
    pub fn flush(&self) -> Result<(), Error> {
        self.ask(Order::Flush(()), PATIENCE).map(drop)
    }

    /// What it has refused since it was last asked.
    pub fn take_denials(&self) -> Result<Vec<AuditEvent>, Error> {
        Ok(self.ask(Order::TakeDenials(()), QUICK)?.denials)
    }

    /// Ends it now, and not only once its mount is out of use.
    pub fn stop(&self) -> Result<(), Error> {
        match self.ask(Order::Stop(()), QUICK) {
            Err(Error::Ended(_)) => Ok(()),
            other => other.map(drop),
        }
    }

    fn ask(&self, order: Order, patience: Duration) -> Result<Answer, Error> {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset};
        let answer = self.socket().and_then(UnixStream::connect).and_then(|stream| {
            stream.set_read_timeout(Some(patience))?;
            stream.set_write_timeout(Some(patience))?;
            send_message(&stream, &Request { order: Some(order) })?;
            receive_message::<Answer>(&stream, u64::MAX)
        });
        match answer {
            Ok(Answer { failure: Some(failure), .. }) => Err(Error::Failed(failure)),
            Ok(answer) if answer.given => Ok(answer),
            Err(error)
                if !matches!(error.kind(), BrokenPipe | ConnectionRefused | ConnectionReset) =>
            {
                Err(error.into())
            }
            _ => {
                let log = fs::read_to_string(self.directory.join(LOG)).unwrap_or_default();
                let cause = Some(log.trim()).filter(|log| !log.is_empty());
                Err(Error::Ended(cause.unwrap_or("it gave no reason").into()))
            }
        }
    }

    fn socket(&self) -> io::Result<ShortPath> {
        ShortPath::new(&self.directory, SOCKET)
    }
}
