//! Trees that no upload would write, made by someone who has the tenant's key.

use super::*;
use crate::{
    Error,
    blob::{self, Ref},
    inode::{Body, Chunk, Chunks, Content, Inode, Meta},
    node::{Item, NAME_PAGES, NAMES, NamePage, Node, TOP},
    pack::Builder,
    wire::Time,
};

fn store(world: &World, class: Class, content: &[u8]) -> Ref {
    let reader = world.archive().reader;
    let blob = Ref { id: reader.secrets.id(class, content), pack: PackId(Uuid::now_v7()) };
    let mut builder = Builder::new(blob.pack, class);
    builder.add(blob.id, &blob::compress(content).unwrap());
    let object = builder.seal(&reader.secrets);
    world.run(reader.store.put(&reader.layout.pack(blob.pack), object)).unwrap();
    blob
}

fn item(name: &[u8], link: &[u8], body: Body) -> Item {
    let modified = Time { seconds: i64::MIN, nanos: 999_999_999 };
    let meta = Meta { mode: 0o755, uid: 0, gid: 0, modified, xattrs: Vec::new() };
    Item { name: name.into(), inode: Inode { meta, link: link.into(), body } }
}

fn names(items: &[Item]) -> Vec<u8> {
    let mut node = vec![NAMES];
    items.iter().for_each(|item| item.encode(&mut node));
    node
}

fn restore(world: &World, node: &[u8]) -> Result<PathBuf> {
    let mut top = vec![TOP];
    item(b"", b"", Body::Directory(Some(store(world, Class::Node, node)))).inode.encode(&mut top);
    let (root, to) = (Root(store(world, Class::Node, &top)), world.directory());
    world.run(world.archive().lookup(&root, b"")).unwrap();
    world.try_restore(&root, &to, None).map(|_| to)
}

#[test]
fn names_that_could_lead_elsewhere_are_refused() {
    let world = World::new();
    let fifo = |name: &[u8]| item(name, b"", Body::Fifo);
    assert!(restore(&world, &names(&[fifo(b"a"), fifo(b"b")])).unwrap().join("b").exists());
    let mut nodes: Vec<_> = [&b""[..], b".", b"..", b"../x", b"a/b", b"a\0", &[b'x'; 256]]
        .map(|name| names(&[fifo(name)]))
        .into();
    nodes.extend([&b"../a"[..], b"/a", b"a//b"].map(|to| names(&[item(b"b", to, Body::Fifo)])));
    nodes.extend([names(&[fifo(b"a"), fifo(b"a")]), names(&[fifo(b"b"), fifo(b"a")]), names(&[])]);
    let mut overlapping = vec![NAME_PAGES];
    for last in [b"b", b"c"] {
        let node = store(&world, Class::Node, &names(&[fifo(b"a"), fifo(last)]));
        NamePage { last: last.into(), digest: [0; 16], node }.encode(&mut overlapping);
    }
    nodes.push(overlapping);
    for node in nodes {
        assert!(matches!(restore(&world, &node), Err(Error::Damaged(_))), "{node:?}");
    }
}

#[test]
fn a_hard_link_cannot_reach_through_a_symlink() {
    let world = World::new();
    let outside = world.tree(&[("secret", b"x")]);
    let symlink = item(b"a", b"", Body::Symlink(outside.as_os_str().as_bytes().into()));
    restore(&world, &names(&[symlink, item(b"b", b"a/secret", Body::Fifo)])).unwrap_err();
    assert_eq!(fs::metadata(outside.join("secret")).unwrap().nlink(), 1);
}

#[test]
fn chunks_must_fit_their_file() {
    let world = World::new();
    let blob = store(&world, Class::Data, b"four");
    let file = |size, gap, length| {
        let chunks = Chunks::Inline(vec![Chunk { gap, length, blob }]);
        restore(&world, &names(&[item(b"f", b"", Body::File(Content { size, chunks }))]))
    };
    assert_eq!(fs::read(file(6, 1, 4).unwrap().join("f")).unwrap(), b"\0four\0");
    for (size, gap, length) in [(3, 0, 4), (9, 0, 5), (9, 0, 3), (9, u64::MAX, 4), (1 << 63, 0, 4)]
    {
        assert!(matches!(file(size, gap, length), Err(Error::Damaged(_))), "{size} {gap} {length}");
    }
}

#[test]
fn no_bytes_make_the_decoder_panic() {
    let node =
        names(&[item(b"a", b"a", Body::Block(1, 2)), item(b"b", b"", Body::Symlink(vec![1]))]);
    Node::decode(&node).unwrap();
    for at in 0..node.len() {
        _ = Node::decode(&node[..at]);
        for byte in 0..=255 {
            _ = Node::decode(&[&node[..at], &[byte], &node[at + 1..]].concat());
            _ = Node::decode(&[&node[..at], &[byte; 12], &node[at..]].concat());
        }
    }
    assert!(Root::from_bytes(&[1; 49]).is_ok());
    for bytes in [&[][..], &[1; 48], &[1; 50], &[2; 49]] {
        assert!(Root::from_bytes(bytes).is_err());
    }
}
