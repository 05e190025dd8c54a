//! Records say which trees a bucket holds, so that it can be read with no database.

use std::{collections::BTreeMap, time::SystemTime};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::{
    Archive, Error, Result, Root,
    blob::Ref,
    cipher, layout,
    reader::Reader,
    wire::{Input, Output},
};

const MAGIC: &[u8] = b"berthR1\n";

/// One durable image, snapshot or point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub uid: Uuid,
    /// `image`, `snapshot` or `point`.
    pub kind: String,
    pub name: String,
    pub time: SystemTime,
    pub trees: BTreeMap<String, Root>,
    /// Whatever else the writer wants kept. Reading the trees does not need it.
    pub details: Vec<u8>,
}

impl Record {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.bytes(self.kind.as_bytes()).bytes(self.name.as_bytes()).time(self.time.into());
        out.number(self.trees.len() as u64);
        for (name, root) in &self.trees {
            root.0.encode(out.bytes(name.as_bytes()));
        }
        out.bytes(&self.details);
        out
    }

    pub(crate) fn decode(uid: Uuid, input: &mut Input) -> Option<Self> {
        let tree = |input: &mut Input| Some((input.text()?, Root(Ref::decode(input)?)));
        Some(Self {
            uid,
            kind: input.text()?,
            name: input.text()?,
            time: input.time()?.into(),
            trees: input.counted(tree)?.into_iter().collect(),
            details: input.bytes()?,
        })
    }
}

impl Archive {
    /// Stores a record, in place of any with its uid.
    pub async fn put_record(&self, record: &Record) -> Result<()> {
        let Reader { store, layout, secrets, .. } = &self.reader;
        let object = cipher::wrap(MAGIC, &secrets.record, record.uid.as_bytes(), &record.encode());
        Ok(store.put(&layout.record(record.uid), object.into()).await?)
    }

    /// Hides a record, until [`Self::collect`] removes it.
    pub async fn mark_deleted(&self, uid: Uuid) -> Result<()> {
        Ok(self.reader.store.put(&self.reader.layout.marker(uid), Bytes::new()).await?)
    }

    /// The records that have no marker, in the order of their uids.
    pub async fn records(&self) -> Result<Vec<Record>> {
        let records = stream::iter(self.record_uids().await?).map(|uid| self.record(uid));
        let records: Vec<_> = records.buffered(16).try_collect().await?;
        Ok(records.into_iter().flatten().collect())
    }

    /// The uids of the records that have no marker, in order.
    pub async fn record_uids(&self) -> Result<Vec<Uuid>> {
        let Reader { store, layout, .. } = &self.reader;
        let deleted = layout::list(&**store, &layout.markers()).await?;
        let uids = layout::list(&**store, &layout.records()).await?.into_iter().map(|(uid, _)| uid);
        Ok(uids.filter(|uid| deleted.binary_search_by_key(uid, |(uid, _)| *uid).is_err()).collect())
    }

    /// One record, whether or not it has a marker.
    pub async fn record(&self, uid: Uuid) -> Result<Option<Record>> {
        let Reader { store, layout, secrets, .. } = &self.reader;
        let Some(object) = layout::get(&**store, &layout.record(uid)).await? else {
            return Ok(None);
        };
        cipher::unwrap(MAGIC, &secrets.record, uid.as_bytes(), &object)
            .and_then(|text| Input::whole(&text, |input| Record::decode(uid, input)))
            .map(Some)
            .ok_or_else(|| Error::Damaged(format!("record {uid} fails verification")))
    }
}
