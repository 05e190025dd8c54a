//! The filter's process: what it can reach, and how it ends.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use berth_scope::{Error, Filter};

use crate::{PROGRAM, Rig, scope};

/// Its directory under /proc.
fn process(tree: &Path) -> Option<PathBuf> {
    let command = format!("{PROGRAM}\0{}\0", tree.display());
    let mut all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    all.find(|at| fs::read(at.join("cmdline")).is_ok_and(|line| line == command.as_bytes()))
}

fn await_end(process: &Path) {
    let start = Instant::now();
    while process.exists() {
        assert!(start.elapsed() < Duration::from_secs(60), "the filter is still there");
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn it_sees_only_its_tree_and_ends_with_its_mount() {
    let rig = Rig::new("touch only", "");
    let tree = rig.directory.path().join("tree");
    let process = process(&tree).unwrap();
    assert_eq!(rig.behind(&format!("ls {}/root/", process.display())), "only");
    let status = fs::read_to_string(process.join("status")).unwrap();
    assert!(status.contains("CapPrm:\t000000000000001b"), "{status}");
    assert!(!fs::read_to_string("/proc/mounts").unwrap().contains("berth-scope"));

    fs::rename(&tree, tree.with_file_name("installed")).unwrap();
    assert_eq!(rig.sh("ls"), "only");
    drop(rig.mount);
    await_end(&process);
    rig.filter.stop().unwrap();
}

#[test]
fn without_it_the_mount_is_dead() {
    let rig = Rig::new("echo judge > test", "read_only=test");
    let process = process(&rig.directory.path().join("tree")).unwrap();
    rig.filter.stop().unwrap();
    await_end(&process);
    fs::write(rig.path("test"), "").unwrap_err();
    assert!(matches!(rig.filter.enforce(&scope("")), Err(Error::Ended(_))));
    assert_eq!(rig.behind("cat test"), "judge");
}

#[test]
fn a_start_that_fails_says_why() {
    let failure = |program: &str, tree: &str, words| {
        let directory = tempfile::tempdir().unwrap();
        let tree = directory.path().join(tree);
        let started = Filter::start(program.as_ref(), directory.path(), &tree, &scope(words));
        started.unwrap_err().to_string()
    };
    assert!(failure("/missing/berth-scope", "", "").contains("cannot run /missing/berth-scope"));
    assert!(failure(PROGRAM, "missing", "").contains("has ended: No such file"));
    assert!(failure(PROGRAM, "", "hidden=../a").contains("has a .. in it"));
}
