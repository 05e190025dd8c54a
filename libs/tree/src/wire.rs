//! The numbers and strings that nodes and records are made of.

use std::time::{Duration, SystemTime};

pub trait Output {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self;

    /// LEB128.
    fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        let mut number = number.into();
        while number >= 0x80 {
            self.raw(&[number as u8 | 0x80]);
            number >>= 7;
        }
        self.raw(&[number as u8])
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).raw(bytes)
    }

    fn time(&mut self, time: Time) -> &mut Self {
        self.number(((time.seconds << 1) ^ (time.seconds >> 63)) as u64).number(time.nanos)
    }
}

impl Output for Vec<u8> {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

/// Every method gives `None` for input that is cut short or out of range.
pub struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    /// Runs `read`, which must use up all of `bytes`.
    pub fn whole<T>(bytes: &'a [u8], read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut input = Self(bytes);
        read(&mut input).filter(|_| input.0.is_empty())
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            if shift == 63 && byte > 1 {
                return None;
            }
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return number.try_into().ok();
            }
            shift += 7;
        }
    }

    pub fn bytes(&mut self) -> Option<Vec<u8>> {
        let length: usize = self.number()?;
        self.0.split_off(..length).map(<[u8]>::to_vec)
    }

    pub fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?).ok()
    }

    pub fn time(&mut self) -> Option<Time> {
        let zigzag: u64 = self.number()?;
        let nanos = self.number().filter(|nanos| *nanos < 1_000_000_000)?;
        Some(Time { seconds: (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64), nanos })
    }

    /// A count, and that many items.
    pub fn counted<T>(&mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number::<u32>()?).map(|_| read(self)).collect()
    }

    /// One item or more, up to the end.
    pub fn repeated<T>(&mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![read(self)?];
        while !self.0.is_empty() {
            items.push(read(self)?);
        }
        Some(items)
    }
}

/// Since 1970. The nanoseconds count forward, also from a negative second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        // On Linux a `SystemTime` has the same two fields, so none of this overflows.
        let whole = Duration::from_secs(time.seconds.unsigned_abs());
        let second =
            if time.seconds < 0 { Self::UNIX_EPOCH - whole } else { Self::UNIX_EPOCH + whole };
        second + Duration::from_nanos(time.nanos.into())
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        const SECOND: i128 = 1_000_000_000;
        let nanos = match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        Self { seconds: nanos.div_euclid(SECOND) as i64, nanos: nanos.rem_euclid(SECOND) as u32 }
    }
}
