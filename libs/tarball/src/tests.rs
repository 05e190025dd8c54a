use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    process::Command,
};

use rustix::{fs::Timespec, io::Errno, thread::Uid};
use tempfile::{TempDir, tempdir};
use tokio::sync::mpsc;

use crate::*;

fn sh(dir: impl AsRef<Path>, script: &str) -> Vec<u8> {
    let output = Command::new("bash").args(["-ec", script]).current_dir(dir).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{script}: {errors}");
    output.stdout
}

fn tree(script: &str) -> TempDir {
    let dir = tempdir().unwrap();
    sh(&dir, script);
    dir
}

/// All that a copy must keep, as other programs see it.
fn listing(dir: impl AsRef<Path>) -> String {
    let script = r"find . -mindepth 1 ! -type s ! -type c -printf '%P %y %m %n %T@ %l\n' | sort
                   find . -type f -exec cksum {} + | sort";
    sh(dir, script).escape_ascii().to_string().replace("\\n", "\n")
}

fn varied() -> TempDir {
    let dir = tree(
        r#"long=$(printf 'n%.0s' {1..200})
        mkdir -p empty locked "$long/$long"; echo deep > "$long/$long/$long"
        echo text > locked/file; ln locked/file twin; ln "$long/$long/$long" z; chmod 555 locked
        echo odd > $'caf\xe9\nline'; ln -s "./a//$long/../b/" far; ln -s /etc absolute
        mkfifo -m 666 fifo; mknod null c 1 3; chown 3000000:7 twin; touch -d @-1.25 old
        truncate -s 1M hole"#,
    );
    let sparse = File::create(dir.path().join("sparse")).unwrap();
    (1..40).for_each(|at| sparse.write_all_at(b"island", at << 17).unwrap());
    xattr::set(dir.path().join("twin"), "user.a=%3D", b"\n\0\xff").unwrap();
    std::os::unix::net::UnixListener::bind(dir.path().join("socket")).unwrap();
    dir
}

fn packed(dir: impl AsRef<Path>) -> Vec<u8> {
    let mut tar = Vec::new();
    pack(dir.as_ref(), &mut tar).unwrap();
    tar
}

fn file() -> Kind {
    Kind::File(Content::dense(3))
}

fn archive(entries: &[(&str, Kind)]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new());
    for (path, kind) in entries {
        let (path, kind, mtime) = (path.into(), kind.clone(), Timespec::default());
        let entry = Entry { path, kind, mode: 0o6755, uid: 5, gid: 5, mtime, xattrs: Vec::new() };
        writer.append(&entry, |_| Ok(&b"new"[..])).unwrap();
    }
    writer.finish().unwrap()
}

fn paths(tar: &[u8]) -> Result<Vec<PathBuf>, Error> {
    let mut reader = Reader::new(tar, Rules::default());
    std::iter::from_fn(|| reader.next_entry().transpose()).map(|e| Ok(e?.path)).collect()
}

#[test]
fn a_tree_survives_us_and_gnu_tar() {
    let (source, ours, theirs) = (varied(), tempdir().unwrap(), tempdir().unwrap());
    let tar = packed(&source);
    assert!(tar == packed(&source) && tar.len() < 300_000);
    assert!(paths(&tar).unwrap().is_sorted());
    assert_eq!(unpack(&tar[..], ours.path(), None).unwrap(), 15);
    fs::write(theirs.path().join("t"), &tar).unwrap();
    sh(&theirs, "tar --xattrs --warning=no-timestamp -xf t; rm t");
    for copy in [ours.path(), theirs.path()] {
        assert_eq!(listing(copy), listing(&source));
        assert_eq!(xattr::get(copy.join("twin"), "user.a=%3D").unwrap().unwrap(), b"\n\0\xff");
        assert!(copy.join("sparse").metadata().unwrap().blocks() < 1000);
    }
    assert_eq!(sh(&ours, "stat -c %u:%g twin"), b"0:0\n");
    assert_eq!(sh(&theirs, "stat -c %u:%g twin"), b"3000000:7\n");
}

#[test]
fn every_dialect_is_read() {
    let source = varied();
    sh(&source, "rm socket; find . -exec touch -hd @-86400 {} +");
    let pax = |version| format!("posix --sparse-version={version} --pax-option=comment=global");
    for format in ["gnu".into(), "oldgnu".into(), pax("0.0"), pax("0.1"), pax("1.0")] {
        let (tar, copy) = (sh(&source, &format!("tar -cS -H {format} .")), tempdir().unwrap());
        unpack(&tar[..], copy.path(), None).unwrap();
        assert_eq!(listing(&copy), listing(&source), "{format}");
    }
}

