//! The connection to a guest agent. The guest dials, since a socket that it listened on could not
//! be part of a memory snapshot; the host is still the client. After either side restarts or drops
//! the connection, the guest dials again.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use berth_gvisor::HOST_SOCKET;
use hyper_util::rt::TokioIo;
use tokio::net::UnixListener;
use tonic::transport::{Channel, Uri};

const DIAL_WAIT: Duration = Duration::from_secs(20);
const HEADER_BYTES: u32 = 64 << 10;

/// Listens in a sandbox's contract directory, and connects when first used.
pub fn listen(contract: &Path) -> io::Result<Channel> {
    // A socket's path may have only 108 bytes.
    let directory = File::open(contract)?;
    let path = format!("/proc/self/fd/{}/{HOST_SOCKET}", directory.as_raw_fd());
    // An earlier agent's, if there is one.
    fs::remove_file(&path).ok();
    let listener = Arc::new(UnixListener::bind(&path)?);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;

    let accept = tower::service_fn(move |_: Uri| {
        let listener = listener.clone();
        async move { io::Result::Ok(TokioIo::new(listener.accept().await?.0)) }
    });
    let endpoint = berth_service::endpoint(Uri::from_static("http://guest"));
    Ok(endpoint
        .connect_timeout(DIAL_WAIT)
        .initial_connection_window_size(berth_api::limits::TENANT_WINDOW)
        .http2_max_header_list_size(HEADER_BYTES)
        .connect_with_connector_lazy(accept))
}
