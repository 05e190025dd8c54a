use std::{cmp::Reverse, time::Duration};

use berth_api::{
    Fault, Reason, limits,
    name::Kind,
    scheduler::v1::{self as api, get_usage_request::Period, usage_service_server::UsageService},
};
use berth_service::{
    Call, Caller, Reply, reply,
    uid::{TenantUid, or_empty},
};
use berth_store::{time_in, timestamp};
use futures::{StreamExt, stream};
use tokio::time::timeout;

use crate::{
    Scheduler,
    store::usage::{self, Question},
};

const MOST: usize = 10_000;
const HOSTS_AT_ONCE: usize = 256;
const PATIENCE: Duration = Duration::from_secs(2);

/// Whose usage a caller asks for, and may have.
fn whose<T>(call: &Call<T>, named: &str) -> Result<Option<TenantUid>, Fault> {
    match (Caller::of(call)?, TenantUid::parse_optional(named)?) {
        (Caller::Tenant(own), Some(other)) if other != own.uid => {
            Err(Fault::not_found(Kind::Tenant, other))
        }
        (Caller::Tenant(own), _) => Ok(Some(own.uid)),
        (_, named) => Ok(named),
    }
}

#[tonic::async_trait]
impl UsageService for Scheduler {
    async fn get_usage(&self, call: Call<api::GetUsageRequest>) -> Reply<api::GetUsageResponse> {
        let (tenant, call) = (whose(&call, &call.get_ref().tenant_uid)?, call.into_inner());
        if !call.label.is_empty() {
            limits::check_labels(&[(call.label.clone(), String::new())].into())?;
        }
        let asked = Question {
            tenant,
            start: call.start_time.map(|time| time_in("start_time", time)).transpose()?,
            end: call.end_time.map(|time| time_in("end_time", time)).transpose()?,
            period: match Period::try_from(call.period).map_err(|e| Fault::invalid("period", e))? {
                Period::Unspecified => None,
                Period::Hour => Some("hour"),
                Period::Day => Some("day"),
                Period::Month => Some("month"),
            },
            label: call.label,
        };
        if asked.start.zip(asked.end).is_some_and(|(start, end)| end <= start) {
            return Err(Fault::invalid("end_time", "it must be after the start").into());
        }
        let sums = usage::sums(&self.database.pool, &asked, MOST + 1).await?;
        if sums.len() > MOST {
            let problem =
                format!("that is over {MOST} sums; ask for one tenant, or a shorter time");
            return Err(Reason::LimitExceeded.because(problem).into());
        }
        let usage = sums.into_iter().map(|sum| api::Usage {
            tenant_uid: sum.tenant_uid.into(),
            start_time: timestamp(sum.start_time),
            label_value: sum.label_value,
            cpu_seconds: sum.cpu_seconds,
            memory_byte_seconds: sum.memory_byte_seconds,
            stored_byte_seconds: sum.stored_byte_seconds,
            egress_bytes: sum.egress_bytes.cast_unsigned(),
        });
        reply(api::GetUsageResponse { usage: usage.collect() })
    }

    async fn read_meters(
        &self,
        call: Call<api::ReadMetersRequest>,
    ) -> Reply<api::ReadMetersResponse> {
        let tenant = whose(&call, &call.get_ref().tenant_uid)?;
        let ask = |(host,): (String,)| async move {
            let request = api::ReadMetersRequest { tenant_uid: or_empty(tenant) };
            let read = async { self.agent(&host).await.ok()?.read_meters(request).await.ok() };
            timeout(PATIENCE, read).await.ok().flatten().ok_or(host)
        };
        let hosts = usage::busy_hosts(&self.database.pool, tenant).await?;
        let mut answers = stream::iter(hosts).map(ask).buffer_unordered(HOSTS_AT_ONCE);
        let mut all = api::ReadMetersResponse::default();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(answer) => all.meters.extend(answer.into_inner().meters),
                Err(host) => all.silent_hosts.push(host),
            }
        }
        all.meters.sort_unstable_by_key(|meter| Reverse(meter.memory_bytes));
        all.meters.truncate(limits::METERS);
        reply(all)
    }
}
