use super::*;

fn zstd(data: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(data).and_then(|()| encoder.finish()).unwrap()
}

fn xz(data: &[u8]) -> Vec<u8> {
    liblzma::encode_all(data, 0).unwrap()
}

type Compressor = fn(&[u8]) -> Vec<u8>;
const COMPRESSORS: [Compressor; 3] = [gzip, zstd, xz];

/// As Docker wrote it before version 25. The last layer repeats the first.
fn saved(configs: usize) -> Vec<u8> {
    let layers = [layer("a=1"), layer("a=2 b=2"), layer("a=1")];
    let config = config(&layers);
    let name = format!("{}.json", &Digest::of(&config).to_string()[7..]);
    let image =
        |name| json!({"Config": name, "Layers": ["0/layer.tar", "1/layer.tar", "2/layer.tar"]});
    let manifest = json!([image(&*name), image("other.json")][..configs]);
    tar([
        file("0/layer.tar", &layers[0]),
        file("1/layer.tar", &layers[1]),
        sketch("2/layer.tar->../0/layer.tar"),
        file(&name, config),
        file("manifest.json", manifest.to_string()),
    ])
}

fn replace(data: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = data.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    [&data[..at], new.as_bytes(), &data[at + old.len()..]].concat()
}

#[test]
fn every_format_is_read_in_every_compression() {
    let (root_tar, layers) = (layer("a=1 b=2"), [layer("a=1"), layer("a=2 b=2"), layer("a=1")]);
    let mut store = Store::default();
    let index = store.multi_platform(&layers);
    let nested = store.index(&[index]);
    let digest = Digest::of(&root_tar).to_string();
    let bare = Unpacked { digest, config: Config::default(), size_bytes: 2 };
    let layered = Unpacked {
        digest: Digest::of(&config(&layers)).to_string(),
        config: Config {
            user: "app".into(),
            env: vec!["A=b".into()],
            working_directory: "/w".into(),
            entrypoint: Vec::new(),
            command: vec!["sh".into()],
        },
        size_bytes: 4,
    };
    let twice_tagged = store.archive(&[nested.clone(), nested]);
    for (plain, expected) in [(root_tar, &bare), (saved(1), &layered), (twice_tagged, &layered)] {
        let members = COMPRESSORS.map(|pack| [pack(&plain[..700]), pack(&plain[700..])].concat());
        for archive in members.iter().chain([&plain]) {
            let (root, unpacked) = imported(archive).unwrap();
            assert_eq!((&*contents(root), &unpacked), ("a=1 b=2", expected));
        }
    }
}

#[test]
fn a_root_that_has_an_index_is_still_a_root() {
    for items in [
        r#"index.json={"manifests":[]} manifest.json={"name":"app"}"#,
        "manifest.json=[] repositories=x",
        r#"manifest.json=[{"Config":"c","Layers":[]}]"#,
        r#"blobs/ blobs/x=1 c={} manifest.json=[{"Config":"c","Layers":[]}] oci-layout={} usr/"#,
    ] {
        assert_eq!(contents(imported(&layer(items)).unwrap().0), items);
    }
}

#[test]
fn an_archive_must_hold_one_image_for_this_platform() {
    let mut store = Store::default();
    let [a, b] = ["a", "b"].map(|name| store.image(&[layer(name)]));
    assert_fails!(imported(&store.archive(&[on(&a, "s390x")])), NotFound, "linux/s390x");
    assert_fails!(imported(&store.archive(&[a, b])), Corrupt, "several images");
    assert_fails!(imported(&saved(2)), Corrupt, "several images");
    assert_fails!(imported(&saved(0)), Corrupt, "no image");
    let foreign = r#"c={"architecture":"s390x"} manifest.json=[{"Config":"c","Layers":null}]"#;
    assert_fails!(imported(&layer(foreign)), NotFound, "s390x");
}

