//! For the commands that go over every tenant, and whose calls know those by their uids.

use std::collections::HashMap;

use anyhow::Result;
use berth_api::name::id_of;
use berth_client::{Client, Labels};
use clap::{Args, builder::NonEmptyStringValueParser};
use futures::TryStreamExt;

#[derive(Args)]
pub struct Scope {
    /// Only this tenant
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,
}

impl Scope {
    pub async fn uid(&self, client: &Client) -> Result<String> {
        let Some(name) = &self.tenant else { return Ok(String::new()) };
        Ok(client.get_tenant(name).await?.uid)
    }
}

/// Names by uid.
pub struct Tenants(HashMap<String, String>);

impl Tenants {
    /// Those that the client may see. A failure here must not cost a report that hours of reading made,
    /// so it leaves the uids.
    pub async fn list(client: &Client) -> Self {
        let all = match client.list_tenants(Labels::new()).try_collect().await {
            Ok(all) => all,
            Err(_) => Vec::from_iter(client.get_tenant("").await),
        };
        Self(all.into_iter().map(|tenant| (tenant.uid, tenant.name)).collect())
    }

    pub fn name<'a>(&'a self, uid: &'a str) -> &'a str {
        self.0.get(uid).map_or(uid, |name| id_of(name))
    }
}
