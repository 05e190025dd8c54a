//! Sessions, merges and manifests. Each is done once, however often its call is cut off.

use berth_api::volume::v1::event::Kind;

use super::{
    control::{Passage, Trial},
    world::World,
};
use crate::harness::eventually;

impl World {
    pub(super) async fn session(&self, trial: Option<&Trial>) -> Passage {
        let tenant = &self.tenant;
        tenant.fork_live("sandboxes/box", "child").await.unwrap();
        let mut snapshot = String::new();
        let work = async {
            tenant.open_session("child").await;
            snapshot = tenant.step_session("child", "", "one").await.unwrap().snapshot;
            tenant.end_session("child", "").await.unwrap();
        };
        let passage = self.during(trial, work).await;
        self.check("child").await;
        assert_eq!(tenant.sh("child", "touch new; head -1 PROGRESS.md").await, "# Progress");
        assert_eq!(tenant.logged("child", Kind::Step).await.len(), 1);
        tenant.verify_events("child", "").await.unwrap();
        tenant.delete_snapshot(&snapshot).await.unwrap();
        tenant.delete_sandbox("child", true).await.unwrap();
        passage
    }

    pub(super) async fn merge(&self, trial: Option<&Trial>) -> Passage {
        let tenant = &self.tenant;
        tenant.fork_sandbox("sandboxes/box", "try", 2, <_>::default()).await.unwrap();
        tenant.sh("try-1", "echo 1 | tee one two").await;
        tenant.sh("try-2", "echo 2 > own").await;
        let mut before = String::new();
        let passage = self
            .during(trial, async { before = tenant.merge("try-1", "try-2").await.unwrap().before })
            .await;
        // A host that dies as it swaps the files starts the sandbox afresh.
        eventually("it runs", async || tenant.try_sh("try-2", "true").await.is_ok()).await;
        assert_eq!(
            tenant.sh("try-2", "cat one two own log").await,
            format!("1\n1\n2\n{}", self.log)
        );
        assert_eq!(tenant.logged("try-2", Kind::Merge).await.len(), 1);
        tenant.delete_snapshot(&before).await.unwrap();
        for sandbox in ["try-1", "try-2"] {
            tenant.delete_sandbox(sandbox, true).await.unwrap();
        }
        passage
    }

    pub(super) async fn manifest(&self, trial: Option<&Trial>) -> Passage {
        let (tenant, mut name) = (&self.tenant, String::new());
        let work = async {
            let manifest = tenant.create_manifest("sandboxes/box").await.unwrap();
            name.clone_from(&manifest.name);
            tenant.replay(manifest, "again", true).await.unwrap();
        };
        let passage = self.during(trial, work).await;
        assert_eq!(tenant.sh("again", "cat log /etc/log").await, self.log.repeat(2));
        tenant.delete_sandbox("again", true).await.unwrap();
        tenant.delete_manifest(&name).await.unwrap();
        passage
    }
}
