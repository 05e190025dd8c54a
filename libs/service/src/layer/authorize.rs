//! Admits a call only if the authorization table lets its caller make it.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use berth_api::{Fault, Reason, limits::quote};
use http::{HeaderMap, header::AUTHORIZATION};

use crate::{
    Authenticate, Caller,
    access::{Access, Method},
};

pub(crate) async fn authorize(
    State(identities): State<Arc<dyn Authenticate>>,
    mut request: Request,
    next: Next,
) -> Response {
    match admit(&*identities, request.uri().path(), request.headers()).await {
        Ok(None) => {}
        Ok(Some(caller)) => {
            if let Caller::Tenant(tenant) = &caller {
                tracing::Span::current().record("tenant", &tenant.id);
            }
            request.extensions_mut().insert(caller);
        }
        Err(fault) => return super::refuse(fault),
    }
    next.run(request).await
}

async fn admit(
    identities: &dyn Authenticate,
    path: &str,
    headers: &HeaderMap,
) -> Result<Option<Caller>, Fault> {
    let Some(method) = Method::find(path) else {
        return Err(Reason::UnknownMethod.because(format!("there is no method {}", quote(path))));
    };
    let needed = match method.access {
        Access::Anyone => return Ok(None),
        Access::Tenant => "a tenant's token",
        Access::Admin => "the admin token",
        Access::TenantOrAdmin => "a tenant's token or the admin token",
        Access::Mesh => "to come from inside the mesh",
    };
    let token = bearer(headers).ok_or_else(|| {
        Reason::BadToken.because("send a token, as `authorization: Bearer TOKEN`")
    })?;
    let caller = identities.authenticate(token, headers).await?;
    if !method.access.admits(&caller) {
        return Err(Reason::NotAllowed.because(format!("this call needs {needed}")));
    }
    Ok(Some(caller))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
