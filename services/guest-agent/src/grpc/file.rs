//! `FileService`.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use berth_api::{
    Fault, Reason,
    common::v1::Chunk,
    file::v1::{
        FileEvent, FileInfo, ListDirectoryRequest, ListDirectoryResponse, MakeDirectoryRequest,
        MoveFileRequest, ReadFileRequest, ReadTreeRequest, RemoveFileRequest, StatFileRequest,
        WatchFilesRequest, WriteFileRequest, WriteTreeRequest, WriteTreeResponse,
        file_service_server::FileService,
    },
    limits,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Streaming};

use super::{Agent, Replies, Reply, bad_page_token, replies, reply};
use crate::{
    files::{self, Upload, require, resolve},
    task::blocking,
};

#[tonic::async_trait]
impl FileService for Agent {
    type ReadFileStream = Replies<Chunk>;
    type WatchFilesStream = Replies<FileEvent>;
    type ReadTreeStream = Replies<Chunk>;

    async fn read_file(&self, request: Request<ReadFileRequest>) -> Reply<Self::ReadFileStream> {
        self.sandbox()?;
        let ReadFileRequest { path, offset, limit, .. } = request.into_inner();
        let limit = if limit == 0 { u64::MAX } else { limit };
        let chunks = files::read(resolve("path", &path)?, offset, limit).await?;
        replies(chunks.map_ok(|data| Chunk { data }))
    }

    async fn write_file(&self, request: Request<Streaming<WriteFileRequest>>) -> Reply<FileInfo> {
        let (sandbox, mut rest) = (self.sandbox()?, request.into_inner());
        let first = next_piece(&mut rest).await?;
        let (path, mode) = (require("path", &first.path)?, first.mode);
        let upload = upload(first, rest, |piece| (piece.data, piece.finish));
        reply(sandbox.files.write(path, mode, upload).await)
    }

    async fn stat_file(&self, request: Request<StatFileRequest>) -> Reply<FileInfo> {
        self.sandbox()?;
        let StatFileRequest { path, follow, total_size, .. } = request.into_inner();
        reply(blocking(move || files::stat(&resolve("path", &path)?, follow, total_size)).await)
    }

    async fn list_directory(
        &self,
        request: Request<ListDirectoryRequest>,
    ) -> Reply<ListDirectoryResponse> {
        self.sandbox()?;
        let ListDirectoryRequest { path, page_size, page_token, .. } = request.into_inner();
        let (path, size) = (resolve("path", &path)?, limits::page_size(page_size)?);
        let after = name_of(&page_token).ok_or_else(bad_page_token)?;
        let (files, last) = blocking(move || files::list(&path, &after, size)).await?;
        let next_page_token = last.as_deref().map(token_of).unwrap_or_default();
        reply(Ok(ListDirectoryResponse { files, next_page_token }))
    }

    async fn make_directory(&self, request: Request<MakeDirectoryRequest>) -> Reply<FileInfo> {
        let MakeDirectoryRequest { path, mode, .. } = request.into_inner();
        reply(self.sandbox()?.files.make_directory(resolve("path", &path)?, mode).await)
    }

    async fn move_file(&self, request: Request<MoveFileRequest>) -> Reply<FileInfo> {
        let request = MoveFileRequest { sandbox: String::new(), ..request.into_inner() };
        let (path, target) = (require("path", &request.path)?, require("target", &request.target)?);
        let claim = self.sandbox()?.requests.claim(&request.request_id, &request)?;
        let rename = move || files::rename(&path, &target, request.overwrite);
        reply(claim.once(async { blocking(rename).await }).await)
    }

    async fn remove_file(&self, request: Request<RemoveFileRequest>) -> Reply<()> {
        let request = RemoveFileRequest { sandbox: String::new(), ..request.into_inner() };
        let path = require("path", &request.path)?;
        let claim = self.sandbox()?.requests.claim(&request.request_id, &request)?;
        let remove = move || files::remove(&path, request.recursive);
        reply(claim.once(async { blocking(remove).await }).await)
    }

    async fn watch_files(
        &self,
        request: Request<WatchFilesRequest>,
    ) -> Reply<Self::WatchFilesStream> {
        let WatchFilesRequest { path, recursive, .. } = request.into_inner();
        replies(self.sandbox()?.files.watch(resolve("path", &path)?, recursive).await?)
    }

    async fn read_tree(&self, request: Request<ReadTreeRequest>) -> Reply<Self::ReadTreeStream> {
        let path = resolve("path", &request.get_ref().path)?;
        replies(self.sandbox()?.files.read_tree(path)?.map_ok(|data| Chunk { data }))
    }

    async fn write_tree(
        &self,
        request: Request<Streaming<WriteTreeRequest>>,
    ) -> Reply<WriteTreeResponse> {
        let (sandbox, mut rest) = (self.sandbox()?, request.into_inner());
        let first = next_piece(&mut rest).await?;
        let path = resolve("path", &first.path)?;
        let upload = upload(first, rest, |piece| (piece.data, piece.finish));
        let entries = sandbox.files.write_tree(path, upload).await?;
        reply(Ok(WriteTreeResponse { entries }))
    }
}

/// The data of each piece, up to the one that `open` says is the last.
fn upload<T: Send + 'static>(
    first: T,
    rest: Streaming<T>,
    open: fn(T) -> (Bytes, bool),
) -> impl Upload {
    let pieces = stream::try_unfold(Some((Some(first), rest)), move |unfinished| async move {
        let Some((first, mut rest)) = unfinished else { return Ok(None) };
        let (data, finish) = open(match first {
            Some(first) => first,
            None => next_piece(&mut rest).await?,
        });
        Ok(Some((data, (!finish).then_some((None, rest)))))
    });
    pieces.boxed()
}

/// tonic reports a call that was cancelled as a plain end of its stream.
async fn next_piece<T>(pieces: &mut Streaming<T>) -> Result<T, Fault> {
    let piece = pieces.message().await?;
    piece.ok_or_else(|| Reason::UploadCut.because("the upload ended without `finish`"))
}

/// A name is bytes and a token is text.
fn token_of(name: &OsStr) -> String {
    name.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn name_of(token: &str) -> Option<OsString> {
    let byte = |at| u8::from_str_radix(token.get(at..at + 2)?, 16).ok();
    (0..token.len()).step_by(2).map(byte).collect::<Option<_>>().map(OsString::from_vec)
}
