//! Reading, checking and adding to a volume's log. Its host sends commands and file calls in batches,
//! so whoever reads or adds asks it first for those that it still has.

use std::time::Duration;

use berth_api::{
    Fault, limits,
    mesh::v1::FlushCallsRequest,
    name,
    volume::v1::{Event, VerifyEventsResponse, event::Kind},
};
use berth_service::uid::VolumeUid;
use berth_store::{Deadline, LONGEST_WAIT, Request, Result, Subscription};
use futures::{Stream, stream};
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use uuid::Uuid;

use crate::{
    Volumes,
    error::Refusal,
    store::{
        Volume,
        logs::{self, Row},
    },
};

const NOTE_BYTES: usize = 16 << 10;
/// Past this, a log takes nothing that a guest can add at will.
const LOG_BYTES: u64 = 1 << 30;
const BATCH: usize = 1000;
/// A host that is slow or down must not keep a log from being read.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

impl Row {
    fn open(self) -> Result<Event> {
        let unreadable = |_| Refusal::Damaged(self.sequence, "it cannot be read");
        let event = Event::decode(&*self.body).map_err(unreadable)?;
        Ok(Event { sequence: self.sequence, hash: hex::encode(self.hash), ..event })
    }
}

fn fitting(rows: impl IntoIterator<Item = Row>) -> Result<Vec<Event>> {
    let mut bytes = 0;
    let fitting = rows.into_iter().take_while(|row| {
        bytes += row.body.len();
        bytes < limits::MESSAGE_BYTES / 8
    });
    fitting.map(Row::open).collect()
}

impl Volumes {
    pub async fn flush_calls(&self, volume: &Volume) {
        let flush = async {
            let request = FlushCallsRequest { volume_uid: volume.uid.into() };
            self.mesh.host(&volume.host).await.ok()?.flush_calls(request).await.ok()
        };
        if volume.writer_uid.is_some() {
            timeout(FLUSH_WAIT, flush).await.ok();
        }
    }

    /// The number that the `last` events follow. Zero stands for all.
    pub async fn start_of_last(&self, volume: VolumeUid, last: u32) -> Result<u64> {
        Ok(match last {
            0 => 0,
            _ => logs::get(&self.database.pool, volume).await?.length.saturating_sub(last.into()),
        })
    }

    /// Up to `most` events, and fewer if they would not fit a message.
    pub async fn events(&self, volume: VolumeUid, after: u64, most: usize) -> Result<Vec<Event>> {
        fitting(logs::after(&self.database.pool, volume, after, most).await?)
    }

    /// The last `most` events, or as many of the last as fit a message.
    pub async fn latest_events(&self, volume: VolumeUid, most: u32) -> Result<Vec<Event>> {
        let start = self.start_of_last(volume, most).await?;
        let rows = logs::after(&self.database.pool, volume, start, most as usize).await?;
        Ok(fitting(rows.into_iter().rev())?.into_iter().rev().collect())
    }

    pub async fn check_room_in_log(&self, volume: VolumeUid) -> Result<()> {
        let has_room = logs::get(&self.database.pool, volume).await?.bytes < LOG_BYTES;
        Ok(has_room
            .then_some(())
            .ok_or(Refusal::TooMany(LOG_BYTES, "bytes of events; go on in a fork"))?)
    }

    /// Batches of events, until the volume is deleted.
    pub async fn follow(
        &self,
        volume: Volume,
        after: u64,
        subscription: Subscription,
    ) -> Result<impl Stream<Item = Result<Vec<Event>>> + use<>> {
        logs::mark_awaited(&self.database.pool, volume.uid).await?;
        let state = (self.clone(), volume, after, subscription);
        Ok(stream::try_unfold(state, |(this, volume, after, mut subscription)| async move {
            loop {
                let events = this.events(volume.uid, after, BATCH).await?;
                if let Some(after) = events.last().map(|event| event.sequence) {
                    return Ok(Some((events, (this, volume, after, subscription))));
                } else if !logs::get(&this.database.pool, volume.uid).await?.live {
                    return Err(Fault::not_found(name::Kind::Volume, volume.id).into());
                }
                subscription.changed(Deadline::after(LONGEST_WAIT)).await;
            }
        }))
    }

    /// `kept` is a hash that the log must have, or empty.
    pub async fn verify(&self, volume: VolumeUid, kept: &[u8]) -> Result<VerifyEventsResponse> {
        let pool = &self.database.pool;
        let head = logs::get(pool, volume).await?;
        let (mut checked, mut hash, mut gaps, mut has_kept) = (0, Vec::new(), 0, kept.is_empty());
        while checked < head.length {
            let most = (head.length - checked).min(BATCH as u64) as usize;
            let rows = logs::after(pool, volume, checked, most).await?;
            if rows.is_empty() {
                return Err(
                    Refusal::Damaged(checked + 1, "it is missing, and so is what follows").into()
                );
            }
            for row in rows {
                checked += 1;
                let next = Sha256::new_with_prefix(hash).chain_update(checked.to_be_bytes());
                hash = next.chain_update(&row.body).finalize().to_vec();
                if row.sequence != checked {
                    return Err(Refusal::Damaged(checked, "it is missing").into());
                } else if row.hash != hash {
                    return Err(Refusal::Damaged(checked, "it has been changed").into());
                }
                has_kept |= hash == kept;
                gaps += u64::from(row.open()?.kind() == Kind::Gap);
            }
        }
        // In this order, an event that is appended meanwhile is not taken for one too many.
        let beyond = !logs::after(pool, volume, checked, 1).await?.is_empty();
        if hash != head.hash || beyond && logs::get(pool, volume).await?.length == checked {
            return Err(Refusal::Damaged(checked, "the log's recorded end is elsewhere").into());
        } else if !has_kept {
            return Err(
                Refusal::Damaged(checked, "no event up to it has the hash that you kept").into()
            );
        }
        Ok(VerifyEventsResponse { events: checked, hash: hex::encode(hash), gaps })
    }

    pub async fn add_note(
        &self,
        volume: &Volume,
        text: &str,
        actor: &str,
        request: &Request,
    ) -> Result<Event> {
        let (pool, text) = (&self.database.pool, text.trim());
        if text.is_empty() || text.len() > NOTE_BYTES {
            return Err(Fault::invalid("text", format!("must have 1 to {NOTE_BYTES} bytes")).into());
        }
        let commit = async {
            self.check_room_in_log(volume.uid).await?;
            self.flush_calls(volume).await;
            let (uid, sandbox) = (Uuid::now_v7(), volume.writer_id.as_deref().unwrap_or_default());
            let note = Event::new(uid, Kind::Note, text).about(sandbox).by(actor);
            let mut transaction = self.database.begin(request, uid).await?;
            logs::append(&mut *transaction, volume.uid, &[note]).await?;
            transaction.commit().await?;
            Ok(uid)
        };
        let uid = request.once(&self.database, commit).await?.target();
        let gone = || Fault::not_found(name::Kind::Volume, &volume.id);
        logs::find(pool, volume.uid, uid).await?.ok_or_else(gone)?.open()
    }
}
