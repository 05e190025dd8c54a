//! The connection to a guest agent. The host is the client, whichever end dials. After either side
//! restarts or drops the connection, there is another.

mod door;
mod wire;

use std::{
    io,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use berth_api::guest::v1::{Present, guest_service_client::GuestServiceClient};
use berth_runtime::Line;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use tonic::transport::{Channel, Uri};

use self::{
    door::Door,
    wire::{Link, Wire},
};

const DIAL_WAIT: Duration = Duration::from_secs(20);
const HEADER_BYTES: u32 = 64 << 10;

pub struct Guest {
    pub channel: Channel,
    line: Line,
    /// `None` while the guest must have no socket.
    door: watch::Sender<Option<Arc<Door>>>,
    /// That of the latest connection.
    wire: Arc<Mutex<Weak<Wire>>>,
}

impl Guest {
    /// Connects when first used.
    pub fn open(line: Line) -> io::Result<Self> {
        let (door, doors) = watch::channel(Some(Door::open(&line)?));
        let wire = Arc::<Mutex<Weak<Wire>>>::default();
        let latest = wire.clone();
        let accept = tower::service_fn(move |_: Uri| {
            let (mut doors, latest) = (doors.clone(), latest.clone());
            async move {
                let open = doors.wait_for(Option::is_some).await.map(|open| open.clone());
                let door = open.ok().flatten().ok_or(io::ErrorKind::NotConnected)?;
                let wire = Wire::new(door.socket().await?);
                *latest.lock() = Arc::downgrade(&wire);
                io::Result::Ok(TokioIo::new(Link(wire)))
            }
        });
        let channel = berth_service::endpoint(Uri::from_static("http://guest"))
            .connect_timeout(DIAL_WAIT)
            .initial_connection_window_size(berth_api::limits::TENANT_WINDOW)
            .http2_max_header_list_size(HEADER_BYTES)
            .connect_with_connector_lazy(accept);
        Ok(Self { channel, line, door, wire })
    }

    pub fn agent(&self) -> GuestServiceClient<Channel> {
        GuestServiceClient::new(self.channel.clone())
    }

    /// Has a guest that is held close its socket. Calls stall until [`Self::rejoin`].
    pub async fn part(&self) -> io::Result<()> {
        self.door.send_replace(None);
        Door::shut(&self.line)?;
        match self.wire() {
            Some(wire) => timeout(DIAL_WAIT, wire.part()).await?,
            None => Ok(()),
        }
    }

    /// Undoes [`Self::part`], however far that got. Calls carry on if they can, and otherwise fail.
    pub async fn rejoin(&self) -> io::Result<()> {
        if self.door.borrow().is_some() {
            return Ok(());
        }
        let door = Door::open(&self.line)?;
        if let Some(wire) = self.wire() {
            let dialled = async { timeout(DIAL_WAIT, door.socket()).await.ok()?.ok() };
            wire.rejoin(dialled).await;
        }
        self.door.send_replace(Some(door));
        Ok(())
    }

    fn wire(&self) -> Option<Arc<Wire>> {
        self.wire.lock().upgrade()
    }
}

/// A guest that is paused or ends in a save is never rejoined.
impl Drop for Guest {
    fn drop(&mut self) {
        if let Some(wire) = self.wire() {
            wire.give_up();
        }
    }
}

pub fn present() -> Present {
    Present {
        time: Some(SystemTime::now().into()),
        entropy: rand::random::<[u8; 32]>().to_vec().into(),
    }
}

#[cfg(test)]
mod tests {
    use berth_api::guest::v1::ReleaseRequest;
    use tokio::{io::AsyncReadExt, net::UnixStream};

    use super::*;

    #[tokio::test]
    async fn the_connection_to_a_guest_that_is_never_rejoined_ends_with_it() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("agent.sock");
        let guest = Guest::open(Line::Guest(path.clone())).unwrap();
        let mut agent = guest.agent();
        let call = tokio::spawn(async move { agent.release(ReleaseRequest::default()).await });
        let mut socket = UnixStream::connect(path).await.unwrap();
        socket.read_u8().await.unwrap();
        let close = async move { socket.read_to_end(&mut Vec::new()).await.unwrap() };
        tokio::join!(guest.part(), close).0.unwrap();

        drop(guest);
        timeout(DIAL_WAIT, call).await.expect("the connection still waits").unwrap().unwrap_err();
    }
}
