//! Who is calling.
//!
//! A tenant's token stops at the gateway. Inside the mesh every call carries the mesh's token, and
//! may name a caller that it acts for. Without that token, an inner port believes nothing.

use berth_api::{
    Fault, Reason,
    name::{Kind, Name, check_id},
};
use http::{HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use crate::uid::TenantUid;

pub(crate) const CALLER_HEADER: &str = "x-berth-caller";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A process of the mesh, acting for itself.
    Mesh,
    Admin,
    Tenant(Tenant),
}

impl Caller {
    /// The caller that the authorization layer admitted.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Fault> {
        let caller = request.extensions().get::<Self>().cloned();
        caller.ok_or_else(|| Reason::Internal.because("this method was reached with no caller"))
    }

    pub(crate) fn to_header(&self) -> Option<HeaderValue> {
        let text = match self {
            Self::Mesh => return None,
            Self::Admin => "admin".to_owned(),
            Self::Tenant(tenant) => format!("{}/{}", tenant.uid, tenant.id),
        };
        Some(text.try_into().expect("ids are ASCII"))
    }

    fn from_header(header: Option<&HeaderValue>) -> Option<Self> {
        let Some(header) = header else { return Some(Self::Mesh) };
        match header.to_str().ok()? {
            "admin" => Some(Self::Admin),
            text => {
                let (uid, id) = text.split_once('/')?;
                Some(Self::Tenant(Tenant { uid: TenantUid::parse(uid).ok()?, id: id.to_owned() }))
            }
        }
    }
}

/// The tenant that a call acts for. Every name in a request is read through it, so that another
/// tenant's names lead nowhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    pub uid: TenantUid,
    pub id: String,
}

impl Tenant {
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
        Caller::from_header(headers.get(CALLER_HEADER)).filter(|_| known).ok_or_else(|| {
            Reason::BadToken.because("this port serves the mesh alone: call the gateway")
        })
    }
}
