//! Where sockets to a guest agent come from.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use berth_runtime::Line;
use berth_sys::socket::ShortPath;
use parking_lot::Mutex;
use tokio::{
    net::{UnixListener, UnixStream},
    task::{AbortHandle, spawn_blocking},
    time::sleep,
};

const DIAL_AGAIN: Duration = Duration::from_millis(20);

pub enum Door {
    Listening(UnixListener),
    /// With the bridge of the last socket, which a guest could keep for ever.
    Dialling(PathBuf, Mutex<Option<AbortHandle>>),
}

impl Door {
    pub fn open(line: &Line) -> io::Result<Arc<Self>> {
        Ok(Arc::new(match line {
            Line::Guest(path) => Self::Listening(bind(path)?),
            Line::Vsock(path) => Self::Dialling(path.clone(), Mutex::default()),
        }))
    }

    /// Dropping a door is not enough: a program that this process is starting may have its listener open too.
    pub fn shut(line: &Line) -> io::Result<()> {
        match line {
            Line::Guest(path) => fs::remove_file(path),
            Line::Vsock(_) => Ok(()),
        }
    }

    /// Waits for as long as the guest takes.
    pub async fn socket(&self) -> io::Result<UnixStream> {
        let (device, last) = match self {
            Self::Listening(listener) => return Ok(listener.accept().await?.0),
            Self::Dialling(device, last) => (device, last),
        };
        last.lock().take().inspect(AbortHandle::abort);
        let vsock = loop {
            let device = device.clone();
            match spawn_blocking(move || berth_vsock::dial(&device, berth_vsock::AGENT_PORT))
                .await?
            {
                Ok(vsock) => break vsock,
                Err(_) => sleep(DIAL_AGAIN).await,
            }
        };
        vsock.set_nonblocking(true)?;
        let (ours, bridged) = UnixStream::pair()?;
        let bridge = tokio::spawn(berth_vsock::bridge(bridged, UnixStream::from_std(vsock)?));
        *last.lock() = Some(bridge.abort_handle());
        Ok(ours)
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    let path = ShortPath::of(path)?;
    // An earlier listener's, if there is one.
    fs::remove_file(&path).ok();
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}
