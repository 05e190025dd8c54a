//! What a session must know of a workspace: its handoff, and what has changed since that was written.
//!
//! The first point at which a handoff is seen becomes the volume's *baseline*. Times say which changes
//! up to there came after the handoff, and every later change did. So only a volume's first inspection,
//! and the first after a restore, go over all its files.

use std::{collections::BTreeSet, time::SystemTime};

use berth_api::{
    Fault,
    mesh::v1::{InspectHandoffResponse, Source},
    path::parents,
    volume::v1::Drift,
};
use berth_service::uid::{self, TenantUid, VolumeUid};
use berth_store::{Proto, Result};
use berth_tree::{Difference, Entry, Kind, Root, Selection};
use futures::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};

use super::{
    fault,
    survey::{Subject, Survey},
    workspace::{Head, Workspace},
};
use crate::{
    Snapshots,
    store::{
        baselines::{self, Baseline},
        holds,
        stored::{self, Stage},
    },
};

const SHOWN_BYTES: usize = 256 << 10;
/// What follows is in no digest. A limit would let a guest make the end of its session fail.
const HANDOFF_BYTES: u64 = 64 << 20;
const DRIFT_PATHS: usize = 1000;
const DRIFT_BYTES: usize = 512 << 10;
/// A file at the top, what it must have in it, and the command that it then suggests.
const TEST_HINTS: [(&str, &str, &str); 7] = [
    ("Makefile", "\ntest:", "make test"),
    ("Cargo.toml", "", "cargo test"),
    ("go.mod", "", "go test ./..."),
    ("package.json", "\"test\"", "npm test"),
    ("pytest.ini", "", "pytest"),
    ("pyproject.toml", "pytest", "pytest"),
    ("tox.ini", "", "tox"),
];

impl Snapshots {
    pub async fn inspect_handoff(
        &self,
        tenant: TenantUid,
        source: Source,
        path: &str,
    ) -> Result<InspectHandoffResponse> {
        let survey = Survey::open(self, tenant)?;
        let (pool, volume) = (&self.database.pool, VolumeUid::parse(&source.volume_uid)?);
        let (point, root) = survey.store(&Subject::Live(source.into())).await?;
        let now = Workspace { archive: survey.archive().await?, root };
        let Head { commit: git_head, branch: git_branch } = now.head(b".git").await?;
        let test_command = guess_tests(&now).await?.into();
        let found =
            InspectHandoffResponse { git_head, git_branch, test_command, ..Default::default() };
        let handoff = match now.entry(path.as_bytes()).await? {
            Some(file) if file.kind == Kind::File => file,
            other => {
                return Ok(InspectHandoffResponse { handoff_irregular: other.is_some(), ..found });
            }
        };
        let (start, digest) = read(&now, &handoff).await?;

        let restores = point.source.0.restores;
        let last = baselines::get(pool, volume)
            .await?
            .filter(|it| it.restores == restores && it.handoff == path);
        let before = match &last {
            Some(last) => {
                stored::get(pool, last.point_uid).await?.filter(|it| it.state == Stage::Durable)
            }
            None => None,
        };
        let before = before.map(|stored| stored.workspace()).transpose()?;
        let drift = match last.filter(|last| last.digest == digest && before.is_some()) {
            Some(last) => drift(&now, before, path, None, last.drift.0).await?,
            None => {
                let drift =
                    drift(&now, before, path, Some(handoff.modified), Drift::default()).await?;
                let baseline = Baseline {
                    uid: uid::derive(volume, "baseline"),
                    volume_uid: volume,
                    restores,
                    point_uid: point.uid,
                    handoff: path.into(),
                    digest: digest.clone(),
                    drift: Proto(drift.clone()),
                };
                // A point that cannot be held any more only costs the next inspection time.
                baselines::put(pool, &baseline).await?;
                holds::insert_on_stored(pool, tenant, baseline.uid, point.uid).await?;
                drift
            }
        };
        Ok(InspectHandoffResponse {
            handoff_cut: handoff.size > start.len() as u64,
            handoff: Some(start.into()),
            handoff_digest: digest,
            drift: Some(drift),
            ..found
        })
    }
}

/// Its start, and its digest.
async fn read(workspace: &Workspace, handoff: &Entry) -> Result<(Vec<u8>, String), Fault> {
    let (mut pieces, mut start, mut hash) =
        (workspace.archive.read(handoff, 0..HANDOFF_BYTES), Vec::new(), Sha256::new());
    while let Some(piece) = pieces.try_next().await.map_err(fault)? {
        hash.update(&piece);
        start.extend(&piece[..piece.len().min(SHOWN_BYTES - start.len())]);
    }
    Ok((start, hex::encode(hash.finalize())))
}

/// Adds to `known` what differs from `before`: all of it, or what is newer than `written`.
async fn drift(
    now: &Workspace,
    before: Option<Root>,
    handoff: &str,
    written: Option<SystemTime>,
    known: Drift,
) -> Result<Drift, Fault> {
    let work = Selection { except: vec![handoff.into(), ".git".into()], ..Selection::default() };
    let mut changes = match &before {
        Some(before) => {
            let changes = now.archive.compare([before, &now.root], work);
            changes.map_ok(|Difference { path, new, .. }| (path, new)).boxed()
        }
        None => {
            now.archive.files(&now.root, work).map_ok(|(path, file)| (path, Some(file))).boxed()
        }
    };
    let mut bytes: usize = known.paths.iter().map(|path| path.len()).sum();
    let (mut paths, mut more) = (BTreeSet::from_iter(known.paths), known.more);
    while !more && let Some((path, file)) = changes.try_next().await.map_err(fault)? {
        let is_later = match (written, file) {
            (None, _) => true,
            (Some(written), Some(file)) => file.modified > written,
            (Some(written), None) => deleted_by(now, &path).await? > written,
        };
        if is_later && berth_lint::is_work(&path) && !paths.contains(&path[..]) {
            bytes += path.len();
            more = paths.len() == DRIFT_PATHS || bytes > DRIFT_BYTES;
            paths.extend((!more).then(|| path.into()));
        }
    }
    Ok(Drift { paths: paths.into_iter().collect(), more })
}

/// When the nearest directory that is left above a deleted file last changed.
async fn deleted_by(workspace: &Workspace, path: &[u8]) -> Result<SystemTime, Fault> {
    for directory in Vec::from_iter(parents(path).rev().chain([&b""[..]])) {
        if let Some(entry) = workspace.entry(directory).await? {
            return Ok(entry.modified);
        }
    }
    Ok(SystemTime::UNIX_EPOCH)
}

async fn guess_tests(workspace: &Workspace) -> Result<&'static str, Fault> {
    for (name, sign, command) in TEST_HINTS {
        let content = workspace.small_file(name.as_bytes(), 1 << 20).await?;
        if content.is_some_and(|it| format!("\n{}", String::from_utf8_lossy(&it)).contains(sign)) {
            return Ok(command);
        }
    }
    Ok("")
}
