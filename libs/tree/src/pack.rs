//! A pack: a header, an index, and blobs that are sealed one by one.
//!
//! Each writing has a new salt and so a new key. Bytes from one writing therefore never open with
//! the index of another, which is how a reader notices a repack.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use crate::{
    Error, Result,
    blob::{self, BLOB_BYTES, Class, Id, PackId},
    cipher::{Cipher, SALT, TAG},
    keys::Secrets,
    wire::{Input, Output},
};

const MAGIC: &[u8; 8] = b"berthP1\n";
const HEADER: usize = MAGIC.len() + SALT + 4;
const SLOT: usize = 32 + 4;
/// Blobs are numbered by their offsets, so this number is free for the index.
const INDEX: u64 = u64::MAX;
/// Keeps an index small, since reading one blob means reading all of it.
const BLOBS: usize = 4096;

pub fn damaged(pack: PackId, problem: &str) -> Error {
    Error::Damaged(format!("pack {pack} {problem}"))
}

pub struct Builder {
    pub id: PackId,
    class: Class,
    blobs: Vec<(Id, u32)>,
    body: Vec<u8>,
}

impl Builder {
    pub fn new(id: PackId, class: Class) -> Self {
        Self { id, class, blobs: Vec::new(), body: Vec::new() }
    }

    /// Takes what [`blob::compress`] gave.
    pub fn add(&mut self, id: Id, stored: &[u8]) {
        self.blobs.push((id, (stored.len() + TAG) as u32));
        self.body.raw(stored).raw(&[0; TAG]);
    }

    pub fn is_full(&self) -> bool {
        let bytes = if self.class == Class::Data { 8 << 20 } else { 4 << 20 };
        self.body.len() >= bytes || self.blobs.len() >= BLOBS
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.blobs.iter().map(|(id, _)| *id)
    }

    pub fn seal(mut self, secrets: &Secrets) -> Bytes {
        let salt: [u8; SALT] = rand::random();
        let cipher = Cipher::new(&secrets.pack, &salt, self.id.0.as_bytes());
        let index = 1 + self.blobs.len() * SLOT + TAG;
        let mut out = Vec::with_capacity(HEADER + index + self.body.len());
        out.raw(MAGIC).raw(&salt).raw(&(index as u32).to_le_bytes()).push(self.class as u8);
        let mut offset = 0;
        for (id, length) in &self.blobs {
            out.raw(&id.0).raw(&length.to_le_bytes());
            cipher.seal(offset as u64, &mut self.body[offset..][..*length as usize]);
            offset += *length as usize;
        }
        cipher.seal(INDEX, &mut out.raw(&[0; TAG])[HEADER..]);
        out.raw(&self.body);
        out.into()
    }
}

/// One writing of a pack: its index, and as much of its beginning as was fetched.
pub struct Pack {
    pub key: Arc<PackKey>,
    /// Sorted by id.
    pub slots: Vec<Slot>,
    pub size: u64,
    held: Bytes,
}

pub struct PackKey {
    pub pack: PackId,
    pub class: Class,
    cipher: Cipher,
    secrets: Arc<Secrets>,
    /// Where the first blob begins.
    start: u64,
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub id: Id,
    pub offset: u64,
    pub length: u32,
}

impl Slot {
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.length)
    }
}

impl Pack {
    /// Where the index of the pack that begins with `head` ends.
    pub fn index_end(id: PackId, head: &[u8]) -> Result<usize> {
        let length = head.get(..HEADER).filter(|header| header.starts_with(MAGIC));
        let length = length.and_then(<[u8]>::last_chunk).map(|n| u32::from_le_bytes(*n) as usize);
        let length = length.filter(|length| *length <= 1 + BLOBS * SLOT + TAG);
        Ok(HEADER + length.ok_or_else(|| damaged(id, "has no valid header"))?)
    }

