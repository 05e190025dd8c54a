use std::path::PathBuf;

use futures::{StreamExt, stream::BoxStream};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    join,
    net::UnixListener,
};

use super::*;

/// The host's end, and the guest's source of connections.
struct Rig {
    directory: TempDir,
    tether: Tether,
    connections: BoxStream<'static, Result<Connection, Infallible>>,
}

impl Rig {
    async fn connected() -> (Self, UnixStream, Connection) {
        let (directory, tether) = (tempfile::tempdir().unwrap(), Tether::default());
        let connections =
            connections(Line::Dialled(directory.path().join(SOCKET)), tether.clone()).boxed();
        let mut rig = Self { directory, tether, connections };
        let (host, guest) = join!(accept(rig.path()), rig.next());
        (rig, host, guest)
    }

    fn path(&self) -> PathBuf {
        self.directory.path().join(SOCKET)
    }

    async fn next(&mut self) -> Connection {
        self.connections.next().await.unwrap().unwrap()
    }
}

/// Listens for one socket only.
async fn accept(path: PathBuf) -> UnixStream {
    let (socket, _) = UnixListener::bind(&path).unwrap().accept().await.unwrap();
    std::fs::remove_file(path).unwrap();
    socket
}

/// Returns what the guest had sent, once it has closed its socket.
async fn part(mut host: UnixStream) -> Vec<u8> {
    host.shutdown().await.unwrap();
    rest(&mut host).await
}

async fn rest(reader: &mut (impl AsyncRead + Unpin)) -> Vec<u8> {
    let mut all = Vec::new();
    reader.read_to_end(&mut all).await.unwrap();
    all
}

#[tokio::test]
async fn a_connection_ends_with_its_socket_unless_held() {
    let (mut rig, mut host, mut guest) = Rig::connected().await;
    host.write_all(b"last").await.unwrap();
    drop(host);
    assert_eq!(rest(&mut guest).await, b"last");
    drop(guest);
    join!(accept(rig.path()), rig.next());
}

#[tokio::test]
async fn a_held_connection_carries_every_byte_once_over_many_sockets() {
    let (rig, mut host, guest) = Rig::connected().await;
    rig.tether.set(true);
    // More than a socket holds, so that writes are cut short and wait.
    let sent: Vec<u8> = (0..4_000_000_u32).map(|n| (n % 251) as u8).collect();
    let (mut reader, mut writer) = tokio::io::split(guest);
    let mut heard = [9; 6];
    let hosting = async {
        let mut received = Vec::new();
        for piece in [b"\0a", b"b\0", b"cd"] {
            host.write_all(piece).await.unwrap();
            received.extend(part(host).await);
            host = accept(rig.path()).await;
            host.write_u8(CARRY_ON).await.unwrap();
        }
        host.write_u8(b'e').await.unwrap();
        let mut remainder = vec![0; sent.len() - received.len()];
        host.read_exact(&mut remainder).await.unwrap();
        [received, remainder].concat()
    };
    let hearing = async {
        reader.read_exact(&mut heard).await.unwrap();
        reader.read_u8().await.unwrap()
    };
    let (received, last, written) = join!(hosting, hearing, writer.write_all(&sent));
    written.unwrap();
    assert_eq!((&heard, last), (b"\0ab\0cd", b'e'));
    assert!(received == sent);
}

#[tokio::test]
async fn another_first_byte_begins_the_next_connection() {
    let (mut rig, host, mut old) = Rig::connected().await;
    rig.tether.set(true);
    let hosting = async {
        part(host).await;
        // A socket that ends before its first byte decides nothing.
        drop(accept(rig.path()).await);
        let mut host = accept(rig.path()).await;
        host.write_all(b"PRI").await.unwrap();
        host
    };
    let (mut host, heard) = join!(hosting, rest(&mut old));
    assert_eq!(heard, b"");
    assert_eq!(old.write(b"stale").await.unwrap_err().kind(), ErrorKind::BrokenPipe);

    let mut new = rig.next().now_or_never().expect("it needs no pause, and no drop of the old one");
    rig.tether.set(false);
    host.shutdown().await.unwrap();
    assert_eq!(rest(&mut new).await, b"PRI");
    new.write_all(b"fresh").await.unwrap();
    drop(new);
    assert_eq!(rest(&mut host).await, b"fresh");
}
