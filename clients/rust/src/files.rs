//! Files in a running sandbox.

use berth_api::file::v1::*;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use crate::{
    Client, Items, Result, Source,
    call::{call, list, open},
};

/// The files of one sandbox. Paths are bytes, absolute or relative to `/workspace`.
#[derive(Clone, Debug)]
pub struct Files {
    pub(crate) client: Client,
    sandbox: String,
}

impl Client {
    pub fn files(&self, sandbox: &str) -> Files {
        Files { client: self.clone(), sandbox: sandbox.into() }
    }
}

impl Files {
    /// Streams a file. A stream that breaks is not resumed, since the file may have changed.
    pub async fn read(&self, path: impl AsRef<[u8]>) -> Result<Items<Bytes>> {
        self.read_range(path, 0, 0).await
    }

    /// Streams at most `limit` bytes from `offset`. A limit of zero means all.
    pub async fn read_range(
        &self,
        path: impl AsRef<[u8]>,
        offset: u64,
        limit: u64,
    ) -> Result<Items<Bytes>> {
        let (sandbox, path) = self.address(path);
        let request = ReadFileRequest { sandbox, path, offset, limit };
        let chunks = open!(self.client, files.read_file, request).await?;
        Ok(chunks.map_ok(|chunk| chunk.data).boxed())
    }

    /// Reads a whole file into memory.
    pub async fn read_to_vec(&self, path: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        self.read(path).await?.map_ok(Vec::from).try_concat().await
    }

    /// Makes or replaces a file, all at once. With no mode, an old file keeps its own.
    pub async fn write(
        &self,
        path: impl AsRef<[u8]>,
        content: Source,
        mode: Option<u32>,
    ) -> Result<FileInfo> {
        let (sandbox, path) = self.address(path);
        let header = WriteFileRequest { sandbox, path, mode, ..Default::default() };
        let piece = |data, finish| WriteFileRequest { data, finish, ..Default::default() };
        let call = |pieces| async { self.client.raw().files().write_file(pieces).await };
        self.client.upload(content, header, piece, call).await
    }

    /// Describes a path, or with `follow`, what a symbolic link there points to.
    pub async fn stat(&self, path: impl AsRef<[u8]>, follow: bool) -> Result<FileInfo> {
        let (sandbox, path) = self.address(path);
        let request = StatFileRequest { sandbox, path, follow, total_size: false };
        call!(self.client, files.stat_file, request).await
    }

    /// The size of a file, or of all the files below a directory.
    pub async fn total_size(&self, path: impl AsRef<[u8]>) -> Result<u64> {
        let (sandbox, path) = self.address(path);
        let request = StatFileRequest { sandbox, path, follow: true, total_size: true };
        Ok(call!(self.client, files.stat_file, request).await?.size_bytes)
    }

    pub fn list(&self, path: impl AsRef<[u8]>) -> Items<FileInfo> {
        let (sandbox, path) = self.address(path);
        let request = ListDirectoryRequest { sandbox, path, ..Default::default() };
        list!(self.client, files.list_directory, request, files)
    }

    /// Makes a directory and any missing parents.
    pub async fn make_directory(
        &self,
        path: impl AsRef<[u8]>,
        mode: Option<u32>,
    ) -> Result<FileInfo> {
        let (sandbox, path) = self.address(path);
        let request = MakeDirectoryRequest { sandbox, path, mode };
        call!(self.client, files.make_directory, request).await
    }

    pub async fn rename(
        &self,
        path: impl AsRef<[u8]>,
        target: impl AsRef<[u8]>,
        overwrite: bool,
    ) -> Result<FileInfo> {
        let ((sandbox, path), request_id) = (self.address(path), self.client.request_id());
        let target = Bytes::copy_from_slice(target.as_ref());
        let request = MoveFileRequest { sandbox, path, target, overwrite, request_id };
        call!(self.client, files.move_file, request).await
    }

    pub async fn remove(&self, path: impl AsRef<[u8]>, recursive: bool) -> Result<()> {
        let ((sandbox, path), request_id) = (self.address(path), self.client.request_id());
        let request = RemoveFileRequest { sandbox, path, recursive, request_id };
        call!(self.client, files.remove_file, request).await
    }

    /// Streams every change made after this returns. The first event is `WATCHING`.
    pub async fn watch(&self, path: impl AsRef<[u8]>, recursive: bool) -> Result<Items<FileEvent>> {
        let (sandbox, path) = self.address(path);
        let request = WatchFilesRequest { sandbox, path, recursive };
        open!(self.client, files.watch_files, request).await
    }

    /// Streams a directory's contents as a tar. The sandbox made it: trust nothing in it.
    pub async fn read_tree(&self, path: impl AsRef<[u8]>) -> Result<Items<Bytes>> {
        let (sandbox, path) = self.address(path);
        let request = ReadTreeRequest { sandbox, path };
        let chunks = open!(self.client, files.read_tree, request).await?;
        Ok(chunks.map_ok(|chunk| chunk.data).boxed())
    }

    /// Unpacks a tar, such as [`Source::directory`], over a directory. Returns its count of entries.
    pub async fn write_tree(&self, path: impl AsRef<[u8]>, tar: Source) -> Result<u64> {
        let (sandbox, path) = self.address(path);
        let header = WriteTreeRequest { sandbox, path, ..Default::default() };
        let piece = |data, finish| WriteTreeRequest { data, finish, ..Default::default() };
        let call = |pieces| async { self.client.raw().files().write_tree(pieces).await };
        Ok(self.client.upload(tar, header, piece, call).await?.entries)
    }

    fn address(&self, path: impl AsRef<[u8]>) -> (String, Bytes) {
        (self.sandbox.clone(), Bytes::copy_from_slice(path.as_ref()))
    }
}
