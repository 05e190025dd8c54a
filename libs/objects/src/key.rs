//! What every back end accepts: keys that mean the same as a path, in a URL and in XML.

use crate::{Error, LARGEST_OBJECT, Result};

/// With a store's own prefix, itself a key, this stays within the 1,024 bytes of S3 and GCS.
const LONGEST: usize = 512;
const LONGEST_NAME: usize = 255;

pub(crate) fn is_valid(key: &str) -> bool {
    key.len() <= LONGEST
        && key.split('/').all(|name| {
            (1..=LONGEST_NAME).contains(&name.len())
                && !name.starts_with('.')
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        })
}

pub(crate) fn check(key: &str) -> Result<()> {
    match is_valid(key) {
        true => Ok(()),
        false => Err(Error::Invalid("not a valid key".into())),
    }
}

pub(crate) fn check_prefix(prefix: &str) -> Result<()> {
    match prefix.is_empty() || prefix.strip_suffix('/').is_some_and(is_valid) {
        true => Ok(()),
        false => Err(Error::Invalid("a prefix is empty, or a key and a slash".into())),
    }
}

pub(crate) fn check_size(size: u64) -> Result<()> {
    match size <= LARGEST_OBJECT {
        true => Ok(()),
        false => Err(Error::Invalid(format!("larger than the limit of {LARGEST_OBJECT} bytes"))),
    }
}
