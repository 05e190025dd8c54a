//! How far each region is behind, for the API and the metrics.

use std::{collections::BTreeMap, time::Duration};

use berth_api::{
    mesh::v1::{self as api, outbox_mesh_service_server::OutboxMeshService},
    policy::v1::Backlog,
};
use berth_service::{Call, Metric, Reading, Reply, reply, uid::TenantUid};
use berth_store::{Error, Result};
use sqlx::query_as;

use crate::Outbox;

const PENDING: Metric = Metric("replication_pending", "Changes that a region has yet to be sent");
const LAG: Metric = Metric("replication_lag_seconds", "The age of the oldest of those changes");

impl Outbox {
    /// For each peer. With no `tenant`, of all.
    pub async fn backlogs(&self, tenant: Option<TenantUid>) -> Result<BTreeMap<String, Backlog>> {
        let found = query_as(
            "SELECT peer, count(since), coalesce(extract(epoch FROM now() - min(since))::float8, 0),
                 coalesce((array_agg(error ORDER BY error_time DESC) FILTER (WHERE error <> ''))[1], '')
             FROM unnest($1::text[]) AS peer
                 LEFT JOIN outbox ON region = peer AND tenant_uid = coalesce($2, tenant_uid)
             GROUP BY peer",
        );
        let found = found.bind(Vec::from_iter(self.regions.peers())).bind(tenant);
        let found: Vec<(String, i64, f64, String)> = found.fetch_all(&self.pool).await?;
        let backlogs = found.into_iter().map(|(region, pending, seconds, error)| {
            let lag = Duration::from_secs_f64(seconds.max(0.0)).try_into().ok();
            (region, Backlog { part: String::new(), pending: pending.cast_unsigned(), lag, error })
        });
        Ok(backlogs.collect())
    }

    pub(crate) async fn gauges(self) -> Result<Vec<Reading>> {
        let readings = self.backlogs(None).await?.into_iter().flat_map(|(region, backlog)| {
            let lag = Duration::try_from(backlog.lag.unwrap_or_default()).unwrap_or_default();
            [PENDING.is(backlog.pending as f64), LAG.is(lag.as_secs_f64())]
                .map(|reading| reading.of("peer", &region))
        });
        Ok(readings.collect())
    }
}

#[tonic::async_trait]
impl OutboxMeshService for Outbox {
    async fn set_residency(&self, call: Call<api::SetResidencyRequest>) -> Reply<()> {
        let call = call.into_inner();
        let (tenant, residency) = (TenantUid::parse(&call.tenant_uid)?, call.residency);
        let mut transaction = self.pool.begin().await.map_err(Error::from)?;
        self.direct(&mut transaction, tenant, &residency.unwrap_or_default()).await?;
        reply(transaction.commit().await.map_err(Error::from)?)
    }

    async fn describe_backlogs(
        &self,
        call: Call<api::DescribeBacklogsRequest>,
    ) -> Reply<api::DescribeBacklogsResponse> {
        let tenant = TenantUid::parse_optional(&call.get_ref().tenant_uid)?;
        reply(api::DescribeBacklogsResponse { backlogs: self.backlogs(tenant).await? })
    }

    async fn repost(&self, call: Call<api::RepostRequest>) -> Reply<()> {
        reply(self.post_again(&call.get_ref().region).await?)
    }
}
