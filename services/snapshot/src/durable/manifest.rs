//! Manifests. Each holds a durable snapshot: the one that it was asked about, or an automatic one. A
//! crash leaves one that is not ready, and the reconciler goes on with it.

use std::collections::BTreeSet;

use berth_api::{
    Fault, Reason,
    mesh::v1::{ReplaySnapshotRequest, Source},
    name::Kind,
    policy::v1::Policy,
    scheduler::v1::SandboxMount,
    snapshot::v1::{self as api, Difference, ReplayManifestResponse},
    volume::v1::{Event, event},
};
use berth_rules::Egress;
use berth_service::{
    Tenant,
    uid::{SnapshotUid, TenantUid, made_up_id},
};
use berth_show::manifest::{difference, differences};
use berth_store::{Lock, Proto, Request, Result, hold_failed, timestamp};
use berth_tree::Selection;
use sqlx::types::Json;
use time::OffsetDateTime;
use uuid::Uuid;

use super::{fault, record, survey::Survey, workspace::Workspace};
use crate::{
    Snapshots,
    error::Refusal,
    store::{
        State, holds,
        manifests::{self, Manifest},
        snapshots,
    },
};

/// What Berth writes in a root at each start.
const SANDBOX_FILES: [&str; 3] = ["etc/hostname", "etc/hosts", "etc/resolv.conf"];

impl Snapshots {
    /// `declared` has the labels, the model and the settings.
    pub async fn create_manifest(
        &self,
        tenant: TenantUid,
        id: &str,
        mut declared: api::Manifest,
        (kind, of): (Kind, &str),
        strict: bool,
        request: &Request,
    ) -> Result<Manifest> {
        let _open = Survey::open(self, tenant)?;
        let commit = async {
            let (snapshot_uid, source) = match kind {
                Kind::Sandbox => {
                    (SnapshotUid::generate(), self.mesh.describe_sandbox(tenant, of).await?)
                }
                _ => self.find_captured(tenant, of).await.map(|it| (it.uid, it.source.0))?,
            };
            if source.machine.is_none() {
                return Err(Fault::invalid("source", "it is a snapshot of a volume alone").into());
            }
            let labels = Json(std::mem::take(&mut declared.labels));
            let manifest = under_policy(
                on_machine(declared, &source),
                &self.mesh.policy_of(tenant, &source).await?,
            )?;
            if strict && !manifest.unpinned.is_empty() {
                return Err(Refusal::NotReproducible(manifest.unpinned).into());
            }
            let uid = Uuid::now_v7();
            let new = Manifest {
                uid,
                tenant_uid: tenant,
                id: if id.is_empty() { made_up_id("run", uid) } else { id.into() },
                labels,
                snapshot_uid,
                capture: (kind == Kind::Sandbox).then_some(Proto(source)),
                manifest: Proto(manifest),
                ready: false,
                create_time: OffsetDateTime::now_utc(),
            };
            let lock = self.database.lock(uid).await?;
            let mut transaction = self.database.begin(request, uid).await?;
            manifests::insert(&mut transaction, &new).await?;
            transaction.commit().await?;
            Ok((uid, lock))
        };
        let (uid, lock) = request.once_locked(&self.database, commit).await?;
        Ok(self
            .settle_manifest(uid, &lock)
            .await?
            .ok_or_else(|| Fault::not_found(Kind::Manifest, id))?)
    }

    pub async fn settle_manifest(&self, uid: Uuid, _lock: &Lock) -> Result<Option<Manifest>> {
        let pool = &self.database.pool;
        let row = match manifests::get(pool, uid).await? {
            Some(row) if !row.ready => row,
            settled => return Ok(settled),
        };
        let (tenant, snapshot, capture) =
            (row.tenant_uid, row.snapshot_uid, row.capture.map(|it| it.0));
        let finish = async {
            let hold = self.hold(tenant, uid, snapshot.0, capture.clone());
            hold.await.map_err(hold_failed(capture.is_some()))?;
            if let Some(source) = &capture {
                let event =
                    Event::new(snapshot, event::Kind::Snapshot, format!("for manifest {}", row.id));
                let event = event.about(&source.sandbox_id).with("manifest", &row.id);
                self.mesh.record(tenant, &source.volume_uid, event).await?;
            }
            self.with_files(tenant, snapshot, row.manifest.0).await
        };
        match finish.await {
            Err(error) if error.is_final() => {
                let mut transaction = pool.begin().await?;
                Request::forget(&mut transaction, uid).await?;
                manifests::delete(&mut transaction, uid).await?;
                transaction.commit().await?;
                Err(error)
            }
            manifest => manifests::finish(pool, uid, manifest?).await.map(Some),
        }
    }

    /// Makes a snapshot durable, and fills in what its files say.
    async fn with_files(
        &self,
        tenant: TenantUid,
        snapshot: SnapshotUid,
        manifest: api::Manifest,
    ) -> Result<api::Manifest> {
        let stored = self.make_durable(tenant, snapshot.0).await?;
        let root = stored
            .roots()?
            .remove(record::ROOT)
            .ok_or_else(|| Refusal::FilesGone(snapshot.into()))?;
        let archive = self.durable()?.archive(tenant).await?;
        let volume = Workspace { archive: archive.clone(), root: stored.workspace()? };
        let lasting =
            Selection { except: SANDBOX_FILES.map(Vec::from).into(), ..Selection::default() };
        let digests = tokio::try_join!(
            archive.digest(&root, lasting),
            archive.digest(&volume.root, Selection::default())
        );
        let (root_digest, volume_digest) = digests.map_err(fault)?;
        Ok(api::Manifest {
            snapshot_uid: snapshot.into(),
            root_digest: format!("berth1:{}", hex::encode(root_digest)),
            volume_digest: format!("berth1:{}", hex::encode(volume_digest)),
            git_commit: volume.head(b".git").await?.commit,
            ..manifest
        })
    }

