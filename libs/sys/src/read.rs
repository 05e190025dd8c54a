//! Reading for a FUSE reply, where a short one means the end of the file.

use std::os::fd::AsFd;

use rustix::io;

/// Adds to `data` the `size` bytes at `offset`, or as many as there are before the end.
pub fn append_at(file: impl AsFd, offset: u64, size: usize, data: &mut Vec<u8>) -> io::Result<()> {
    let (start, mut filled) = (data.len(), 0);
    data.resize(start + size, 0);
    while filled < size {
        let at = offset.saturating_add(filled as u64);
        match io::pread(&file, &mut data[start + filled..], at)? {
            0 => break,
            count => filled += count,
        }
    }
    data.truncate(start + filled);
    Ok(())
}
