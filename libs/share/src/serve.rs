//! The server's process. Its standard output is the socket that orders come to.

use std::{
    convert::Infallible,
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    panic,
    process::exit,
    sync::Arc,
    thread,
};

use berth_sys::socket::{receive_message, receive_with, send_message};

use crate::{
    confine::confine,
    connection::Connection,
    control::{Answer, Error, MESSAGE_BYTES, Order, Report, Request, Side},
    share::Share,
};

const CONSOLE_BYTES: u64 = 32 << 10;

/// A share, and its connection if it has one.
struct Served(Arc<Share>, Option<Connection>);

/// Becomes a server. The process must have no other thread yet.
pub fn serve(user: u32, most_names: usize) -> io::Result<Infallible> {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        exit(1)
    }));
    let listener = UnixListener::from(io::stdout().as_fd().try_clone_to_owned()?);
    confine(user)?;
    thread::Builder::new().spawn(|| {
        io::copy(&mut Read::take(io::stdin(), CONSOLE_BYTES), &mut io::stderr())?;
        io::copy(&mut io::stdin(), &mut io::sink())
    })?;
    let served = |side| Served(Arc::new(Share::new(side, most_names)), None);
    let mut shares = [Side::Workspace, Side::Contract].map(served);
    loop {
        // The agent that asked may have died.
        answer(&listener.accept()?.0, &mut shares).ok();
    }
}

fn answer(stream: &UnixStream, shares: &mut [Served; 2]) -> io::Result<()> {
    let descriptor = receive_with(stream)?;
    let request = receive_message::<Request>(stream, MESSAGE_BYTES)?;
    let mut answer = Answer::default();
    match shares[request.side() as usize].obey(request.order, descriptor) {
        Ok(report) => answer.report = Some(report),
        Err(Error::DeletedFile(path)) => answer.deleted_file = Some(path),
        Err(Error::Failed(why)) => answer.failure = why,
        Err(Error::Io(error)) => answer.failure = error.to_string(),
    }
    send_message(stream, &answer)
}

impl Served {
    fn obey(&mut self, order: Option<Order>, with: Option<OwnedFd>) -> Result<Report, Error> {
        let (Self(share, connection), mut open) = (self, Vec::new());
        match (order, with) {
            (Some(Order::Show(path)), Some(mount)) => share.show(path, mount),
            (Some(Order::Connect(())), Some(guest)) => {
                *connection = Some(Connection::serve(share, guest.into())?);
            }
            (Some(Order::Save(())), Some(file)) => {
                *connection = None;
                share.save(File::from(file))?;
            }
            (Some(Order::Load(())), Some(file)) => share.load(File::from(file))?,
            (Some(Order::Doubt(())), _) => share.doubt(),
            (Some(Order::Report(true)), _) => open = share.open_paths(),
            (Some(Order::Report(false)), _) => {}
            _ => return Err(Error::Failed("it does not know the order".into())),
        }
        Ok(Report { connected: connection.is_some(), round_trips: share.round_trips(), open })
    }
}
