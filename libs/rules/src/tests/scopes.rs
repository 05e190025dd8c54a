use super::read;
use crate::{Access::*, Scope};

fn scope(lists: &str) -> Scope {
    read(format!("name: test\nscope: {{{lists}}}")).unwrap().1
}

#[test]
fn the_longest_match_wins_by_whole_names() {
    let scope = scope("read_only: [tests, a/b], hidden: [tests/key], writable: [tests/out]");
    for (path, access) in [
        ("", Writable),
        ("a", Writable),
        ("tests", ReadOnly),
        ("tests2", Writable),
        ("tests/keys", ReadOnly),
        ("tests/key/deep/er", Hidden),
        ("tests/out/x", Writable),
    ] {
        assert_eq!(scope.access(path.as_bytes()), access, "{path}");
    }
    assert_eq!(Vec::from_iter(scope.below(b"a")), [(&b"a/b"[..], ReadOnly)]);
    assert_eq!([&b""[..], b"tests", b"test"].map(|path| scope.below(path).count()), [4, 2, 0]);
}

#[test]
fn a_dot_is_the_whole_workspace() {
    let closed = scope("read_only: [.], writable: [out]");
    assert_eq!(
        [&b""[..], b"x/y", b"out"].map(|path| closed.access(path)),
        [ReadOnly, ReadOnly, Writable]
    );
    assert!(!closed.is_open());
    assert!(scope("writable: [out]").is_open());
}
