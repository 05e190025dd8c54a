//! Several regions on one machine. The first is the directory itself, so any mesh can gain others.

use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_client::{Client, ReplicationRule, Residency, Tenant};

use crate::{Manifest, environment::REGION_TOKEN, ready::TENANT};

fn name(number: usize) -> String {
    format!("region-{number}")
}

/// At least `wanted`, and all that there were before. Each but the first comes with its name.
pub(crate) fn directories(first: &Path, wanted: u16) -> Vec<(Option<String>, PathBuf)> {
    let others = (2..).map(|number| (number, first.join("regions").join(name(number))));
    let others = others.take_while(|(number, path)| *number <= wanted.into() || path.exists());
    [(None, first.into())]
        .into_iter()
        .chain(others.map(|(number, path)| (Some(name(number)), path)))
        .collect()
}

/// Gives each the variables that name it and the others, and one admin token for all.
pub(crate) fn introduce<'a>(
    regions: impl Iterator<Item = (&'a mut Manifest, &'a mut Vec<(&'static str, String)>)>,
) {
    let regions = Vec::from_iter((1..).map(name).zip(regions));
    let [(_, (first, _)), _, ..] = &regions[..] else { return };
    let (admin_token, token) = (first.admin_token.clone(), first.region_token.clone());
    let peers = regions.iter().map(|(name, (it, _))| format!("{name}={}", it.url("gateway")));
    let peers = Vec::from_iter(peers).join(",");
    for (name, (manifest, variables)) in regions {
        manifest.admin_token.clone_from(&admin_token);
        *variables = vec![
            ("BERTH_REGION", name),
            ("BERTH_PEERS", peers.clone()),
            (REGION_TOKEN, token.clone()),
        ];
    }
}

/// Allows the tenant `dev` in every region, and replicates all that it has unless it has had regions before.
pub(crate) async fn spread(admin: &Client, count: usize) -> Result<()> {
    let old = admin.get_tenant(TENANT).await?.residency;
    let replicate = old.map_or_else(|| vec![ReplicationRule::default()], |old| old.replicate);
    let residency = Some(Residency { regions: (1..=count).map(name).collect(), replicate });
    let tenant = Tenant { name: TENANT.into(), residency, ..<_>::default() };
    Ok(admin.update_tenant(tenant, &["residency"]).await.map(drop)?)
}
