//! Shows the linter each file of a workspace, and what a sandbox has in scratch space.

use std::sync::Arc;

use berth_api::{
    Fault,
    limits::HANDOFF,
    mesh::v1::{ListScratchRequest, ListScratchResponse},
    name,
};
use berth_lint::{FILE_BYTES, Finding, Handoff, Linter};
use berth_service::uid::TenantUid;
use berth_store::Result;
use berth_tree::{Archive, Entry, Kind, Selection};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use super::{
    fault,
    survey::{FILES_PER_TENANT, Subject, Survey, look_again, read_whole},
};
use crate::Snapshots;

pub enum Report {
    Finding(Finding),
    Summary(Summary),
}

#[derive(Default)]
pub struct Summary {
    pub findings: u64,
    pub read_files: u64,
    pub generated_files: u64,
    pub large_files: u64,
    pub scratch_listed: bool,
}

impl Snapshots {
    /// The summary comes last.
    pub async fn examine(
        &self,
        tenant: TenantUid,
        name: (name::Kind, &str),
        handoff: Option<Vec<u8>>,
        selection: Selection,
    ) -> Result<BoxStream<'static, Result<Report>>> {
        let survey = Survey::open(self, tenant)?;
        let subject = survey.find(name).await?;
        let (stored, root) = survey.store(&subject).await?;
        let handoff = match handoff {
            Some(named) => named,
            None => self.usual_handoff(tenant, &subject).await.map_err(look_again)?.into_bytes(),
        };
        let scratch = self.list_scratch(subject).await?;
        let mounts = stored.source.0.machine.into_iter().flat_map(|machine| machine.mounts);
        let linter =
            Arc::new(Linter { handoff, mounts: mounts.map(|it| it.path.into()).collect() });
        let tally = Tally {
            handoff: selection.has(&linter.handoff).then(Handoff::default),
            leftovers: scratch.paths.iter().filter_map(|path| berth_lint::leftover(path)).collect(),
            summary: Summary { scratch_listed: scratch.listed, ..Default::default() },
            linter: linter.clone(),
        };

        let (archive, worker) = (survey.archive().await?, survey.clone());
        let files = archive.files(&root, selection).map_err(fault);
        let examine = move |file| examine(worker.clone(), archive.clone(), linter.clone(), file);
        let files = files.map_ok(examine).try_buffered(FILES_PER_TENANT).boxed();
        let reports = stream::try_unfold(Some((files, tally)), |open| async move {
            let Some((mut files, mut tally)) = open else { return Ok::<_, Fault>(None) };
            let (reports, open) = match files.try_next().await? {
                Some(file) => (tally.add(file), Some((files, tally))),
                None => (tally.finish(), None),
            };
            Ok(Some((stream::iter(reports).map(Ok), open)))
        });
        Ok(survey.send(reports.try_flatten(), [stored.uid]))
    }

    /// The one that a volume's sessions go by. A snapshot has no sessions.
    async fn usual_handoff(&self, tenant: TenantUid, subject: &Subject) -> Result<String> {
        let Subject::Live(source) = subject else { return Ok(HANDOFF.into()) };
        let remembered = self.mesh.describe_session(tenant, &source.volume_uid).await?.handoff;
        Ok(if remembered.is_empty() { HANDOFF.into() } else { remembered })
    }

    async fn list_scratch(&self, subject: Subject) -> Result<ListScratchResponse> {
        match subject {
            Subject::Live(source) if !source.sandbox_uid.is_empty() => {
                let mut host = self.mesh.host(&source.host).await?;
                let (sandbox_uid, volume_uid) = (source.sandbox_uid, source.volume_uid);
                let request = ListScratchRequest { sandbox_uid, volume_uid };
                Ok(host.list_scratch(request).await?.into_inner())
            }
            _ => Ok(ListScratchResponse::default()),
        }
    }
}

struct Examined {
    path: Vec<u8>,
    entry: Entry,
    outcome: Outcome,
}

enum Outcome {
    Read(Vec<Finding>),
    Generated,
    Large,
    Link(Option<Finding>),
    Special,
}

async fn examine(
    survey: Survey,
    archive: Archive,
    linter: Arc<Linter>,
    (path, entry): (Vec<u8>, Entry),
) -> Result<Examined, Fault> {
    let outcome = match entry.kind {
        Kind::Symlink => Outcome::Link(linter.link(&path, &entry.target)),
        Kind::Directory | Kind::Other => Outcome::Special,
        Kind::File if !linter.reads(&path) => Outcome::Generated,
        Kind::File if entry.size > FILE_BYTES => Outcome::Large,
        Kind::File => {
            let (path, entry) = (path.clone(), entry.clone());
            let fetch = async move { read_whole(&archive, &entry).await };
            Outcome::Read(survey.work(fetch, move |content| linter.file(&path, &content)).await?)
        }
    };
    Ok(Examined { path, entry, outcome })
}

/// What is kept until the last file has been seen.
struct Tally {
    linter: Arc<Linter>,
    /// Nothing if the handoff is excluded.
    handoff: Option<Handoff>,
    leftovers: Vec<Finding>,
    summary: Summary,
}

impl Tally {
    fn add(&mut self, Examined { path, entry, outcome }: Examined) -> Vec<Report> {
        let (count, findings) = match outcome {
            Outcome::Special => return Vec::new(),
            Outcome::Read(findings) => (Some(&mut self.summary.read_files), findings),
            Outcome::Generated => (Some(&mut self.summary.generated_files), Vec::new()),
            Outcome::Large => (Some(&mut self.summary.large_files), Vec::new()),
            Outcome::Link(finding) => (None, Vec::from_iter(finding)),
        };
        if let Some(count) = count {
            *count += 1;
        }
        if let Some(handoff) = &mut self.handoff {
            handoff.see(&self.linter, &path, entry.size, entry.modified);
        }
        self.summary.findings += findings.len() as u64;
        findings.into_iter().map(Report::Finding).collect()
    }

    fn finish(self) -> Vec<Report> {
        let Self { linter, handoff, mut leftovers, mut summary } = self;
        leftovers.extend(handoff.and_then(|handoff| handoff.verdict(&linter)));
        summary.findings += leftovers.len() as u64;
        leftovers.into_iter().map(Report::Finding).chain([Report::Summary(summary)]).collect()
    }
}
