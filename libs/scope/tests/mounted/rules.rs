//! What a scope refuses.

use std::fs;

use berth_api::policy::v1::audit_event::{Kind, Verdict};
use rustix::{
    fs::{XattrFlags, setxattr},
    io::Errno,
};

use crate::{ABSENT, DENIED, READ_ONLY, Rig};

#[test]
fn nothing_changes_what_is_read_only() {
    let rig = Rig::new(
        "mkdir -p app/tests/empty app/tests/out spare; echo judge > app/tests/t; echo mine > own
         ln -s app/tests/t soft; ln -s app/tests door",
        "read_only=app/tests writable=app/tests/out",
    );
    rig.refuses(
        READ_ONLY,
        &[
            "echo x > app/tests/t",
            "echo x >> app/tests/t",
            "truncate -s 0 app/tests/t",
            "fallocate -l 9000 app/tests/t",
            "chmod 777 app/tests/t",
            "chmod 0 app/tests",
            "chown 5 app/tests/t",
            "touch -c app/tests/t",
            "rm app/tests/t",
            "rmdir app/tests/empty",
            "touch app/tests/new",
            "mkdir app/tests/new",
            "ln -s own app/tests/new",
            "ln own app/tests/new",
            "ln app/tests/t new",
            "mv app/tests/t new",
            "mv own app/tests/t",
            "mv -T spare app/tests/empty",
            "mv app/tests new",
            "mv app new",
            "echo x > soft",
            "echo x > door/t",
        ],
    );
    let marked = setxattr(rig.path("app/tests/t"), "user.a", b"", XattrFlags::empty());
    assert_eq!(marked, Err(Errno::ROFS));
    let allowed = "cat door/t; touch app/tests2 app/tests/out/a; mv own app/tests/out; rm -r soft app/tests/out
                   mkdir app/tests/out";
    assert_eq!(rig.sh(allowed), "judge");
}

#[test]
fn a_protected_path_that_does_not_exist_cannot_be_brought_about() {
    let rig =
        Rig::new("mkdir -p fake/tests old; ln -s old way", "read_only=app/tests read_only=way/x");
    rig.refuses(
        READ_ONLY,
        &[
            "mv fake app",
            "ln -s fake app",
            "touch app",
            "rm way",
            "mv way other",
            "ln -sfn fake app",
        ],
    );
    rig.sh("mkdir app");
    rig.refuses(READ_ONLY, &["mkdir app/tests", "mv fake/tests app", "mv -T fake app"]);
    rig.sh("rmdir app");
}

#[test]
fn what_is_hidden_cannot_be_seen_read_or_made() {
    let rig = Rig::new(
        "mkdir -p answers data/public data/private; echo 42 | tee answers/a data/key data/public/p > own
         ln -s answers/a soft",
        "hidden=answers hidden=data read_only=data/public hidden=later hidden=own/x",
    );
    assert_eq!(
        rig.sh("find . | sort | xargs"),
        ". ./data ./data/public ./data/public/p ./own ./soft"
    );
    rig.refuses(
        ABSENT,
        &[
            "ls answers",
            "cat answers/a",
            "cat soft",
            "stat data/key",
            "ln answers/a b",
            "mv answers b",
            "rm data/key",
        ],
    );
    rig.refuses(
        DENIED,
        &[
            "mkdir answers",
            "touch later",
            "touch data/key",
            "mv soft later",
            "mv data b",
            "chmod 0 data",
            "rmdir data",
        ],
    );
    assert_eq!(rig.sh("cat data/public/p"), "42");

    rig.enforce("hidden=. writable=data/private");
    assert_eq!(
        rig.sh("touch data/private/a; find . | xargs"),
        ". ./data ./data/private ./data/private/a"
    );
}

#[test]
fn a_file_with_several_names_is_held_to_the_strictest() {
    let rig = Rig::new(
        "mkdir -p tests/a/b/c tests/deep tests/z/y/x tests/out answers; echo judge > tests/deep/t; echo 42 > answers/a; echo free > tests/out/f
         ln tests/deep/t alias; ln answers/a peek; ln answers/a tests/peek; ln tests/out/f free",
        "read_only=tests writable=tests/out hidden=answers",
    );
    rig.refuses(READ_ONLY, &["echo x >> alias", "chmod 0 alias", "ln alias more"]);
    rig.refuses(DENIED, &["cat peek", "cat tests/peek", "ln peek more"]);
    rig.refuses("not permitted", &["echo x >> peek"]);
    rig.sh("mv alias renamed; echo more >> free; ln free more; echo more >> more");
    rig.refuses(READ_ONLY, &["echo x >> renamed"]);
    assert_eq!(rig.sh("rm peek renamed; cat tests/deep/t; wc -l < tests/out/f"), "judge\n3");
}

#[test]
fn a_symlink_never_leads_the_filter_out_of_its_tree() {
    let rig = Rig::new(
        "echo host > ../outside; mkdir dir; ln -s .. up; ln -s ../outside out",
        "hidden=up/outside",
    );
    let before = rig.behind("stat -c '%U %Y %h' ../outside");
    rig.sh("chown -h 5 out; touch -h -d 2001-01-01 out; ln -P out twin; ls dir");
    // The kernel still takes `dir` for a directory.
    rig.behind("rmdir dir; ln -s .. dir");
    fs::read(rig.path("dir/outside")).unwrap_err();
    fs::write(rig.path("dir/new"), "").unwrap_err();
    assert_eq!(rig.behind("test ! -e ../new; stat -c '%U %Y %h' ../outside"), before);
}

#[test]
fn denials_name_their_rule_and_a_flood_is_counted() {
    let rig = Rig::new("mkdir tests; touch tests/t", "read_only=tests hidden=answers");
    rig.sh("for n in 1 2 3; do echo >> tests/t || true; done; test -e answers || true");
    let denials = rig.filter.take_denials().unwrap();
    let found = denials.iter().map(|it| (&*it.action, &it.path[..], &*it.rule, it.count));
    let expected: [(_, &[u8], _, _); 2] = [
        ("write", b"/workspace/tests/t", "scope.read_only (tests)", 3),
        ("lookup", b"/workspace/answers", "scope.hidden (answers)", 1),
    ];
    assert_eq!(Vec::from_iter(found), expected);
    assert!(denials.iter().all(|it| (it.kind(), it.verdict()) == (Kind::File, Verdict::Denied)));

    rig.try_sh("cd tests; seq 1000 | xargs mkdir").unwrap_err();
    let flood = rig.filter.take_denials().unwrap();
    assert_eq!((flood.len(), flood.iter().map(|it| it.count).sum()), (257, 1000));
    assert_eq!(flood[256].kind(), Kind::Dropped);
}
