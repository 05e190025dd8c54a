//! Unix sockets in deep directories, and passing descriptors and messages over them.

use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
};

use prost::Message;
use rustix::{
    cmsg_space,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};

/// A name for a socket that fits the 108 bytes of an address, wherever the socket is.
pub struct ShortPath {
    path: PathBuf,
    _directory: File,
}

impl ShortPath {
    pub fn new(directory: &Path, name: &str) -> io::Result<Self> {
        let directory = File::open(directory)?;
        let path = format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()).into();
        Ok(Self { path, _directory: directory })
    }

    pub fn of(socket: &Path) -> io::Result<Self> {
        let parts = socket.parent().zip(socket.file_name().and_then(|name| name.to_str()));
        let (directory, name) = parts.ok_or(io::ErrorKind::InvalidFilename)?;
        Self::new(directory, name)
    }
}

impl AsRef<Path> for ShortPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// Sends the last thing that this end has to say: the end of the stream is the end of the message.
pub fn send_message(mut stream: &UnixStream, message: &impl Message) -> io::Result<()> {
    stream.write_all(&message.encode_to_vec())?;
    stream.shutdown(Shutdown::Write)
}

/// Takes what [`send_message`] sent, and reads no more than `most_bytes`.
pub fn receive_message<M: Message + Default>(
    stream: &UnixStream,
    most_bytes: u64,
) -> io::Result<M> {
    let mut bytes = Vec::new();
    stream.take(most_bytes).read_to_end(&mut bytes)?;
    Ok(M::decode(&*bytes)?)
}

/// Sends one zero byte, and with it a descriptor if there is one.
pub fn send_with(socket: impl AsFd, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut extras = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        extras.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    sendmsg(socket, &[IoSlice::new(&[0])], &mut extras, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Takes what [`send_with`] sent.
pub fn receive_with(socket: impl AsFd) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut extras = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut extras, RecvFlags::CMSG_CLOEXEC)?;
    Ok(extras.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }))
}
