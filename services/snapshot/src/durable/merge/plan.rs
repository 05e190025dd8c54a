//! The edits that merge one workspace into another, at the cost of what they have changed.

use berth_api::{
    Fault, Reason,
    limits::quote,
    mesh::v1::{Edit, edit::Action},
    path::is_within,
    snapshot::v1::{Change, Conflict, MergeResponse, change, conflict::Kind as Clash},
};
use berth_merge::{Decision, Paths, git, merge_text, merge_value};
use berth_patch::TEXT_BYTES;
use berth_rules::{Access, Scope};
use berth_show::text::word;
use berth_store::Result;
use berth_tree::{Difference, Entry, Kind, Root, Selection};
use futures::{TryFutureExt, TryStreamExt, future::OptionFuture};
use uuid::Uuid;

use crate::{
    durable::{
        browse::{chunks, describe},
        fault,
        survey::{Survey, read_whole},
        workspace::Workspace,
    },
    error::Refusal,
};

const CHANGES: usize = 100_000;
/// Of all the paths that the source has changed, and of all the files that are merged line by line.
const BYTES: usize = 64 << 20;
const LISTED: usize = 1000;
const LISTED_PATH_BYTES: usize = 1024;
/// Of the conflicts that a refusal names.
const NAMED: usize = 10;

pub struct Sides {
    pub base: Root,
    pub ours: Workspace,
    pub theirs: Workspace,
    /// The source has come from the base by forks and restores alone. After a merge, its repositories may
    /// lack the refs that the base has.
    pub direct: bool,
}

/// Where the caller decides for one side.
pub struct Choices {
    pub keep: Vec<Vec<u8>>,
    pub take: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Plan {
    /// Removals come first.
    pub edits: Vec<Edit>,
    conflicts: Vec<Conflict>,
    git_refs: Vec<String>,
}

struct Planner<'a> {
    survey: &'a Survey,
    sides: &'a Sides,
    scope: Scope,
    plan: Plan,
    bytes: usize,
}

/// What a path is to have.
enum Outcome {
    Ours,
    /// With its permissions.
    Theirs(Option<u32>),
    Content(Vec<u8>, u32),
    Conflict(Clash),
}

impl Plan {
    /// `source` names the refs that are made for its commits.
    pub async fn make(
        survey: &Survey,
        sides: &Sides,
        choices: &Choices,
        scope: Scope,
        source: &str,
    ) -> Result<Self> {
        let mut planner = Planner { survey, sides, scope, plan: Self::default(), bytes: 0 };
        let (archive, mut paths, mut count) = (&sides.ours.archive, Paths::default(), 0);
        let wanted = Selection { except: choices.keep.clone(), ..Selection::default() };
        let mut theirs = archive.compare([&sides.base, &sides.theirs.root], wanted);
        while let Some(Difference { path, old, new, .. }) =
            theirs.try_next().await.map_err(fault)?
        {
            count += 1;
            planner.charge(count, path.len())?;
            paths.theirs(path, old, new);
        }
        let mut ours = archive.compare([&sides.base, &sides.ours.root], Selection::default());
        while count > 0
            && let Some(found) = ours.try_next().await.map_err(fault)?
        {
            paths.ours(&found.path, found.new);
        }

        let mut repositories =
            Vec::from_iter(paths.repositories().map(|(path, shared)| (path.to_vec(), shared)));
        for (repository, shared) in repositories.iter_mut().filter(|_| !sides.direct) {
            if sides.ours.entry(&[repository, &b"/HEAD"[..]].concat()).await?.is_some() {
                paths.protect(repository);
                *shared = true;
            }
        }
        for (path, decision) in Vec::from_iter(paths.decide()) {
            let forced = choices.take.iter().any(|top| is_within(&path, top));
            planner.decide(path, decision, forced).await?;
        }
        for (repository, shared) in repositories {
            planner.repository(&repository, shared, source).await?;
        }
        planner.plan.edits.sort_by_key(|edit| edit.action() != Action::Remove);
        Ok(planner.plan)
    }

    pub fn check(&self) -> Result<(), Fault> {
        let count = self.conflicts.len();
        if count == 0 {
            return Ok(());
        }
        let name = |it: &Conflict| {
            format!("{} ({})", quote(&berth_patch::quote(&it.path)), word(it.kind().as_str_name()))
        };
        let named = Vec::from_iter(self.conflicts.iter().take(NAMED).map(name)).join(", ");
        let rest = if count > NAMED { ", and more that a dry run lists" } else { "" };
        let message = format!("nothing was merged, because of conflicts in {named}{rest}");
        Err(Reason::MergeConflict.because(message).with("conflicts", count))
    }

