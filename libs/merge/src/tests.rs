use std::{fs, process::Command};

use berth_api::snapshot::v1::conflict::Kind;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

/// What `git merge-file` makes of them, unless it finds a conflict.
fn by_git(texts: [&[u8]; 3]) -> Option<Vec<u8>> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in ["base", "ours", "theirs"].into_iter().zip(texts) {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let mut git = Command::new("git");
    git.args(["merge-file", "-p", "ours", "base", "theirs"]).current_dir(&directory);
    let output = git.output().expect("git is installed");
    assert!(output.status.code().is_some_and(|code| code < 128), "{output:?}");
    output.status.success().then_some(output.stdout)
}

/// For each line of the base: whether it stays, and which of a few new lines follows it.
fn edits() -> impl Strategy<Value = (Vec<(bool, Option<u8>)>, bool)> {
    let line = (prop::bool::weighted(0.93), prop::option::weighted(0.07, 0..2u8));
    (vec(line, 16), prop::bool::weighted(0.9))
}

fn edited((lines, ends_line): &(Vec<(bool, Option<u8>)>, bool), end: &str) -> Vec<u8> {
    let mut text = String::new();
    for (number, (stays, added)) in lines.iter().enumerate() {
        text.extend(stays.then(|| format!("line {number}{end}")));
        text.extend(added.map(|which| format!("new {number} {which}{end}")));
    }
    if *ends_line { text.into() } else { text.trim_end().into() }
}

fn repetitive() -> impl Strategy<Value = Vec<u8>> {
    vec(prop::sample::select(&["a\n", "b\n", "\n", "}\r\n", "c"][..]), 0..12)
        .prop_map(|it| it.concat().into())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(7), ..<_>::default() })]

    #[test]
    fn text_merges_and_conflicts_as_in_git(ours in edits(), theirs in edits(), crlf: bool) {
        let end = if crlf { "\r\n" } else { "\n" };
        let base = edited(&(vec![(true, None); 16], true), end);
        let (ours, theirs) = (edited(&ours, end), edited(&theirs, end));
        prop_assert_eq!(merge_text(&base, &ours, &theirs).ok(), by_git([&base, &ours, &theirs]));
    }

    /// Where lines repeat, several diffs are equally right, so the edits are kept apart.
    #[test]
    fn repeated_lines_merge_as_in_git(parts in vec(repetitive(), 4)) {
        let middle = b"\none\ntwo\nthree\nfour\nfive\nsix\nseven\neight\nnine\nten\n11\n12\n13\n";
        let join = |head: usize, tail: usize| [&parts[head], &middle[..], &parts[tail]].concat();
        let (base, ours, theirs) = (join(0, 1), join(2, 1), join(0, 3));
        let merged = merge_text(&base, &ours, &theirs).ok();
        prop_assert_eq!(&merged, &by_git([&base, &ours, &theirs]));
        prop_assert_eq!(merged, Some(join(2, 3)));
    }

    #[test]
    fn one_sided_and_equal_edits_are_kept(base in repetitive(), new in repetitive()) {
        for (ours, theirs) in [(&base, &new), (&new, &base), (&new, &new)] {
            prop_assert_eq!(merge_text(&base, ours, theirs), Ok(new.clone()));
        }
    }
}

#[test]
fn binary_content_is_never_mixed() {
    assert_eq!(merge_text(b"a\nb\nc\n", b"A\nb\nc\n", b"a\nb\n\0\n"), Err(Kind::Binary));
}

/// Each change is a path, and whether that side now has a file there.
fn decide(theirs: &[(&str, bool)], ours: &[(&str, bool)]) -> Vec<String> {
    let mut paths = Paths::default();
    theirs.iter().for_each(|&(path, has)| paths.theirs(path.into(), None, has.then_some(())));
    ours.iter().for_each(|&(path, has)| paths.ours(path.as_bytes(), has.then_some(())));
    let word = |decision| match decision {
        Decision::Take { .. } => "take",
        Decision::Both { .. } => "both",
        Decision::Conflict(_) => "clash",
    };
    paths.decide().map(|(path, it)| format!("{} {}", word(it), path.escape_ascii())).collect()
}

#[test]
fn a_file_clashes_with_a_directory_either_way_round() {
    assert_eq!(decide(&[("a", true), ("ab", true)], &[("a/x/y", true)]), ["clash a", "take ab"]);
    assert_eq!(
        decide(&[("a.b", true), ("a/x/y", true)], &[("a", true)]),
        ["take a.b", "clash a/x/y"]
    );
    assert_eq!(decide(&[("a", true), ("a/x", false)], &[("a/x", false)]), ["take a", "both a/x"]);
}

#[test]
fn a_repository_is_taken_whole_or_left_out() {
    let theirs = [(".git/index", true), (".git/index.lock", true), ("sub/.git/HEAD", true)];
    let ours = [(".git/index", true), ("sub/.git/refs/heads/main", true)];
    assert_eq!(decide(&theirs, &ours), ["take .git/index"]);
}

#[test]
fn only_files_that_are_named_by_their_content_are_objects() {
    let hash = "0123456789abcdef0123456789abcdef012345";
    for path in [format!("objects/ab/{hash}"), format!("modules/m/objects/pack/pack-{hash}.idx")] {
        assert!(git::is_object(path.as_bytes()), "{path}");
    }
    for path in
        [&format!("refs/heads/{hash}"), "objects/pack/multi-pack-index", "objects/info/packs"]
    {
        assert!(!git::is_object(path.as_bytes()), "{path}");
    }
}
