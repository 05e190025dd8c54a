//! Admits a call only if the authorization table lets its caller make it.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use berth_api::{Fault, Reason, limits::quote};
use http::{HeaderMap, header::AUTHORIZATION, request::Parts};

use crate::{
    Authenticate, Caller, Member,
    access::{Access, Method},
    incoming::Shown,
};

/// `identities` is `None` on a port that knows its callers by their certificates alone.
pub(crate) async fn authorize(
    State(identities): State<Option<Arc<dyn Authenticate>>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    match admit(identities.as_deref(), &mut head).await {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(fault) => super::refuse(fault),
    }
}

/// Adds the [`Caller`] to the request, and the [`Member`] if it showed a certificate.
async fn admit(identities: Option<&dyn Authenticate>, head: &mut Parts) -> Result<(), Fault> {
    let path = head.uri.path();
    let Some(method) = Method::find(path) else {
        return Err(Reason::UnknownMethod.because(format!("there is no method {}", quote(path))));
    };
    let needed = match method.access {
        Access::Anyone => return Ok(()),
        Access::Tenant => "a tenant's token",
        Access::Admin => "the admin token",
        Access::TenantOrAdmin => "a tenant's token or the admin token",
        Access::Region => "the regions' token",
        Access::Joining => "a token from `berth host token`",
        Access::Mesh => "to come from inside the mesh",
    };
    let shown = head.extensions.remove::<Shown>().flatten();
    let caller = match (shown, identities, bearer(&head.headers)) {
        (Some(proof), ..) => {
            let member = proof.member()?;
            let caller = acting(member, method, &head.headers)?;
            head.extensions.insert(member.clone());
            caller
        }
        (None, Some(identities), Some(token)) => {
            identities.authenticate(token, &head.headers).await?
        }
        (None, ..) => {
            return Err(Reason::BadToken.because("send a token, as `authorization: Bearer TOKEN`"));
        }
    };
    if !method.access.admits(&caller) {
        return Err(Reason::NotAllowed.because(format!("this call needs {needed}")));
    }
    if let Caller::Tenant(tenant) = &caller {
        tracing::Span::current().record("tenant", &tenant.id);
    }
    head.extensions.insert(caller);
    Ok(())
}

fn acting(member: &Member, method: &Method, headers: &HeaderMap) -> Result<Caller, Fault> {
    if !method.is_open_to(member) {
        tracing::warn!(%member, "a process made a call that is not its own");
        return Err(Reason::NotAllowed.because(format!("{member} may not make this call")));
    }
    Caller::read(headers).ok_or_else(|| Reason::BadToken.because("the caller cannot be read"))
}

/// The token that a call came with.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
