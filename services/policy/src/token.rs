//! A token is 256 random bits, so a plain hash of it cannot be searched and needs no salt.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

/// The prefix lets secret scanners know one.
pub fn generate() -> SecretString {
    format!("berth_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())).into()
}

pub fn hash(token: &SecretString) -> Hash {
    Sha256::digest(token.expose_secret()).into()
}
