//! Each tenant's rate of calls, or of preview requests, counted at this gateway alone.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use berth_api::{Fault, Reason};
use berth_service::uid::TenantUid;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use moka::sync::Cache;

/// In seconds of the rate.
const BURST: NonZeroU32 = NonZeroU32::new(2).unwrap();
/// An unused limiter is full again long before.
const UNUSED_LIFETIME: Duration = Duration::from_secs(60);

/// By the rate too, so that a change of it takes effect.
pub struct Rates(Cache<(TenantUid, NonZeroU32), Arc<DefaultDirectRateLimiter>>);

impl Default for Rates {
    fn default() -> Self {
        Self(Cache::builder().time_to_idle(UNUSED_LIFETIME).build())
    }
}

impl Rates {
    /// Counts one request, unless it is refused. A rate of zero is no limit.
    pub fn take(&self, tenant: TenantUid, per_second: u32) -> Result<(), Fault> {
        let Some(rate) = NonZeroU32::new(per_second) else { return Ok(()) };
        let limiter = self.0.get_with((tenant, rate), || {
            RateLimiter::direct(Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST)))
                .into()
        });
        limiter.check().map_err(|until| {
            Reason::RateLimited
                .because(format!("this tenant may make {rate} requests a second"))
                .retry_after(until.wait_time_from(limiter.clock().now()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_has_a_burst_of_its_own_and_is_told_how_long_to_wait() {
        let (rates, [tenant, other]) = (Rates::default(), [(); 2].map(|()| TenantUid::generate()));
        assert!(rates.take(tenant, 1).is_ok() && rates.take(tenant, 1).is_ok());
        let refusal = std::iter::repeat_with(|| rates.take(tenant, 1)).find_map(Result::err);
        assert!(refusal.unwrap().retry_delay().unwrap() <= Duration::from_secs(1));
        for (tenant, rate) in [(other, 1), (tenant, 0), (tenant, 5), (tenant, u32::MAX)] {
            assert_eq!(rates.take(tenant, rate), Ok(()));
        }
    }
}