#[test]
fn a_tree_deeper_than_any_path_is_packed() {
    let dir = tempdir().unwrap();
    let mut cursor = cursor::Cursor::open(dir.path()).unwrap();
    for _ in 0..2500 {
        rustix::fs::mkdirat(cursor.here(), "d", rustix::fs::Mode::RWXU).unwrap();
        cursor.enter("d".as_ref()).unwrap();
    }
    let tar = packed(&dir);
    sh(&dir, "rm -r d");
    assert_eq!(tar::Archive::new(&tar[..]).entries().unwrap().map(Result::unwrap).count(), 2500);
    assert!(matches!(paths(&tar), Err(Error::Limit(_))));
}

#[test]
fn a_file_may_change_size_while_it_is_packed() {
    struct Meddler(Vec<u8>, File, u64);
    impl Write for Meddler {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1.set_len(self.2)?;
            self.0.write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    for size in [5, 9_000_001] {
        let dir = tree("head -c 2000000 /dev/urandom > a; echo after > b");
        let a = File::options().write(true).open(dir.path().join("a")).unwrap();
        let mut out = Meddler(Vec::new(), a, size);
        pack(dir.path(), &mut out).unwrap();
        let copy = tempdir().unwrap();
        unpack(&out.0[..], copy.path(), None).unwrap();
        assert_eq!(sh(&copy, "stat -c %s a; cat b"), b"2000000\nafter\n");
    }
}

#[test]
fn nothing_is_written_outside() {
    let outer = tree("mkdir in out; echo old > out/f; ln -s ../out in/there; ln out/f in/shared");
    let (inside, secret) = (outer.path().join("in"), outer.path().join("out/f"));
    let link = || Kind::Symlink("../out".into());
    let dangling = || Kind::Symlink("../out/new".into());
    for entries in [
        vec![("../out/f", file())],
        vec![("a/../../out/f", file())],
        vec![(secret.to_str().unwrap(), file())],
        vec![("there/f", file())],
        vec![("there", Kind::Directory)],
        vec![("new", link()), ("new/f", file())],
        vec![("gone", dangling()), ("gone/f", file())],
        vec![("hard", Kind::HardLink("../out/f".into()))],
        vec![("hard", Kind::HardLink(secret.clone()))],
        vec![("hard", Kind::HardLink("there/f".into()))],
    ] {
        let result = unpack(&archive(&entries)[..], &inside, None);
        assert!(matches!(result, Err(Error::Unsafe(_))), "{entries:?}: {result:?}");
    }
    let replaced =
        [("s", Kind::Symlink(secret)), ("s", file()), ("shared", file()), ("gone", file())];
    unpack(&archive(&replaced)[..], &inside, None).unwrap();
    assert_eq!(sh(&outer, "ls out; cat out/f in/s in/shared"), b"f\nold\nnewnew");
}

#[test]
fn the_owner_gets_only_what_is_made_and_no_setuid() {
    let dir = tree("mkdir old");
    let tar = archive(&[("a/f", file()), ("l", Kind::Symlink("/".into()))]);
    unpack(&tar[..], &dir.path().join("old/x/y"), Some((7, 8))).unwrap();
    let seen = sh(&dir, "stat -c %u:%g old old/x old/x/y/{a,a/f,l}; stat -c %a old/x/y/a/f");
    assert_eq!(seen, b"0:0\n7:8\n7:8\n7:8\n7:8\n755\n");
}

#[test]
fn a_cut_anywhere_is_corrupt_and_damage_never_panics() {
    let tar = packed(tree("echo a > a; truncate -s 1M b; echo c >> b; ln -s a $(seq -s_ 50)"));
    for at in 0..tar.len() {
        assert!(matches!(paths(&tar[..at]), Err(Error::Corrupt(_))), "cut at {at}");
        for byte in [b'7', 0xff] {
            let mut damaged = tar.clone();
            damaged[at] = byte;
            let block = &mut damaged[at / BLOCK * BLOCK..][..BLOCK];
            if block[257..].starts_with(b"ustar") {
                let mut header = tar::Header::from_byte_slice(block).clone();
                header.set_cksum();
                block.copy_from_slice(header.as_bytes());
            }
            assert!(!matches!(paths(&damaged), Err(Error::Io { .. })));
        }
    }
}

#[test]
fn a_huge_header_and_an_endless_trailer_are_refused() {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::GNULongName);
    header.set_size(1 << 40);
    header.set_cksum();
    assert!(matches!(paths(header.as_bytes()), Err(Error::Limit(_))));
    let endless = Reader::new(io::repeat(0), Rules::default()).next_entry();
    assert!(matches!(endless, Err(Error::Limit(_))));
}

