//! What a sandbox may reach and touch: its network, the proxy behind that, its policy's grant, and
//! the audit of what they decide.
//!
//! Grants are kept in memory only. So a new agent lets nothing out until it has asked for them again,
//! while each scope stays in force in its own filter.

mod audit;
mod bounds;
mod effects;
mod grant;
mod networks;

use std::{fs, sync::Arc};

use berth_egress::{Proxy, Settings};
use berth_network::Fence;
use berth_service::Server;
use futures::FutureExt;
use tokio::sync::watch;

pub use self::bounds::Bounds;
use self::{audit::Audit, effects::Clerk, networks::Networks};
use crate::config::{Arguments, program};

/// Debian's and Fedora's.
const PUBLIC_ROOTS: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

pub struct Boundary {
    /// Both are `None` on a host whose sandboxes have only loopback.
    networks: Option<Networks>,
    proxy: Option<Proxy>,
    audit: Arc<Audit>,
    /// For images that have none of their own.
    pub public_roots: Vec<u8>,
}

impl Boundary {
    pub async fn open(
        arguments: &Arguments,
        mut fence: watch::Receiver<Fence>,
        server: &Server,
    ) -> anyhow::Result<Self> {
        let tasks = &server.tasks;
        let public_roots =
            PUBLIC_ROOTS.iter().find_map(|path| fs::read(path).ok()).unwrap_or_default();
        let mut boundary =
            Self { networks: None, proxy: None, audit: Arc::default(), public_roots };
        if !arguments.network {
            return Ok(boundary);
        }
        let program = program(&arguments.egress_proxy, "berth-egress")?;
        let networks = match program.is_file() {
            true => Networks::open().map_err(|error| error.to_string()),
            false => Err(format!("there is no proxy at {}", program.display())),
        };
        match networks {
            Ok(networks) => boundary.networks = Some(networks),
            Err(error) => {
                tracing::warn!(%error, "sandboxes get only loopback here, and none with a policy comes");
                return Ok(boundary);
            }
        }

        let Fence { allow_private, block, mesh } = fence.borrow_and_update().clone();
        let settings = Settings { program, allow_private, block };
        let audit = boundary.audit.clone();
        let clerk =
            Clerk { host: arguments.name.clone(), mesh: server.mesh.clone(), audit: audit.clone() };
        let ledger = move |key, question| clerk.clone().ask(key, question).boxed();
        let (proxy, running) =
            Proxy::new(settings, move |key, event| audit.push(key, event), ledger);
        proxy.shun(mesh);
        let shunning = proxy.clone();
        tasks.spawn(async move {
            while fence.changed().await.is_ok() {
                shunning.shun(fence.borrow_and_update().mesh.clone());
            }
        });
        tasks.spawn(running);
        Ok(Self { proxy: Some(proxy), ..boundary })
    }

    pub fn has_network(&self) -> bool {
        self.networks.is_some()
    }
}
