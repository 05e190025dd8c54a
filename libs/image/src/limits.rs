use berth_tarball::{Entry, Kind, Rules};

use crate::Error;

/// Bounds on one image. Each is checked before the work that it bounds.
#[derive(Clone, Debug)]
pub struct Limits {
    /// What is spooled: an archive, the tar inside a compressed image archive, or a pull's layers.
    pub archive_bytes: u64,
    /// What all layers expand to: their headers, and each file at its full length.
    pub unpacked_bytes: u64,
    /// Entries in all layers, with the directories that they imply.
    pub entries: u64,
    pub layers: usize,
    /// A name or link target.
    pub path_bytes: usize,
    pub path_depth: usize,
    /// An index, manifest or configuration.
    pub json_bytes: u64,
    /// What is kept of the configuration: user, environment, directory and commands.
    pub config_bytes: usize,
    /// One entry's PAX records, long names and map of holes.
    pub header_bytes: u64,
    /// The window or dictionary that zstd or xz may ask for.
    pub decompressor_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            archive_bytes: 32 << 30,
            unpacked_bytes: 64 << 30,
            entries: 4_000_000,
            layers: 256,
            path_bytes: 4095,
            path_depth: 256,
            json_bytes: 8 << 20,
            config_bytes: 512 << 10,
            header_bytes: 4 << 20,
            decompressor_bytes: 256 << 20,
        }
    }
}

impl Limits {
    pub(crate) fn rules(&self) -> Rules {
        let Self { path_bytes, path_depth, header_bytes, .. } = *self;
        Rules { path_bytes, path_depth, header_bytes, strip_root: true, open_ended: false }
    }
}

pub fn check<T: PartialOrd + std::fmt::Display>(
    used: T,
    limit: T,
    what: &str,
) -> Result<(), Error> {
    if used > limit {
        return Err(Error::Limit(format!("the image is past the limit of {limit} {what}")));
    }
    Ok(())
}

/// What an image has used so far.
pub struct Meter<'a> {
    pub limits: &'a Limits,
    pub file_bytes: u64,
    header_bytes: u64,
    entries: u64,
    /// Where the last entry's content ends in the current tar.
    end: u64,
}

impl<'a> Meter<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, file_bytes: 0, header_bytes: 0, entries: 0, end: 0 }
    }

    pub fn start_tar(&mut self) {
        self.end = 0;
    }

    /// Counts an entry whose content starts at `position`, before any of that is read.
    pub fn charge(&mut self, entry: &Entry, position: u64) -> Result<(), Error> {
        self.header_bytes += position - self.end;
        self.end = position;
        if let Kind::File(content) = &entry.kind {
            self.file_bytes = self.file_bytes.saturating_add(content.size);
            self.end += content.stored_bytes();
        }
        let bytes = self.file_bytes.saturating_add(self.header_bytes);
        check(bytes, self.limits.unpacked_bytes, "bytes unpacked")?;
        self.count_entry()
    }

    pub fn count_entry(&mut self) -> Result<(), Error> {
        self.entries += 1;
        check(self.entries, self.limits.entries, "entries")
    }
}