#[test]
fn damage_is_found() {
    assert_fails!(imported(b""), Corrupt, "empty");
    assert_fails!(imported(&[b'x'; 2000]), Corrupt, "not a tar");
    assert_fails!(imported(&replace(&saved(1), "A=b", "A=c")), Corrupt, "has the digest");
    assert_fails!(imported(&replace(&saved(1), "2\0\0\0", "3\0\0\0")), Corrupt, "has the digest");
    assert_fails!(imported(&replace(&saved(1), "[{", "{{")), Corrupt, "manifest.json");
    assert_fails!(imported(&replace(&saved(1), "\"1/", "\"7/")), Corrupt, "lacks");

    let mut store = Store::default();
    let image = [store.image(&[layer("a=1")])];
    for digest in store.0.keys() {
        let mut damaged = store.clone();
        // In a gzip header, this is the time, which no checksum covers.
        damaged.0.get_mut(digest).unwrap()[5] ^= 1;
        assert_fails!(imported(&damaged.archive(&image)), Corrupt, digest);
    }
    for (compress, from_end) in COMPRESSORS.into_iter().zip([8, 1, 12]) {
        let mut archive = compress(&layer("etc/a=1"));
        *archive.iter_mut().nth_back(from_end - 1).unwrap() ^= 1;
        assert_fails!(imported(&archive), Corrupt, "damaged");
    }
}

#[test]
fn a_cut_is_found_wherever_it_is() {
    let plain = [layer("etc/a=1 etc/b=2"), saved(1), oci(&[layer("a=1")])];
    for (archive, step) in
        COMPRESSORS.map(|pack| (pack(&plain[0]), 1)).into_iter().chain(plain.map(|tar| (tar, 256)))
    {
        for length in (step..archive.len()).step_by(step) {
            assert_fails!(imported(&archive[..length]), Corrupt, "cut short");
        }
    }
}

#[test]
fn each_limit_holds() {
    let archive = gzip(&oci(&[layer("a/b/c/name=1"), tar([file("zeros", [0; 100_000])])]));
    let within = |tighten: fn(&mut Limits)| {
        let mut limits = Limits::default();
        tighten(&mut limits);
        move |archive: &[u8]| import_within(archive, &limits)
    };
    within(|_| ())(&archive).unwrap();
    assert_fails!(within(|l| l.archive_bytes = 100)(&archive), Limit, "in an archive");
    assert_fails!(within(|l| l.archive_bytes = 4000)(&archive), Limit, "decompressed");
    assert_fails!(within(|l| l.unpacked_bytes = 99_999)(&archive), Limit, "unpacked");
    assert_fails!(within(|l| l.layers = 1)(&archive), Limit, "layers");
    assert_fails!(within(|l| l.path_depth = 3)(&archive), Limit, "levels");
    assert_fails!(within(|l| l.path_bytes = 9)(&archive), Limit, "longer");
    assert_fails!(within(|l| l.json_bytes = 99)(&archive), Limit, "JSON");
    assert_fails!(within(|l| l.config_bytes = 9)(&archive), Limit, "environment");
    assert_fails!(within(|l| l.entries = 3)(&layer("a/b/c/d")), Limit, "entries");
    assert_fails!(within(|l| l.path_depth = 3)(&layer("a/b/c/ l->a/b/c l/d/e")), Limit, "levels");
    let long_name = layer(&"n".repeat(300));
    assert_fails!(within(|l| l.header_bytes = 1024)(&long_name), Limit, "headers");
    assert_fails!(imported(&long_name), Limit, "too long");
    for compress in [zstd, xz] {
        assert_fails!(
            within(|l| l.decompressor_bytes = 4096)(&compress(&saved(1))),
            Limit,
            "memory"
        );
    }
    let hole = item("hole", Kind::File(Content { size: 1 << 50, extents: Vec::new() }), &[]);
    assert_fails!(imported(&tar([hole])), Limit, "unpacked");
}

#[test]
fn a_full_disk_keeps_its_errno() {
    let (spool, root) = (tempdir().unwrap(), tempdir().unwrap());
    let archive = spool.path().join("archive");
    fs::write(&archive, tar([file("large", vec![1; 1 << 20])])).unwrap();
    let result = berth_sys::namespace::with_private_mounts(|| {
        let flags = rustix::mount::MountFlags::empty();
        rustix::mount::mount("tmpfs", root.path(), "tmpfs", flags, c"size=64k")?;
        Ok(import(&archive, root.path(), &Limits::default()))
    });
    let Err(Error::Io(error)) = result.unwrap() else { panic!("it must not fit") };
    assert_eq!(error.raw_os_error(), Some(rustix::io::Errno::NOSPC.raw_os_error()));
}
