//! The pipes or the terminal between a command and the agent. Only the agent's ends never block.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use berth_api::process::v1::{TerminalSize, output::Stream};
use rustix::{
    fs::{Gid, Mode, OFlags, Uid, fchown, fcntl_setfl},
    pipe::{PipeFlags, pipe_with},
    pty::{self, OpenptFlags},
    termios::{Winsize, tcsetwinsize},
};

use crate::{
    source::{Receiver, Sender},
    user::User,
};

/// The agent's ends. On a terminal, both are its master.
pub struct Ends {
    pub input: Option<Sender>,
    pub outputs: Vec<(Stream, Receiver)>,
}

/// The command's input, output and errors.
pub type Stdio = [Arc<OwnedFd>; 3];

/// `no_input` is the command's input if it is to have no pipe for that.
pub fn pipes(no_input: Option<&Arc<OwnedFd>>, user: &User) -> io::Result<(Ends, Stdio)> {
    let output = || {
        let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
        io::Result::Ok((Receiver::new(our_end(ours)?)?, their_end(theirs, user)?))
    };
    let (input, stdin) = match no_input {
        Some(null) => (None, null.clone()),
        None => {
            let (theirs, ours) = pipe_with(PipeFlags::CLOEXEC)?;
            (Some(Sender::new(our_end(ours)?)?), their_end(theirs, user)?)
        }
    };
    let ((out, stdout), (err, stderr)) = (output()?, output()?);
    let outputs = vec![(Stream::Stdout, out), (Stream::Stderr, err)];
    Ok((Ends { input, outputs }, [stdin, stdout, stderr]))
}

pub fn terminal(size: TerminalSize, user: &User) -> io::Result<(Ends, Stdio)> {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let replica = rustix::fs::open(pty::ptsname(&master, [])?, flags, Mode::empty())?;
    let (master, replica) = (our_end(master)?, their_end(replica, user)?);
    resize(&master, size)?;
    let input = Some(Sender::new(master.try_clone()?)?);
    let outputs = vec![(Stream::Stdout, Receiver::new(master)?)];
    Ok((Ends { input, outputs }, [replica.clone(), replica.clone(), replica]))
}

pub fn resize(master: impl AsFd, size: TerminalSize) -> io::Result<()> {
    let or = |given: u32, default| match given {
        0 => default,
        _ => given.try_into().unwrap_or(u16::MAX),
    };
    let (ws_row, ws_col) = (or(size.rows, 24), or(size.columns, 80));
    Ok(tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
}

fn our_end(fd: OwnedFd) -> io::Result<OwnedFd> {
    fcntl_setfl(&fd, OFlags::NONBLOCK)?;
    Ok(fd)
}

/// A user can open `/dev/stdout` and its kin only if they are that user's.
fn their_end(fd: OwnedFd, user: &User) -> io::Result<Arc<OwnedFd>> {
    if user.uid != 0 {
        fchown(&fd, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))?;
    }
    Ok(Arc::new(fd))
}
