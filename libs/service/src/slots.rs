//! Bounds how much slow work runs at once, so that no tenant gets all the places.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Shared, uid::TenantUid};

pub struct Slots {
    all: Arc<Semaphore>,
    tenants: Shared<TenantUid, Semaphore>,
    each: usize,
}

/// Frees its place when dropped.
#[must_use]
pub struct Slot {
    _places: [OwnedSemaphorePermit; 2],
}

impl Slots {
    /// One tenant may have half of them.
    pub fn new(count: usize) -> Self {
        Self::with_share(count, count.div_ceil(2))
    }

    /// One tenant may have `each` of them.
    pub fn with_share(count: usize, each: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(count)), tenants: Shared::default(), each }
    }

    pub async fn take(&self, tenant: TenantUid) -> Slot {
        let take =
            async |from: Arc<Semaphore>| from.acquire_owned().await.expect("it is never closed");
        let own = take(self.tenants.get(tenant, || Semaphore::new(self.each))).await;
        Slot { _places: [own, take(self.all.clone()).await] }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_tenant_gets_half_and_all_together_no_more_than_there_are() {
        let (slots, [first, second, third]) =
            (Slots::new(2), [(); 3].map(|()| TenantUid::generate()));
        let take = |tenant| slots.take(tenant).now_or_never();
        let held = take(first).unwrap();
        assert!(take(first).is_none());
        let _other = take(second).unwrap();
        assert!(take(third).is_none());
        drop(held);
        assert!(take(third).is_some());
    }
}
