//! Writes entries as GNU tar, with PAX records for what that cannot say.
//!
//! Only [`Writer::finish`] writes the end marker, so an archive that failed midway never passes
//! for a whole one.

use std::{
    io::{self, Read, Write},
    ops::Range,
    os::unix::ffi::OsStrExt,
};

use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::{BLOCK, Content, Entry, Kind, padding, pax};

pub struct Writer<W> {
    out: W,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out }
    }

    /// Writes `entry` just as it is. For a file, `read` gives the bytes of each extent in turn:
    /// any too many are left, and any too few become zeros, since the size has gone before them.
    pub fn append<R: Read>(
        &mut self,
        entry: &Entry,
        mut read: impl FnMut(Range<u64>) -> io::Result<R>,
    ) -> io::Result<()> {
        let mut header = self.describe(entry)?;
        let Kind::File(content) = &entry.kind else { return self.header(&mut header) };
        header.set_size(content.stored_bytes());
        if content.stored_bytes() < content.size {
            self.sparse_header(header, content)?;
        } else {
            self.header(&mut header)?;
        }
        for extent in &content.extents {
            let length = extent.end - extent.start;
            let copied = io::copy(&mut read(extent.clone())?.take(length), &mut self.out)?;
            io::copy(&mut io::repeat(0).take(length - copied), &mut self.out)?;
        }
        self.out.write_all(&[0; BLOCK][..padding(content.stored_bytes())])
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_all(&[0; 2 * BLOCK])?;
        self.out.flush()?;
        Ok(self.out)
    }

    /// Makes the entry's header, and writes the extensions that go before it.
    fn describe(&mut self, entry: &Entry) -> io::Result<Header> {
        let mut records = pax::Records::default();
        if entry.mtime.tv_nsec != 0 || entry.mtime.tv_sec < 0 {
            records.push("mtime", pax::format_time(entry.mtime));
        }
        for (name, value) in &entry.xattrs {
            records.push_xattr(name, value);
        }
        self.extension(EntryType::XHeader, &records.encode())?;

        let mut name = entry.path.as_os_str().as_bytes().to_vec();
        let (kind, link) = match &entry.kind {
            Kind::Directory => {
                name.push(b'/');
                (EntryType::Directory, &[][..])
            }
            Kind::File(_) => (EntryType::Regular, &[][..]),
            Kind::Symlink(target) => (EntryType::Symlink, target.as_os_str().as_bytes()),
            Kind::HardLink(target) => (EntryType::Link, target.as_os_str().as_bytes()),
            Kind::Fifo => (EntryType::Fifo, &[][..]),
            Kind::Device => (EntryType::Char, &[][..]),
        };
        let mut header = blank(kind);
        header.set_mode(entry.mode);
        header.set_uid(entry.uid.into());
        header.set_gid(entry.gid.into());
        header.set_mtime(entry.mtime.tv_sec.try_into().unwrap_or(0));
        header.as_old_mut().name = self.text(EntryType::GNULongName, &name)?;
        header.as_old_mut().linkname = self.text(EntryType::GNULongLink, link)?;
        Ok(header)
    }

    /// As much of `text` as fits a header. If that is not all, the whole goes first as `long`.
    fn text(&mut self, long: EntryType, text: &[u8]) -> io::Result<[u8; 100]> {
        if text.len() > 100 {
            self.extension(long, &[text, b"\0"].concat())?;
        }
        Ok(std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)))
    }

    fn extension(&mut self, kind: EntryType, data: &[u8]) -> io::Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        let mut header = blank(kind);
        header.set_path(if kind == EntryType::XHeader { "@PaxHeader" } else { "@LongLink" })?;
        header.set_size(data.len() as u64);
        self.header(&mut header)?;
        self.out.write_all(data)?;
        self.out.write_all(&[0; BLOCK][..padding(data.len() as u64)])
    }

    fn sparse_header(&mut self, mut header: Header, content: &Content) -> io::Result<()> {
        // GNU tar takes the file's length from a last, empty extent.
        let end = content.size..content.size;
        let mut extents = content.extents.iter().chain([&end]).peekable();
        let mut fill = |slots: &mut [GnuSparseHeader]| {
            for (slot, extent) in slots.iter_mut().zip(&mut extents) {
                slot.set_offset(extent.start);
                slot.set_length(extent.end - extent.start);
            }
            extents.peek().is_some()
        };
        header.set_entry_type(EntryType::GNUSparse);
        let gnu = header.as_gnu_mut().expect("it was made as a GNU header");
        let mut extended = fill(&mut gnu.sparse);
        gnu.set_is_extended(extended);
        gnu.set_real_size(content.size);
        self.header(&mut header)?;
        while extended {
            let mut more = GnuExtSparseHeader::new();
            extended = fill(more.sparse_mut());
            more.set_is_extended(extended);
            self.out.write_all(more.as_bytes())?;
        }
        Ok(())
    }

    fn header(&mut self, header: &mut Header) -> io::Result<()> {
        header.set_cksum();
        self.out.write_all(header.as_bytes())
    }
}

fn blank(kind: EntryType) -> Header {
    let mut header =
        if kind == EntryType::XHeader { Header::new_ustar() } else { Header::new_gnu() };
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(0);
    header
}
