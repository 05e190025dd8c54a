//! Reads the entries of an untrusted tar: v7, ustar, GNU and PAX, with every sparse format.
//!
//! No name that comes out climbs above the root, memory is bounded by [`Rules`], and a hole costs
//! nothing however long. The `tar` crate's own reader promises none of these and takes a cut
//! stream for a whole one, so only its header layouts are used.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use rustix::fs::Timespec;
use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::{BLOCK, BUFFER_BYTES, Content, Entry, Error, Kind, normalize, padding, pax, quote};

/// What a [`Reader`] accepts.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The longest name or link target.
    pub path_bytes: usize,
    /// The most parts in a name.
    pub path_depth: usize,
    /// All that describes one entry: PAX records, long names and the map of its holes. Also
    /// the padding after the end marker.
    pub header_bytes: u64,
    /// Whether a leading `/` is dropped. Otherwise it is refused.
    pub strip_root: bool,
    /// Whether the end marker may be missing, for a stream that a digest shows to be whole.
    pub open_ended: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            path_bytes: 4095,
            path_depth: 1024,
            header_bytes: 4 << 20,
            strip_root: false,
            open_ended: false,
        }
    }
}

pub struct Reader<R> {
    input: BufReader<R>,
    rules: Rules,
    position: u64,
    /// Where the current entry's headers start, and where its content ends.
    start: u64,
    end: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R, rules: Rules) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        Self { input, rules, position: 0, start: 0, end: 0 }
    }

    /// Bytes read so far. Just after [`Self::next_entry`], this is where the content starts.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Skips what is left of the current entry. At the end marker it reads the input to its end,
    /// so that a checksum or an error that comes last is seen.
    pub fn next_entry(&mut self) -> Result<Option<Entry>, Error> {
        self.feed(self.end - self.position, |_| Ok(()))?;
        if self.rules.open_ended && self.at_end()? {
            return Ok(None);
        }
        self.feed(padding(self.position) as u64, |_| Ok(()))?;
        self.start = self.position;
        let mut records = pax::Records::default();
        while let Some(header) = self.header()? {
            let flag = header.entry_type().as_byte();
            if !b"xgLKV".contains(&flag) {
                return self.entry(&header, &records).map(Some);
            }
            let size = field(&header.as_old().size).ok_or_else(|| self.bad("size"))?;
            let data = self.metadata(size)?;
            let text = data.split(|&byte| byte == 0).next().unwrap_or_default();
            match flag {
                b'x' => records.parse(&data).ok_or_else(|| self.bad("PAX header"))?,
                b'L' => records.push("path", text),
                b'K' => records.push("linkpath", text),
                // Global headers and volume labels describe no file.
                _ => {}
            }
        }
        let limit = self.rules.header_bytes;
        let mut trailer = self.input.by_ref().take(limit.saturating_add(1));
        if io::copy(&mut trailer, &mut io::sink()).map_err(Error::input)? > limit {
            return Err(Error::Limit(format!("more than {limit} bytes follow the archive's end")));
        }
        Ok(None)
    }

    /// Writes the current entry's content to the empty `file`, which errors call `path`.
    pub fn extract(&mut self, content: &Content, file: &File, path: &Path) -> Result<(), Error> {
        let failed = |error| Error::io(path, error);
        for extent in &content.extents {
            let mut offset = extent.start;
            self.feed(extent.end - extent.start, |bytes| {
                file.write_all_at(bytes, offset).map_err(failed)?;
                offset += bytes.len() as u64;
                Ok(())
            })?;
        }
        if content.stored_bytes() < content.size {
            file.set_len(content.size).map_err(failed)?;
        }
        Ok(())
    }

    fn header(&mut self) -> Result<Option<Header>, Error> {
        let first = self.position == 0;
        let not_tar = || Error::Corrupt("this is not a tar archive".into());
        if self.rules.open_ended && self.at_end()? {
            return Ok(None);
        }
        if first && self.at_end()? {
            return Err(Error::Corrupt("the archive is empty".into()));
        }
        let block = self.metadata(BLOCK as u64).map_err(|error| match error {
            Error::Corrupt(_) if first => {
                Error::Corrupt("this is not a tar archive, or it is cut short".into())
            }
            error => error,
        })?;
        if block == [0; BLOCK] {
            let ended = (self.rules.open_ended && self.at_end()?)
                || self.metadata(BLOCK as u64)? == [0; BLOCK];
            return match ended {
                true => Ok(None),
                false => Err(if first { not_tar() } else { self.bad("header") }),
            };
        }
        let header = Header::from_byte_slice(&block);
        let summed = || block[..148].iter().chain(&[b' '; 8]).chain(&block[156..]);
        // Some old writers summed signed bytes.
        let sums: [i64; 2] = [
            summed().map(|&byte| i64::from(byte)).sum(),
            summed().map(|&byte| i64::from(byte.cast_signed())).sum(),
        ];
        match header.cksum() {
            Ok(sum) if sums.contains(&sum.into()) => Ok(Some(header.clone())),
            _ => Err(if first { not_tar() } else { self.bad("header checksum") }),
        }
    }

    fn entry(&mut self, header: &Header, records: &pax::Records) -> Result<Entry, Error> {
        let old = header.as_old();
        let number = |key, bytes| records.get(key).map_or_else(|| field(bytes), pax::number::<u64>);
        // To the kernel, the last id means "leave it as it is".
        let id = |key, bytes| u32::try_from(number(key, bytes)?).ok().filter(|&id| id != u32::MAX);
        let (name, link) = (header.path_bytes(), header.link_name_bytes().unwrap_or_default());
        let name = records.get("GNU.sparse.name").or(records.get("path")).unwrap_or(&name);
        let link = records.get("linkpath").unwrap_or(&link);
        let path = self.name(name)?;
        self.end = self.position;
        let kind = match header.entry_type().as_byte() {
            b'1' => Kind::HardLink(self.name(link)?),
            b'2' => Kind::Symlink(self.text(link)?.into()),
            b'3' | b'4' => Kind::Device,
            b'5' => Kind::Directory,
            b'6' => Kind::Fifo,
            b'0' | b'7' | b'S' => {
                let size = number("size", &old.size).ok_or_else(|| self.bad("size"))?;
                let content = self.content(header, records, size)?;
                // Before directories had a type, a slash marked them.
                if size == 0 && name.ends_with(b"/") {
                    Kind::Directory
                } else {
                    Kind::File(content)
                }
            }
            _ => return Err(self.bad("type")),
        };
        if path.as_os_str().is_empty() && kind != Kind::Directory {
            return Err(self.bad("name"));
        }
        let seconds = || Some(Timespec { tv_sec: field(&old.mtime)?, tv_nsec: 0 });
        let mtime = records.get("mtime").map_or_else(seconds, pax::parse_time);
        Ok(Entry {
            path,
            kind,
            mode: field::<u32>(&old.mode).ok_or_else(|| self.bad("mode"))? & 0o7777,
            uid: id("uid", &old.uid).ok_or_else(|| self.bad("owner"))?,
            gid: id("gid", &old.gid).ok_or_else(|| self.bad("group"))?,
            mtime: mtime.ok_or_else(|| self.bad("time"))?,
            xattrs: records.xattrs(),
        })
    }

    fn content(&mut self, head: &Header, pax: &pax::Records, size: u64) -> Result<Content, Error> {
        let real_size = pax.get("GNU.sparse.realsize").or(pax.get("GNU.sparse.size"));
        let mut start = self.position;
        let (real_size, map) = match (head.as_gnu(), real_size) {
            (Some(gnu), _) if head.entry_type().is_gnu_sparse() => {
                let map = self.gnu_map(gnu)?;
                start = self.position;
                (gnu.real_size().ok(), map)
            }
            (_, Some(real_size)) => (pax::number(real_size), self.pax_map(pax)?),
            _ => (Some(size), Some(vec![0, size])),
        };
        self.end = start.checked_add(size).ok_or_else(|| self.bad("size"))?;
        let content = real_size.zip(map).and_then(|(size, map)| lay_out(size, &map));
        content
            .filter(|content| self.end.checked_sub(self.position) == Some(content.stored_bytes()))
            .ok_or_else(|| self.bad("size or map of holes"))
    }

    /// Offsets and lengths in turn, from the header and the blocks that continue it.
    fn gnu_map(&mut self, gnu: &tar::GnuHeader) -> Result<Option<Vec<u64>>, Error> {
        let numbers = |slots: &[GnuSparseHeader]| {
            let used = slots.iter().filter(|slot| !slot.is_empty());
            used.flat_map(|slot| [slot.offset().ok(), slot.length().ok()]).collect::<Vec<_>>()
        };
        let (mut map, mut extended) = (numbers(&gnu.sparse), gnu.is_extended());
        while extended {
            let mut more = GnuExtSparseHeader::new();
            more.as_mut_bytes().copy_from_slice(&self.metadata(BLOCK as u64)?);
            map.extend(numbers(more.sparse()));
            extended = more.is_extended();
        }
        Ok(map.into_iter().collect())
    }

    /// The same from PAX formats 0.0 and 0.1, which use records, and 1.0, which puts a count and
    /// then the numbers on lines before the content.
    fn pax_map(&mut self, records: &pax::Records) -> Result<Option<Vec<u64>>, Error> {
        if records.get("GNU.sparse.major") != Some(b"1") {
            let lists =
                records.all(&["GNU.sparse.map", "GNU.sparse.offset", "GNU.sparse.numbytes"]);
            let numbers = lists.flat_map(|list| list.split(|&byte| byte == b','));
            return Ok(numbers.map(pax::number).collect());
        }
        let mut text = self.metadata(BLOCK as u64)?;
        let end = text.iter().position(|&byte| byte == b'\n');
        let Some(count) = end.and_then(|end| pax::number::<usize>(&text[..end])) else {
            return Ok(None);
        };
        let lines_in = |block: &[u8]| block.iter().filter(|&&byte| byte == b'\n').count();
        let mut lines = lines_in(&text);
        while lines <= count.saturating_mul(2) {
            let block = self.metadata(BLOCK as u64)?;
            lines += lines_in(&block);
            text.extend(block);
        }
        Ok(text.split(|&byte| byte == b'\n').skip(1).take(count * 2).map(pax::number).collect())
    }

    fn name(&self, bytes: &[u8]) -> Result<PathBuf, Error> {
        let name = self.text(bytes)?;
        let inside = normalize(name).filter(|_| self.rules.strip_root || name.is_relative());
        let path = inside.ok_or_else(|| {
            Error::Unsafe(format!("{} points outside the archive's root", quote(name)))
        })?;
        let limit = self.rules.path_depth;
        if path.iter().count() > limit {
            return Err(Error::Limit(format!("{} is more than {limit} levels deep", quote(name))));
        }
        Ok(path)
    }

    fn text<'a>(&self, bytes: &'a [u8]) -> Result<&'a Path, Error> {
        let (path, limit) = (Path::new(OsStr::from_bytes(bytes)), self.rules.path_bytes);
        if bytes.is_empty() || bytes.contains(&0) {
            Err(self.bad("name or link"))
        } else if bytes.len() > limit {
            Err(Error::Limit(format!("{} is longer than {limit} bytes", quote(path))))
        } else {
            Ok(path)
        }
    }

    /// Reads `size` bytes that count towards the current entry's headers, and their padding.
    fn metadata(&mut self, size: u64) -> Result<Vec<u8>, Error> {
        let limit = self.rules.header_bytes;
        if size.saturating_add(self.position - self.start) > limit {
            return Err(Error::Limit(format!("an entry has more than {limit} bytes of headers")));
        }
        let mut data = Vec::new();
        self.feed(size + padding(size) as u64, |bytes| {
            data.extend(bytes);
            Ok(())
        })?;
        data.truncate(size as usize);
        Ok(data)
    }

    /// Hands exactly `left` bytes to `sink`.
    fn feed(
        &mut self,
        mut left: u64,
        mut sink: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while left > 0 {
            if self.at_end()? {
                return Err(Error::cut());
            }
            let length = left.min(self.input.buffer().len() as u64);
            sink(&self.input.buffer()[..length as usize])?;
            self.input.consume(length as usize);
            self.position += length;
            left -= length;
        }
        Ok(())
    }

    fn at_end(&mut self) -> Result<bool, Error> {
        loop {
            match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                filled => return filled.map(<[u8]>::is_empty).map_err(Error::input),
            }
        }
    }

    fn bad(&self, what: &str) -> Error {
        Error::Corrupt(format!("the entry at byte {} of the archive has a bad {what}", self.start))
    }
}

/// A number in a header: blank, octal, or GNU's base 256, which may be negative.
fn field<T: TryFrom<i128>>(bytes: &[u8]) -> Option<T> {
    let value = if bytes[0] & 0x80 != 0 {
        let top = i128::from((bytes[0] << 1).cast_signed() >> 1);
        bytes[1..].iter().fold(top, |value, &byte| value << 8 | i128::from(byte))
    } else {
        match str::from_utf8(bytes.split(|&byte| byte == 0).next()?).ok()?.trim() {
            "" => 0,
            octal => i128::from_str_radix(octal, 8).ok()?,
        }
    };
    value.try_into().ok()
}

/// Checks a map of offsets and lengths against the file's size.
fn lay_out(size: u64, map: &[u64]) -> Option<Content> {
    let (pairs, []) = map.as_chunks() else { return None };
    let extent = |&[offset, length]: &[u64; 2]| Some(offset..offset.checked_add(length)?);
    let extents = pairs.iter().map(extent).collect::<Option<Vec<_>>>()?;
    let edges = extents.iter().flat_map(|extent| [extent.start, extent.end]);
    edges.chain([size, i64::MAX as u64]).is_sorted().then_some(Content { size, extents })
}
