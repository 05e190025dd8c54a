//! Reproducible runs: sessions, the event log, merges and manifests.

mod inside;
mod log;
mod manifests;
mod merges;
mod repositories;
mod sessions;

use berth_api::volume::v1::event::Kind;
use berth_client::{Briefing, LogEvent, Sandbox, Source};

use crate::{
    egress::image::Toolbox,
    harness::{Tenant, all},
};

impl Tenant {
    /// Makes a sandbox whose image has git.
    pub async fn git_sandbox(&self, id: &str, policy: &str) {
        let mut tools = Toolbox::new("");
        tools.program("/usr/bin/git");
        self.import_image("git", Source::bytes(tools.finish()), <_>::default()).await.unwrap();
        let sandbox = Sandbox { image: "git".into(), policy: policy.into(), ..Default::default() };
        self.create_sandbox(id, sandbox).await.unwrap();
    }

    /// Begins a session, and acknowledges it.
    pub async fn open_session(&self, sandbox: &str) -> Briefing {
        let briefing = self.begin_session(sandbox).await.unwrap();
        self.ack_session(sandbox, "", &briefing.handoff_digest).await.unwrap();
        briefing
    }

    pub async fn branch(&self, source: &str, id: &str) {
        self.fork_sandbox(source, id, 0, <_>::default()).await.unwrap();
    }

    async fn can_write(&self, sandbox: &str, path: &str) -> bool {
        let outcome = self.try_sh(sandbox, &format!("echo more >> {path}")).await.unwrap();
        let said = String::from_utf8_lossy(&outcome.stderr);
        assert!(outcome.exit.code == 0 || said.contains("Read-only file system"), "{said}");
        outcome.exit.code == 0
    }

    pub async fn logged(&self, volume: &str, kind: Kind) -> Vec<LogEvent> {
        all(self.events(volume, 0)).await.into_iter().filter(|event| event.kind() == kind).collect()
    }
}

fn texts(paths: &[bytes::Bytes]) -> Vec<String> {
    paths.iter().map(|path| path.escape_ascii().to_string()).collect()
}
