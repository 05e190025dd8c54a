//! Who is calling.
//!
//! A tenant's token stops at the gateway. Inside the mesh every call comes with a certificate, or
//! else the mesh's token, and may name a caller that it acts for. Without that proof, an inner port
//! believes nothing.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use berth_api::{
    Fault, Reason,
    name::{Kind, Name, check_id},
};
use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use crate::uid::TenantUid;

const CALLER_HEADER: &str = "x-berth-caller";
/// Apart from the caller, so that a process of an earlier release still reads that.
const KEY_HEADER: &str = "x-berth-caller-key";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A process of the mesh, acting for itself.
    Mesh,
    Admin,
    /// A service of another region.
    Region,
    /// A machine that has a token to become a host with.
    Joining,
    Tenant(Tenant),
}

impl Caller {
    /// The caller that the authorization layer admitted.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Fault> {
        let caller = request.extensions().get::<Self>().cloned();
        caller.ok_or_else(|| Reason::Internal.because("this method was reached with no caller"))
    }

    /// Makes `headers` name this caller, whatever they said before.
    pub(crate) fn write(&self, headers: &mut HeaderMap) {
        let (caller, key) = match self {
            Self::Mesh => (None, None),
            Self::Admin => (Some("admin".to_owned()), None),
            Self::Region => (Some("region".to_owned()), None),
            Self::Joining => (Some("joining".to_owned()), None),
            Self::Tenant(Tenant { uid, id, key }) => {
                (Some(format!("{uid}/{id}")), key.as_ref().map(KeyInfo::to_header))
            }
        };
        for (name, text) in [(CALLER_HEADER, caller), (KEY_HEADER, key)] {
            match text {
                Some(text) => headers.insert(name, text.try_into().expect("ids are ASCII")),
                None => headers.remove(name),
            };
        }
    }

    pub(crate) fn read(headers: &HeaderMap) -> Option<Self> {
        let Some(header) = headers.get(CALLER_HEADER) else { return Some(Self::Mesh) };
        match header.to_str().ok()? {
            "admin" => Some(Self::Admin),
            "region" => Some(Self::Region),
            "joining" => Some(Self::Joining),
            text => {
                let (uid, id) = text.split_once('/')?;
                let key = match headers.get(KEY_HEADER) {
                    Some(key) => Some(KeyInfo::from_header(key.to_str().ok()?)?),
                    None => None,
                };
                Some(Self::Tenant(Tenant { uid: TenantUid::parse(uid).ok()?, id: id.into(), key }))
            }
        }
    }
}

/// The key that a tenant called with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyInfo {
    pub id: String,
    pub expire_time: Option<SystemTime>,
}

impl KeyInfo {
    /// `ID`, or `ID/SECONDS.NANOSECONDS` for a key that expires.
    fn to_header(&self) -> String {
        match self.expire_time.map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default()) {
            Some(end) => format!("{}/{}.{:09}", self.id, end.as_secs(), end.subsec_nanos()),
            None => self.id.clone(),
        }
    }

    fn from_header(text: &str) -> Option<Self> {
        let Some((id, end)) = text.split_once('/') else {
            return Some(Self { id: text.into(), expire_time: None });
        };
        let (seconds, nanos) = end.split_once('.')?;
        let end = UNIX_EPOCH
            .checked_add(Duration::from_secs(seconds.parse().ok()?))?
            .checked_add(Duration::from_nanos(nanos.parse().ok()?))?;
        Some(Self { id: id.into(), expire_time: Some(end) })
    }
}

/// The tenant that a call acts for. Every name in a request is read through it, so that another
/// tenant's names lead nowhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    pub uid: TenantUid,
    pub id: String,
    /// `None` when a service acts for the tenant unasked.
    pub key: Option<KeyInfo>,
}

impl Tenant {
    pub fn new(uid: TenantUid, id: impl Into<String>) -> Self {
        Self { uid, id: id.into(), key: None }
    }

    /// Splits a request into its tenant and its message.
    pub fn of<T>(request: tonic::Request<T>) -> Result<(Self, T), Fault> {
        match Caller::of(&request)? {
            Caller::Tenant(tenant) => Ok((tenant, request.into_inner())),
            _ => Err(Reason::NotAllowed.because("this call needs a tenant's token")),
        }
    }

    /// The kind and id in a name of one of `kinds`.
    pub fn resolve<'a>(
        &self,
        field: &str,
        name: &'a str,
        kinds: &[Kind],
    ) -> Result<(Kind, &'a str), Fault> {
        match Name::parse(field, name, kinds)? {
            Name { tenant: Some(other), kind, id } if other != self.id => {
                Err(Fault::not_found(kind, id))
            }
            Name { kind, id, .. } => Ok((kind, id)),
        }
    }

    /// The id in a name of one kind.
    pub fn id_in<'a>(&self, field: &str, name: &'a str, kind: Kind) -> Result<&'a str, Fault> {
        Ok(self.resolve(field, name, &[kind])?.1)
    }

    pub fn check_parent(&self, parent: &str) -> Result<(), Fault> {
        if parent.is_empty() {
            return Ok(());
        }
        match Name::parse("parent", parent, &[Kind::Tenant])?.id {
            id if id == self.id => Ok(()),
            id => Err(Fault::not_found(Kind::Tenant, id)),
        }
    }

    /// Checks what every Create call has: a parent, an id and labels.
    pub fn check_new(
        &self,
        parent: &str,
        kind: Kind,
        id: &str,
        labels: &berth_api::limits::Labels,
    ) -> Result<(), Fault> {
        self.check_parent(parent)?;
        check_id(&format!("{kind}_id"), id)?;
        berth_api::limits::check_labels(labels)
    }

    /// Who calls, as logs name them. Empty if that is not known.
    pub fn actor(&self) -> String {
        self.key.as_ref().map(|key| format!("keys/{}", key.id)).unwrap_or_default()
    }

    pub fn name(&self, kind: Kind, id: &str) -> String {
        Name { tenant: Some(&self.id), kind, id }.to_string()
    }
}

/// Turns a bearer token into a caller: the gateway's way, or the mesh's.
#[tonic::async_trait]
pub trait Authenticate: Send + Sync + 'static {
    async fn authenticate(&self, token: &str, headers: &HeaderMap) -> Result<Caller, Fault>;
}

pub(crate) struct MeshToken(pub SecretString);

#[tonic::async_trait]
impl Authenticate for MeshToken {
    async fn authenticate(&self, token: &str, headers: &HeaderMap) -> Result<Caller, Fault> {
        let known: bool = token.as_bytes().ct_eq(self.0.expose_secret().as_bytes()).into();
        Caller::read(headers).filter(|_| known).ok_or_else(|| {
            Reason::BadToken.because("this port serves the mesh alone: call the gateway")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_replaces_the_one_before_and_is_read_back() {
        let tenant = Tenant::new(TenantUid::generate(), "acme");
        let with_key = |expire_time| {
            let key = Some(KeyInfo { id: "ci".into(), expire_time });
            Caller::Tenant(Tenant { key, ..tenant.clone() })
        };
        let mut headers = HeaderMap::new();
        for caller in [
            with_key(Some(UNIX_EPOCH + Duration::new(1_900_000_000, 5))),
            with_key(None),
            Caller::Tenant(tenant.clone()),
            Caller::Admin,
            Caller::Region,
            Caller::Joining,
            Caller::Mesh,
        ] {
            caller.write(&mut headers);
            assert_eq!(Caller::read(&headers), Some(caller));
        }
        assert!(headers.is_empty());
    }
}
