//! A process's input. Each batch is kept until it is acknowledged, and sent again by offset.

use berth_api::process::v1::WriteInputRequest;
use bytes::Bytes;
use futures::{StreamExt, stream};

use crate::{ProcessHandle, Result, Source, upload::split};

/// The chunks that share one round trip.
const BATCH: usize = 16;

/// The one writer of a process's input. Dropping it leaves the input open.
#[derive(Debug)]
pub struct Input {
    handle: ProcessHandle,
    offset: u64,
}

impl ProcessHandle {
    /// Writes input from `offset` on. Bytes that the process has already are skipped.
    pub fn input(&self, offset: u64) -> Input {
        Input { handle: self.clone(), offset }
    }
}

impl Input {
    /// The bytes that the process has been given.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns false if the process closed its input before it had taken all of `data`.
    pub async fn write(&mut self, data: impl Into<Bytes>) -> Result<bool> {
        self.send(&[data.into()], false).await
    }

    /// Closes the input. On a terminal it types the end-of-file character.
    pub async fn close(&mut self) -> Result<()> {
        self.send(&[], true).await.map(drop)
    }

    /// Writes all of `source`, or as much as the process takes, then closes the input. A failure
    /// to read leaves the input open, so that it never passes for the end.
    pub async fn feed(&mut self, mut source: Source) -> Result<()> {
        let mut batches = source.open().ready_chunks(BATCH);
        while let Some(batch) = batches.next().await {
            let batch: Vec<_> = batch.into_iter().collect::<Result<_>>()?;
            if !self.send(&batch, false).await? {
                return Ok(());
            }
        }
        self.close().await
    }

    async fn send(&mut self, batch: &[Bytes], close: bool) -> Result<bool> {
        let ((sandbox, process_id), offset) = (self.handle.address(), Some(self.offset));
        let mut messages =
            vec![WriteInputRequest { sandbox, process_id, offset, close, data: Bytes::new() }];
        let mut end = self.offset;
        for data in batch.iter().cloned().flat_map(split) {
            end = end.saturating_add(data.len() as u64);
            messages.push(WriteInputRequest { data, ..Default::default() });
        }
        let client = &self.handle.client;
        let write = || async {
            client
                .answer(client.raw().processes().write_input(stream::iter(messages.clone())).await)
        };
        self.offset = client.retry(write).await?.input_bytes;
        Ok(self.offset >= end)
    }
}
