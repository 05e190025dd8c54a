use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    process::{Command, Output},
};

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use tempfile::TempDir;

use super::*;

fn file(content: &[u8]) -> Option<Version<'_>> {
    Some(Version { kind: Kind::File, permissions: 0o644, content: Some(content) })
}

fn shown(old: Option<Version>, new: Option<Version>) -> String {
    let patch = String::from_utf8(patch(b"f", old, new)).unwrap();
    patch.strip_prefix("diff --git a/f b/f\n").unwrap().into()
}

fn git_apply(directory: &TempDir, patch: &[u8]) -> Output {
    fs::write(directory.path().join("patch"), patch).unwrap();
    let mut git = Command::new("git");
    git.args(["apply", "patch"]).current_dir(directory).env_clear();
    git.env("GIT_CEILING_DIRECTORIES", directory.path().parent().unwrap()).output().unwrap()
}

#[test]
fn edits_share_a_hunk_if_their_context_meets() {
    let text = |changed: &[u32]| -> String {
        let line = |n| if changed.contains(&n) { format!("{n}!\n") } else { format!("{n}\n") };
        (1..=20).map(line).collect()
    };
    let headers = |changed| {
        let patch = shown(file(text(&[]).as_bytes()), file(text(changed).as_bytes()));
        patch.lines().filter(|line| line.starts_with("@@")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(headers(&[2, 9]), "@@ -1,12 +1,12 @@");
    assert_eq!(headers(&[2, 10, 20]), "@@ -1,5 +1,5 @@ @@ -7,7 +7,7 @@ @@ -17,4 +17,4 @@");
}

#[test]
fn each_kind_of_change_has_the_form_that_git_gives_it() {
    let link = Some(Version { kind: Kind::Symlink, permissions: 0o777, content: Some(b"to") });
    let program = file(b"\0").map(|it| Version { permissions: 0o755, ..it });
    let unread = file(b"").map(|it| Version { content: None, ..it });
    let long = b"\n".repeat(TEXT_LINES + 1);
    for (old, new, expected) in [
        (None, file(b""), "new file mode 100644\n"),
        (file(b"\0"), program, "old mode 100644\nnew mode 100755\n"),
        (file(b"a\n"), file(b"\0"), "Binary files a/f and b/f differ\n"),
        (file(b"a\n"), unread, "Files a/f and b/f differ\n"),
        (file(&long), None, "deleted file mode 100644\nFiles a/f and /dev/null differ\n"),
        (file(b"a\r\n"), file(b"a\n"), "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\r\n+a\n"),
        (
            file(b""),
            link,
            "deleted file mode 100644\ndiff --git a/f b/f\nnew file mode 120000\n--- /dev/null\n\
             +++ b/f\n@@ -0,0 +1 @@\n+to\n\\ No newline at end of file\n",
        ),
    ] {
        assert_eq!(shown(old, new), expected);
    }
    assert!(shown(None, file(&long[1..])).contains("@@ -0,0 +1,200000 @@"));
}

#[test]
fn git_refuses_a_patch_that_leaves_content_out() {
    for content in [None, Some(&b"\0"[..])] {
        let (directory, new) =
            (TempDir::new().unwrap(), file(b"").map(|it| Version { content, ..it }));
        let patches = [patch(b"a", None, file(b"a\n")), patch(b"b", None, new)];
        assert!(!git_apply(&directory, &patches.concat()).status.success());
        assert!(git_apply(&directory, &patches[0]).status.success());
    }
}

#[test]
fn a_path_is_quoted_only_if_it_is_not_printable() {
    for plain in ["it's a file", "café/नमस्ते.txt"] {
        assert_eq!(quote(plain.as_bytes()), plain);
    }
    assert_eq!(quote(b"a\n\t\"\\\x1b\xff"), r#""a\n\t\"\\\033\377""#);
    assert_eq!(quote("a\u{202e}".as_bytes()), r#""a\342\200\256""#);
}

fn texts() -> impl Strategy<Value = Vec<u8>> {
    const PIECES: &[&[u8]] = &[
        b"a\n",
        b"a\n",
        b"b\n",
        b"c\n",
        b"\n",
        b"a\r\n",
        b"\r",
        b"end",
        b"\xff\n",
        b"\xef\xbb\xbf",
        b"-- a/x\n",
        b"@@ -1 +1 @@\n",
        b"\\ No newline at end of file\n",
    ];
    vec(select(PIECES), 0..30).prop_map(|pieces| pieces.concat())
}

fn names() -> impl Strategy<Value = Vec<u8>> {
    const PIECES: &[&[u8]] =
        &[b"a", b" ", b" b", b"\n", b"\t", b"\"", b"\\", b"\xff", b"\xc3\xa9", b"-"];
    vec(select(PIECES), 1..4).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn git_apply_turns_the_old_into_the_new(
        name in names(),
        (same, old, new) in (texts(), option::weighted(0.9, texts()), option::weighted(0.9, texts())),
    ) {
        let [old, new] = [old, new].map(|text| text.map(|it| [&*it, &same, &it].concat()));
        prop_assume!(old != new);
        let directory = TempDir::new().unwrap();
        let path = directory.path().join(OsStr::from_bytes(&name));
        old.iter().for_each(|old| fs::write(&path, old).unwrap());
        let patch = patch(&name, old.as_deref().and_then(file), new.as_deref().and_then(file));
        let applied = git_apply(&directory, &patch);
        prop_assert!(applied.status.success(), "{applied:?}\n{}", patch.escape_ascii());
        prop_assert_eq!(fs::read(&path).ok(), new);
    }
}
