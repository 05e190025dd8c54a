//! Waits until a starting mesh works, and gives it its tenant.

use std::{path::Path, time::Duration};

use anyhow::Result;
use berth_api::{Reason, name::id_of, scheduler::v1::host::State};
use berth_client::Client;
use futures::TryStreamExt;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{Manifest, Member, outage, programs::CONTROL_SERVICES};

pub(crate) const TENANT: &str = "dev";
const POLL: Duration = Duration::from_millis(25);

async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        tokio::time::sleep(POLL).await;
    }
}

pub(crate) async fn database(directory: &Path) {
    // Postgres writes its status on the last line of this file.
    let status = directory.join("postgres/postmaster.pid");
    until(async || {
        std::fs::read_to_string(&status).is_ok_and(|text| text.trim_end().ends_with("ready"))
    })
    .await;
}

/// A client of a gateway that is not kept down.
pub(crate) fn admin(directory: &Path, manifest: &Manifest) -> Result<Client> {
    let gateway =
        manifest.replicas("gateway").find(|name| !outage::down_file(directory, name).exists());
    Ok(Client::new(manifest.url(gateway.unwrap_or("gateway")), &manifest.admin_token)?)
}

/// It does not wait for a process that is kept down.
pub(crate) async fn mesh(directory: &Path, manifest: &Manifest) -> Result<()> {
    let is_down = |name: &str| outage::down_file(directory, name).exists();
    for name in CONTROL_SERVICES.iter().flat_map(|service| manifest.replicas(service)) {
        let mut health = HealthClient::new(manifest.dial(name, &Member::Gateway)?);
        until(async || is_down(name) || health.check(HealthCheckRequest::default()).await.is_ok())
            .await;
    }
    let admin = admin(directory, manifest)?;
    until(async || {
        let hosts: Vec<_> =
            admin.list_hosts(<_>::default()).try_collect().await.unwrap_or_default();
        let is_ready = |name| {
            hosts.iter().any(|host| id_of(&host.name) == name && host.state() == State::Ready)
        };
        manifest.hosts().all(|name| is_down(name) || is_ready(name))
    })
    .await;
    Ok(())
}

/// Until the client's token works.
pub(crate) async fn known(client: &Client) {
    until(async || client.get_tenant("").await.is_ok()).await;
}

/// Returns a token of the tenant `dev`.
pub(crate) async fn tenant(directory: &Path, manifest: &Manifest) -> Result<String> {
    let admin = admin(directory, manifest)?;
    if !manifest.token.is_empty() && admin.with_token(&manifest.token)?.get_tenant("").await.is_ok()
    {
        return Ok(manifest.token.clone());
    }
    match admin.create_tenant(TENANT, <_>::default()).await {
        // Its key was revoked, or never saved.
        Err(fault) if fault.reason == Reason::AlreadyExists => {
            let id = format!("dev-{:08x}", rand::random::<u32>());
            Ok(admin.create_key(TENANT, &id, <_>::default()).await?.token)
        }
        made => Ok(made?.token),
    }
}
