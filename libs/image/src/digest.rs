use std::{
    fmt,
    io::{self, Read},
};

use berth_tarball::quote;
use serde::Deserialize;
use sha2::{Digest as _, Sha256, Sha512};

use crate::Error;

/// `sha256:` or `sha512:` and lowercase hex of the right length, so it is safe in a path or URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish()
    }

    pub fn hasher(&self) -> Hasher {
        if self.0.starts_with("sha512") { Hasher::Sha512(Sha512::new()) } else { Hasher::default() }
    }

    pub fn verify(&self, found: &Self) -> Result<(), Error> {
        if self != found {
            return Err(Error::Corrupt(format!("the data named {self} has the digest {found}")));
        }
        Ok(())
    }

    pub fn verify_bytes(&self, bytes: &[u8]) -> Result<(), Error> {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        self.verify(&hasher.finish())
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_hex = |hex: &str| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        match text.split_once(':').map(|(algorithm, hex)| (algorithm, hex.len(), is_hex(hex))) {
            Some(("sha256", 64, true) | ("sha512", 128, true)) => Ok(Self(text)),
            _ => Err(format!("{} is not a SHA-256 or SHA-512 digest", quote(text))),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl Default for Hasher {
    fn default() -> Self {
        Self::Sha256(Sha256::new())
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Sha512(hasher) => hasher.update(bytes),
        }
    }

    pub fn finish(self) -> Digest {
        Digest(match self {
            Self::Sha256(hasher) => format!("sha256:{}", hex::encode(hasher.finalize())),
            Self::Sha512(hasher) => format!("sha512:{}", hex::encode(hasher.finalize())),
        })
    }

    /// A reader whose bytes are hashed as they pass.
    pub fn tap(&mut self, input: impl Read) -> impl Read {
        Tap(self, input)
    }
}

struct Tap<'a, R>(&'a mut Hasher, R);

impl<R: Read> Read for Tap<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).inspect(|&length| self.0.update(&buffer[..length]))
    }
}
