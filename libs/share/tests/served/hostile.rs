//! Requests that no honest kernel sends.

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::{FileTypeExt, MetadataExt, symlink},
    path::Path,
};

use berth_share::Side;
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use rustix::io::Errno;

use crate::guest::*;

const SECRET: &str = "what lies outside";
const NAMES: &[&str] = &[
    "a",
    "dir",
    "file",
    "up",
    "out",
    "link",
    "..",
    ".",
    "",
    "../outside",
    "up/outside",
    "/",
    "secret",
    "user.a",
];

/// The bytes of numbers before the names of each request, and how many names it has.
#[rustfmt::skip]
const SHAPES: &[(u32, usize, usize)] = &[
    (1, 0, 1), (2, 8, 0), (3, 16, 0), (4, 88, 0), (5, 0, 0), (6, 0, 2), (8, 16, 1), (9, 8, 1), (10, 0, 1),
    (11, 0, 1), (12, 8, 2), (13, 8, 1), (14, 8, 0), (15, 40, 0), (16, 40, 2), (18, 24, 0), (21, 8, 2),
    (22, 8, 1), (24, 0, 1), (27, 8, 0), (28, 40, 0), (35, 16, 1), (42, 24, 0), (44, 40, 0), (45, 16, 2),
];

/// Mostly near enough to a real request to get past the decoder.
fn request() -> impl Strategy<Value = (u32, u64, Vec<u8>)> {
    let word = prop_oneof![8 => Just(0), 6 => 0..12_u32, 1 => select(&[0o777, 0o20_666, 4096, u32::MAX][..])];
    let shaped = (select(SHAPES), vec(word, 22), vec(select(NAMES), 2)).prop_map(
        |((opcode, bytes, count), words, names)| {
            let numbers = words.into_iter().flat_map(u32::to_le_bytes).take(bytes);
            (opcode, numbers.chain(names.into_iter().take(count).flat_map(text)).collect())
        },
    );
    let body = prop_oneof![9 => shaped, 1 => (0..60_u32, vec(any::<u8>(), 0..120))];
    (body, prop_oneof![Just(ROOT), 0..12_u64])
        .prop_map(|((opcode, body), node)| (opcode, node, body))
}

/// `inside` has links to a file and to directories that are not in it.
fn world() -> tempfile::TempDir {
    let world = tree(&[("inside/file", "x"), ("inside/dir/a", "y"), ("outside/secret", SECRET)]);
    let at = |path| world.path().join(path);
    for (target, link) in [
        ("..".into(), "inside/up"),
        (at("outside"), "inside/out"),
        (at("outside/secret"), "inside/link"),
    ] {
        symlink(target, at(link)).unwrap();
    }
    world
}

/// Any change to a file moves its change time.
fn outside(world: &Path) -> Vec<(i64, i64)> {
    let stat =
        |path| fs::metadata(world.join(path)).map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
    ["", "outside", "outside/secret"].map(stat).into()
}

