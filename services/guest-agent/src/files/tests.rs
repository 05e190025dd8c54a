use std::{
    ffi::OsString,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    pin::pin,
};

use berth_api::{file::v1::file_event::Kind, limits::CHUNK_BYTES};
use futures::{StreamExt, TryStreamExt, stream};
use rustix::{
    fs::{CWD, FileType, Mode, mknodat},
    process::{getgid, getuid},
};
use tempfile::tempdir;

use super::*;

fn files() -> Files {
    Files::new(format!("{}:{}", getuid().as_raw(), getgid().as_raw()))
}

fn upload(data: impl Into<Bytes>, finished: bool) -> impl Upload {
    let cut = (!finished).then(|| Err(Reason::UploadCut.because("cut")));
    stream::iter([Ok(data.into())].into_iter().chain(cut))
}

fn names(directory: &Path) -> Vec<OsString> {
    let mut names: Vec<_> = directory.read_dir().unwrap().map(|e| e.unwrap().file_name()).collect();
    names.sort();
    names
}

async fn collect(chunks: impl Stream<Item = Result<Bytes, Fault>>) -> Vec<u8> {
    chunks.try_collect::<Vec<_>>().await.unwrap().concat()
}

#[test]
fn paths_start_from_the_workspace() {
    for (given, meant) in [("", "/workspace"), ("a/./b/", "/workspace/a/b"), ("/etc", "/etc")] {
        assert_eq!(resolve("path", given.as_bytes()).unwrap().to_str(), Some(meant));
    }
    for unnamed in ["", "/", "a/..", "a\0"] {
        assert_eq!(
            require("path", unnamed.as_bytes()).unwrap_err().reason,
            Reason::InvalidArgument
        );
    }
}

#[tokio::test]
async fn an_overwrite_follows_a_link_and_keeps_the_mode_and_a_cut_one_changes_nothing() {
    let directory = tempdir().unwrap();
    let [file, link, deep] = ["file", "link", "a/b"].map(|name| directory.path().join(name));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o751)).unwrap();
    symlink("file", &link).unwrap();

    for path in [&link, &deep] {
        let fault = files().write(path.clone(), None, upload("new", false)).await.unwrap_err();
        assert_eq!(fault.reason, Reason::UploadCut);
    }
    assert_eq!(fs::read(&file).unwrap(), b"old");
    assert_eq!(files().write(link, None, upload("new", true)).await.unwrap().mode, 0o751);
    assert_eq!(fs::read(&file).unwrap(), b"new");
    assert_eq!(names(directory.path()), ["file", "link"]);
}

#[tokio::test]
async fn a_read_gives_exactly_its_range_and_refuses_a_fifo() {
    let directory = tempdir().unwrap();
    let [file, fifo] = ["file", "fifo"].map(|name| directory.path().join(name));
    let content: Vec<_> = (0..2 * CHUNK_BYTES).map(|n| (n % 251) as u8).collect();
    fs::write(&file, &content).unwrap();
    for (offset, limit) in [(0, usize::MAX), (3, CHUNK_BYTES + 1), (content.len() + 1, 5)] {
        let chunks = read(file.clone(), offset as u64, limit as u64).await.unwrap();
        assert!(collect(chunks).await.iter().eq(content.iter().skip(offset).take(limit)));
    }
    mknodat(CWD, &fifo, FileType::Fifo, Mode::RWXU, 0).unwrap();
    assert_eq!(read(fifo, 0, 1).await.err().unwrap().reason, Reason::FileError);
}

#[test]
fn pages_cover_a_directory_once_in_byte_order() {
    let directory = tempdir().unwrap();
    for name in ["b", "é", "A", "a.", "a", "_"] {
        fs::write(directory.path().join(name), "").unwrap();
    }
    let (mut listed, mut after) = (Vec::new(), Some(OsString::new()));
    while let Some(name) = after {
        let page;
        (page, after) = list(directory.path(), &name, 2).unwrap();
        assert_eq!(page.len(), 2);
        listed.extend(page.into_iter().map(|file| file.path));
    }
    let all = names(directory.path()).into_iter().map(|name| directory.path().join(name));
    assert_eq!(listed, all.map(|path| path::to_bytes(&path)).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_whole_tar_changes_nothing_unless_its_upload_was_finished() {
    let (source, target) = (tempdir().unwrap(), tempdir().unwrap());
    fs::write(source.path().join("file"), "data").unwrap();
    let tar = collect(files().read_tree(source.path().into()).unwrap()).await;
    let copy = target.path().join("copy");

    let fault = files().write_tree(copy.clone(), upload(tar.clone(), false)).await.unwrap_err();
    assert_eq!((fault.reason, names(target.path())), (Reason::UploadCut, vec![]));
    files().write_tree(copy.clone(), upload(tar, true)).await.unwrap();
    assert_eq!(fs::read(copy.join("file")).unwrap(), b"data");
    assert_eq!(names(target.path()), ["copy"]);
}

#[tokio::test]
async fn a_watch_follows_new_directories_and_ends_with_its_own() {
    let directory = tempdir().unwrap();
    let (top, file) = (directory.path().to_owned(), directory.path().join("a/b/file"));
    let mut events = pin!(files().watch(top.clone(), true).await.unwrap());
    let mut expect = async |kind, path: &Path| loop {
        let event = events.next().await.unwrap().unwrap();
        assert!(!String::from_utf8_lossy(&event.path).contains(TEMPORARY_PREFIX));
        if event.kind() == kind && event.path == path::to_bytes(path) {
            break;
        }
    };
    expect(Kind::Watching, &top).await;
    files().write(file.clone(), None, upload("one", true)).await.unwrap();
    expect(Kind::Created, &file).await;
    fs::write(&file, "two").unwrap();
    expect(Kind::Modified, &file).await;
    remove(&top, true).unwrap();
    expect(Kind::Removed, &top).await;
    assert!(events.next().await.is_none());
}
