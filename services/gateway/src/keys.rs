//! Says whose a token is, and what it may do. Redis announces a revocation at once; if that is
//! missed, the remembered answer expires in time anyway.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use berth_api::{Fault, Reason, mesh::v1::AuthenticateRequest};
use berth_service::{
    Authenticate, Caller, KeyInfo, Mesh, Tenant,
    access::Method,
    uid::{SandboxUid, TenantUid},
};
use http::HeaderMap;
use sha2::{Digest, Sha256};

use crate::{
    ending::{self, Ending},
    memo::Memo,
};

const TRUSTED_FOR: Duration = Duration::from_secs(4);
/// What every token that the policy service makes begins with. The admin's need not.
const TOKEN_PREFIX: &str = "berth_";
const RECOGNIZED_FOR: Duration = Duration::from_secs(60);

pub type Hash = [u8; 32];

pub fn hash(token: &str) -> Hash {
    Sha256::digest(token).into()
}

#[derive(Clone)]
pub enum Holder {
    /// The admin, another region, or a machine that is joining.
    Operator(Caller),
    Tenant(Arc<Key>),
}

pub struct Key {
    hash: Hash,
    expiry: Option<SystemTime>,
    pub tenant: Tenant,
    pub read_only: bool,
    /// The id and uid of the only sandbox that it reaches.
    pub sandbox: Option<(String, SandboxUid)>,
    pub requests_per_second: u32,
}

impl Key {
    pub fn check_method(&self, method: &Method) -> Result<(), Fault> {
        match &self.sandbox {
            _ if self.read_only && !method.reads_only => {
                Err(Reason::NotAllowed.because("this key is read-only"))
            }
            Some((own, _)) if !method.for_one_sandbox => Err(only(own)),
            _ => Ok(()),
        }
    }

    /// The uid that the sandbox called `id` must have, if any.
    pub fn check_sandbox(&self, id: &str) -> Result<Option<SandboxUid>, Fault> {
        match &self.sandbox {
            Some((own, _)) if own != id => Err(only(own)),
            bound => Ok(bound.as_ref().map(|&(_, uid)| uid)),
        }
    }
}

fn only(sandbox: &str) -> Fault {
    Reason::NotAllowed.because(format!(
        "this key reaches only sandbox \"{sandbox}\": its state, commands, files, ports and audit"
    ))
}

pub struct Keys {
    mesh: Mesh,
    known: Memo<Hash, Holder>,
    recognized: Memo<Hash, bool>,
}

impl Keys {
    pub fn new(mesh: Mesh) -> Self {
        Self { mesh, known: Memo::new(TRUSTED_FOR), recognized: Memo::new(RECOGNIZED_FOR) }
    }

    pub async fn holder(&self, hash: Hash) -> Result<Holder, Fault> {
        match self.known.get(&hash, self.ask(hash)).await? {
            Holder::Tenant(key) if ending::has_come(key.expiry) => {
                Err(Reason::BadToken.because("the token has expired"))
            }
            holder => Ok(holder),
        }
    }

    pub fn forget_all(&self) {
        self.known.forget_all();
    }

    pub fn ending(self: &Arc<Self>, key: &Key) -> Ending {
        let (keys, hash) = (self.clone(), key.hash);
        let gone = Reason::BadToken.because("the token expired or was revoked during the call");
        Ending::watch(gone, key.expiry, move || {
            let keys = keys.clone();
            async move { keys.holder(hash).await }
        })
    }

    /// Whether a token is Berth's, rather than some application's.
    pub async fn recognizes(&self, token: &str) -> Result<bool, Fault> {
        let hash = hash(token);
        let ask = async {
            match self.ask(hash).await {
                Err(fault) if fault.reason == Reason::BadToken => Ok(false),
                answer => answer.map(|_| true),
            }
        };
        Ok(token.starts_with(TOKEN_PREFIX) || self.recognized.get(&hash, ask).await?)
    }

    async fn ask(&self, hash: Hash) -> Result<Holder, Fault> {
        let request = AuthenticateRequest { token_sha256: hash.to_vec().into() };
        let owner = self.mesh.policies().authenticate(request).await?.into_inner();
        if owner.admin {
            return Ok(Holder::Operator(Caller::Admin));
        } else if owner.region {
            return Ok(Holder::Operator(Caller::Region));
        } else if owner.joining {
            return Ok(Holder::Operator(Caller::Joining));
        }
        let expiry = ending::expiry(owner.expire_time)?;
        let key = KeyInfo { id: owner.key_id, expire_time: expiry };
        let sandbox = SandboxUid::parse_optional(&owner.sandbox_uid)?;
        Ok(Holder::Tenant(Arc::new(Key {
            hash,
            expiry,
            tenant: Tenant {
                uid: TenantUid::parse(&owner.tenant_uid)?,
                id: owner.tenant_id,
                // A policy service of an earlier release names none.
                key: Some(key).filter(|key| !key.id.is_empty()),
            },
            read_only: owner.read_only,
            sandbox: sandbox.map(|uid| (owner.sandbox_id, uid)),
            requests_per_second: owner.requests_per_second,
        })))
    }
}

#[tonic::async_trait]
impl Authenticate for Keys {
    async fn authenticate(&self, token: &str, _: &HeaderMap) -> Result<Caller, Fault> {
        Ok(match self.holder(hash(token)).await? {
            Holder::Operator(caller) => caller,
            Holder::Tenant(key) => Caller::Tenant(key.tenant.clone()),
        })
    }
}
