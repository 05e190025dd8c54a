//! Unpacking an image. The archive and the unpacked files are staged in the tenant's own part of the
//! pool, so its limit bounds both, and the image appears only when it is whole.

use std::path::Path;

use berth_api::Reason;
use berth_image::{Limits, Registry, Unpacked};
use berth_pool::Area;
use berth_service::uid::{ImageUid, TenantUid};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::{fs::File, io::AsyncWriteExt};

use crate::{error::Result, host::Host};

impl Host {
    /// Pulls from `registry` if there is one. Otherwise `archive` gives the bytes, and whether they
    /// are the last.
    pub async fn unpack_image(
        &self,
        tenant: TenantUid,
        image: ImageUid,
        registry: Option<Registry>,
        archive: impl Stream<Item = (Bytes, bool)> + Unpin,
    ) -> Result<Unpacked> {
        self.join(tenant).await?;
        let stage = move |host: &Self| {
            Ok((host.stage(tenant, None, None)?, host.stage(tenant, None, None)?))
        };
        let (spool, root) = self.blocking(stage).await?;
        let (spool_path, root_path) = (self.pool.path(spool.tree), self.pool.path(root.tree));
        let limits = Limits::default();
        let unpacked = match registry {
            Some(source) => {
                berth_image::pull(&source, &self.registries, &spool_path, &root_path, &limits)
                    .await?
            }
            None => {
                let path = spool_path.join("archive");
                receive(archive, &path, limits.archive_bytes).await?;
                self.blocking(move |_| Ok(berth_image::import(&path, &root_path, &limits)?)).await?
            }
        };
        self.blocking(move |host| {
            drop(spool);
            // An earlier attempt, whose answer was lost, may have had other bytes.
            let target = Area::Images.tree(tenant, image);
            host.discard(target)?;
            host.create(target, Some(root.tree), None)?;
            drop(root);
            Ok(unpacked)
        })
        .await
    }
}

async fn receive(
    mut archive: impl Stream<Item = (Bytes, bool)> + Unpin,
    path: &Path,
    limit: u64,
) -> Result<()> {
    let (mut file, mut received) = (File::create(path).await?, 0);
    while let Some((data, last)) = archive.next().await {
        received += data.len() as u64;
        if received > limit {
            let problem = format!("the archive is larger than the limit of {} GiB", limit >> 30);
            return Err(Reason::LimitExceeded.because(problem).into());
        }
        file.write_all(&data).await?;
        if last {
            return Ok(file.flush().await?);
        }
    }
    let problem = format!("the upload ended after {received} bytes with no `finish`");
    Err(Reason::UploadCut.because(problem).into())
}
