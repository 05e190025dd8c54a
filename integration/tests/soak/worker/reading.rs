//! The calls that compare what there is with the model.

use std::{collections::BTreeMap, io};

use berth_client::{Fault, Reason};
use futures::TryStreamExt;

use super::{Worker, acts::Act, unchanged};
use crate::soak::model::{Content, Contents};

/// The path of a request that no policy allows.
pub const FORBIDDEN: &str = "/forbidden";
const READ: &str = "cat /workspace/*.lines /etc/*.lines /scratch/*.lines | uniq -c";

impl Worker<'_> {
    pub(super) async fn read(&mut self, id: &str) -> Result<(), Fault> {
        let (result, tenant) = (self.tenant.try_sh(id, READ).await, self.tenant.id.clone());
        let workspace = self.record(Act::Read, id, &result, unchanged).await;
        let outcome = result?;
        let counted = str::from_utf8(&outcome.stdout).unwrap().lines().map(|line| {
            let (count, path) = line.trim().split_once(' ').unwrap();
            (path.to_owned(), count.parse().unwrap())
        });
        let (found, said) = (Content(counted.collect()), String::from_utf8_lossy(&outcome.stderr));
        assert!(
            workspace.found(&found),
            "{tenant}/{id} has {found:?}\nand said {said:?}, {:?}\nbut should be {workspace:#?}",
            outcome.exit
        );
        Ok(())
    }

    /// Reads the data mount and calls out. Either may fail in a mishap, and the error has what was said.
    pub(super) async fn reach(&mut self, id: &str) -> Result<(), String> {
        let script = format!(
            "timeout 5 cat /data/owner; echo; for url in open.test/ other.test{FORBIDDEN}; \
             do timeout 2 wget -qO- http://$url; done"
        );
        let result = self.tenant.try_sh(id, &script).await;
        self.record(Act::Reach, id, &result, unchanged).await;
        let outcome = result.map_err(|fault| fault.to_string())?;
        let said = String::from_utf8_lossy(&outcome.stdout);
        let (owner, answer) = said.split_once('\n').unwrap_or_default();
        assert!(["", &self.tenant.id].contains(&owner), "{} read {owner:?}", self.tenant.id);
        if owner.is_empty() || answer != "ok\n" {
            return Err(format!("{said:?}, {:?}", String::from_utf8_lossy(&outcome.stderr)));
        }
        Ok(())
    }

    pub(super) async fn export(&mut self, saved: &str) -> Result<(), Fault> {
        let result = self.exported(&format!("snapshots/{saved}")).await;
        self.count(Act::Export, saved, &result);
        result.map(|found| self.assert_volume(saved, &found, &self.snapshots[saved].possible))
    }

    pub(super) async fn fork_volume(&mut self, id: &str) {
        let (copy, source) = (self.name("copy"), format!("volumes/{id}"));
        let forked = self.tenant.fork_volume(&source, &copy, <_>::default()).await;
        self.record(Act::ForkVolume, id, &forked, unchanged).await;
        if forked.is_ok() {
            let result = self.exported(&format!("volumes/{copy}")).await;
            self.count(Act::Export, &copy, &result);
            result.iter().for_each(|it| self.assert_volume(id, it, &self.sandboxes[id].possible));
            self.insist(Act::Delete, &copy, async || self.tenant.delete_volume(&copy).await).await;
        }
    }

    /// The two sides must be able to differ in no more than the paths that it lists.
    pub(super) async fn diff(&mut self, saved: &str, id: &str) {
        let sides = (format!("snapshots/{saved}"), format!("sandboxes/{id}"));
        let changes = whole(self.tenant.diff(&sides.0, &sides.1).await).await;
        self.record(Act::Diff, id, &changes, unchanged).await;
        let Ok(changes) = changes else { return };
        let listed = Vec::from_iter(
            changes.iter().map(|it| format!("/workspace/{}", it.path.escape_ascii())),
        );
        let rest = |contents: &Contents| {
            Contents::from_iter(contents.iter().map(|it| {
                let mut volume = it.volume();
                volume.0.retain(|path, _| !listed.contains(path));
                volume
            }))
        };
        let (old, new) =
            (rest(&self.snapshots[saved].possible), rest(&self.sandboxes[id].possible));
        assert!(!old.is_disjoint(&new), "the diff {sides:?} misses some of {old:?} and {new:?}");
    }

    async fn exported(&self, source: &str) -> Result<Content, Fault> {
        let tar = whole(self.tenant.export(source).await).await?.concat();
        let mut files = BTreeMap::new();
        for file in tar::Archive::new(tar.as_slice()).entries().unwrap().map(Result::unwrap) {
            if file.path_bytes().ends_with(b".lines") {
                for line in io::read_to_string(file).unwrap().lines() {
                    *files.entry(line.to_owned()).or_default() += 1;
                }
            }
        }
        Ok(Content(files))
    }

    fn assert_volume(&self, id: &str, found: &Content, possible: &Contents) {
        let fits = possible.iter().any(|it| it.volume() == *found);
        assert!(fits, "{}/{id} has {found:?}\nbut should be one of {possible:#?}", self.tenant.id);
    }
}

/// The client does not begin a stream again once a part has come, so that one may end in an outage.
async fn whole<T>(opened: Result<berth_client::Items<T>, Fault>) -> Result<Vec<T>, Fault> {
    opened?.try_collect().await.map_err(|fault| match fault.reason {
        Reason::Unavailable => Reason::NotReady.because(fault.message),
        _ => fault,
    })
}
