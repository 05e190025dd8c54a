//! Changes to files, from inotify.
//!
//! gVisor's queue of events has no limit, so it is emptied whether or not the caller keeps up, and
//! what does not fit the caller's own queue becomes one OVERFLOW. A change may be reported twice.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs, io,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use berth_api::{
    Fault, Reason,
    file::v1::{FileEvent, file_event::Kind},
};
use futures::{Stream, stream};
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};
use tokio::sync::mpsc;

use super::{
    Files, TEMPORARY_PREFIX,
    path::{at, show, to_bytes},
};
use crate::{source::Receiver, task::blocking};

/// Events that wait for one caller.
const QUEUE: usize = 4096;
/// Directories in one watch.
const DIRECTORIES: usize = 16_384;
const CHANGES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::EXCL_UNLINK)
    .union(WatchFlags::ONLYDIR);

type Events = mpsc::Sender<Result<FileEvent, Fault>>;

impl Files {
    /// The stream ends when the directory that it watches is removed or moved away.
    pub async fn watch(
        &self,
        path: PathBuf,
        recursive: bool,
    ) -> Result<impl Stream<Item = Result<FileEvent, Fault>> + use<>, Fault> {
        let slot = self.watches.take()?;
        let (events, mut queue) = mpsc::channel(QUEUE);
        let sender = events.clone();
        let watcher = blocking(move || Watcher::new(path, recursive, sender)).await?;
        tokio::spawn(async move {
            let _slot = slot;
            if let Err(fault) = watcher.run().await {
                let _ = events.send(Err(fault)).await;
            }
        });
        Ok(stream::poll_fn(move |cx| queue.poll_recv(cx)))
    }
}

struct Watcher {
    inotify: Arc<Receiver>,
    path: PathBuf,
    scope: Scope,
    /// By watch descriptor. Empty once the top one has gone.
    directories: HashMap<i32, PathBuf>,
    events: Events,
    overflowed: bool,
}

#[derive(PartialEq)]
enum Scope {
    /// A file is watched through its directory, so that the watch survives its replacement.
    File(OsString),
    Directory,
    Tree,
}

impl Watcher {
    fn new(path: PathBuf, recursive: bool, events: Events) -> Result<Self, Fault> {
        let real = fs::canonicalize(&path).map_err(at(&path))?;
        let (top, scope) = match (real.parent(), real.file_name()) {
            (Some(parent), Some(name)) if !real.is_dir() => (parent, Scope::File(name.into())),
            _ => (&*path, if recursive { Scope::Tree } else { Scope::Directory }),
        };
        let top = top.to_owned();
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        let inotify = Receiver::new(inotify.map_err(at(&path))?);
        let inotify = Arc::new(inotify.map_err(at(&path))?);
        let directories = HashMap::new();
        let mut watcher = Self { inotify, path, scope, directories, events, overflowed: false };
        watcher.add(top, false)?;
        watcher.report(Kind::Watching, None);
        Ok(watcher)
    }

    async fn run(mut self) -> Result<(), Fault> {
        let (inotify, events) = (self.inotify.clone(), self.events.clone());
        while !self.directories.is_empty() || self.overflowed {
            tokio::select! {
                biased;
                () = events.closed() => break,
                Ok(place) = events.reserve(), if self.overflowed => {
                    let path = to_bytes(&self.path);
                    place.send(Ok(FileEvent { kind: Kind::Overflow.into(), path }));
                    self.overflowed = false;
                }
                ready = inotify.readable() => {
                    ready.map_err(at(&self.path))?;
                    self = blocking(move || self.read().map(|()| self)).await?;
                }
            }
        }
        Ok(())
    }

