//! Reading one file or directory of a snapshot straight from the bucket, with FileService's errors.

use std::io;

use berth_api::{
    Fault, Reason,
    common::v1::Runtime,
    file::v1::{FileInfo, file_info},
    limits::{self, CHUNK_BYTES, MESSAGE_BYTES},
};
use berth_service::uid::TenantUid;
use berth_store::Result;
use berth_tree::{Archive, Entry, Kind};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use prost::Message;
use rustix::io::Errno;

use super::{fault, record};
use crate::Snapshots;

pub const WORKSPACE: &[u8] = b"workspace";
const PATH_BYTES: usize = 4096;
const PATHS: usize = 100;

/// The names in an absolute path.
pub struct Path<'a>(Vec<&'a [u8]>);

impl<'a> Path<'a> {
    /// No link is followed, so `..` can be resolved without looking.
    pub fn resolve(path: &'a [u8]) -> Result<Self, Fault> {
        if path.len() >= PATH_BYTES || path.contains(&0) {
            let problem = format!("must be under {PATH_BYTES} bytes, with no NUL");
            return Err(Fault::invalid("path", problem));
        }
        Ok(Self(berth_api::path::resolve(&[WORKSPACE], path)))
    }

    /// Relative to /workspace, if it is in there.
    pub fn in_workspace(&self) -> Option<Vec<u8>> {
        Some(self.0.strip_prefix(&[WORKSPACE])?.join(&b'/'))
    }

    fn absolute(&self, child: Option<&[u8]>) -> Vec<u8> {
        let names: Vec<_> = self.0.iter().copied().chain(child).collect();
        [&b"/"[..], &names.join(&b'/')].concat()
    }

    fn refuse(&self, errno: Errno, problem: Option<&str>) -> Fault {
        let reason = if errno == Errno::NOENT { Reason::FileNotFound } else { Reason::FileError };
        let path = limits::quote(&String::from_utf8_lossy(&self.absolute(None)));
        let problem = problem.map_or_else(|| io::Error::from(errno).to_string(), Into::into);
        reason.because(format!("{path}: {problem}")).with("errno", errno.raw_os_error())
    }
}

impl Snapshots {
    async fn look_up(
        &self,
        tenant: TenantUid,
        id: &str,
        path: &Path<'_>,
    ) -> Result<(Archive, Entry)> {
        let snapshot = self.find_captured(tenant, id).await?;
        let runtime = snapshot.source.0.machine.as_ref().map(|machine| machine.runtime());
        let roots = self.make_durable(tenant, snapshot.uid.0).await?.roots()?;
        let (tree, names) = match path.0.as_slice() {
            [WORKSPACE, names @ ..] => (record::VOLUME, names),
            // Its root is disks that a guest wrote, which only a guest may read.
            _ if runtime == Some(Runtime::Firecracker) => {
                let problem =
                    "only /workspace can be read in a microVM's snapshot; fork it for the rest";
                return Err(path.refuse(Errno::OPNOTSUPP, Some(problem)).into());
            }
            names => (record::ROOT, names),
        };
        let rootless = || path.refuse(Errno::NOENT, Some("the snapshot has only /workspace"));
        let root = roots.get(tree).ok_or_else(rootless)?;
        let archive = self.durable()?.archive(tenant).await?;
        let entry =
            archive.lookup(root, &names.join(&b'/')).await.map_err(|error| match error {
                berth_tree::Error::NotFound(_) => path.refuse(Errno::NOENT, None),
                berth_tree::Error::NotADirectory(_) => path.refuse(Errno::NOTDIR, None),
                error => fault(error),
            })?;
        Ok((archive, entry))
    }

    /// Up to `limit` bytes from `offset`.
    pub async fn read_file(
        &self,
        tenant: TenantUid,
        id: &str,
        path: &Path<'_>,
        offset: u64,
        limit: u64,
    ) -> Result<BoxStream<'static, Result<Bytes, Fault>>> {
        let (archive, file) = self.look_up(tenant, id, path).await?;
        match file.kind {
            Kind::File => {}
            Kind::Directory => return Err(path.refuse(Errno::ISDIR, None).into()),
            _ => return Err(path.refuse(Errno::INVAL, Some("not a regular file")).into()),
        }
        let range = offset.min(file.size)..offset.saturating_add(limit).min(file.size);
        let chunks = |data| stream::iter(chunks(data).map(Ok));
        Ok(archive.read(&file, range).map_err(fault).map_ok(chunks).try_flatten().boxed())
    }

    /// Up to `size` entries whose names follow `after`, and the last name if there are more.
    pub async fn list_directory(
        &self,
        tenant: TenantUid,
        id: &str,
        path: &Path<'_>,
        after: &[u8],
        size: usize,
    ) -> Result<(Vec<FileInfo>, Option<Vec<u8>>)> {
        let (archive, directory) = self.look_up(tenant, id, path).await?;
        if !matches!(directory.kind, Kind::Directory) {
            return Err(path.refuse(Errno::NOTDIR, None).into());
        }
        let (mut page, mut bytes, mut last) = (Vec::new(), 0, None);
        for entry in archive.list(&directory, after, size + 1).await.map_err(fault)? {
            if page.len() == size || bytes > MESSAGE_BYTES / 2 {
                return Ok((page, last));
            }
            let info = describe(path.absolute(Some(&entry.name)), &entry);
            bytes += info.encoded_len();
            page.push(info);
            last = Some(entry.name);
        }
        Ok((page, None))
    }
}

/// Each of a request's paths, relative to /workspace.
pub fn in_workspace(field: &str, paths: &[Bytes]) -> Result<Vec<Vec<u8>>, Fault> {
    if paths.len() > PATHS {
        return Err(Fault::invalid(field, format!("must have at most {PATHS} paths")));
    }
    let outside = || Fault::invalid(field, "must be in /workspace");
    paths.iter().map(|path| Path::resolve(path)?.in_workspace().ok_or_else(outside)).collect()
}

pub fn chunks(mut data: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        (!data.is_empty()).then(|| data.split_to(data.len().min(CHUNK_BYTES)))
    })
}

pub fn describe(path: Vec<u8>, entry: &Entry) -> FileInfo {
    let kind = match entry.kind {
        Kind::File => file_info::Kind::File,
        Kind::Directory => file_info::Kind::Directory,
        Kind::Symlink => file_info::Kind::Symlink,
        Kind::Other => file_info::Kind::Other,
    };
    FileInfo {
        path: path.into(),
        kind: kind.into(),
        size_bytes: entry.size,
        mode: entry.mode & 0o7777,
        uid: entry.uid,
        gid: entry.gid,
        modify_time: Some(entry.modified.into()),
        link_target: entry.target.clone().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_resolved_by_their_text_and_stay_below_the_top() {
        for (path, absolute) in [
            ("", "/workspace"),
            ("a//./b/", "/workspace/a/b"),
            ("../etc", "/etc"),
            ("/../../workspace/a/../b", "/workspace/b"),
            ("/workspace/..", "/"),
        ] {
            assert_eq!(Path::resolve(path.as_bytes()).unwrap().absolute(None), absolute.as_bytes());
        }
        assert!(Path::resolve(b"a\0").is_err());
        assert!(Path::resolve(&[b'a'; PATH_BYTES]).is_err());
    }
}
