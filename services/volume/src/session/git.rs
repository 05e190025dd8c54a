//! Running git in a sandbox, as its usual user. No shell is needed, and no hook runs. What it prints
//! comes from the guest, and so is only reported.

use std::time::{Duration, Instant};

use berth_api::{
    Reason,
    limits::quote,
    mesh::v1::{RunCommandRequest, RunCommandResponse},
    process::v1::Command,
};
use berth_service::{Mesh, uid::TenantUid};
use berth_store::Result;
use bytes::Bytes;
use uuid::Uuid;

use crate::error::Refusal;

/// The first commit of a large workspace reads all of it.
const PATIENCE: Duration = Duration::from_mins(10);
const TRAILER: &str = "Berth-Step: ";
const PATHS: usize = 1000;
const SETTINGS: [&str; 6] = [
    "safe.directory=/workspace",
    "core.hooksPath=/dev/null",
    "commit.gpgSign=false",
    // Either would go on in the background, and into the snapshot.
    "gc.auto=0",
    "maintenance.auto=false",
    "advice.addEmbeddedRepo=false",
];
const IDENTITY: [(&str, &str); 2] = [("user.name", "Berth"), ("user.email", "berth@localhost")];

pub struct Git<'a> {
    pub mesh: &'a Mesh,
    pub tenant: TenantUid,
    pub sandbox_id: &'a str,
    pub sandbox_uid: String,
    /// What the sandbox cannot see, and git must not take for deleted.
    pub hidden: &'a [String],
    /// All its commands share one wait.
    pub since: Instant,
}

impl Git<'_> {
    /// Commits all that is not ignored, once for each `step`. `None` if there is no git.
    pub async fn commit(&self, title: &str, step: Uuid) -> Result<Option<String>> {
        let last = match self.last_commit().await {
            Err(error) if error.reason() == Reason::ProgramNotFound => return Ok(None),
            last => last?,
        };
        if !is_of(&last, step) {
            // There is no commit, and perhaps no repository. This does no harm to one that exists.
            if last.code != 0 {
                self.run(&["init.defaultBranch=main".into()], "init", &["--quiet"]).await?;
            }
            self.run(&[], "add", &self.visible(&["--all"])).await?;
            let known =
                self.ask(&[], "config", &["--name-only", "--get-regexp", r"^user\."]).await?;
            let known = String::from_utf8_lossy(&known.stdout);
            let missing =
                IDENTITY.iter().filter(|(key, _)| !known.lines().any(|line| line == *key));
            let identity = Vec::from_iter(missing.map(|(key, value)| format!("{key}={value}")));
            let message = format!("--message={title}\n\n{TRAILER}{step}");
            let flags = ["--quiet", "--allow-empty", "--cleanup=whitespace", &message];
            self.run(&identity, "commit", &flags).await?;
        }
        let head = self.run(&[], "rev-parse", &["HEAD"]).await?;
        let digits = head.iter().take_while(|byte| byte.is_ascii_hexdigit()).take(64);
        Ok(Some(digits.map(|&digit| char::from(digit)).collect()))
    }

    /// Takes a step's commit off its branch, if it is the last. The files stay as they are.
    pub async fn undo(&self, step: Uuid) -> Result<()> {
        if !is_of(&self.last_commit().await?, step) {
            return Ok(());
        }
        match self.ask(&[], "rev-parse", &["--quiet", "--verify", "HEAD^"]).await?.code {
            0 => self.run(&[], "update-ref", &["HEAD", "HEAD^"]).await,
            _ => self.run(&[], "update-ref", &["-d", "HEAD"]).await,
        }
        .map(drop)
    }

    async fn last_commit(&self) -> Result<RunCommandResponse> {
        self.ask(&[], "log", &["-1", "--no-show-signature", "--format=%B"]).await
    }

    pub async fn uncommitted(&self) -> Result<Vec<Bytes>> {
        let flags = self.visible(&["--porcelain", "-z", "--no-renames"]);
        let status = self.run(&[], "status", &flags).await?;
        // Each entry is two letters, a space and a path.
        let paths = status.split(|&byte| byte == 0).filter_map(|entry| entry.get(3..));
        Ok(paths.take(PATHS).map(Bytes::copy_from_slice).collect())
    }

    fn visible(&self, flags: &[&str]) -> Vec<String> {
        let hidden = self.hidden.iter().map(|path| format!(":(exclude,literal){path}"));
        flags.iter().chain(&["--", "."]).map(|&flag| flag.into()).chain(hidden).collect()
    }

    async fn run(
        &self,
        settings: &[String],
        verb: &'static str,
        flags: &[impl AsRef<str>],
    ) -> Result<Bytes> {
        match self.ask(settings, verb, flags).await? {
            RunCommandResponse { code: 0, stdout, .. } => Ok(stdout),
            failed => {
                Err(Refusal::Git(verb, quote(String::from_utf8_lossy(&failed.stderr).trim()))
                    .into())
            }
        }
    }

    async fn ask(
        &self,
        settings: &[String],
        verb: &str,
        flags: &[impl AsRef<str>],
    ) -> Result<RunCommandResponse> {
        let settings = SETTINGS.into_iter().chain(settings.iter().map(String::as_str));
        let words =
            ["git", "--no-optional-locks"].into_iter().chain(settings.flat_map(|it| ["-c", it]));
        let words = words.chain([verb]).chain(flags.iter().map(AsRef::as_ref));
        let argv = words.map(|word| word.to_owned().into()).collect();
        let request = RunCommandRequest {
            tenant_uid: self.tenant.into(),
            sandbox_id: self.sandbox_id.into(),
            sandbox_uid: self.sandbox_uid.clone(),
            command: Some(Command {
                argv,
                timeout: PATIENCE
                    .saturating_sub(self.since.elapsed())
                    .max(Duration::from_secs(1))
                    .try_into()
                    .ok(),
                ..Default::default()
            }),
        };
        let host = self.mesh.wake(self.tenant, self.sandbox_id).await?;
        Ok(self.mesh.host(&host).await?.run_command(request).await?.into_inner())
    }
}

fn is_of(commit: &RunCommandResponse, step: Uuid) -> bool {
    String::from_utf8_lossy(&commit.stdout).contains(&format!("{TRAILER}{step}"))
}
