//! A token is at least 160 random bits, so a plain hash of it cannot be searched and needs no salt.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

/// How many tokens one key or preview may get from repeats of the call that made it.
pub const REPEATS: i64 = 16;

/// The prefix lets secret scanners know one.
pub fn generate() -> SecretString {
    format!("berth_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())).into()
}

/// One label of a host name, which has no case.
pub fn generate_label() -> SecretString {
    hex::encode(rand::random::<[u8; 20]>()).into()
}

pub fn hash(token: &SecretString) -> Hash {
    Sha256::digest(token.expose_secret()).into()
}
