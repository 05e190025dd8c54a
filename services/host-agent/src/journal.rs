//! Commands and file calls on their way to their volumes' logs. They wait in memory until they are
//! stored. Where some are lost, to a full queue or to a crash, a gap is sent in their place.

use std::{collections::HashMap, fs, sync::Arc, time::Duration};

use berth_api::{
    Fault, Reason,
    mesh::v1::{RecordCallsRequest, VolumeCalls},
    volume::v1::{Event, event::Kind},
};
use berth_service::uid::VolumeUid;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::{host::Host, sandbox::Identity};

const PER_VOLUME: usize = 5000;
const PER_HOST: usize = 50_000;
const BATCH: usize = 1000;
const PERIOD: Duration = Duration::from_millis(250);
const ANSWER_WAIT: Duration = Duration::from_secs(10);
const FLUSH_WAIT: Duration = Duration::from_secs(1);
/// In the data directory, from an agent that had sent all when it stopped.
const ALL_SENT: &str = "calls.sent";

pub struct Journal {
    pub enabled: bool,
    /// Each call that is under way has a copy.
    pub under_way: Arc<()>,
    queue: Mutex<Queue>,
    sending: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Queue {
    /// None is empty.
    volumes: HashMap<VolumeUid, Vec<Event>>,
    events: usize,
}

fn gap(who: &Identity, why: &str) -> Event {
    Event::new(Uuid::now_v7(), Kind::Gap, why).about(&who.sandbox_id)
}

impl Journal {
    pub fn new(enabled: bool) -> Self {
        Self {
            enabled,
            under_way: Arc::default(),
            queue: Mutex::default(),
            sending: <_>::default(),
        }
    }

    pub fn push(&self, who: &Identity, event: Event) {
        let Queue { volumes, events } = &mut *self.queue.lock();
        let waiting = volumes.entry(who.volume).or_default();
        if waiting.len() < PER_VOLUME && *events < PER_HOST {
            waiting.push(event);
        } else if waiting.last().is_none_or(|last| last.kind() != Kind::Gap) {
            waiting.push(gap(who, "its host had more calls than it could keep"));
        } else {
            return;
        }
        *events += 1;
    }

    fn has(&self, volume: Option<VolumeUid>) -> bool {
        let queue = self.queue.lock();
        volume.map_or(queue.events > 0, |volume| queue.volumes.contains_key(&volume))
    }
}

impl Host {
    /// For the sandboxes that the last agent ran.
    pub fn mark_lost_calls<'a>(&self, ran: impl Iterator<Item = &'a Identity>) {
        if fs::remove_file(self.data_dir.join(ALL_SENT)).is_err() && self.journal.enabled {
            ran.for_each(|who| {
                self.journal.push(who, gap(who, "its host's agent ended with calls under way"))
            });
        }
    }

    pub async fn send_calls(self) {
        loop {
            sleep(PERIOD).await;
            if let Err(error) = self.send_all(None).await {
                tracing::warn!(%error, "cannot log calls yet");
                sleep(4 * PERIOD).await;
            }
        }
    }

    /// Waits a moment for a volume's calls to be stored.
    pub async fn flush_calls(&self, volume: VolumeUid) {
        timeout(FLUSH_WAIT, self.send_all(Some(volume))).await.ok();
    }

    pub async fn send_last_calls(&self) {
        let all_ended = Arc::strong_count(&self.journal.under_way) == 1;
        if matches!(timeout(3 * FLUSH_WAIT, self.send_all(None)).await, Ok(Ok(()))) && all_ended {
            fs::write(self.data_dir.join(ALL_SENT), "").ok();
        }
    }

    /// Of one volume, or of all. An event stays queued until it is stored, so this may be cancelled.
    async fn send_all(&self, only: Option<VolumeUid>) -> Result<(), Fault> {
        let (journal, mut full) = (&self.journal, true);
        while full && journal.has(only) {
            let _turn = journal.sending.lock().await;
            let (mut taken, mut room) = (Vec::new(), BATCH);
            for (&volume, events) in &journal.queue.lock().volumes {
                if room > 0 && only.is_none_or(|only| only == volume) {
                    let events = &events[..events.len().min(room)];
                    room -= events.len();
                    taken.push((volume, events.to_vec()));
                }
            }
            full = room == 0;
            self.send_batch_of_calls(&taken).await?;
            let queue = &mut *journal.queue.lock();
            for (volume, sent) in taken {
                queue.events -= sent.len();
                queue.volumes.entry(volume).and_modify(|events| drop(events.drain(..sent.len())));
            }
            queue.volumes.retain(|_, events| !events.is_empty());
        }
        Ok(())
    }

    async fn send_batch_of_calls(&self, batch: &[(VolumeUid, Vec<Event>)]) -> Result<(), Fault> {
        if batch.is_empty() {
            return Ok(());
        }
        let calls = |(volume, events): &(VolumeUid, Vec<_>)| VolumeCalls {
            volume_uid: volume.to_string(),
            events: events.clone(),
        };
        let mut request = tonic::Request::new(RecordCallsRequest {
            host: self.name.clone(),
            volumes: batch.iter().map(calls).collect(),
        });
        request.set_timeout(ANSWER_WAIT);
        match self.mesh.volumes().record_calls(request).await.map_err(Fault::from) {
            // One of an earlier release keeps no log.
            Err(fault) if fault.reason != Reason::UnknownMethod => Err(fault),
            _ => Ok(()),
        }
    }
}
