//! Taking a request apart. One that is too short, or has what no kernel sends, gives EINVAL.

use bytes::Buf;
use rustix::{
    fs::{Gid, Mode, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, Uid},
    io::Errno,
};

use crate::{
    Outcome,
    share::{Changes, Owner},
};

const NAME_BYTES: usize = 255;

/// What is left of a request.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn u32(&mut self) -> Outcome<u32> {
        self.0.try_get_u32_le().or(Err(Errno::INVAL))
    }

    pub fn u64(&mut self) -> Outcome<u64> {
        self.0.try_get_u64_le().or(Err(Errno::INVAL))
    }

    pub fn size(&mut self, most: usize) -> Outcome<usize> {
        Some(self.u32()? as usize).filter(|&size| size <= most).ok_or(Errno::INVAL)
    }

    pub fn take(&mut self, bytes: usize) -> Outcome<&'a [u8]> {
        self.0.split_off(..bytes).ok_or(Errno::INVAL)
    }

    pub fn skip(&mut self, bytes: usize) -> Outcome<&mut Self> {
        self.take(bytes).map(|_| self)
    }

    /// Up to the next NUL.
    pub fn text(&mut self) -> Outcome<&'a [u8]> {
        let text = self.take(self.0.iter().position(|&byte| byte == 0).ok_or(Errno::INVAL)?)?;
        self.skip(1).map(|_| text)
    }

    /// One step down from a directory.
    pub fn name(&mut self) -> Outcome<&'a [u8]> {
        match self.text()? {
            b"" | b"." | b".." => Err(Errno::INVAL),
            name if name.contains(&b'/') => Err(Errno::INVAL),
            name if name.len() > NAME_BYTES => Err(Errno::NAMETOOLONG),
            name => Ok(name),
        }
    }

    /// The opcode, the request's number, its node, and who asks.
    pub fn header(&mut self) -> Outcome<(u32, u64, u64, Owner)> {
        let (opcode, unique, node) = (self.skip(4)?.u32()?, self.u64()?, self.u64()?);
        Ok((opcode, unique, node, self.owner()?))
    }

    pub fn changes(&mut self) -> Outcome<Changes> {
        let valid = self.u32()?;
        let has = |bit: u32| valid & (1 << bit) != 0;
        let (handle, size) = (self.skip(4)?.u64()?, self.u64()?);
        let seconds = [self.skip(8)?.u64()?, self.u64()?];
        let nanoseconds = [self.skip(8)?.u32()?, self.u32()?];
        let (mode, Owner { user, group }) = (self.skip(4)?.u32()?, self.skip(4)?.owner()?);
        let time = |which: usize, set, now| Timespec {
            tv_sec: seconds[which].cast_signed(),
            tv_nsec: match (has(set), has(now)) {
                (_, true) => UTIME_NOW,
                (true, _) => nanoseconds[which].into(),
                _ => UTIME_OMIT,
            },
        };
        let times = Timestamps { last_access: time(0, 4, 7), last_modification: time(1, 5, 8) };
        Ok(Changes {
            mode: has(0).then(|| Mode::from_raw_mode(mode)),
            user: has(1).then_some(user),
            group: has(2).then_some(group),
            size: has(3).then_some(size),
            times: (has(4) || has(5)).then_some(times),
            handle: has(6).then_some(handle),
            drops_ids: has(11),
        })
    }

    /// The last number means "no change" to the kernel, so it is taken for the one before.
    fn owner(&mut self) -> Outcome<Owner> {
        let [user, group] = [self.u32()?, self.u32()?].map(|id| id.min(u32::MAX - 1));
        Ok(Owner { user: Uid::from_raw(user), group: Gid::from_raw(group) })
    }
}
