//! A tenant's key. Each use of it gets a secret of its own, which is derived from it.

use std::{fmt, sync::Arc};

use secrecy::{ExposeSecret, SecretBox};

use crate::{
    Error, Result,
    cipher::{self, Secret},
};

const SEALED: &[u8; 8] = b"berthS1\n";
const SEALING: &str = "berth v1 sealed value";

/// Opens one tenant's data, and nobody else's.
#[derive(Clone)]
pub struct TenantKey(Arc<SecretBox<Secret>>);

impl TenantKey {
    pub fn generate() -> Self {
        Self(Arc::new(SecretBox::new(Box::new(rand::random()))))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let wrong = |_| Error::Key(format!("a tenant's key has 32 bytes, not {}", bytes.len()));
        Ok(Self(Arc::new(SecretBox::new(Box::new(bytes.try_into().map_err(wrong)?)))))
    }

    pub fn expose(&self) -> &[u8] {
        self.0.expose_secret()
    }

    pub fn derive(&self, context: &str) -> Secret {
        blake3::derive_key(context, self.expose())
    }

    /// Encrypts a small value so that it opens only under the same `name`.
    pub fn seal(&self, name: &str, value: &[u8]) -> Vec<u8> {
        cipher::wrap(SEALED, &self.derive(SEALING), name.as_bytes(), value)
    }

    pub fn open(&self, name: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let value = cipher::unwrap(SEALED, &self.derive(SEALING), name.as_bytes(), sealed);
        value.ok_or_else(|| Error::Damaged(format!("{name} fails verification")))
    }

    /// Tells values apart, and lets nobody without the key test a guess.
    pub fn fingerprint(&self, value: &[u8]) -> [u8; 32] {
        blake3::keyed_hash(&self.derive("berth v1 fingerprint"), value).into()
    }
}

impl fmt::Debug for TenantKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("TenantKey(redacted)")
    }
}
