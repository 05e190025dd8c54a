//! Disks are looked at with e2fsprogs, and are not mounted.

use super::*;

fn output(program: &str, arguments: &[&str], at: &Path) -> String {
    let output = Command::new(program).args(arguments).arg(at).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}

/// The disk of an image that `script` makes, and the directory that has it.
fn converted(script: &str) -> (std::path::PathBuf, tempfile::TempDir) {
    let [image, disk] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    output("sh", &["-ec", &format!("cd $0; {script}")], image.path());
    convert(image.path(), disk.path()).unwrap();
    let file = disk.path().join(DRIVES[0].file);
    output("e2fsck", &["-fn"], &file);
    (file, disk)
}

#[test]
fn an_image_keeps_its_contents_owners_modes_and_links() {
    let (disk, _kept) = converted(
        "mkdir -m 0 closed; echo hello > closed/file; chown 70000:8 closed/file; chmod 4711 closed/file
        ln closed/file hard; ln -s /etc/passwd soft; mkfifo pipe; touch -d @1000000000 hard",
    );
    let ask = |question| {
        output("debugfs", &["-R", question], &disk).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(ask("cat /closed/file"), "hello");
    for (question, part) in [
        ("stat /hard", "Mode: 04711"),
        ("stat /hard", "User: 70000 Group: 8"),
        ("stat /hard", "Links: 2"),
        ("stat /hard", "mtime: 0x3b9aca00"),
        ("stat /soft", "dest: \"/etc/passwd\""),
        ("stat /pipe", "Type: FIFO"),
    ] {
        assert!(ask(question).contains(part), "{part} is not in {}", ask(question));
    }
}

#[test]
fn an_image_of_any_shape_fits() {
    for (script, last) in [
        ("touch only", "only"),
        ("seq -f %0200g 3000 | xargs mkdir; touch last", "last"),
        ("head -c 40M /dev/urandom > large", "large"),
        ("truncate -s 20G sparse", "sparse"),
    ] {
        let (disk, _kept) = converted(script);
        assert!(
            output("debugfs", &["-R", &format!("stat /{last}")], &disk).contains("Type: regular")
        );
        assert!(disk.metadata().unwrap().blocks() * 512 < 200 * MIB, "{script}");
    }
}

#[test]
fn an_empty_disk_has_room_for_its_size_and_takes_almost_none() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("disk");
    for (mib, lasting) in
        [4, 16, 1024, 100 << 10].into_iter().flat_map(|mib| [(mib, true), (mib, false)])
    {
        Format { bytes: mib * MIB, lasting }.make(&file).unwrap();
        let described = output("dumpe2fs", &["-h"], &file);
        let count = |name| {
            described
                .lines()
                .find_map(|it| it.strip_prefix(name)?.trim().parse::<u64>().ok())
                .unwrap()
        };
        let room = count("Free blocks:") * BLOCK;
        assert!((mib * MIB..mib * MIB * 21 / 20 + 2 * MIB).contains(&room), "{mib} MiB has {room}");
        assert_eq!(described.contains("has_journal"), lasting);
        assert!(file.metadata().unwrap().blocks() * 512 < 4 * MIB, "{mib} MiB");
    }
}
