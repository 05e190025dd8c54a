//! A guest's end of a share. Its numbers and layouts are those of `linux/fuse.h`.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::{Child, Stdio},
    time::Duration,
};

use berth_share::{Error, Server, Side};
use berth_vsock::{SETTLE, SETTLE_UNIQUE};
use rustix::io::Errno;
use tempfile::TempDir;

pub const ROOT: u64 = 1;
pub const USER: u32 = 1 << 29;
pub const MOST_NAMES: u32 = 10_000;

pub const LOOKUP: u32 = 1;
pub const FORGET: u32 = 2;
pub const GETATTR: u32 = 3;
pub const SYMLINK: u32 = 6;
pub const MKNOD: u32 = 8;
pub const UNLINK: u32 = 10;
pub const OPEN: u32 = 14;
pub const READ: u32 = 15;
pub const WRITE: u32 = 16;
pub const SETXATTR: u32 = 21;

pub type Answer<T> = Result<T, Errno>;

/// A server, which is ended when this is dropped.
pub struct Served {
    pub server: Server,
    pub process: Child,
    _directory: TempDir,
}

pub struct Guest {
    pub served: Served,
    pub socket: UnixStream,
    side: Side,
}

impl Served {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (server, program) =
            (Server(directory.path().into()), env!("CARGO_BIN_EXE_berth-share"));
        let mut command = server.command(program.as_ref(), USER, MOST_NAMES).unwrap();
        Self {
            server,
            process: command.stdin(Stdio::null()).spawn().unwrap(),
            _directory: directory,
        }
    }

    pub fn show(&self, side: Side, at: &str, tree: &Path) {
        self.server.show(side, at, berth_sys::mount::detached(tree).unwrap()).unwrap();
    }

    pub fn connect(&self, side: Side) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        self.server.connect(side, theirs).unwrap();
        ours.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        ours
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

impl Guest {
    pub fn of(tree: &Path) -> Self {
        Self::on(Side::Workspace, tree)
    }

    pub fn on(side: Side, tree: &Path) -> Self {
        let served = Served::start();
        served.show(side, "", tree);
        Self { socket: served.connect(side), served, side }
    }

    /// The same guest, saved and then loaded by another server over `tree`.
    pub fn moved_to(&self, tree: &Path) -> Result<Self, Error> {
        let (file, served) = (tempfile::NamedTempFile::new().unwrap(), Served::start());
        self.served.server.save(self.side, file.reopen().unwrap())?;
        served.show(self.side, "", tree);
        served.server.load(self.side, File::open(&file).unwrap())?;
        Ok(Self { socket: served.connect(self.side), served, side: self.side })
    }

    pub fn send(&self, opcode: u32, unique: u64, node: u64, body: &[u8]) {
        let start = [(40 + body.len() as u32).to_le_bytes(), opcode.to_le_bytes()].concat();
        (&self.socket).write_all(&[&start, &longs([unique, node, 0, 0]), body].concat()).unwrap();
    }

    /// Every message up to the answer to a request to settle, as its code and its body.
    pub fn settle(&self) -> Vec<(i32, Vec<u8>)> {
        self.send(SETTLE, SETTLE_UNIQUE, 0, &[]);
        let messages = std::iter::repeat_with(|| read_reply(&self.socket).unwrap());
        messages.take_while(|reply| long(reply, 1) != SETTLE_UNIQUE).map(take_apart).collect()
    }

    pub fn call(&self, opcode: u32, node: u64, body: &[u8]) -> Answer<Vec<u8>> {
        self.send(opcode, 2, node, body);
        match take_apart(read_reply(&self.socket).unwrap()) {
            (0, body) => Ok(body),
            (code, _) => Err(Errno::from_raw_os_error(-code)),
        }
    }

    /// Looks up each step of a path.
    pub fn find(&self, path: &str) -> Answer<u64> {
        path.split('/').try_fold(ROOT, |node, name| {
            Some(long(&self.call(LOOKUP, node, &text(name))?, 0))
                .filter(|&node| node != 0)
                .ok_or(Errno::NOENT)
        })
    }

    /// A node and a handle of it, for reading and writing.
    pub fn open(&self, path: &str) -> Answer<(u64, u64)> {
        let node = self.find(path)?;
        Ok((node, long(&self.call(OPEN, node, &longs([2]))?, 0)))
    }

    pub fn read(&self, (node, handle): (u64, u64)) -> Answer<String> {
        Ok(String::from_utf8(self.call(READ, node, &longs([handle, 0, 4096, 0, 0]))?).unwrap())
    }

    pub fn write(&self, (node, handle): (u64, u64), data: &str) -> Answer<Vec<u8>> {
        self.call(
            WRITE,
            node,
            &[&longs([handle, 0, data.len() as u64, 0, 0]), data.as_bytes()].concat(),
        )
    }
}

pub fn read_reply(mut socket: &UnixStream) -> Option<Vec<u8>> {
    let mut reply = vec![0; 16];
    socket.read_exact(&mut reply).ok()?;
    reply.resize(long(&reply, 0) as u32 as usize, 0);
    socket.read_exact(&mut reply[16..]).ok().map(|()| reply)
}

fn take_apart(reply: Vec<u8>) -> (i32, Vec<u8>) {
    ((long(&reply, 0) >> 32) as i32, reply[16..].into())
}

pub fn long(bytes: &[u8], place: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[place])
}

pub fn longs<const N: usize>(values: [u64; N]) -> Vec<u8> {
    values.map(u64::to_le_bytes).concat()
}

pub fn text(text: &str) -> Vec<u8> {
    format!("{text}\0").into()
}

/// A directory with these files.
pub fn tree(files: &[(&str, &str)]) -> TempDir {
    let tree = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = tree.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    tree
}