    pub fn describe(&self, base: Uuid, from: Uuid) -> MergeResponse {
        let cut = |path: &bytes::Bytes| path.slice(..path.len().min(LISTED_PATH_BYTES));
        let changes = self.edits.iter().filter_map(|edit| {
            let kind = match edit.action() {
                Action::Remove => change::Kind::Deleted,
                Action::Copy | Action::Write if edit.expected.is_some() => change::Kind::Modified,
                Action::Copy | Action::Write => change::Kind::Added,
                _ => return None,
            };
            Some(Change { path: cut(&edit.path), kind: kind.into(), ..Change::default() })
        });
        // A repository's many files come last, and so are the first to be left out.
        let mut changes = Vec::from_iter(changes);
        changes.sort_by_cached_key(|it| (git::split(&it.path).is_some(), it.path.clone()));
        let conflicts =
            self.conflicts.iter().map(|it| Conflict { path: cut(&it.path), kind: it.kind });
        MergeResponse {
            change_count: changes.len() as u64,
            changes: changes.into_iter().take(LISTED).collect(),
            conflict_count: self.conflicts.len() as u64,
            conflicts: conflicts.take(LISTED).collect(),
            base_uid: base.into(),
            from_uid: from.into(),
            git_refs: self.git_refs.iter().take(NAMED).cloned().collect(),
            ..MergeResponse::default()
        }
    }
}

