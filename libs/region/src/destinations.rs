//! Where each tenant's changes go.

use std::collections::BTreeSet;

use berth_api::{Reason, common::v1::Residency, limits::Labels, mesh::v1::Sender};
use berth_service::uid::TenantUid;
use berth_store::Result;
use sqlx::{PgConnection, query, query_as, query_scalar, types::Json};

use crate::Outbox;

type Destination = (String, Option<Labels>);

impl Outbox {
    /// If this is news, all that the tenant has is posted again by the schema's `post_all`.
    pub async fn direct(
        &self,
        transaction: &mut PgConnection,
        tenant: TenantUid,
        residency: &Residency,
    ) -> Result<()> {
        let wanted = destinations(&self.regions.own, residency);
        let turn =
            query("SELECT pg_advisory_xact_lock(hashtext($1::text), hashtext(current_schema))");
        turn.bind(tenant).execute(&mut *transaction).await?;
        let old =
            query_as("DELETE FROM destinations WHERE tenant_uid = $1 RETURNING region, labels");
        let old: Vec<(String, Option<Json<Labels>>)> =
            old.bind(tenant).fetch_all(&mut *transaction).await?;
        for (region, labels) in &wanted {
            let added = query("INSERT INTO destinations VALUES ($1, $2, $3)").bind(tenant);
            added.bind(region).bind(labels.as_ref().map(Json)).execute(&mut *transaction).await?;
        }
        if wanted == old.into_iter().map(|(region, it)| (region, it.map(|it| it.0))).collect() {
            return Ok(());
        }
        // A region that is left out is told so, and nothing else.
        let dropped = query(
            "DELETE FROM outbox WHERE tenant_uid = $1 AND kind <> 'tenant'
                 AND region NOT IN (SELECT region FROM destinations WHERE tenant_uid = $1)",
        );
        dropped.bind(tenant).execute(&mut *transaction).await?;
        if !wanted.is_empty() {
            query("SELECT post_all($1)").bind(tenant).execute(transaction).await?;
        }
        Ok(())
    }

    /// Nothing more of the tenant's is sent, not even that it is gone.
    pub async fn forget(&self, transaction: &mut PgConnection, tenant: TenantUid) -> Result<()> {
        self.direct(transaction, tenant, &Residency::default()).await?;
        query("DELETE FROM outbox WHERE tenant_uid = $1").bind(tenant).execute(transaction).await?;
        Ok(())
    }

    /// Posts all of each tenant that `region` shares.
    pub async fn post_again(&self, region: &str) -> Result<()> {
        let shared = query_scalar("SELECT DISTINCT tenant_uid FROM destinations WHERE region = $1");
        let shared: Vec<TenantUid> = shared.bind(region).fetch_all(&self.pool).await?;
        for tenant in shared {
            query("SELECT post_all($1)").bind(tenant).execute(&self.pool).await?;
        }
        Ok(())
    }

    /// Whether a rule replicates what has `labels` to `region`.
    pub async fn replicates(
        &self,
        tenant: TenantUid,
        region: &str,
        labels: &Labels,
    ) -> Result<bool> {
        let found = query_scalar(
            "SELECT EXISTS (SELECT FROM destinations
                 WHERE tenant_uid = $1 AND region = $2 AND $3 @> labels)",
        );
        Ok(found.bind(tenant).bind(region).bind(Json(labels)).fetch_one(&self.pool).await?)
    }

    /// The tenant and the calling region, if the one may use both that and this.
    pub async fn admit(&self, sender: Option<Sender>) -> Result<(TenantUid, String)> {
        let Sender { region, tenant_uid } = sender.unwrap_or_default();
        let tenant = TenantUid::parse(&tenant_uid)?;
        let found = query("SELECT FROM destinations WHERE tenant_uid = $1 AND region = $2 LIMIT 1");
        if found.bind(tenant).bind(&region).fetch_optional(&self.pool).await?.is_none() {
            let own = &self.regions.own;
            let problem = format!("region \"{own}\" does not share this tenant with \"{region}\"");
            return Err(Reason::NotFound.because(problem).into());
        }
        Ok((tenant, region))
    }
}

/// None for a region that the tenant has left.
fn destinations(own: &str, Residency { regions, replicate }: &Residency) -> BTreeSet<Destination> {
    let is_member = regions.iter().any(|region| region == own);
    let others = regions.iter().filter(|region| is_member && *region != own);
    let rows = others.flat_map(|region| {
        let rules =
            replicate.iter().filter(|it| it.regions.is_empty() || it.regions.contains(region));
        let labels = rules.map(|rule| Some(rule.labels.clone())).chain([None]);
        labels.map(|labels| (region.clone(), labels))
    });
    rows.collect()
}

#[cfg(test)]
mod tests {
    use berth_api::common::v1::ReplicationRule;

    use super::*;

    #[test]
    fn a_rule_reaches_only_allowed_regions_and_one_that_is_left_out_sends_nothing() {
        let names = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        let gold = Labels::from([("tier".into(), "gold".into())]);
        let rule = ReplicationRule { labels: gold.clone(), regions: names(&["us", "in"]) };
        let residency = Residency { regions: names(&["ap", "eu", "us"]), replicate: vec![rule] };
        let expected = [("ap".into(), None), ("us".into(), None), ("us".into(), Some(gold))];
        assert_eq!(destinations("eu", &residency), expected.into());
        assert_eq!(destinations("in", &residency), [].into());
    }
}
