//! The end of a volume's log, as a file that its guest can read and not change.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    time::Duration,
};

use berth_api::{Fault, mesh::v1::FollowEventsRequest};

use crate::{disk, error::Result, host::Host, sandbox::Run};

pub const EVENTS: &str = "events.jsonl";
/// Past this, the older half goes.
const FILE_BYTES: u64 = 8 << 20;
const RETRY: Duration = Duration::from_secs(1);

impl Host {
    pub(super) async fn mirror_log(&self, run: &Run) {
        let mut last = 0;
        loop {
            if let Err(error) = self.follow_log(run, &mut last).await {
                tracing::debug!(sandbox = %run.identity.sandbox, %error, "cannot follow a log");
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn follow_log(&self, run: &Run, last: &mut u64) -> Result<()> {
        let (host, volume_uid) = (self.name.clone(), run.identity.volume.into());
        let request = FollowEventsRequest { host, volume_uid, after: *last };
        let mut batches =
            self.mesh.volumes().follow_events(request).await.map_err(Fault::from)?.into_inner();
        while let Some(batch) = batches.message().await.map_err(Fault::from)? {
            let (path, first) = (run.instance.contract().join(EVENTS), *last == 0);
            let write = if first { disk::replace } else { append };
            self.blocking(move |_| Ok(write(&path, &batch.lines)?)).await?;
            *last = batch.last;
        }
        Ok(())
    }
}

fn append(path: &Path, lines: &[u8]) -> io::Result<()> {
    let mut file = File::options().append(true).open(path)?;
    file.write_all(lines)?;
    if file.metadata()?.len() <= FILE_BYTES {
        return Ok(());
    }
    let all = fs::read(path)?;
    let newer = all[all.len() / 2..].splitn(2, |&byte| byte == b'\n').nth(1);
    disk::replace(path, newer.unwrap_or_default())
}
