//! Keeps the certificate of a host that has joined from running out. Its key stays the same.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use berth_api::{Fault, mesh::v1::RenewCertificateRequest};
use berth_authority::Applicant;

use crate::host::Host;

const AFTER_SUCCESS: Duration = Duration::from_hours(24);
const AFTER_FAILURE: Duration = Duration::from_mins(1);

impl Host {
    pub async fn keep_certified(self, directory: PathBuf) {
        self.lease.registered.subscribe().wait_for(|&registered| registered).await.ok();
        loop {
            let renewed = self.renew_certificate(&directory).await;
            if let Err(error) = &renewed {
                tracing::warn!(error = format!("{error:#}"), "cannot renew its certificate");
            }
            tokio::time::sleep(renewed.map_or(AFTER_FAILURE, |()| AFTER_SUCCESS)).await;
        }
    }

    async fn renew_certificate(&self, directory: &Path) -> anyhow::Result<()> {
        let own = Applicant::open(directory)?;
        let request = RenewCertificateRequest {
            host: self.name.clone(),
            public_key: own.public_key().into(),
        };
        let new = self
            .mesh
            .policies()
            .renew_certificate(request)
            .await
            .map_err(Fault::from)?
            .into_inner();
        own.accept(new.authorities, new.certificate)
    }
}
