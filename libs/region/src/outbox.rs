//! The table `outbox`. A row goes only after a try that began after its latest change has succeeded,
//! so a crash can only have something sent twice.

use std::time::Duration;

use berth_api::{Fault, Reason};
use berth_service::uid::TenantUid;
use berth_store::{Database, Result};
use sqlx::{
    FromRow, PgPool, Postgres, postgres::PgArguments, query, query::Query, query_as, query_scalar,
};
use time::OffsetDateTime;
use uuid::Uuid;

use crate::Regions;

pub(crate) const LEASE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Outbox {
    pub regions: Regions,
    pub(crate) pool: PgPool,
}

/// Says that `subject` has changed, and `region` has yet to hear how it is now.
#[derive(Clone, Debug, FromRow)]
pub struct Parcel {
    pub tenant_uid: TenantUid,
    pub region: String,
    pub kind: String,
    pub subject: String,
}

#[derive(FromRow)]
pub(crate) struct Try {
    #[sqlx(flatten)]
    pub parcel: Parcel,
    attempt: Uuid,
    post_time: OffsetDateTime,
    begin_time: OffsetDateTime,
    pub error: String,
}

/// Ends a statement, for the row of a [`Try`] that still has it.
macro_rules! own_row {
    ($start:literal) => {
        concat!($start, " (tenant_uid, region, kind, subject, attempt) = ($1, $2, $3, $4, $5)")
    };
}

impl Try {
    fn query(&self, sql: &'static str) -> Query<'_, Postgres, PgArguments> {
        let Parcel { tenant_uid, region, kind, subject } = &self.parcel;
        query(sql).bind(tenant_uid).bind(region).bind(kind).bind(subject).bind(self.attempt)
    }
}

impl Outbox {
    pub fn new(database: &Database, regions: Regions) -> Self {
        Self { regions, pool: database.pool.clone() }
    }

    /// Posts to one region, if the tenant may use it.
    pub async fn post(&self, Parcel { tenant_uid, region, kind, subject }: &Parcel) -> Result<()> {
        let posted = query(
            "SELECT post_to($1, $2, $3, $4) FROM destinations
             WHERE tenant_uid = $1 AND region = $2 AND labels IS NULL",
        );
        posted.bind(tenant_uid).bind(region).bind(kind).bind(subject).execute(&self.pool).await?;
        Ok(())
    }

    /// Waits until what has been posted has arrived, and fails with the first new try that does. An
    /// empty `subject` stands for all of its kind.
    pub async fn await_delivery(&self, parcel: &Parcel) -> Result<()> {
        let now: OffsetDateTime =
            query_scalar("SELECT clock_timestamp()").fetch_one(&self.pool).await?;
        loop {
            let waiting = query_scalar(
                "SELECT CASE WHEN error_time > $5 THEN error ELSE '' END FROM outbox
                 WHERE (tenant_uid, region, kind) = ($1, $2, $3) AND $4 IN (subject, '') AND since <= $5
                 ORDER BY 1 DESC LIMIT 1",
            );
            let waiting = waiting.bind(parcel.tenant_uid).bind(&parcel.region).bind(&parcel.kind);
            let waiting: Option<String> =
                waiting.bind(&parcel.subject).bind(now).fetch_optional(&self.pool).await?;
            match waiting.as_deref() {
                None => return Ok(()),
                Some("") => tokio::time::sleep(POLL).await,
                Some(error) => {
                    let problem = format!("cannot send to region \"{}\": {error}", parcel.region);
                    let fault = Reason::RegionUnreachable.because(problem);
                    return Err(fault.with("region", &parcel.region).into());
                }
            }
        }
    }

    /// The time before which `region` has every change.
    pub async fn complete_time(&self, region: &str) -> Result<OffsetDateTime> {
        let oldest = query_scalar("SELECT least(min(since), now()) FROM outbox WHERE region = $1");
        Ok(oldest.bind(region).fetch_one(&self.pool).await?)
    }

    /// Leases those that have been due for longest.
    pub(crate) async fn claim(&self, region: &str, most: usize) -> Result<Vec<Try>> {
        let claimed = query_as(
            "UPDATE outbox SET attempt = gen_random_uuid(), try_time = now() + $3
             WHERE (tenant_uid, region, kind, subject) IN (
                 SELECT tenant_uid, region, kind, subject FROM outbox
                 WHERE region = $1 AND try_time <= now()
                 ORDER BY try_time LIMIT $2 FOR UPDATE SKIP LOCKED)
             RETURNING tenant_uid, region, kind, subject, attempt, post_time, error,
                 clock_timestamp() AS begin_time",
        );
        Ok(claimed.bind(region).bind(most as i64).bind(LEASE).fetch_all(&self.pool).await?)
    }

    /// False if the try is to stop: another has begun, or the tenant has left that region.
    pub(crate) async fn renew(&self, running: &Try) -> Result<bool> {
        let renewed = running.query(own_row!("UPDATE outbox SET try_time = now() + $6 WHERE"));
        Ok(renewed.bind(LEASE).execute(&self.pool).await?.rows_affected() > 0)
    }

    pub(crate) async fn succeed(&self, done: &Try) -> Result<()> {
        let sent = done.query(own_row!("DELETE FROM outbox WHERE post_time = $6 AND"));
        if sent.bind(done.post_time).execute(&self.pool).await?.rows_affected() == 0 {
            let changed = done.query(own_row!(
                "UPDATE outbox SET since = $6, try_time = now(), error = '', error_time = NULL WHERE"
            ));
            changed.bind(done.begin_time).execute(&self.pool).await?;
        }
        Ok(())
    }

    /// The longer it has waited, the longer until its next try: up to five seconds.
    pub(crate) async fn fail(&self, failed: &Try, fault: &Fault) -> Result<()> {
        let set = failed.query(own_row!(
            "UPDATE outbox SET error = left($6, 1000), error_time = $7,
                 try_time = now() + least((now() - since) / 4 + '0.2s', '5s') WHERE"
        ));
        // Postgres takes no NUL in a text.
        set.bind(fault.message.replace('\0', ""))
            .bind(failed.begin_time)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