impl Planner<'_> {
    fn charge(&mut self, changes: usize, bytes: usize) -> Result<(), Refusal> {
        self.bytes += bytes;
        match (changes > CHANGES, self.bytes > BYTES) {
            (true, _) => Err(Refusal::MergeTooLarge(format!("change {CHANGES} files"))),
            (_, true) => {
                Err(Refusal::MergeTooLarge(format!("have {BYTES} bytes of paths and merged text")))
            }
            _ => Ok(()),
        }
    }

    async fn decide(
        &mut self,
        path: Vec<u8>,
        decision: Decision<Entry>,
        forced: bool,
    ) -> Result<()> {
        let take = |theirs: &Option<Entry>| match theirs {
            Some(special) if special.kind == Kind::Other => Outcome::Ours,
            theirs => Outcome::Theirs(theirs.as_ref().map(|file| file.mode)),
        };
        let (ours, outcome) = match decision {
            Decision::Conflict(kind) => (None, Outcome::Conflict(kind)),
            // The base's file may have another time.
            Decision::Take { ours: Some(_), theirs } => {
                (self.sides.ours.entry(&path).await?, take(&theirs))
            }
            Decision::Take { ours: None, theirs } => (None, take(&theirs)),
            Decision::Both { base, ours, theirs } => {
                let outcome = match (&ours, &theirs) {
                    (None, None) => Outcome::Ours,
                    (Some(ours), Some(theirs)) => {
                        self.combine(base, [ours, theirs], forced).await?
                    }
                    _ => Outcome::Conflict(Clash::DeleteEdit),
                };
                let overruled = forced && matches!(outcome, Outcome::Conflict(_));
                (ours, if overruled { take(&theirs) } else { outcome })
            }
        };
        self.add(path, ours, outcome)
    }

    async fn combine(
        &self,
        base: Option<Entry>,
        [ours, theirs]: [&Entry; 2],
        forced: bool,
    ) -> Result<Outcome> {
        let archive = &self.sides.ours.archive;
        let same = |one, other| archive.same_content(one, other).map_err(fault);
        let mode = merge_value(base.as_ref().map(|it| it.mode), ours.mode, theirs.mode);
        let Some(mode) = mode.or(forced.then_some(theirs.mode)) else {
            return Ok(Outcome::Conflict(Clash::Mode));
        };
        let (ours_kept, theirs_kept) = match &base {
            Some(base) => (same(base, ours).await?, same(base, theirs).await?),
            None => (false, false),
        };
        if theirs_kept && mode == ours.mode {
            return Ok(Outcome::Ours);
        } else if same(ours, theirs).await? {
            return Ok(if mode == ours.mode { Outcome::Ours } else { Outcome::Theirs(Some(mode)) });
        } else if ours_kept && ours.kind == theirs.kind {
            return Ok(Outcome::Theirs(Some(mode)));
        }
        let readable = |file: &Entry| file.kind == Kind::File && file.size <= TEXT_BYTES;
        if !base.iter().chain([ours, theirs]).all(readable) {
            return Ok(Outcome::Conflict(Clash::Binary));
        }
        let ours_mode = ours.mode;
        let (archive, ours, theirs) = (archive.clone(), ours.clone(), theirs.clone());
        let fetch = async move {
            let base =
                OptionFuture::from(base.as_ref().map(|base| read_whole(&archive, base))).await;
            let (ours, theirs) =
                tokio::try_join!(read_whole(&archive, &ours), read_whole(&archive, &theirs))?;
            Ok([base.transpose()?.unwrap_or_default(), ours, theirs])
        };
        let merge = move |[base, ours, theirs]: [Vec<u8>; 3]| match theirs_kept {
            true => Outcome::Content(ours, mode),
            false => match merge_text(&base, &ours, &theirs) {
                Ok(merged) if merged == ours && mode == ours_mode => Outcome::Ours,
                Ok(merged) => Outcome::Content(merged, mode),
                Err(kind) => Outcome::Conflict(kind),
            },
        };
        Ok(self.survey.clone().work(fetch, merge).await?)
    }

    /// One that only the source has changed is taken whole. Otherwise the target keeps its own, and
    /// gets the source's objects and a ref to its HEAD.
    async fn repository(&mut self, repository: &[u8], shared: bool, source: &str) -> Result<()> {
        let Sides { ours, theirs, .. } = self.sides;
        let within = |name: &str| [repository, b"/", name.as_bytes()].concat();
        if theirs.entry(&within("HEAD")).await?.is_none()
            || shared && ours.entry(&within("HEAD")).await?.is_none()
        {
            return Ok(());
        } else if !shared {
            for path in git::DIRECTORIES.map(within) {
                if ours.entry(&path).await?.is_none()
                    && self.scope.access(&path) == Access::Writable
                {
                    self.plan.edits.push(Edit {
                        path: path.into(),
                        action: Action::Directory.into(),
                        ..Edit::default()
                    });
                }
            }
            return Ok(());
        }
        // Not only those that are new since the base: the target may have pruned some.
        let all = Selection { only: vec![repository.into()], ..Selection::default() };
        let mut differences = ours.archive.compare([&ours.root, &theirs.root], all);
        while let Some(Difference { path, old, new, .. }) =
            differences.try_next().await.map_err(fault)?
        {
            let name = path.get(repository.len() + 1..).unwrap_or_default();
            match new {
                Some(_) if git::qualifies_objects(name) => {
                    self.add(path, old, Outcome::Conflict(Clash::Binary))?
                }
                Some(new) if old.is_none() && new.kind == Kind::File && git::is_object(name) => {
                    self.charge(self.plan.edits.len(), path.len())?;
                    self.add(path, None, Outcome::Theirs(Some(new.mode)))?;
                }
                _ => {}
            }
        }
        let commit = theirs.head(repository).await?.commit;
        // A dot is all that a name may have and a ref may not.
        let path = within(&format!("refs/merged/{}", source.replace('.', "-")));
        let line = format!("{commit}\n").into_bytes();
        if !commit.is_empty()
            && commit != ours.head(repository).await?.commit
            && ours.small_file(&path, line.len() as u64).await?.as_ref() != Some(&line)
        {
            self.plan.git_refs.push(berth_patch::quote(&path).to_string());
            let old = ours.entry(&path).await?;
            self.add(path, old, Outcome::Content(line, 0o644))?;
        }
        Ok(())
    }

    fn add(&mut self, path: Vec<u8>, ours: Option<Entry>, outcome: Outcome) -> Result<()> {
        let (action, mode, content) = match outcome {
            Outcome::Ours => return Ok(()),
            Outcome::Theirs(None) if ours.is_none() => return Ok(()),
            Outcome::Conflict(kind) => {
                self.plan.conflicts.push(Conflict { path: path.into(), kind: kind.into() });
                return Ok(());
            }
            _ if !self.may_write(&path) => {
                return self.add(path, None, Outcome::Conflict(Clash::Scope));
            }
            Outcome::Theirs(None) => (Action::Remove, 0, Vec::new()),
            Outcome::Theirs(Some(mode)) => (Action::Copy, mode, Vec::new()),
            Outcome::Content(content, mode) => (Action::Write, mode, content),
        };
        self.charge(0, content.len())?;
        let (mut pieces, expected) =
            (chunks(content.into()), ours.map(|it| describe(Vec::new(), &it)));
        let content = pieces.next().unwrap_or_default();
        self.plan.edits.push(Edit {
            path: path.into(),
            action: action.into(),
            expected,
            mode,
            content,
        });
        let more = |content| Edit { action: Action::Append.into(), content, ..Edit::default() };
        self.plan.edits.extend(pieces.map(more));
        Ok(())
    }

    /// As in the sandbox, no file may take the place of a protected path's parent.
    fn may_write(&self, path: &[u8]) -> bool {
        let mut accesses =
            self.scope.below(path).map(|(_, access)| access).chain([self.scope.access(path)]);
        accesses.all(|access| access == Access::Writable)
    }
}