#[test]
fn the_count_of_a_map_of_holes_ends_in_its_first_block() {
    let with_digits = |digits: usize| {
        let mut records = pax::Records::default();
        records.push("GNU.sparse.major", "1");
        records.push("GNU.sparse.realsize", "0");
        let mut map = format!("{}\n", "0".repeat(digits)).into_bytes();
        map.resize(map.len().next_multiple_of(BLOCK), 0);
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, data) in
            [(tar::EntryType::XHeader, records.encode()), (tar::EntryType::Regular, map)]
        {
            let mut header = tar::Header::new_ustar();
            header.set_entry_type(kind);
            header.set_size(data.len() as u64);
            builder.append_data(&mut header, "holes", &data[..]).unwrap();
        }
        paths(&builder.into_inner().unwrap())
    };
    assert_eq!(with_digits(1).unwrap(), [PathBuf::from("holes")]);
    assert!(matches!(with_digits(BLOCK), Err(Error::Corrupt(_))));
}

#[test]
fn a_user_can_unpack_and_merge_read_only_directories() {
    let source = tree("mkdir -p a/b; echo new > a/b/f; chmod 555 a a/b");
    let (tar, work) = (packed(&source), tree("chmod 777 ."));
    let (staged, dir) = (work.path().join("staged"), work.path().join("dir"));
    let as_user = || {
        rustix::thread::set_thread_uid(Uid::from_raw(1234)).unwrap();
        for _ in ["moved", "merged"] {
            unpack(&tar[..], &staged, None).unwrap();
            merge(&staged, &dir).unwrap();
        }
    };
    std::thread::scope(|scope| scope.spawn(as_user).join().unwrap());
    assert_eq!(listing(&dir), listing(&source));
}

#[test]
fn a_merge_keeps_the_rest_and_a_conflict_changes_nothing() {
    let dir = tree("mkdir -p d/e; echo old | tee a d/kept d/f; ln -s d link; ln -s d/kept alias");
    let before = listing(&dir);
    let attempt = |script| merge(tree(script).path(), dir.path());
    let errno = |result| match result {
        Err(Error::Io { source, .. }) => Errno::from_io_error(&source),
        _ => None,
    };
    assert!(matches!(attempt("touch a; mkdir link; touch link/x"), Err(Error::Unsafe(_))));
    assert_eq!(errno(attempt("touch a; mkdir d; touch d/e")), Some(Errno::ISDIR));
    assert_eq!(errno(attempt("touch a; mkdir -p d/f")), Some(Errno::NOTDIR));
    assert_eq!(listing(&dir), before);
    attempt("mkdir d n; echo new | tee alias d/f n/f").unwrap();
    assert_eq!(sh(&dir, "cat a d/kept d/f n/f alias"), b"old\nold\nnew\nnew\nnew\n");
}

#[test]
fn channels_carry_chunks_errors_and_the_end() {
    let (sender, mut receiver) = mpsc::channel(8);
    let mut writer = ChannelWriter::new(sender, 4);
    writer.write_all(b"abcdef").and_then(|()| writer.flush()).unwrap();
    assert_eq!([receiver.try_recv().unwrap(), receiver.try_recv().unwrap()], ["abcd", "ef"]);
    drop(receiver);
    assert_eq!(writer.write(b"g").unwrap_err().kind(), io::ErrorKind::BrokenPipe);

    let (sender, receiver) = mpsc::channel(8);
    for item in [Ok("a".into()), Ok("".into()), Ok("b".into()), Err(io::Error::other("lost"))] {
        sender.try_send(item).unwrap();
    }
    drop(sender);
    let (mut reader, mut text) = (ChannelReader::new(receiver), String::new());
    assert_eq!(reader.read_to_string(&mut text).unwrap_err().to_string(), "lost");
    assert_eq!((&*text, reader.read(&mut [0]).unwrap()), ("ab", 0));
}
