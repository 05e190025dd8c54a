//! Extended headers: records of the form `LENGTH KEY=VALUE\n`.
//!
//! The `tar` crate splits them at newlines, which loses a binary value that holds one, as some
//! file capabilities do. So they are parsed here, by their lengths.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    str::FromStr,
};

use rustix::fs::Timespec;

const XATTR: &[u8] = b"SCHILY.xattr.";
const NANOS: i128 = 1_000_000_000;

#[derive(Default)]
pub struct Records(Vec<(Vec<u8>, Vec<u8>)>);

impl Records {
    /// Adds the records in `data`, or gives nothing if it is malformed.
    pub fn parse(&mut self, mut data: &[u8]) -> Option<()> {
        while data.first().is_some_and(|&byte| byte != 0) {
            let (record, rest) = data.split_at_checked(number(split(data, b' ')?.0)?)?;
            let (key, value) = split(split(record, b' ')?.1.strip_suffix(b"\n")?, b'=')?;
            self.push(key, value);
            data = rest;
        }
        Some(())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut data = Vec::new();
        for (key, value) in &self.0 {
            // The length counts its own digits.
            let digits = |length: usize| length.ilog10() as usize + 1;
            let rest = key.len() + value.len() + 3;
            let length = format!("{} ", rest + digits(rest + digits(rest)));
            data.extend([length.as_bytes(), key, b"=", value, b"\n"].concat());
        }
        data
    }

    pub fn push(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        self.0.push((key.into(), value.into()));
    }

    /// The last value of `key`. An empty one takes back those before it.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        let (_, value) = self.0.iter().rfind(|record| record.0 == key.as_bytes())?;
        (!value.is_empty()).then_some(value)
    }

    /// Every value of any of `keys`, in order.
    pub fn all(&self, keys: &[&str]) -> impl Iterator<Item = &[u8]> {
        let wanted = |key: &[u8]| keys.iter().any(|wanted| wanted.as_bytes() == key);
        self.0.iter().filter(move |(key, _)| wanted(key)).map(|(_, value)| &value[..])
    }

    /// A key cannot hold `=`, so it is escaped as GNU tar does.
    pub fn push_xattr(&mut self, name: &OsStr, value: &[u8]) {
        let name = replace(&replace(name.as_bytes(), b"%", b"%25"), b"=", b"%3D");
        self.push([XATTR, &name].concat(), value);
    }

    pub fn xattrs(&self) -> Vec<(OsString, Vec<u8>)> {
        let xattr = |(key, value): &(Vec<u8>, Vec<u8>)| {
            let name = replace(&replace(key.strip_prefix(XATTR)?, b"%3D", b"="), b"%25", b"%");
            Some((OsString::from_vec(name), value.clone()))
        };
        self.0.iter().filter_map(xattr).collect()
    }
}

pub fn number<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub fn parse_time(text: &[u8]) -> Option<Timespec> {
    let (seconds, fraction) = split(text, b'.').unwrap_or((text, b""));
    let fraction = fraction.iter().chain(&[b'0'; 9]).take(9);
    let nanos: i128 = number(&seconds.iter().chain(fraction).copied().collect::<Vec<_>>())?;
    let tv_sec = nanos.div_euclid(NANOS).try_into().ok()?;
    Some(Timespec { tv_sec, tv_nsec: nanos.rem_euclid(NANOS) as _ })
}

pub fn format_time(time: Timespec) -> String {
    let nanos = i128::from(time.tv_sec) * NANOS + i128::from(time.tv_nsec);
    let sign = if nanos < 0 { "-" } else { "" };
    format!("{sign}{}.{:09}", nanos.abs() / NANOS, nanos.abs() % NANOS)
}

fn split(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}

fn replace(mut bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::new();
    while !bytes.is_empty() {
        let (put, used) = if bytes.starts_with(old) { (new, old.len()) } else { (&bytes[..1], 1) };
        replaced.extend(put);
        bytes = &bytes[used..];
    }
    replaced
}
