//! A change of scope, and what was open, mapped or cached before it.

use std::{
    fs::File,
    io::{BufRead, BufReader, ErrorKind, Write},
    os::unix::{fs::FileExt, process::ExitStatusExt},
    process::{Child, Command, Stdio},
    thread,
};

use berth_scope::Stale;
use rustix::process::Signal;

use crate::{ABSENT, READ_ONLY, Rig};

/// A process that has a file mapped, and stores each line that it is given at the start of it.
struct Mapper(Child);

impl Mapper {
    fn start(rig: &Rig, path: &str) -> Self {
        let python = "import mmap, sys
file = open(sys.argv[1], 'r+b'); pages = mmap.mmap(file.fileno(), 0)
for line in sys.stdin.buffer: pages[:len(line)] = line; print(flush=True)";
        let mut command = Command::new("python3");
        command.args(["-c", python]).arg(rig.path(path));
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// False if that ended it.
    fn store(&mut self, line: &str) -> bool {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap() > 0
    }
}

fn open(rig: &Rig, path: &str) -> File {
    File::options().read(true).write(true).open(rig.path(path)).unwrap()
}

#[test]
fn a_file_that_is_open_can_no_longer_be_written_by_any_name() {
    let rig = Rig::new("mkdir tests; echo a > tests/a; echo b > tests/b; ln tests/b alias", "");
    let files = [open(&rig, "tests/a"), open(&rig, "alias")];
    rig.sh("rm alias");
    assert_eq!(rig.enforce("read_only=tests"), Stale::Handles);
    for file in &files {
        for refused in [file.write_all_at(b"x", 0), file.set_len(0)] {
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
        }
        file.read_exact_at(&mut [0; 2], 0).unwrap();
    }
    assert_eq!(rig.sh("cat tests/*"), "a\nb");
    assert_eq!(rig.enforce("read_only=tests"), Stale::Nothing);

    assert_eq!(rig.enforce(""), Stale::Nothing);
    files[0].write_all_at(b"x", 0).unwrap();
    assert_eq!(rig.behind("cat tests/a"), "x");
}

#[test]
fn a_mapping_keeps_what_it_wrote_before_and_writes_nothing_after() {
    let rig = Rig::new("echo 000 > file", "");
    let mut mapper = Mapper::start(&rig, "file");
    assert!(mapper.store("one"));
    rig.filter.flush().unwrap();
    assert_eq!(rig.behind("cat file"), "one");

    assert!(mapper.store("two"));
    assert_eq!(rig.enforce("read_only=file"), Stale::Handles);
    assert_eq!(rig.sh("cat file"), "two");
    assert!(!mapper.store("bad"));
    assert_eq!(mapper.0.wait().unwrap().signal(), Some(Signal::BUS.as_raw()));
    assert_eq!((rig.sh("cat file"), rig.behind("cat file")), ("two".into(), "two".into()));
}

#[test]
fn the_kernel_forgets_what_becomes_hidden_and_finds_what_no_longer_is() {
    let rig = Rig::new("mkdir -p answers unseen/deep; echo 42 > answers/a", "");
    assert_eq!(rig.sh("cat answers/a; ls"), "42\nanswers\nunseen");
    let file = File::open(rig.path("answers/a")).unwrap();
    assert_eq!(rig.enforce("hidden=unseen/deep hidden=none"), Stale::Nothing);
    assert_eq!(rig.enforce("hidden=answers"), Stale::Names);
    file.read_at(&mut [0], 0).unwrap_err();
    rig.refuses(ABSENT, &["cat answers/a", "stat answers"]);
    assert_eq!(rig.sh("ls"), "unseen");

    assert_eq!(rig.enforce("read_only=answers"), Stale::Names);
    assert_eq!(rig.sh("cat answers/a; ls"), "42\nanswers\nunseen");
}

#[test]
fn reopening_gives_handles_and_no_access() {
    let rig = Rig::new("echo 42 | tee answer test", "hidden=answer read_only=test");
    rig.filter.allow_reopening(true).unwrap();
    let (answer, test) = (open(&rig, "answer"), open(&rig, "test"));
    answer.read_at(&mut [0], 0).unwrap_err();
    test.write_at(b"x", 0).unwrap_err();
    assert!(!Mapper::start(&rig, "test").store("x"));
    rig.filter.allow_reopening(false).unwrap();
    rig.refuses(ABSENT, &["stat answer"]);
    rig.refuses(READ_ONLY, &["rm test"]);
    // A later save syncs every open file.
    answer.sync_all().and(test.sync_all()).unwrap();
}

#[test]
fn a_scope_changes_while_the_directories_that_it_names_come_and_go() {
    let rig = Rig::new("", "");
    let churn = "for _ in $(seq 100); do mkdir -p a/b/c; ls -R > /dev/null; rm -r a; done";
    thread::scope(|threads| {
        let churn = threads.spawn(|| rig.sh(churn));
        while !churn.is_finished() {
            rig.enforce("hidden=a/b/c/one");
            rig.enforce("hidden=a/b/c/two");
        }
    });
    rig.enforce("hidden=a/b/c/two");
    rig.sh("mkdir -p a/b/c/one");
    rig.try_sh("mkdir a/b/c/two").unwrap_err();
}
