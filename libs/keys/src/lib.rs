//! Master keys, and the tenants' keys that they wrap.

pub mod cipher;
mod master;
mod tenant;

pub use self::{
    master::{MasterKeys, Purpose},
    tenant::TenantKey,
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A key is malformed, or is not among those that were given.
    #[error("{0}")]
    Key(String),
    /// Something stored is not what was written.
    #[error("{0}")]
    Damaged(String),
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_key_unwraps_only_for_its_tenant_and_purpose() {
        let masters = MasterKeys::parse(&"1a".repeat(32), &[]).unwrap();
        let (tenant, key) = (Uuid::from_u128(1), TenantKey::generate());
        let wrapped = masters.wrap(tenant, Purpose::Secrets, &key);
        let unwrap = |tenant, purpose| masters.unwrap(tenant, purpose, &wrapped);
        assert_eq!(unwrap(tenant, Purpose::Secrets).unwrap().expose(), key.expose());
        assert!(unwrap(tenant, Purpose::Files).is_err());
        assert!(unwrap(Uuid::from_u128(2), Purpose::Secrets).is_err());
    }

    #[test]
    fn a_value_opens_only_whole_and_under_its_key_and_name() {
        let (key, other) = (TenantKey::generate(), TenantKey::generate());
        let sealed = key.seal("one", b"value");
        assert_eq!(key.open("one", &sealed).unwrap(), b"value");
        assert!(key.open("two", &sealed).is_err() && other.open("one", &sealed).is_err());
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert!(key.open("one", &changed).is_err() && key.open("one", &sealed[..at]).is_err());
        }
        assert_ne!(key.seal("one", b"value"), sealed);
        assert_ne!(key.fingerprint(b"value"), other.fingerprint(b"value"));
    }
}
