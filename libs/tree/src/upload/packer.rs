//! Gathers new blobs into packs and stores them, several at a time.
//!
//! A blob's pack is named before it is stored, so references are good only once `finish` returns.
//! The shared index hears of a pack only after the store has acknowledged it.

use std::{collections::VecDeque, sync::atomic::Ordering::Relaxed};

use parking_lot::Mutex;
use uuid::Uuid;

use crate::{
    Error, Index, Result,
    blob::{self, BLOB_BYTES, Class, Id, PackId, Ref},
    index::Known,
    pack::Builder,
    threads::{Remote, Task},
};

const IN_FLIGHT: usize = 4;

pub struct Packer<'a> {
    pub remote: &'a Remote<'a>,
    index: Option<&'a Index>,
    state: Mutex<State>,
    sending: Mutex<VecDeque<Sending>>,
}

#[derive(Default)]
struct State {
    /// The blobs of this upload, and those met in its base.
    known: Known,
    /// For each class.
    open: [Option<Builder>; 2],
}

struct Sending {
    pack: PackId,
    ids: Vec<Id>,
    task: Task<()>,
}

impl<'a> Packer<'a> {
    pub fn new(remote: &'a Remote<'a>, index: Option<&'a Index>) -> Self {
        Self { remote, index, state: Mutex::default(), sending: Mutex::default() }
    }

    /// Notes a blob of the base, which is kept for as long as the upload runs.
    pub fn learn(&self, blob: Ref) {
        self.state.lock().known.insert(blob);
    }

    pub fn add(&self, class: Class, content: &[u8]) -> Result<Ref> {
        if content.len() > BLOB_BYTES {
            return Err(Error::Limit(format!("its list of pages takes over {BLOB_BYTES} bytes")));
        }
        let id = self.remote.reader.secrets.id(class, content);
        let known = self.state.lock().known.find(id);
        if let Some(blob) = known.or_else(|| self.index?.find(id)) {
            return Ok(blob);
        }
        let stored = blob::compress(content)?;
        let mut state = self.state.lock();
        if let Some(blob) = state.known.find(id) {
            return Ok(blob);
        }
        let open = &mut state.open[class as usize];
        let builder = open.get_or_insert_with(|| Builder::new(PackId(Uuid::now_v7()), class));
        builder.add(id, &stored);
        let blob = Ref { id, pack: builder.id };
        let full = open.take_if(|builder| builder.is_full());
        state.known.insert(blob);
        drop(state);
        full.map_or(Ok(()), |builder| self.send(builder))?;
        Ok(blob)
    }

    pub fn finish(self) -> Result<()> {
        let open = std::mem::take(&mut self.state.lock().open);
        open.into_iter().flatten().try_for_each(|builder| self.send(builder))?;
        self.sending.lock().drain(..).try_for_each(|sending| self.confirm(sending))
    }

    fn send(&self, builder: Builder) -> Result<()> {
        let (pack, ids) = (builder.id, builder.ids().collect());
        // Waiting with the lock held is what holds back the other workers.
        let mut sending = self.sending.lock();
        if sending.len() >= IN_FLIGHT
            && let Some(oldest) = sending.pop_front()
        {
            self.confirm(oldest)?;
        }
        let object = builder.seal(&self.remote.reader.secrets);
        let task = self.remote.start(|reader| async move {
            let size = object.len() as u64;
            reader.store.put(&reader.layout.pack(pack), object).await?;
            reader.moved.fetch_add(size, Relaxed);
            Ok(())
        });
        sending.push_back(Sending { pack, ids, task });
        Ok(())
    }

    fn confirm(&self, Sending { pack, ids, task }: Sending) -> Result<()> {
        self.remote.wait(task)?;
        if let Some(index) = self.index {
            index.add(pack, ids);
        }
        Ok(())
    }
}
