//! Exporting a tree as a tar. It is read from a copy of its own, so that it is of one instant and
//! its source can be written or deleted meanwhile.

use std::{io, path::Path};

use berth_api::{Reason, limits::CHUNK_BYTES};
use berth_pool::Area;
use berth_service::uid::TenantUid;
use berth_sys::namespace;
use berth_tarball::ChannelWriter;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::{Owner, Unwritten};
use crate::{error::Result, host::Host};

const CHUNKS_AHEAD: usize = 4;
const EXPORTS_PER_TENANT: usize = 16;

impl Host {
    pub async fn export(
        &self,
        tenant: TenantUid,
        owner: Owner,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let slots = self.exports.get(tenant, || Semaphore::new(EXPORTS_PER_TENANT));
        let slot = slots.try_acquire_owned().map_err(|_| {
            Reason::LimitExceeded
                .because(format!("a tenant may run {EXPORTS_PER_TENANT} exports at once"))
        })?;
        let copy = match owner {
            Owner::Volume(uid) => {
                let lock = self.fences.lock(uid).await;
                let volume = Area::Volumes.tree(tenant, uid);
                let copy = move |host: &Host| host.stage(tenant, Some(host.require(volume)?), None);
                self.at_rest(uid, &lock, Unwritten::Fails, copy).await?
            }
            Owner::Snapshot(uid) => {
                let saved = Area::SavedVolumes.tree(tenant, uid);
                let _pin = self.need(saved).await?;
                self.blocking(move |host| host.stage(tenant, Some(host.require(saved)?), None))
                    .await?
            }
            Owner::Image(_) => {
                return Err(Reason::InvalidArgument.because("images are not exported").into());
            }
        };

        // The packer ends when its reader goes away. It has threads of its own, since a slow reader
        // keeps them for as long as it likes.
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let (finish, finished) = tokio::sync::oneshot::channel();
        let path = self.pool.path(copy.tree);
        std::thread::Builder::new().spawn(move || {
            let pack =
                || berth_tarball::pack(Path::new("/"), ChannelWriter::new(sender, CHUNK_BYTES));
            let packed = namespace::confined_to(&path, pack).flatten();
            drop((copy, slot));
            finish.send(packed).ok();
        })?;
        let failure = stream::once(finished).filter_map(async |packed| {
            packed.map_err(io::Error::other).flatten().err().map(|error| Err(error.into()))
        });
        Ok(ReceiverStream::new(chunks).map(Ok).chain(failure))
    }
}
