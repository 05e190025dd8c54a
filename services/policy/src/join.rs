//! Hosts' certificates. A host's key never leaves it.

use std::time::Duration;

use berth_api::{Fault, Reason, policy::v1::HostCertificate};
use berth_authority::Authority;
use berth_service::Member;
use berth_store::Result;
use secrecy::SecretString;
use time::OffsetDateTime;

use crate::{Policy, error::Refusal, store::joins, token};

const LIFETIME: Duration = Duration::from_hours(30 * 24);
const USUAL_TOKEN: Duration = Duration::from_hours(1);
const LONGEST_TOKEN: Duration = Duration::from_hours(7 * 24);

impl Policy {
    pub async fn create_join_token(
        &self,
        host: &str,
        ttl: Option<Duration>,
    ) -> Result<(SecretString, OffsetDateTime)> {
        self.host_authority()?;
        let (ttl, token) = (ttl.unwrap_or(USUAL_TOKEN), token::generate());
        if ttl > LONGEST_TOKEN {
            return Err(Fault::invalid("ttl", "it may be a week at most").into());
        }
        let end = joins::put(&self.database.pool, host, token::hash(&token), ttl).await?;
        Ok((token, end))
    }

    /// A key that cannot be certified leaves the token unused.
    pub async fn join(&self, token_hash: &[u8], public_key: &[u8]) -> Result<HostCertificate> {
        let mut transaction = self.database.pool.begin().await?;
        let host = joins::spend(&mut transaction, token_hash, public_key).await?;
        let certificate = self.certify(host.ok_or(Refusal::SpentToken)?, public_key)?;
        transaction.commit().await?;
        tracing::info!(host = certificate.host_id, "a host has joined");
        Ok(certificate)
    }

    /// Only for the key that it joined with, and not once it is lost or its name has a new token.
    pub async fn renew_certificate(
        &self,
        host: String,
        public_key: &[u8],
    ) -> Result<HostCertificate> {
        if !joins::has_joined(&self.database.pool, &host, public_key).await? {
            return Err(Reason::NotAllowed
                .because("the host must join again, with a new token")
                .into());
        }
        self.mesh.locate_anew(&host).await?;
        Ok(self.certify(host, public_key)?)
    }

    /// Opened each time, since its `ca.pem` may have gained or lost another.
    fn host_authority(&self) -> Result<Authority, Fault> {
        let directory = self.host_authority.as_deref().ok_or(Refusal::NoHostAuthority)?;
        Authority::open(directory)
            .map_err(|error| Reason::NotConfigured.because(format!("{error:#}")))
    }

    fn certify(&self, host_id: String, public_key: &[u8]) -> Result<HostCertificate, Fault> {
        let issued =
            self.host_authority()?.certify(&Member::Host(host_id.clone()), public_key, LIFETIME);
        let [authorities, certificate] =
            issued.map_err(|error| Fault::invalid("public_key", error))?;
        Ok(HostCertificate { host_id, authorities, certificate })
    }
}
