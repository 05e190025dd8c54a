//! Where the scope allows it, the mount is an ordinary filesystem.

use std::{
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt},
    },
    path::PathBuf,
    thread,
};

use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::{Rig, sh};

/// A short path to a directory, wherever it is by now.
fn within(directory: &File) -> PathBuf {
    format!("/proc/self/fd/{}", directory.as_raw_fd()).into()
}

#[test]
fn a_script_does_the_same_on_the_mount_as_on_a_plain_directory() {
    let script = r#"
        mkdir -p a/b/c many; echo one > a/file; echo two >> a/file; ln a/file a/b/link; ln -s ../file a/b/soft
        mv a/b moved; echo three >> moved/link; chmod 4750 a/file; chown -h 7:8 moved/soft moved/c
        seq 300000 > big; truncate -s 1500000 big; fallocate -l 8192 room; cp big copy; mv copy room
        printf x > "$(printf 'odd\377 name')"; (cd many; seq 700 | xargs touch; rm 1*)
        cp /bin/true program; ./program; rmdir a 2>&1 || mkdir a 2>&1 || sync big .
        find . -exec touch -h -d '1969-07-20 20:17:40.5' {} +
        find . -printf '%p %y %m %U:%G %n %T@ %l\n' | sort; find . -type f -exec cksum {} + | sort"#;
    let (rig, plain) = (Rig::new("", "read_only=tests"), tempfile::tempdir_in("/dev/shm").unwrap());
    let script = format!("chmod 755 .\n{script}");
    assert_eq!(rig.sh(&script), sh(plain.path(), &script).unwrap());
    assert_eq!(rig.behind("cat a/file; ls many | wc -l"), "one\ntwo\nthree\n589");

    setxattr(rig.path("big"), "user.note", b"kept", XattrFlags::empty()).unwrap();
    let mut value = [0; 4];
    getxattr(rig.path("big"), "user.note", &mut value).unwrap();
    assert_eq!((&value, rig.filter.take_denials().unwrap()), (b"kept", Vec::new()));
}

#[test]
fn a_deleted_file_lasts_while_it_is_open() {
    let rig = Rig::new("echo old > file", "read_only=tests");
    let file = File::options().read(true).write(true).open(rig.path("file")).unwrap();
    rig.sh("rm file; echo new > file");
    file.write_all_at(b"gone", 0).unwrap();
    file.set_len(2).unwrap();
    assert_eq!(file.metadata().unwrap().nlink(), 0);
    assert_eq!(
        (std::io::read_to_string(file).unwrap(), rig.sh("cat file")),
        ("go".into(), "new".into())
    );
}

#[test]
fn a_path_may_be_longer_than_a_system_call_takes() {
    let rig = Rig::new("", "read_only=tests");
    let mut directory = File::open(rig.path("")).unwrap();
    for _ in 0..40 {
        let deeper = within(&directory).join("d".repeat(250));
        fs::create_dir(&deeper).unwrap();
        directory = File::open(deeper).unwrap();
    }
    fs::write(within(&directory).join("file"), "deep").unwrap();
    assert_eq!(fs::read(within(&directory).join("file")).unwrap(), b"deep");
    assert_eq!(within(&directory).read_dir().unwrap().count(), 1);

    fs::hard_link(within(&directory).join("file"), rig.path("alias")).unwrap();
    rig.enforce("read_only=. writable=alias");
    fs::write(rig.path("alias"), "").unwrap_err();
}

#[test]
fn writers_do_not_notice_that_their_directory_is_being_renamed() {
    let rig = Rig::new("mkdir 0", "read_only=tests");
    let directory = File::open(rig.path("0")).unwrap();
    thread::scope(|scope| {
        for writer in 0..3 {
            let within = within(&directory);
            scope.spawn(move || {
                (0..100)
                    .for_each(|n| fs::write(within.join(format!("{writer}-{n}")), "x").unwrap());
            });
        }
        for n in 0..100 {
            fs::rename(rig.path(&n.to_string()), rig.path(&(n + 1).to_string())).unwrap();
        }
    });
    assert_eq!(rig.behind("cat 100/* | wc -c"), "300");
}
