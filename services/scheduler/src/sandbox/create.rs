//! Creating and forking. One transaction records every new sandbox, so a clash of names makes none.
//! A sandbox that then cannot be made is deleted, with its siblings and the volumes made for them.
//! If it fails after the first attempt has ended, its siblings stay: by then they may have been used.

use std::collections::BTreeMap;

use berth_api::{
    Reason,
    common::v1::{Machine, Resources, Runtime},
    limits::Labels,
    mesh::v1::{DescribeImageRequest, NewVolume, files::Owner},
};
use berth_service::{
    Tenant,
    uid::{ImageUid, OperationUid, SandboxUid, SnapshotUid, TenantUid, VolumeUid},
};
use berth_store::{Attempt, Error, Request, Result};
use futures::StreamExt;

use crate::{
    Scheduler,
    error::Refusal,
    resources,
    store::{
        holders, hosts,
        sandboxes::{self, Plan, Sandbox, State, Template},
    },
};

/// How many of a fork's children are started at once.
const FAN_OUT: usize = 8;

pub struct Blueprint<'a> {
    pub image: &'a str,
    pub volume: Option<&'a str>,
    pub resources: Resources,
    pub env: BTreeMap<String, String>,
}

pub enum Origin<'a> {
    Image(Blueprint<'a>),
    Sandbox(&'a str),
    Snapshot(&'a str),
}

impl Scheduler {
    /// Makes a running sandbox for each of `ids`, in order, or none.
    pub async fn create(
        &self,
        tenant: &Tenant,
        ids: &[String],
        labels: &Labels,
        origin: Origin<'_>,
        request: &Request,
    ) -> Result<Vec<Sandbox>> {
        let commit = async {
            let template = self.template(tenant.uid, origin).await?;
            let operation = OperationUid::generate();
            let mut transaction = self.database.begin(request, operation).await?;
            holders::insert(&mut transaction, operation).await?;
            let mut uids = Vec::new();
            for id in ids {
                uids.push(
                    sandboxes::insert(&mut transaction, tenant, id, labels, operation, &template)
                        .await?,
                );
            }
            transaction.commit().await?;
            Ok(uids)
        };
        let (uids, first) = match request.once(&self.database, commit).await? {
            Attempt::First(uids) => (uids, true),
            Attempt::Repeat(made) => {
                (sandboxes::made_by(&self.database.pool, made.into()).await?, false)
            }
        };

        let finishing: Vec<_> = uids.iter().map(|&uid| self.finish_if_creating(uid)).collect();
        let outcomes: Vec<_> = futures::stream::iter(finishing).buffered(FAN_OUT).collect().await;
        let (mut made, mut failures) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            outcome.map_or_else(|error| failures.push(error), |sandbox| made.extend(sandbox));
        }
        if failures.is_empty() {
            let missing = ids.iter().find(|id| !made.iter().any(|sandbox| sandbox.id == **id));
            failures.extend(missing.map(|id| Refusal::Vanished(id.clone()).into()));
        }
        // When one child fails to take the snapshot, the others only find that it is gone.
        let telling = |error: &Error| (error.is_final(), error.reason() != Reason::NotFound);
        let Some(failure) = failures.into_iter().max_by_key(telling) else { return Ok(made) };
        if first && uids.len() > 1 && failure.is_final() {
            for uid in uids {
                let _lock = self.database.lock(uid).await?;
                if let Some(sibling) = sandboxes::get(&self.database.pool, uid).await? {
                    self.undo_create(&sibling, true).await?;
                }
            }
        }
        Err(failure)
    }

    /// A sandbox that is made may have another call's plan by now, which is not this call's to run.
    async fn finish_if_creating(&self, uid: SandboxUid) -> Result<Option<Sandbox>> {
        let lock = self.database.lock(uid).await?;
        match sandboxes::get(&self.database.pool, uid).await? {
            Some(sandbox) if sandbox.state == State::Creating => self.advance(sandbox, &lock).await,
            sandbox => Ok(sandbox.filter(|sandbox| sandbox.state != State::Deleting)),
        }
    }

    async fn template(&self, tenant: TenantUid, origin: Origin<'_>) -> Result<Template> {
        let (snapshot, source, capture) = match origin {
            Origin::Image(blueprint) => return self.template_from_image(tenant, blueprint).await,
            Origin::Sandbox(id) => {
                (SnapshotUid::generate(), self.describe(tenant, id).await?, true)
            }
            Origin::Snapshot(id) => match self.describe_snapshot(tenant, id).await? {
                (_, source) if source.machine.is_none() => {
                    return Err(Refusal::NoRoot(id.into()).into());
                }
                (snapshot, source) => (snapshot, source, false),
            },
        };
        Ok(Template {
            host: source.host.clone(),
            machine: source.machine.clone().unwrap_or_default(),
            plan: Plan::Fork { snapshot, capture },
            source: Some(source),
            volume: None,
        })
    }

    async fn template_from_image(
        &self,
        tenant: TenantUid,
        asked: Blueprint<'_>,
    ) -> Result<Template> {
        let request =
            DescribeImageRequest { tenant_uid: tenant.into(), image_id: asked.image.into() };
        let image = self.mesh.snapshots().describe_image(request).await?.into_inner();
        let host = hosts::find(&self.database.pool, &image.host).await?;
        let volume = match asked.volume {
            Some(id) => Some((
                VolumeUid::parse(&self.describe_volume(tenant, id).await?.volume_uid)?,
                id.into(),
            )),
            None => None,
        };
        Ok(Template {
            machine: Machine {
                image_id: asked.image.into(),
                image_digest: image.digest,
                image_config: image.config,
                runtime: Runtime::Gvisor.into(),
                resources: Some(resources::complete(asked.resources, &host)?),
                env: asked.env,
            },
            host: host.id,
            plan: Plan::Create {
                image: ImageUid::parse(&image.image_uid)?,
                new_volume: volume.is_none(),
            },
            source: None,
            volume,
        })
    }

    pub(super) async fn finish_create(
        &self,
        sandbox: &Sandbox,
        image: ImageUid,
        new_volume: bool,
    ) -> Result<Sandbox> {
        let volume =
            new_volume.then(|| NewVolume { host: sandbox.host.clone(), ..Default::default() });
        self.make(sandbox, self.hold(sandbox, image, None), Owner::ImageUid(image.into()), volume)
            .await
    }

    pub(super) async fn finish_fork(
        &self,
        sandbox: &Sandbox,
        snapshot: SnapshotUid,
        capture: bool,
    ) -> Result<Sandbox> {
        let source = sandbox.source.clone().map(|source| source.0).unwrap_or_default();
        let size_bytes = source.volume_size_bytes;
        let volume =
            NewVolume { host: sandbox.host.clone(), size_bytes, snapshot_uid: snapshot.into() };
        let hold = self.hold(sandbox, snapshot, capture.then_some(source));
        self.make(sandbox, hold, Owner::SnapshotUid(snapshot.into()), Some(volume)).await
    }

    async fn make(
        &self,
        sandbox: &Sandbox,
        hold: impl Future<Output = Result<()>>,
        root: Owner,
        volume: Option<NewVolume>,
    ) -> Result<Sandbox> {
        let with_volume = volume.is_some();
        let attempt = async {
            hold.await?;
            self.run(sandbox, volume, Some(root)).await
        };
        let error = match attempt.await {
            Err(error) if error.is_final() => error,
            made => return made,
        };
        self.undo_create(sandbox, with_volume).await?;
        Err(match error.reason() {
            Reason::AlreadyExists => Refusal::VolumeExists(sandbox.volume_id.clone()).into(),
            _ => error,
        })
    }

    async fn undo_create(&self, sandbox: &Sandbox, with_volume: bool) -> Result<()> {
        let doomed = self.abandon(sandbox, &Plan::Delete { with_volume }).await?;
        self.finish_delete(&doomed, with_volume).await
    }
}
