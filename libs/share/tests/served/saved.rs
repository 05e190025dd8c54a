//! A guest that carries on with another server, over a copy of its tree.

use std::fs;

use berth_share::{Error, Side};
use rustix::io::Errno;

use crate::guest::*;

const STALE_NODE: i32 = 2;
const STALE_NAME: i32 = 3;

#[test]
fn an_open_file_is_then_the_copys() {
    let [source, copy] = ["source", "copied"].map(|content| tree(&[("dir/file", content)]));
    let guest = Guest::of(source.path());
    let file = guest.open("dir/file").unwrap();
    assert_eq!(guest.served.server.report(Side::Workspace, true).unwrap().open, [b"dir/file"]);

    let child = guest.moved_to(copy.path()).unwrap();
    child.settle();
    assert_eq!(child.read(file).unwrap(), "copied");
    assert_eq!(child.find("dir/file"), Ok(file.0));
    child.write(file, "child!").unwrap();
    let contents =
        [source, copy].map(|tree| fs::read_to_string(tree.path().join("dir/file")).unwrap());
    assert_eq!(contents, ["source", "child!"]);
}

#[test]
fn the_guest_is_told_once_to_forget_what_differs_and_keeps_the_rest() {
    let tree = tree(&[("same", "1"), ("changed", "2"), ("gone", "3")]);
    let guest = Guest::of(tree.path());
    let [_, changed, gone] = ["same", "changed", "gone"].map(|name| guest.find(name).unwrap());
    fs::write(tree.path().join("changed"), "longer").unwrap();
    fs::remove_file(tree.path().join("gone")).unwrap();

    let child = guest.moved_to(tree.path()).unwrap();
    let mut told = child.settle();
    told.sort();
    let nodes = [ROOT, changed, gone].map(|node| (STALE_NODE, longs([node, 0, 0])));
    assert_eq!(
        told,
        [&nodes[..], &[(STALE_NAME, [longs([ROOT, 4]), text("gone")].concat())]].concat()
    );
    assert_eq!(child.settle(), []);
}

#[test]
fn a_deleted_file_that_is_open_still_works_and_refuses_a_save_by_name() {
    let tree = tree(&[("held", "kept")]);
    let guest = Guest::of(tree.path());
    let file = guest.open("held").unwrap();
    guest.call(UNLINK, ROOT, &text("held")).unwrap();
    assert_eq!(guest.read(file).unwrap(), "kept");
    assert!(matches!(guest.moved_to(tree.path()), Err(Error::DeletedFile(path)) if path == "held"));
}

#[test]
fn a_load_names_the_open_file_that_the_copy_lacks() {
    let (source, copy) = (tree(&[("needed", "")]), tree(&[]));
    let guest = Guest::of(source.path());
    guest.open("needed").unwrap();
    let refusal = guest.moved_to(copy.path()).err().unwrap().to_string();
    assert!(refusal.contains("cannot open needed again"), "{refusal}");
}

#[test]
fn a_data_mount_stands_at_its_path_and_can_be_replaced() {
    let contract = tree(&[("data/set/under", "")]);
    let guest = Guest::on(Side::Contract, contract.path());
    for content in ["first", "the second"] {
        let bucket = tree(&[("object", content)]);
        guest.served.show(Side::Contract, "data/set", bucket.path());
        assert_eq!(guest.read(guest.open("data/set/object").unwrap()).unwrap(), content);
    }
    assert_eq!(guest.find("data/set/under"), Err(Errno::NOENT));
}

#[test]
fn after_a_doubt_a_name_that_is_gone_is_forgotten_and_an_open_one_can_still_be_saved() {
    let tree = tree(&[("dir/open", "kept")]);
    let guest = Guest::of(tree.path());
    let file = guest.open("dir/open").unwrap();
    fs::rename(tree.path().join("dir"), tree.path().join("hidden")).unwrap();
    assert_eq!(guest.settle(), []);
    guest.served.server.doubt(Side::Workspace).unwrap();
    assert!(guest.settle().contains(&(STALE_NAME, [longs([ROOT, 3]), text("dir")].concat())));

    fs::rename(tree.path().join("hidden"), tree.path().join("dir")).unwrap();
    assert_eq!(guest.moved_to(tree.path()).unwrap().read(file).unwrap(), "kept");
}

#[test]
fn a_name_that_the_guest_knew_to_be_absent_is_forgotten_if_the_copy_has_it() {
    let (source, copy) = (tree(&[]), tree(&[("merged", "")]));
    let guest = Guest::of(source.path());
    assert_eq!(["merged", "never"].map(|name| guest.find(name)), [Err(Errno::NOENT); 2]);
    let told = guest.moved_to(copy.path()).unwrap().settle();
    assert_eq!(told[1..], [(STALE_NAME, [longs([ROOT, 6]), text("merged")].concat())]);
}
