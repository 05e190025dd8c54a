//! AES-256-GCM under a key that serves one writing of one object.
//!
//! The key comes from a secret, a random salt and the object's name. So nonces can be plain
//! offsets, and an object that is copied to another name does not open.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

pub const TAG: usize = 16;
pub const SALT: usize = 32;

pub type Secret = [u8; 32];

pub struct Cipher(LessSafeKey);

impl Cipher {
    pub fn new(secret: &Secret, salt: &[u8; SALT], name: &[u8]) -> Self {
        let key = blake3::Hasher::new_keyed(secret).update(salt).update(name).finalize();
        let key = UnboundKey::new(&AES_256_GCM, key.as_bytes()).expect("a hash has 32 bytes");
        Self(LessSafeKey::new(key))
    }

    /// Encrypts all of `buffer` but its last [`TAG`] bytes, and puts the tag there.
    pub fn seal(&self, number: u64, buffer: &mut [u8]) {
        let (text, room) = buffer.split_at_mut(buffer.len() - TAG);
        let tag = self.0.seal_in_place_separate_tag(nonce(number), Aad::empty(), text);
        room.copy_from_slice(tag.expect("GCM takes up to 64 GiB").as_ref());
    }

    pub fn open(&self, number: u64, sealed: &[u8]) -> Option<Vec<u8>> {
        let mut text = sealed.to_vec();
        let length = self.0.open_in_place(nonce(number), Aad::empty(), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }
}

fn nonce(number: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

/// A small object: `header`, a salt, and `text` sealed.
pub fn wrap(header: &[u8], secret: &Secret, name: &[u8], text: &[u8]) -> Vec<u8> {
    let salt: [u8; SALT] = rand::random();
    let mut object = [header, &salt, text, &[0; TAG]].concat();
    Cipher::new(secret, &salt, name).seal(0, &mut object[header.len() + SALT..]);
    object
}

pub fn unwrap(header: &[u8], secret: &Secret, name: &[u8], object: &[u8]) -> Option<Vec<u8>> {
    let (salt, sealed) = object.strip_prefix(header)?.split_first_chunk()?;
    Cipher::new(secret, salt, name).open(0, sealed)
}
