//! Carrying a guest's uses of `berth` to the volume service, one at a time. The host alone says which
//! sandbox they come from.
//!
//! A session's first gate replaces the run that asked for it. The next run offers the same errand again,
//! and its id makes that a repeat.

use std::time::Duration;

use berth_api::{
    Fault, Reason,
    guest::v1::{AnswerErrandRequest, AwaitErrandRequest, Errand},
    mesh::v1::RunErrandRequest,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use crate::{host::Host, sandbox::Run};

const ERRAND_BYTES: usize = 65 << 10;
const ID_BYTES: usize = 64;
/// From one errand to the next, at least.
const PACE: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);
const RETRY_FOR: Duration = Duration::from_secs(20);

impl Host {
    pub(super) async fn run_errands(&self, run: &Run, used: &Notify) {
        let mut guest = run.guest.agent().max_decoding_message_size(ERRAND_BYTES);
        loop {
            let errand = match guest.await_errand(AwaitErrandRequest {}).await.map_err(Fault::from)
            {
                Ok(errand) if errand.get_ref().id.len() <= ID_BYTES => errand.into_inner(),
                // Saved memory has brought back an agent of an earlier release.
                Err(fault) if fault.reason == Reason::UnknownMethod => return,
                _ => {
                    sleep(RETRY).await;
                    continue;
                }
            };
            let (next, id) = (Instant::now() + PACE, errand.id.clone());
            used.notify_one();
            let answer = self.run_errand(run, errand).await.unwrap_or_else(|fault| {
                let stderr = format!("berth: {fault} ({})\n", fault.reason.as_str()).into();
                AnswerErrandRequest { id, stderr, code: 1, ..Default::default() }
            });
            guest.answer_errand(answer).await.ok();
            sleep_until(next).await;
        }
    }

    async fn run_errand(&self, run: &Run, errand: Errand) -> Result<AnswerErrandRequest, Fault> {
        let request = RunErrandRequest {
            host: self.name.clone(),
            tenant_id: run.launch().map(|launch| launch.tenant_id).unwrap_or_default(),
            volume_uid: run.identity.volume.into(),
            sandbox_uid: run.identity.sandbox.into(),
            errand: Some(errand),
        };
        let last_try = Instant::now() + RETRY_FOR;
        loop {
            match self.mesh.volumes().run_errand(request.clone()).await.map_err(Fault::from) {
                Err(fault) if fault.reason.is_transient() && Instant::now() < last_try => {
                    sleep(RETRY).await
                }
                answer => return Ok(answer?.into_inner()),
            }
        }
    }
}
