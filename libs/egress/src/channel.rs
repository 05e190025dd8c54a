//! What the agent and the proxy say to each other, over a socket pair that is the proxy's standard
//! input. Secrets take no other way. Each message is a length, with any descriptors, and a protobuf.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, OwnedFd},
};

use berth_api::{
    mesh::v1::{Claim, Grant, Outcome, Ruling},
    policy::v1::AuditEvent,
};
use bytes::Bytes;
use prost::{Message, Oneof};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::{io::Interest, net::UnixStream};

const MESSAGE_BYTES: usize = 128 << 20;
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(2));

/// From the agent. Each is answered, in order, by a [`News::Done`].
#[derive(Message)]
pub struct Order {
    #[prost(oneof = "Change", tags = "1, 2, 3, 4, 5")]
    pub change: Option<Change>,
}

#[derive(Oneof)]
pub enum Change {
    #[prost(message, tag = "1")]
    Bounds(Bounds),
    /// Comes with the two doors.
    #[prost(message, tag = "2")]
    Admit(Seat),
    #[prost(message, tag = "3")]
    Grant(Seat),
    #[prost(uint64, tag = "4")]
    Release(u64),
    #[prost(message, tag = "5")]
    Reply(Reply),
}

/// What no policy can open.
#[derive(Message)]
pub struct Bounds {
    #[prost(string, repeated, tag = "1")]
    pub allow_private: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub block: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub mesh: Vec<String>,
}

#[derive(Clone, Message)]
pub struct Seat {
    /// Two admissions may have one key, but never one number.
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub key: Bytes,
    #[prost(message, required, tag = "3")]
    pub grant: Grant,
}

/// From the proxy.
#[derive(Message)]
pub struct Report {
    #[prost(oneof = "News", tags = "1, 2, 3, 4")]
    pub news: Option<News>,
}

#[derive(Oneof)]
pub enum News {
    #[prost(message, tag = "1")]
    Done(()),
    #[prost(message, tag = "2")]
    Events(Events),
    /// For the agent's log. The proxy has none, so no library in it can log a header.
    #[prost(string, tag = "3")]
    Warning(String),
    #[prost(message, boxed, tag = "4")]
    Question(Box<Question>),
}

/// For the ledger of effects. An attempt has one open at a time.
#[derive(Message)]
pub struct Question {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(oneof = "Matter", tags = "2, 3")]
    pub matter: Option<Matter>,
}

#[derive(Oneof)]
pub enum Matter {
    #[prost(message, tag = "2")]
    Claim(Claim),
    /// Its ruling says only whether it failed.
    #[prost(message, tag = "3")]
    Outcome(Outcome),
}

impl Matter {
    pub(crate) fn attempt(&self) -> &str {
        match self {
            Self::Claim(Claim { attempt_uid, .. }) | Self::Outcome(Outcome { attempt_uid, .. }) => {
                attempt_uid
            }
        }
    }
}

#[derive(Message)]
pub struct Reply {
    #[prost(string, tag = "1")]
    pub attempt: String,
    #[prost(message, required, tag = "2")]
    pub ruling: Ruling,
}

#[derive(Message)]
pub struct Events {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub events: Vec<AuditEvent>,
}

/// One task may send while one receives. If either is cancelled, the channel is of no more use.
pub struct Channel(UnixStream);

impl Channel {
    pub fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket).map(Self)
    }

    pub async fn send(&self, message: &impl Message, mut fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let length = u32::try_from(message.encoded_len()).map_err(io::Error::other)?;
        let mut frame = Vec::from(length.to_le_bytes());
        message.encode(&mut frame)?;
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let send = || {
                let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
                let mut ancillary = SendAncillaryBuffer::new(&mut space);
                if !fds.is_empty() {
                    ancillary.push(SendAncillaryMessage::ScmRights(fds));
                }
                Ok(sendmsg(&self.0, &[IoSlice::new(rest)], &mut ancillary, SendFlags::NOSIGNAL)?)
            };
            let sent = self.0.async_io(Interest::WRITABLE, send).await?;
            (rest, fds) = (&rest[sent..], &[]);
        }
        Ok(())
    }

    /// Fails with `UnexpectedEof` once the other side has gone.
    pub async fn receive<M: Message + Default>(&self) -> io::Result<(M, Vec<OwnedFd>)> {
        let (mut length, mut fds) = ([0; 4], Vec::new());
        self.fill(&mut length, &mut fds).await?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MESSAGE_BYTES {
            return Err(io::Error::other(format!("a message of {length} bytes is too long")));
        }
        let mut body = vec![0; length];
        self.fill(&mut body, &mut fds).await?;
        Ok((M::decode(&body[..])?, fds))
    }

    async fn fill(&self, mut rest: &mut [u8], fds: &mut Vec<OwnedFd>) -> io::Result<()> {
        while !rest.is_empty() {
            let receive = || {
                let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
                let mut ancillary = RecvAncillaryBuffer::new(&mut space);
                let into = &mut [IoSliceMut::new(rest)];
                let received = recvmsg(&self.0, into, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
                for message in ancillary.drain() {
                    if let RecvAncillaryMessage::ScmRights(rights) = message {
                        fds.extend(rights);
                    }
                }
                Ok(received.bytes)
            };
            match self.0.async_io(Interest::READABLE, receive).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                received => rest = &mut rest[received..],
            }
        }
        Ok(())
    }
}
