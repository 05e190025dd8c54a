//! The connection to a guest agent. The guest dials, since a socket that it listened on could not
//! be part of a memory snapshot; the host is still the client. After either side restarts or drops
//! the connection, the guest dials again.

mod wire;

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use berth_api::guest::v1::guest_service_client::GuestServiceClient;
use berth_gvisor::HOST_SOCKET;
use berth_sys::socket::ShortPath;
use hyper_util::rt::TokioIo;
use tokio::{net::UnixListener, sync::watch, time::timeout};
use tonic::transport::{Channel, Uri};

use self::wire::{Link, Wire};

const DIAL_WAIT: Duration = Duration::from_secs(20);
const HEADER_BYTES: u32 = 64 << 10;
const POISON: &str = "nothing panics with the lock";

pub struct Guest {
    pub channel: Channel,
    contract: PathBuf,
    /// `None` while the guest must have no socket.
    listener: watch::Sender<Option<Arc<UnixListener>>>,
    /// That of the latest connection.
    wire: Arc<Mutex<Weak<Wire>>>,
}

impl Guest {
    /// Listens in a sandbox's contract directory, and connects when first used.
    pub fn listen(contract: &Path) -> io::Result<Self> {
        let (listener, listeners) = watch::channel(Some(bind(contract)?));
        let wire = Arc::<Mutex<Weak<Wire>>>::default();
        let latest = wire.clone();
        let accept = tower::service_fn(move |_: Uri| {
            let (mut listeners, latest) = (listeners.clone(), latest.clone());
            async move {
                let open = listeners.wait_for(Option::is_some).await.map(|open| open.clone());
                let listener = open.ok().flatten().ok_or(io::ErrorKind::NotConnected)?;
                let wire = Wire::new(listener.accept().await?.0);
                *latest.lock().expect(POISON) = Arc::downgrade(&wire);
                io::Result::Ok(TokioIo::new(Link(wire)))
            }
        });
        let channel = berth_service::endpoint(Uri::from_static("http://guest"))
            .connect_timeout(DIAL_WAIT)
            .initial_connection_window_size(berth_api::limits::TENANT_WINDOW)
            .http2_max_header_list_size(HEADER_BYTES)
            .connect_with_connector_lazy(accept);
        Ok(Self { channel, contract: contract.into(), listener, wire })
    }

    pub fn agent(&self) -> GuestServiceClient<Channel> {
        GuestServiceClient::new(self.channel.clone())
    }

    /// Has a guest that is held close its socket. Calls stall until [`Self::rejoin`].
    pub async fn part(&self) -> io::Result<()> {
        self.listener.send_replace(None);
        // Closing it is not enough: a program that this process is starting may have it open too.
        fs::remove_file(self.contract.join(HOST_SOCKET))?;
        match self.wire() {
            Some(wire) => timeout(DIAL_WAIT, wire.part()).await?,
            None => Ok(()),
        }
    }

    /// Undoes [`Self::part`], however far that got. Calls carry on if they can, and otherwise fail.
    pub async fn rejoin(&self) -> io::Result<()> {
        if self.listener.borrow().is_some() {
            return Ok(());
        }
        let listener = bind(&self.contract)?;
        if let Some(wire) = self.wire() {
            let dialled = async { timeout(DIAL_WAIT, listener.accept()).await.ok()?.ok() };
            wire.rejoin(async { Some(dialled.await?.0) }).await;
        }
        self.listener.send_replace(Some(listener));
        Ok(())
    }

    fn wire(&self) -> Option<Arc<Wire>> {
        self.wire.lock().expect(POISON).upgrade()
    }
}

fn bind(contract: &Path) -> io::Result<Arc<UnixListener>> {
    let path = ShortPath::new(contract, HOST_SOCKET)?;
    // An earlier listener's, if there is one.
    fs::remove_file(&path).ok();
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    Ok(Arc::new(listener))
}
