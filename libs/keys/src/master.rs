//! Master keys wrap tenants' keys, and do nothing else.

use std::{env, sync::Arc};

use blake3::derive_key;
use secrecy::{ExposeSecret, SecretBox};
use uuid::Uuid;

use crate::{
    Error, Result, TenantKey,
    cipher::{self, Secret},
};

const MAGIC: &[u8; 8] = b"berthK1\n";
const CURRENT: &str = "BERTH_MASTER_KEY";
const OLD: &str = "BERTH_OLD_MASTER_KEYS";

/// The key that wraps from now on, and earlier ones that may still unwrap.
#[derive(Clone, Debug)]
pub struct MasterKeys(Arc<[Master]>);

/// What a tenant's key is for. Hosts get the one for files, so neither unwraps as the other.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Files,
    Secrets,
}

impl Purpose {
    fn name(self, tenant: Uuid) -> Vec<u8> {
        let suffix = match self {
            Self::Files => "",
            Self::Secrets => "secrets",
        };
        [tenant.as_bytes(), suffix.as_bytes()].concat()
    }
}

#[derive(Debug)]
struct Master {
    id: [u8; 8],
    wrapping: SecretBox<Secret>,
}

impl MasterKeys {
    /// Each key is 64 hex digits in either case. Space around one, and blank old keys, are ignored.
    pub fn parse(current: &str, old: &[&str]) -> Result<Self> {
        let mut keys = vec![Master::parse(current, &format!("the master key ({CURRENT})"))?];
        for (number, text) in (1..).zip(old).filter(|(_, text)| !trim(text).is_empty()) {
            keys.push(Master::parse(text, &format!("old master key {number} ({OLD})"))?);
        }
        Ok(Self(keys.into()))
    }

    /// Reads `BERTH_MASTER_KEY` and `BERTH_OLD_MASTER_KEYS`. `None` if neither is set.
    pub fn from_env() -> Result<Option<Self>> {
        let read = |name| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        let (current, old) = (read(CURRENT), read(OLD));
        if trim(&current).is_empty() && trim(&old).is_empty() {
            return Ok(None);
        }
        Self::parse(&current, &old.split([',', '\n']).collect::<Vec<_>>()).map(Some)
    }

    pub fn wrap(&self, tenant: Uuid, purpose: Purpose, key: &TenantKey) -> Vec<u8> {
        let master = &self.0[0];
        let secret = master.wrapping.expose_secret();
        cipher::wrap(&master.header(), secret, &purpose.name(tenant), key.expose())
    }

    pub fn is_current(&self, object: &[u8]) -> bool {
        object.starts_with(&self.0[0].header())
    }

    pub fn unwrap(&self, tenant: Uuid, purpose: Purpose, object: &[u8]) -> Result<TenantKey> {
        let damaged = || Error::Damaged(format!("the key of tenant {tenant} fails verification"));
        let id = object.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk::<8>);
        let id = id.ok_or_else(damaged)?;
        let Some(master) = self.0.iter().find(|master| master.id == *id) else {
            return Err(Error::Key(format!(
                "the key of tenant {tenant} is wrapped by the master key with id {}, which is in \
                 neither {CURRENT} nor {OLD}",
                hex::encode(id)
            )));
        };
        let secret = master.wrapping.expose_secret();
        let key = cipher::unwrap(&master.header(), secret, &purpose.name(tenant), object);
        TenantKey::from_bytes(&key.ok_or_else(damaged)?)
    }
}

impl Master {
    fn parse(text: &str, what: &str) -> Result<Self> {
        let (text, mut key) = (trim(text), [0; 32]);
        // The decoder's own error would show a character of the secret.
        hex::decode_to_slice(text, &mut key).map_err(|_| {
            let found = match text.chars().position(|c| !c.is_ascii_hexdigit()) {
                Some(at) => format!("character {} is not one", at + 1),
                None => format!("it has {}", text.len()),
            };
            Error::Key(format!("{what} must be 64 hex digits, but {found}"))
        })?;
        let id = derive_key("berth v1 master id", &key);
        Ok(Self {
            id: std::array::from_fn(|index| id[index]),
            wrapping: SecretBox::new(Box::new(derive_key("berth v1 key wrapping", &key))),
        })
    }

    fn header(&self) -> Vec<u8> {
        [*MAGIC, self.id].concat()
    }
}

/// A key is often read from a file, which an editor may begin with a byte order mark.
fn trim(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}
