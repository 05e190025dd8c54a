//! Redis holds only hints: which hosts are alive, and that a key was just revoked. So nothing here
//! fails. While Redis is away, liveness is unknown and caches expire by themselves.

use std::time::Duration;

use anyhow::Context;
use berth_service::secret_from_env;
use futures::StreamExt;
use redis::{
    AsyncCommands, Client, RedisResult,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use secrecy::ExposeSecret;

const PATIENCE: Duration = Duration::from_millis(250);
const RESUBSCRIBE: Duration = Duration::from_secs(1);
const ALIVE_SECONDS: u64 = 5;
const REVOCATIONS: &str = "berth:revocations";

#[derive(Clone)]
pub struct Redis {
    client: Client,
    connection: ConnectionManager,
}

impl Redis {
    /// Uses `BERTH_REDIS_URL`, and connects when first needed.
    pub fn open() -> anyhow::Result<Self> {
        let url = secret_from_env("BERTH_REDIS_URL", 1)?;
        let client = Client::open(url.expose_secret()).context("BERTH_REDIS_URL")?;
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let connection = ConnectionManager::new_lazy_with_config(client.clone(), config)?;
        Ok(Self { client, connection })
    }

    pub async fn mark_alive(&self, host: &str) {
        hint::<()>(self.connection.clone().set_ex(alive_key(host), 1, ALIVE_SECONDS).await);
    }

    /// Whether each host was marked alive lately, where Redis can say.
    pub async fn alive(&self, hosts: impl Iterator<Item = &str>) -> Vec<Option<bool>> {
        let keys: Vec<_> = hosts.map(alive_key).collect();
        // The client refuses an empty pipeline.
        if keys.is_empty() {
            return Vec::new();
        }
        let mut questions = redis::pipe();
        for key in &keys {
            questions.exists(key);
        }
        match hint::<Vec<bool>>(questions.query_async(&mut self.connection.clone()).await) {
            Some(answers) => answers.into_iter().map(Some).collect(),
            None => vec![None; keys.len()],
        }
    }

    pub async fn announce_revocation(&self) {
        hint::<()>(self.connection.clone().publish(REVOCATIONS, "").await);
    }

    /// Calls `revoked` for each announcement, for ever.
    pub async fn follow_revocations(self, revoked: impl Fn()) {
        loop {
            let follow = async {
                let mut subscription = self.client.get_async_pubsub().await?;
                subscription.subscribe(REVOCATIONS).await?;
                while subscription.on_message().next().await.is_some() {
                    revoked();
                }
                Ok(())
            };
            hint(follow.await);
            tokio::time::sleep(RESUBSCRIBE).await;
        }
    }
}

fn alive_key(host: &str) -> String {
    format!("berth:alive:{host}")
}

fn hint<T>(result: RedisResult<T>) -> Option<T> {
    result.inspect_err(|error| tracing::warn!(%error, "Redis did not answer")).ok()
}