    pub fn parse(id: PackId, secrets: &Arc<Secrets>, held: Bytes) -> Result<Self> {
        let start = Self::index_end(id, &held)?;
        let sealed = held.get(HEADER..start).ok_or_else(|| damaged(id, "is cut short"))?;
        let salt = held[MAGIC.len()..].first_chunk().expect("the header is whole");
        let cipher = Cipher::new(&secrets.pack, salt, id.0.as_bytes());
        let index = cipher.open(INDEX, sealed).and_then(|index| decode_index(&index));
        let (class, blobs) =
            index.ok_or_else(|| damaged(id, "has an index that fails verification"))?;
        let (mut slots, mut size) = (Vec::with_capacity(blobs.len()), start as u64);
        for (id, length) in blobs {
            slots.push(Slot { id, offset: size, length });
            size += u64::from(length);
        }
        slots.sort_unstable_by_key(|slot| slot.id);
        let key =
            PackKey { pack: id, class, cipher, secrets: secrets.clone(), start: start as u64 };
        Ok(Self { key: Arc::new(key), slots, size, held })
    }

    pub fn slot(&self, id: Id) -> Result<Slot> {
        match self.slots.binary_search_by_key(&id, |slot| slot.id) {
            Ok(at) => Ok(self.slots[at]),
            Err(_) => Err(damaged(self.key.pack, &format!("lacks blob {id:?}"))),
        }
    }

    /// The blob, if it is within what was fetched.
    pub fn held(&self, slot: Slot) -> Option<Sealed> {
        Sealed::within(&self.key, slot, 0, &self.held)
    }

    /// The blob, from a pack that was fetched whole.
    pub fn sealed(&self, slot: Slot) -> Result<Sealed> {
        self.held(slot).ok_or_else(|| damaged(self.key.pack, "is cut short"))
    }

    /// Neighbours stay neighbours, so that a restore still fetches them together.
    pub fn copy(&self, mut slots: Vec<Slot>, into: &mut Builder) -> Result<()> {
        slots.sort_unstable_by_key(|slot| slot.offset);
        for slot in slots {
            into.add(slot.id, &self.sealed(slot)?.decrypt()?);
        }
        Ok(())
    }

    pub fn weight(&self) -> usize {
        1024 + self.held.len() + self.slots.len() * size_of::<Slot>()
    }

    /// The size of a pack with just these blobs.
    pub fn size_with(slots: &[Slot]) -> u64 {
        let blobs = slots.iter().map(|slot| SLOT as u64 + u64::from(slot.length));
        (HEADER + 1 + TAG) as u64 + blobs.sum::<u64>()
    }
}

pub fn decode_index(index: &[u8]) -> Option<(Class, Vec<(Id, u32)>)> {
    Input::whole(index, |input| {
        let class = *[Class::Data, Class::Node].get(usize::from(input.byte()?))?;
        let blobs = input.repeated(|input| {
            let (id, length) = (Id(input.array()?), u32::from_le_bytes(input.array()?));
            (length as usize <= BLOB_BYTES + 1 + TAG).then_some((id, length))
        });
        Some((class, blobs?))
    })
}

/// A blob as it came from the store. The only ways to its content verify it.
pub struct Sealed {
    key: Arc<PackKey>,
    slot: Slot,
    bytes: Bytes,
}

impl Sealed {
    /// Cuts the blob from `bytes`, which were at `offset` in the pack.
    pub fn within(key: &Arc<PackKey>, slot: Slot, offset: u64, bytes: &Bytes) -> Option<Self> {
        let start = slot.offset.checked_sub(offset)? as usize;
        let bytes = bytes.slice_ref(bytes.get(start..start + slot.length as usize)?);
        Some(Self { key: key.clone(), slot, bytes })
    }

    /// A copy that does not keep the rest of its pack in memory.
    pub fn detach(self) -> Self {
        Self { bytes: Bytes::copy_from_slice(&self.bytes), ..self }
    }

    pub fn open(&self) -> Result<Vec<u8>> {
        let PackKey { secrets, class, .. } = &*self.key;
        let content = blob::decompress(self.decrypt()?);
        content.filter(|c| secrets.id(*class, c) == self.slot.id).ok_or_else(|| self.damaged())
    }

    /// What [`Builder::add`] was given.
    pub fn decrypt(&self) -> Result<Vec<u8>> {
        let number = self.slot.offset - self.key.start;
        self.key.cipher.open(number, &self.bytes).ok_or_else(|| self.damaged())
    }

    fn damaged(&self) -> Error {
        damaged(self.key.pack, &format!("has a blob, {:?}, that fails verification", self.slot.id))
    }
}
