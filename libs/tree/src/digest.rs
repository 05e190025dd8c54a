//! One hash for all that [`Archive::compare`] counts, made from the names of chunks and so without
//! reading any file.

use futures::TryStreamExt;

use crate::{Archive, Result, Root, Selection, inode::Body, listing::Extents, wire::Output};

impl Archive {
    /// Two trees of one tenant that have the same digest have no difference. The reverse holds too,
    /// unless one has a hole where the other has zeros.
    pub async fn digest(&self, root: &Root, selection: Selection) -> Result<[u8; 32]> {
        let (mut files, mut hasher) = (self.files(root, selection), blake3::Hasher::new());
        while let Some((path, entry)) = files.try_next().await? {
            let mut head = Vec::new();
            head.bytes(&path).number(entry.mode);
            match &entry.body {
                Body::File(content) => head.raw(b"f").number(content.size),
                Body::Symlink(target) => head.raw(b"l").bytes(target),
                Body::Character(major, minor) => head.raw(b"c").number(*major).number(*minor),
                Body::Block(major, minor) => head.raw(b"b").number(*major).number(*minor),
                Body::Fifo => head.raw(b"p"),
                Body::Socket | Body::Directory(_) => head.raw(b"s"),
            };
            hasher.update(&head);
            let Body::File(content) = &entry.body else { continue };
            let (mut extents, mut at) = (Extents::new(content), 0);
            while let Some(extent) = self.reader.extent_after(&mut extents, at).await? {
                hasher.update(b"+").update(&extent.start.to_le_bytes()).update(&extent.blob.id.0);
                at = extent.end;
            }
            hasher.update(b".");
        }
        Ok(hasher.finalize().into())
    }
}