fn has_device(directory: &Path) -> bool {
    fs::read_dir(directory).unwrap().map(Result::unwrap).any(|entry| {
        let kind = entry.file_type().unwrap();
        kind.is_char_device()
            || kind.is_block_device()
            || (kind.is_dir() && has_device(&entry.path()))
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 96, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn no_requests_reach_outside_the_tree_or_end_the_server(
        side in select(&[Side::Workspace, Side::Contract][..]),
        requests in vec(request(), 50..200),
    ) {
        let world = world();
        let (before, inside) = (outside(world.path()), world.path().join("inside"));
        let guest = Guest::on(side, &inside);
        for path in ["file", "dir", "up", "out", "link"] {
            guest.find(path).unwrap();
        }
        guest.open("dir/a").unwrap();
        for (opcode, node, body) in requests {
            guest.send(opcode, 2, node, &body);
            for (_, answer) in guest.settle() {
                prop_assert!(!String::from_utf8_lossy(&answer).contains(SECRET));
            }
        }
        prop_assert!(guest.call(GETATTR, ROOT, &[0; 16]).is_ok());
        prop_assert_eq!(outside(world.path()), before);
        prop_assert!(!has_device(&inside));
    }
}

#[test]
fn a_link_is_never_followed_and_a_name_is_one_step() {
    let world = world();
    let guest = Guest::of(&world.path().join("inside"));
    assert_eq!(guest.open("link"), Err(Errno::LOOP));
    assert_eq!(guest.find("out/secret"), Err(Errno::LOOP));
    for name in ["..", ".", "", "dir/a", "../outside"] {
        assert_eq!(guest.call(LOOKUP, ROOT, &text(name)), Err(Errno::INVAL), "{name}");
    }
    assert_eq!(guest.find(&"n".repeat(256)), Err(Errno::NAMETOOLONG));
}

#[test]
fn a_directory_that_has_become_a_link_leads_nowhere() {
    let world = world();
    let inside = world.path().join("inside");
    let guest = Guest::of(&inside);
    let directory = guest.find("dir").unwrap();
    fs::remove_dir_all(inside.join("dir")).unwrap();
    symlink("../outside", inside.join("dir")).unwrap();

    assert_eq!(guest.call(LOOKUP, directory, &text("secret")), Err(Errno::LOOP));
    assert!(guest.call(SYMLINK, directory, b"new\0target\0").is_err());
    assert_eq!(fs::read_dir(world.path().join("outside")).unwrap().count(), 1);
}

#[test]
fn devices_and_the_attributes_of_the_hosts_kernel_are_refused() {
    let tree = tree(&[("file", "")]);
    let guest = Guest::of(tree.path());
    let make = |mode| guest.call(MKNOD, ROOT, &[longs([mode, 0]), text("new")].concat());
    assert_eq!([make(0o20_666), make(0o60_666)], [Err(Errno::PERM), Err(Errno::PERM)]);
    make(0o10_666).unwrap();
    assert_eq!(guest.open("new"), Err(Errno::STALE), "a pipe is for the guest's kernel to open");

    let set = |name| {
        guest.call(
            SETXATTR,
            guest.find("file").unwrap(),
            &[longs([1]), text(name), text("")].concat(),
        )
    };
    for name in ["security.capability", "trusted.a", "system.posix_acl_access", "btrfs.compression"]
    {
        assert_eq!(set(name), Err(Errno::OPNOTSUPP), "{name}");
    }
    set("user.a").unwrap();
}

#[test]
fn the_names_that_a_guest_knows_are_bounded_until_it_forgets_some() {
    let tree = tree(&[]);
    (0..MOST_NAMES).for_each(|name| fs::write(tree.path().join(name.to_string()), "").unwrap());
    let guest = Guest::of(tree.path());
    let found = Vec::from_iter((1..MOST_NAMES).map(|name| guest.find(&name.to_string()).unwrap()));
    assert_eq!(guest.find("0"), Err(Errno::NFILE));

    guest.send(FORGET, 0, found[0], &longs([1]));
    guest.settle();
    guest.find("0").unwrap();
    assert_eq!(guest.call(GETATTR, found[0], &[0; 16]), Err(Errno::STALE));
}

#[test]
fn a_length_that_cannot_be_ends_the_connection_and_not_the_server() {
    let tree = tree(&[("file", "kept")]);
    let mut guest = Guest::of(tree.path());
    for length in [0, 39, 2 << 20, u32::MAX] {
        guest.socket.write_all(&length.to_le_bytes()).unwrap();
        assert_eq!(guest.socket.read(&mut [0]).unwrap(), 0, "{length}");
        guest.socket = guest.served.connect(Side::Workspace);
    }
    let file = guest.open("file").unwrap();
    assert_eq!(guest.call(READ, file.0, &longs([file.1, 0, u32::MAX.into()])), Err(Errno::INVAL));
    assert_eq!(guest.read(file).unwrap(), "kept");
}

#[test]
fn the_server_is_not_root_has_an_empty_root_and_is_filtered() {
    let tree = tree(&[]);
    let guest = Guest::of(tree.path());
    let own = Path::new("/proc").join(guest.served.process.id().to_string());
    let status = fs::read_to_string(own.join("status")).unwrap();
    let user = format!("Uid:\t{USER}\t{USER}\t{USER}");
    for line in [&*user, "Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t000000000000001b"] {
        assert!(status.contains(line), "{line} is not in {status}");
    }
    assert_eq!(fs::read_dir(own.join("root")).unwrap().count(), 0);
}
