//! This region's name, and the gateways of the others.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, ensure};
use berth_api::{
    Fault, Reason,
    common::v1::Residency,
    limits::{self, quote},
    mesh::v1::Sender,
    name::check_id,
};
use berth_client::{Client, Transport};
use berth_service::{secret_from_env, uid::TenantUid};
use clap::Args;
use secrecy::{ExposeSecret, SecretString};

const MOST_PEERS: usize = 15;
const MOST_RULES: usize = 32;

#[derive(Args, Clone, Debug)]
#[group(id = "regions")]
pub struct Options {
    /// This region's name, which must never change once it has peers.
    #[arg(long, env = "BERTH_REGION", default_value = "local", value_parser = parse_name)]
    region: String,
    /// The other regions, as NAME=URL of the gateway. They need BERTH_REGION_TOKEN.
    #[arg(long = "peer", env = "BERTH_PEERS", value_delimiter = ',', value_parser = parse_peer)]
    peers: Vec<Option<(String, String)>>,
}

fn parse_name(text: &str) -> Result<String, Fault> {
    check_id("region", text.trim()).map(|_| text.trim().into())
}

/// A variable that is set and empty has one empty value.
fn parse_peer(text: &str) -> anyhow::Result<Option<(String, String)>> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    let (name, address) = text.split_once('=').context("expected NAME=URL")?;
    Ok(Some((parse_name(name)?, address.trim().into())))
}

#[derive(Clone)]
pub struct Regions {
    pub own: Arc<str>,
    /// What every region shows to the others. `None` if there are no others.
    pub token: Option<SecretString>,
    peers: Arc<BTreeMap<String, Client>>,
}

impl Options {
    pub fn open(&self) -> anyhow::Result<Regions> {
        let (mut peers, mut token) = (BTreeMap::new(), None);
        for (name, address) in self.peers.iter().flatten() {
            // So that every region can be given the same list.
            if *name == self.region {
                continue;
            }
            let token = token.insert(secret_from_env("BERTH_REGION_TOKEN", 16)?);
            let client = Client::new(address, token.expose_secret()).context("BERTH_PEERS")?;
            ensure!(peers.insert(name.clone(), client).is_none(), "BERTH_PEERS has {name} twice");
        }
        ensure!(peers.len() <= MOST_PEERS, "BERTH_PEERS may name {MOST_PEERS} other regions");
        Ok(Regions { own: self.region.as_str().into(), token, peers: peers.into() })
    }
}

impl Regions {
    pub fn is_alone(&self) -> bool {
        self.peers.is_empty()
    }

    pub fn peers(&self) -> impl Iterator<Item = &str> {
        self.peers.keys().map(String::as_str)
    }

    /// Empty for one that is no peer.
    pub fn address(&self, region: &str) -> &str {
        self.peers.get(region).map_or("", Client::endpoint)
    }

    /// The connection to a peer's gateway.
    pub fn dial(&self, region: &str) -> Result<Transport, Fault> {
        Ok(self.peers.get(region).ok_or_else(|| self.unknown(region))?.raw().0)
    }

    pub fn sender(&self, tenant: TenantUid) -> Option<Sender> {
        Some(Sender { region: self.own.to_string(), tenant_uid: tenant.into() })
    }

    fn unknown(&self, region: &str) -> Fault {
        let (own, other) = (&self.own, quote(region));
        Reason::NotConfigured.because(format!("region \"{own}\" has no {other} in BERTH_PEERS"))
    }

    /// Checks what an admin asks for, and puts it in order.
    pub fn check(&self, mut asked: Residency) -> Result<Residency, Fault> {
        let refuse = |problem: String| Err(Fault::invalid("residency", problem));
        asked.regions.sort_unstable();
        asked.regions.dedup();
        let Residency { regions, replicate } = &asked;
        let is_own = |region: &String| **region == *self.own;
        if let Some(other) = regions.iter().find(|it| !is_own(it) && !self.peers.contains_key(*it))
        {
            return refuse(self.unknown(other).message);
        } else if !regions.is_empty() && !regions.iter().any(is_own) {
            return refuse(format!("it leaves out \"{}\"; ask a region that stays", self.own));
        } else if replicate.len() > MOST_RULES {
            return refuse(format!("it may have {MOST_RULES} rules"));
        }
        for rule in replicate {
            limits::check_labels(&rule.labels)?;
            if let Some(other) = rule.regions.iter().find(|it| !regions.contains(it)) {
                return refuse(format!("a rule names {}, which it does not allow", quote(other)));
            }
        }
        Ok(asked)
    }
}