    /// Handles up to a queue's worth of events.
    fn read(&mut self) -> Result<(), Fault> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let inotify = self.inotify.clone();
        let mut reader = inotify::Reader::new(&inotify, &mut buffer);
        let mut handled = 0;
        while handled < QUEUE || !reader.is_buffer_empty() {
            let event = match inotify.try_io(|| Ok(reader.next()?)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                event => event.map_err(at(&self.path))?,
            };
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            self.handle(event.wd(), event.events(), name.filter(|name| !name.is_empty()))?;
            handled += 1;
        }
        Ok(())
    }

    fn handle(&mut self, watch: i32, what: ReadFlags, name: Option<&OsStr>) -> Result<(), Fault> {
        self.overflowed |= what.contains(ReadFlags::QUEUE_OVERFLOW);
        let Some(directory) = self.directories.get(&watch) else { return Ok(()) };
        let kind = if what.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            Kind::Created
        } else if what.intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB) {
            Kind::Modified
        } else {
            Kind::Removed
        };
        match (name, &self.scope) {
            // Its parent reports what happens to a directory below the top.
            (None, Scope::Tree) if *directory != self.path => {}
            (None, Scope::File(_)) if kind == Kind::Modified => {}
            (None, _) => {
                self.report(kind, None);
                if kind == Kind::Removed {
                    self.directories.clear();
                }
            }
            (Some(name), Scope::File(wanted)) if name == wanted => self.report(kind, None),
            (Some(name), scope) if matches!(scope, Scope::File(_)) || is_temporary(name) => {}
            (Some(name), _) => {
                let path = directory.join(name);
                self.report(kind, Some(&path));
                match kind {
                    _ if self.scope != Scope::Tree || !what.contains(ReadFlags::ISDIR) => {}
                    Kind::Created => self.add(path, true)?,
                    Kind::Removed => self.forget(&path),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Watches a directory, and in a tree all below it. What a `new` one has in it already was made
    /// before it could be watched, and is reported here.
    fn add(&mut self, directory: PathBuf, new: bool) -> Result<(), Fault> {
        let mut pending = vec![directory];
        while let Some(directory) = pending.pop() {
            let top = self.directories.is_empty();
            let flags = if top { CHANGES } else { CHANGES | WatchFlags::DONT_FOLLOW };
            let watch = match inotify::add_watch(&self.inotify, &directory, flags) {
                Err(Errno::NOENT | Errno::NOTDIR) if !top => continue,
                watch => watch.map_err(at(&directory))?,
            };
            self.directories.insert(watch, directory.clone());
            if self.directories.len() > DIRECTORIES {
                let path = show(&self.path);
                let problem = format!("{path} has more than {DIRECTORIES} directories to watch");
                return Err(Reason::LimitExceeded.because(problem));
            } else if self.scope != Scope::Tree {
                continue;
            }
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| !is_temporary(&entry.file_name())) {
                if new {
                    self.report(Kind::Created, Some(&entry.path()));
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(entry.path());
                }
            }
        }
        Ok(())
    }

    fn forget(&mut self, gone: &Path) {
        for (watch, _) in self.directories.extract_if(|_, path| path.starts_with(gone)) {
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    /// With no `path`, it is about the watched path itself.
    fn report(&mut self, kind: Kind, path: Option<&Path>) {
        let event = FileEvent { kind: kind.into(), path: to_bytes(path.unwrap_or(&self.path)) };
        self.overflowed = self.overflowed || self.events.try_send(Ok(event)).is_err();
    }
}

fn is_temporary(name: &OsStr) -> bool {
    name.as_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_does_not_fit_the_queue_becomes_one_overflow() {
        let (top, (events, mut queue)) = (tempfile::tempdir().unwrap(), mpsc::channel(QUEUE));
        let mut watcher = Watcher::new(top.path().into(), false, events).unwrap();
        // The first event says that it is watching.
        for (names, overflowed) in [(1..4096, false), (4096..4097, true), (4097..4100, true)] {
            for name in names {
                fs::create_dir(top.path().join(name.to_string())).unwrap();
            }
            watcher.inotify.readable().await.unwrap();
            watcher.read().unwrap();
            assert_eq!(watcher.overflowed, overflowed);
        }

        // With no directory, it ends once it has said all.
        watcher.directories.clear();
        tokio::spawn(watcher.run());
        let mut kinds = Vec::new();
        while let Some(event) = queue.recv().await {
            kinds.push(event.unwrap().kind());
        }
        assert_eq!(kinds[4095..], [Kind::Created, Kind::Overflow]);
    }
}
