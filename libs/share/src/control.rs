//! What a host agent says to a server: one order and one answer on each connection. A server may be
//! older than the agent that asks, so fields are added and never changed.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use berth_sys::socket::{ShortPath, receive_message, send_message, send_with};
use prost::{Enumeration, Message, Oneof};

const SOCKET: &str = "share.sock";
/// For orders that open or look at every file that the guest knows.
const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const MESSAGE_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a process has the deleted file {0:?} open")]
    DeletedFile(String),
    #[error("the file server failed: {0}")]
    Failed(String),
    #[error("cannot reach the file server: {0}")]
    Io(#[from] io::Error),
}

/// One of a server's two shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Side {
    /// Nothing but the guest changes it, so the guest caches it.
    Workspace = 0,
    /// The host and the buckets change it at any time.
    Contract = 1,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Request {
    #[prost(enumeration = "Side", tag = "1")]
    pub side: i32,
    #[prost(oneof = "Order", tags = "2, 3, 4, 5, 6, 7")]
    pub order: Option<Order>,
}

/// The first four come with a descriptor.
#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Order {
    #[prost(bytes, tag = "2")]
    Show(Vec<u8>),
    #[prost(message, tag = "3")]
    Connect(()),
    #[prost(message, tag = "4")]
    Save(()),
    #[prost(message, tag = "5")]
    Load(()),
    /// With the open files, or without.
    #[prost(bool, tag = "6")]
    Report(bool),
    #[prost(message, tag = "7")]
    Doubt(()),
}

#[derive(Clone, PartialEq, Message)]
pub struct Report {
    #[prost(bool, tag = "1")]
    pub connected: bool,
    /// How many requests it has answered.
    #[prost(uint64, tag = "2")]
    pub round_trips: u64,
    #[prost(bytes, repeated, tag = "3")]
    pub open: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Answer {
    /// Set unless the order failed.
    #[prost(message, optional, tag = "1")]
    pub report: Option<Report>,
    #[prost(string, tag = "2")]
    pub failure: String,
    #[prost(string, optional, tag = "3")]
    pub deleted_file: Option<String>,
}

/// A server, by the directory that has its socket. Every function blocks.
pub struct Server(pub PathBuf);

impl Server {
    /// What starts it as `user`, for a guest that can know of `most_names` files. It copies the start of
    /// its input, which is for the guest's console, to its standard error.
    pub fn command(&self, program: &Path, user: u32, most_names: u32) -> io::Result<Command> {
        let listener = OwnedFd::from(UnixListener::bind(ShortPath::new(&self.0, SOCKET)?)?);
        let mut command = Command::new(program);
        command.args([user.to_string(), most_names.to_string()]).env_clear().stdout(listener);
        Ok(command)
    }

    /// Has a detached mount stand at `path` of a share, in place of any that did. The first is at its top.
    pub fn show(&self, side: Side, path: &str, mount: OwnedFd) -> Result<(), Error> {
        self.ask(side, Order::Show(path.into()), Some(mount.as_fd())).map(drop)
    }

    /// Has it answer the requests that come from `guest`.
    pub fn connect(&self, side: Side, guest: UnixStream) -> Result<(), Error> {
        self.ask(side, Order::Connect(()), Some(guest.as_fd())).map(drop)
    }

    /// Hangs up, and writes what the guest knows of a share to `file`.
    pub fn save(&self, side: Side, file: File) -> Result<(), Error> {
        self.ask(side, Order::Save(()), Some(file.as_fd())).map(drop)
    }

    /// Takes over from the server that saved `file`, and opens again what that had open.
    pub fn load(&self, side: Side, file: File) -> Result<(), Error> {
        self.ask(side, Order::Load(()), Some(file.as_fd())).map(drop)
    }

    /// Has the guest forget whatever no longer holds, when it is next released.
    pub fn doubt(&self, side: Side) -> Result<(), Error> {
        self.ask(side, Order::Doubt(()), None).map(drop)
    }

    pub fn report(&self, side: Side, with_open_files: bool) -> Result<Report, Error> {
        self.ask(side, Order::Report(with_open_files), None)
    }

    fn ask(&self, side: Side, order: Order, with: Option<BorrowedFd>) -> Result<Report, Error> {
        let stream = UnixStream::connect(ShortPath::new(&self.0, SOCKET)?)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        send_with(&stream, with)?;
        send_message(&stream, &Request { side: side.into(), order: Some(order) })?;
        match receive_message(&stream, MESSAGE_BYTES)? {
            Answer { report: Some(report), .. } => Ok(report),
            Answer { deleted_file: Some(path), .. } => Err(Error::DeletedFile(path)),
            Answer { failure, .. } if failure.is_empty() => {
                Err(Error::Failed("it has ended".into()))
            }
            Answer { failure, .. } => Err(Error::Failed(failure)),
        }
    }
}
