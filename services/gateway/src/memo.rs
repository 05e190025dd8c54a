//! Remembers answers for a while. A burst of calls that need one answer asks for it once.

use std::{hash::Hash, sync::Arc, time::Duration};

use berth_api::Fault;
use moka::sync::Cache;
use tokio::sync::OnceCell;

const ANSWERS: u64 = 50_000;

pub struct Memo<K, V>(Cache<K, Arc<OnceCell<V>>>);

impl<K, V> Memo<K, V>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// `lifetime` counts from when a question is asked, so a slow answer is not kept for longer.
    pub fn new(lifetime: Duration) -> Self {
        Self(Cache::builder().max_capacity(ANSWERS).time_to_live(lifetime).build())
    }

    /// A failure is not remembered.
    pub async fn get(
        &self,
        key: &K,
        ask: impl Future<Output = Result<V, Fault>>,
    ) -> Result<V, Fault> {
        let answer = self.0.get_with_by_ref(key, Arc::default);
        answer.get_or_try_init(|| ask).await.cloned().inspect_err(|_| self.forget(key))
    }

    pub fn forget(&self, key: &K) {
        self.0.invalidate(key);
    }

    /// Answers that are still on their way are forgotten too.
    pub fn forget_all(&self) {
        self.0.invalidate_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use berth_api::Reason;

    use super::*;

    #[tokio::test]
    async fn a_burst_asks_once_and_a_failure_is_asked_again() {
        let (memo, asked) = (Memo::new(Duration::from_secs(3600)), AtomicU32::new(0));
        assert!(memo.get(&1, async { Err(Reason::Unavailable.because("")) }).await.is_err());
        let ask = async || {
            tokio::task::yield_now().await;
            Ok(asked.fetch_add(1, Ordering::Relaxed))
        };
        assert_eq!(tokio::join!(memo.get(&1, ask()), memo.get(&1, ask())), (Ok(0), Ok(0)));
        memo.forget(&1);
        assert_eq!(memo.get(&1, ask()).await, Ok(1));
    }
}
