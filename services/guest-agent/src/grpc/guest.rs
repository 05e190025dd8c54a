//! `GuestService`.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path, sync::Arc};

use berth_api::{
    Reason,
    guest::v1::{
        Activity, AnswerErrandRequest, AwaitErrandRequest, BootRequest, Errand, GetActivityRequest,
        HoldRequest, ReleaseRequest, RemountRequest, SeedRequest,
        guest_service_server::GuestService,
    },
};
use tonic::Request;

use super::{Agent, Reply, reply};
use crate::{
    files::WORKSPACE,
    mounts,
    sandbox::Unbooted,
    task::{blocking, lock, uninterrupted},
};

#[tonic::async_trait]
impl GuestService for Agent {
    async fn boot(&self, request: Request<BootRequest>) -> Reply<()> {
        // It blocks the one thread, which has nothing else to serve yet.
        if let Some(unbooted) = lock(&self.unbooted).take() {
            let booted = unbooted.boot(request.into_inner());
            let booted = booted.map(Arc::new).map_err(|error| Reason::StartFailed.because(error));
            let _ = self.booted.set(booted);
        }
        reply(self.sandbox().map(drop))
    }

    async fn hold(&self, request: Request<HoldRequest>) -> Reply<()> {
        let sandbox = self.sandbox()?;
        reply(uninterrupted(async move { sandbox.hold(request.get_ref().files_only).await }).await)
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Reply<()> {
        let sandbox = self.sandbox()?;
        reply(uninterrupted(async move { sandbox.release(request.into_inner()).await }).await)
    }

    async fn get_activity(&self, _: Request<GetActivityRequest>) -> Reply<Activity> {
        // A host asks this of a guest that it keeps in stock, and so has time to spare.
        if let Some(Unbooted::Spare(Ok(spare))) = &*lock(&self.unbooted) {
            spare.rehearse();
        }
        let sandbox = self.sandbox()?;
        let working = sandbox.processes.working().await?;
        let cpu_time = sandbox.processes.cpu_time()?.try_into().ok();
        reply(Ok(Activity { working, cpu_time }))
    }

    async fn await_errand(&self, _: Request<AwaitErrandRequest>) -> Reply<Errand> {
        reply(Ok(self.sandbox()?.errands.oldest().await))
    }

    async fn answer_errand(&self, request: Request<AnswerErrandRequest>) -> Reply<()> {
        reply(self.sandbox().map(|sandbox| sandbox.errands.answer(request.into_inner())))
    }

    async fn seed(&self, request: Request<SeedRequest>) -> Reply<()> {
        let SeedRequest { path, content } = request.into_inner();
        reply(
            self.sandbox()?
                .files
                .seed(Path::new(WORKSPACE).join(OsStr::from_bytes(&path)), content)
                .await,
        )
    }

    async fn remount(&self, request: Request<RemountRequest>) -> Reply<()> {
        self.sandbox()?;
        let mount = request.into_inner().mount.unwrap_or_default();
        let show =
            move || mounts::show_anew(&mount).map_err(|error| Reason::MountFailed.because(error));
        reply(blocking(show).await)
    }
}