    pub async fn delete_manifest(
        &self,
        tenant: TenantUid,
        id: &str,
        request: &Request,
    ) -> Result<()> {
        let commit = async {
            let uid = manifests::find(&self.database.pool, tenant, id).await?.uid;
            let mut transaction = self.database.begin(request, uid).await?;
            manifests::delete(&mut transaction, uid).await?;
            Ok(transaction.commit().await?)
        };
        request.once(&self.database, commit).await.map(drop)
    }

    /// `asked` comes from a caller, so its snapshot must bear it out.
    pub async fn replay(
        &self,
        tenant: &Tenant,
        asked: &api::Manifest,
        sandbox_id: &str,
        strict: bool,
        request_id: &str,
    ) -> Result<ReplayManifestResponse> {
        let (_open, pool) = (Survey::open(self, tenant.uid)?, &self.database.pool);
        let uid = SnapshotUid::parse(&asked.snapshot_uid);
        let uid = uid.map_err(|_| Fault::invalid("manifest", "it has no snapshotUid"))?;
        let snapshot =
            match snapshots::get(pool, uid).await?.filter(|it| it.tenant_uid == tenant.uid) {
                Some(it) if it.state == State::Ready => it,
                Some(it) if it.state == State::Deleted && holds::keep_files(pool, uid).await? => it,
                _ => return Err(Refusal::FilesGone(uid.into()).into()),
            };
        let source = snapshot.source.0;
        let actual = self.with_files(tenant.uid, uid, on_machine(asked.clone(), &source)).await?;
        if let Some(Difference { field, .. }) = compare(asked, &actual)?.first() {
            let problem = format!("its {field} is not that of its snapshot, so it has been edited");
            return Err(Fault::invalid("manifest", problem).into());
        }
        if strict {
            let now =
                under_policy(asked.clone(), &self.mesh.policy_of(tenant.uid, &source).await?)?;
            let changed = compare(asked, &now)?;
            let problems = Vec::from_iter(changed.iter().map(difference).chain(now.unpinned));
            if !problems.is_empty() {
                return Err(Refusal::NotReproducible(problems).into());
            }
        }
        let request = ReplaySnapshotRequest {
            tenant_uid: tenant.uid.into(),
            tenant_id: tenant.id.clone(),
            sandbox_id: sandbox_id.into(),
            snapshot_uid: uid.into(),
            source: Some(source),
            capture_time: timestamp(snapshot.end_time.unwrap_or(snapshot.create_time)),
            policy_uid: strict.then(|| asked.policy_uid.clone()),
            runtime_version: asked.runtime_version.clone(),
            request_id: request_id.into(),
        };
        let review = self.mesh.scheduler().replay_snapshot(request).await?.into_inner().review;
        let copy = self.mesh.describe_sandbox(tenant.uid, sandbox_id).await?;
        let now = api::Manifest { runtime_version: copy.runtime_version.clone(), ..asked.clone() };
        let now = under_policy(now, &self.mesh.policy_of(tenant.uid, &copy).await?)?;
        let sandbox = tenant.name(Kind::Sandbox, sandbox_id);
        Ok(ReplayManifestResponse { sandbox, differences: compare(asked, &now)?, review })
    }
}

fn compare(was: &api::Manifest, now: &api::Manifest) -> Result<Vec<Difference>, Fault> {
    differences(was, now).map_err(|error| Fault::invalid("manifest", error))
}

/// Fills in how a sandbox is set up.
fn on_machine(manifest: api::Manifest, source: &Source) -> api::Manifest {
    let machine = source.machine.clone().unwrap_or_default();
    let mounts = machine.mounts.into_iter().map(|mount| SandboxMount {
        mount: mount.mount_id,
        path: mount.path,
        pin: mount.pin,
        writable: mount.writable,
    });
    api::Manifest {
        sandbox: source.sandbox_id.clone(),
        image: machine.image_id,
        image_digest: machine.image_digest,
        runtime: machine.runtime,
        runtime_version: source.runtime_version.clone(),
        resources: machine.resources,
        env: machine.env,
        mounts: mounts.collect(),
        ..manifest
    }
}

/// Fills in a policy, and what it and the mounts leave unpinned.
fn under_policy(manifest: api::Manifest, policy: &Policy) -> Result<api::Manifest, Fault> {
    let egress =
        Egress::compile(&policy.egress).map_err(|problem| Reason::Internal.because(problem))?;
    let secrets = BTreeSet::from_iter(egress.secrets().map(|(_, id)| id.to_owned()));
    let live = manifest.mounts.iter().filter(|mount| mount.pin.is_empty());
    let live = live.map(|mount| format!("mount {} at {} is live", mount.mount, mount.path));
    let open = egress.rules().iter().filter(|rule| !rule.pins_model());
    Ok(api::Manifest {
        policy: policy.name.clone(),
        policy_uid: policy.uid.clone(),
        policy_version: policy.version,
        secrets: secrets.into_iter().collect(),
        unpinned: live.chain(open.map(|rule| format!("{rule} is open"))).collect(),
        ..manifest
    })
}
