//! Previews: HTTP and WebSocket from a browser to a port in a sandbox.
//!
//! The first label of the host name is the credential. It is never logged and never sent on. Each
//! request has a connection to the port of its own, so an idle browser keeps no sandbox awake.

mod headers;
mod listener;
mod page;
mod port;
mod proxy;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use berth_api::{Fault, Reason, mesh::v1::ResolvePreviewRequest};
use berth_service::{
    Shared, Tasks, Tenant,
    uid::{SandboxUid, TenantUid},
};
use tokio::sync::Semaphore;

pub use self::listener::listen;
use crate::{
    ending::{self, Ending},
    forward::Gateway,
    keys::Hash,
    memo::Memo,
    rate::Rates,
};

const TRUSTED_FOR: Duration = Duration::from_secs(3);
/// Anybody can make up addresses, and the policy service must still have time for keys.
const LOOKUPS: usize = 8;

pub struct Previews {
    gateway: Arc<Gateway>,
    tasks: Tasks,
    known: Memo<Hash, Arc<Preview>>,
    lookups: Semaphore,
    /// Apart from those of calls, so that visitors cannot shut a tenant out.
    rates: Rates,
    places: Shared<SandboxUid, Semaphore>,
}

struct Preview {
    hash: Hash,
    tenant: Tenant,
    sandbox_id: String,
    sandbox_uid: SandboxUid,
    port: u32,
    expiry: Option<SystemTime>,
    requests_per_second: u32,
}

/// The one answer for all three, so that an address tells nothing once it has ended.
fn unknown() -> Fault {
    Reason::NotFound.because("this preview is unknown, has expired or was revoked")
}

impl Previews {
    pub fn new(gateway: Arc<Gateway>, tasks: Tasks) -> Arc<Self> {
        let (known, lookups) = (Memo::new(TRUSTED_FOR), Semaphore::new(LOOKUPS));
        Arc::new(Self {
            gateway,
            tasks,
            known,
            lookups,
            rates: Rates::default(),
            places: Shared::default(),
        })
    }

    pub fn forget_all(&self) {
        self.known.forget_all();
    }

    async fn find(&self, hash: Hash) -> Result<Arc<Preview>, Fault> {
        let in_turn = async {
            let _turn = self.lookups.acquire().await;
            self.ask(hash).await
        };
        self.find_by(hash, in_turn).await
    }

    async fn find_by(
        &self,
        hash: Hash,
        ask: impl Future<Output = Result<Arc<Preview>, Fault>>,
    ) -> Result<Arc<Preview>, Fault> {
        match self.known.get(&hash, ask).await {
            Ok(preview) if ending::has_come(preview.expiry) => Err(unknown()),
            Err(fault) if fault.reason == Reason::NotFound => Err(unknown()),
            found => found,
        }
    }

    fn ending(self: &Arc<Self>, preview: &Preview) -> Ending {
        let (previews, hash) = (self.clone(), preview.hash);
        Ending::watch(unknown(), preview.expiry, move || {
            let previews = previews.clone();
            // Out of turn, so that no flood delays a revocation.
            async move { previews.find_by(hash, previews.ask(hash)).await }
        })
    }

    async fn ask(&self, hash: Hash) -> Result<Arc<Preview>, Fault> {
        let request = ResolvePreviewRequest { token_sha256: hash.to_vec().into() };
        let found = self.gateway.mesh.policies().resolve_preview(request).await?.into_inner();
        Ok(Arc::new(Preview {
            hash,
            tenant: Tenant::new(TenantUid::parse(&found.tenant_uid)?, found.tenant_id),
            sandbox_id: found.sandbox_id,
            sandbox_uid: SandboxUid::parse(&found.sandbox_uid)?,
            port: found.port,
            expiry: ending::expiry(found.expire_time)?,
            requests_per_second: found.requests_per_second,
        }))
    }
}
