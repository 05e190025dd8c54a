use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn stacked(layers: &[&str]) -> Result<String, Error> {
    let layers = Vec::from_iter(layers.iter().map(|items| layer(items)));
    imported(&oci(&layers)).map(|(root, _)| contents(root))
}

#[test]
fn layers_stack_as_under_docker() {
    for (lower, upper, result) in [
        ("a=1 d/x=1 k=1", ".wh.a .wh.d .wh.absent no/.wh.such k/.wh.x", "k=1"),
        ("d/old=1 d/s/old=1 k=1", "d/s/new=2 d/.wh..wh..opq d/z=2", "d/ d/s/ d/s/new=2 d/z=2 k=1"),
        ("a=1 d/x=1", "b=2 .wh..wh..opq", "b=2"),
        ("a=1 d/old=1", "a=2 .wh.a d/new=2 .wh.d", "a=2 d/ d/new=2"),
        ("d/x=1 f=1 l->d", "d=2 f/ f/x=2 l/", "d=2 f/ f/x=2 l/"),
        (
            "usr/lib/ lib->usr/lib",
            "lib/n/a=2",
            "lib->usr/lib usr/ usr/lib/ usr/lib/n/ usr/lib/n/a=2",
        ),
        ("r/x=1 v/a->/r v/b->../v/./a", "v/b/y=2 v/a/.wh.x", "r/ r/y=2 v/ v/a->/r v/b->../v/./a"),
        ("a/ b/ l->a", "l/x=1 l->b l/x=2", "a/ a/x=1 b/ b/x=2 l->b"),
        ("a=1 b=>a t=1 l->t", "c=>/b a=2 l=2 a=>a", "a=2 b=1 c=1 l=2 t=1"),
        ("/a=1 ./b/../c=1", ".wh..wh.plnk/ .wh..wh.plnk/1.2=x", "a=1 c=1"),
    ] {
        assert_eq!(stacked(&[lower, upper]).unwrap(), result, "{lower} then {upper}");
    }
}

#[test]
fn entries_that_lead_outside_are_unsafe() {
    let outside = tempdir().unwrap();
    fs::write(outside.path().join("f"), "old").unwrap();
    let absolute = format!("l->{}", outside.path().display());
    for (lower, upper, cause) in [
        ("", "../f", "outside"),
        ("", "/a/../../f", "outside"),
        ("", "h=>../f", "outside"),
        ("d/", "d/.wh...", "outside"),
        ("d/l->../..", "d/l/f", "climbs"),
        ("l->l", "l/f", "loops"),
        (&absolute, "l/f=new", "not in the image"),
        (&absolute, "l/.wh.f", "not in the image"),
        (&absolute, "h=>l/f", "not in the image"),
    ] {
        assert_fails!(stacked(&[lower, upper]), Unsafe, cause);
    }
    assert_eq!(contents(&outside), "f=old");
    assert_fails!(stacked(&["f f/x"]), Corrupt, "inside a file");
    assert_fails!(stacked(&["h=>/etc/passwd"]), Corrupt, "hard link");
    assert_fails!(stacked(&["d/ h=>d"]), Corrupt, "hard link");
}

#[test]
fn metadata_is_kept() {
    // CAP_DAC_OVERRIDE and CAP_FOWNER, whose bits spell a newline.
    let capability = [&[1, 0, 0, 2, b'\n'][..], &[0; 15]].concat();
    let (mut tool, mut root) = (file("d/tool", "x"), sketch("./"));
    (tool.0.mode, tool.0.uid, tool.0.gid, root.0.mode) = (0o6711, 3_000_000, 9, 0o700);
    let xattrs = ["security.capability", "user.note", "trusted.overlay.opaque"];
    tool.0.xattrs = xattrs.map(|name| (name.into(), capability.clone())).into();
    let sparse = Content { size: 1 << 30, extents: vec![0..512, 1 << 20..(1 << 20) + 1] };
    let special = [
        item("d/sparse", Kind::File(sparse), b"s"),
        item("d/fifo", Kind::Fifo, &[]),
        item("d/null", Kind::Device, &[]),
        sketch("d/null2=>d/null"),
    ];
    let lower =
        tar([root, sketch("d/"), tool, sketch("d/twin=>d/tool")].into_iter().chain(special));
    let (root, unpacked) = imported(&oci(&[lower, layer("d/implied/f d/.wh.implied2")])).unwrap();

    assert_eq!(unpacked.size_bytes, (1 << 30) + 1);
    assert_eq!(sh(&root, "echo d/*"), "d/fifo d/implied d/sparse d/tool d/twin");
    assert_eq!(sh(&root, "stat -c '%a %u:%g %h %Y' d/twin"), "6711 3000000:9 2 1000");
    assert_eq!(sh(&root, "stat -c %a . d/implied; stat -c %Y d"), "755\n755\n1000");
    assert_eq!(sh(&root, "test -p d/fifo; find d/sparse -size 1G -printf %b").len(), 2);
    let kept = xattrs.map(|name| {
        let mut value = [0; 20];
        let read = rustix::fs::getxattr(root.path().join("d/tool"), name, &mut value);
        read.is_ok() && value == capability[..]
    });
    assert_eq!(kept, [true, true, false]);
}

#[test]
fn a_layer_with_a_digest_needs_no_end_marker() {
    for length in [513, 1024, 1536] {
        let (root, _) = imported(&oci(&[layer("a=1")[..length].into(), Vec::new()])).unwrap();
        assert_eq!(contents(root), "a=1");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_tangle_of_links_is_never_blamed_on_the_host(
        items in prop::collection::vec(
            r"([ab]/){0,2}([ab](/|=x|(->|=>)/?((a|b|\.\.)/){0,2}[ab])|\.wh\.([ab]|\.wh\.\.opq))",
            1..8,
        ),
    ) {
        let (lower, upper) = items.split_at(items.len() / 2);
        let result = stacked(&[&lower.join(" "), &upper.join(" ")]);
        prop_assert!(!matches!(&result, Err(Error::Io(_))), "{result:?}");
        prop_assert!(!result.is_ok_and(|tree| tree.contains(".wh.")));
    }

    #[test]
    fn the_place_of_a_whiteout_in_its_layer_does_not_matter(
        lower in prop::collection::vec("([ab]/){0,2}[xy]=1", 0..6),
        upper in prop::collection::vec("([ab]/){0,2}[xy]=2", 0..4),
        marker in r"([ab]/){0,2}\.wh\.([abxy]|\.wh\.\.opq)",
    ) {
        let (lower, upper) = (lower.join(" "), upper.join(" "));
        let apart = stacked(&[&lower, &marker, &upper]).unwrap();
        prop_assert_eq!(stacked(&[&lower, &format!("{upper} {marker}")]).unwrap(), apart);
    }
}
