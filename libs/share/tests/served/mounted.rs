//! This machine's kernel as the guest: a share must behave as the directory does.

use std::{
    ffi::CString,
    fs::File,
    io::{Read, Write},
    os::fd::AsRawFd,
    path::Path,
    process::Command,
    thread,
};

use berth_share::Side;
use berth_sys::namespace;
use berth_vsock::MESSAGE_BYTES;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::guest::{Served, read_reply, tree};

const WORK: &str = r#"
    umask 022; chmod 777 .
    mkdir -p a/b many empty; echo one > a/f; echo two >> a/f; ln a/f hard; ln -s a/f soft; mkfifo pipe
    mv a/b c; echo x > c/x; echo y > c/y; mv c/x c/y; cat c/y hard soft; readlink soft; rmdir c a empty
    head -c 3000000 /dev/zero | tr '\0' z > large; truncate -s 2000001 large; cksum large
    dd if=/dev/zero of=sparse bs=1 count=1 seek=9999999 status=none; fallocate -l 5000 room; cksum sparse room
    exec 3<hard 4>doomed; rm doomed; echo still >&4; stat -L -c %s /dev/fd/4; mv hard moved; cat <&3
    (cd many; seq 300 | xargs touch; ls | wc -l; rm 1*; ls | wc -l)
    (cd many; seq 3000 | xargs touch; perl -e 'opendir D, "."; while ($_ = readdir D) { unlink; `ls` unless $n++ % 500 }'; ls)
    exec 5<>twice; rm twice; echo again > /dev/fd/5; cat /dev/fd/5
    touch "$(printf 'odd\n\377')"; chmod 6755 large; chown 7:8 room; touch -d @1000000000.5 room; stat -c %.1Y room
    mkdir shared; chown :9 shared; chmod 2777 shared; chmod 4777 sparse
    setpriv --reuid 5 --regid 6 --clear-groups sh -c 'touch own shared/own; echo >> sparse; echo > a/f; rm a/f'
    cp /bin/true run; ./run; echo $?
    git init -q repo; cd repo; echo a > a; git add .; git -c user.name=a -c user.email=a@a.test commit -qm a
    echo b > a; git status --short; git fsck; cd ..; rm -r repo
"#;
const LIST: &str =
    r"find . -mindepth 1 ! -type d -printf '%p %M %U:%G %n %s\n' -o -printf '%p %M %U:%G\n' | sort";

fn sh(directory: &Path, script: &str) -> String {
    let mut sh = Command::new("sh");
    let output = sh
        .args(["-c", &format!("exec 2>&1; cd $0; {script}")])
        .arg(directory)
        .env("LC_ALL", "C")
        .output();
    output.unwrap().stdout.escape_ascii().to_string().replace(r"\n", "\n")
}

/// Runs `work` with the path at which `directory` is mounted through a server.
fn mounted<T: Send>(
    side: Side,
    directory: &Path,
    work: impl FnOnce(&Path, &Served) -> T + Send,
) -> T {
    let (served, point) = (Served::start(), tree(&[]));
    served.show(side, "", directory);
    let (socket, device) =
        (served.connect(side), File::options().read(true).write(true).open("/dev/fuse").unwrap());
    let options = format!(
        "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions",
        device.as_raw_fd()
    );
    let relayed = || {
        mount("test", point.path(), "fuse", MountFlags::NOATIME, &*CString::new(options)?)?;
        let (requests, to_server) = (device.try_clone()?, socket.try_clone()?);
        thread::spawn(move || {
            let mut request = vec![0; MESSAGE_BYTES];
            while let Ok(length) = (&requests).read(&mut request) {
                (&to_server).write_all(&request[..length]).ok();
            }
        });
        thread::spawn(move || {
            std::iter::from_fn(|| read_reply(&socket)).for_each(|it| _ = (&device).write(&it))
        });
        let done = work(point.path(), &served);
        unmount(point.path(), UnmountFlags::FORCE | UnmountFlags::DETACH)?;
        Ok(done)
    };
    namespace::with_private_mounts(relayed).unwrap()
}

#[test]
fn programs_see_and_leave_what_they_would_in_a_directory() {
    let (plain, shared, script) = (tree(&[]), tree(&[]), format!("{WORK}{LIST}"));
    let expected = sh(plain.path(), &script);
    assert!(
        expected.contains("./shared/own -rw-r--r-- 5:9") && expected.contains(" M a"),
        "{expected}"
    );
    assert_eq!(mounted(Side::Workspace, shared.path(), |at, _| sh(at, &script)), expected);
    assert_eq!(sh(shared.path(), LIST), sh(plain.path(), LIST));
}

#[test]
fn a_second_look_at_the_workspace_asks_nothing_about_its_files() {
    let tree = tree(&[]);
    sh(tree.path(), "seq 200 | xargs touch");
    let [first, second] = mounted(Side::Workspace, tree.path(), |at, served| {
        [(); 2].map(|()| {
            assert_eq!(sh(at, LIST).lines().count(), 200);
            served.server.report(Side::Workspace, false).unwrap().round_trips
        })
    });
    assert!(first < 30 && second - first < 3, "{first}, and then {second}");
}

#[test]
fn a_change_to_the_contract_is_seen_at_once() {
    let tree = tree(&[("name", "before")]);
    mounted(Side::Contract, tree.path(), |at, _| {
        assert_eq!(sh(at, "cat *"), "before");
        sh(tree.path(), "printf latter > new; mv new name; printf + > other");
        assert_eq!(sh(at, "cat *"), "latter+");
        let held = File::open(at.join("other")).unwrap();
        sh(tree.path(), "printf = > other; touch -d tomorrow other");
        held.metadata().unwrap();
        assert_eq!(sh(at, "cat other"), "=");
    });
}
