//! A connection that carries HTTP to one host, and the decision on each of its requests. Each is decided
//! by the terms of that moment, so a rotation, a revocation or a new policy holds from the next.

use std::sync::Arc;

use berth_api::{
    limits::quote,
    policy::v1::audit_event::{Kind, Verdict},
};
use berth_rules::{Allowed, Guards, Host};
use http::Method;
use tokio::sync::SemaphorePermit;

use crate::{
    audit::Entry, filter, head::Fields, mask::Patterns, refusal::Refusal, sandbox::Sandbox,
    share::REQUESTS, terms::Terms,
};

/// Some servers take a request for the method that one of these names.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method", "x-http-method-override", "x-method-override"];

pub struct Line<'a> {
    pub sandbox: &'a Sandbox,
    pub host: Host,
    pub port: u16,
    /// Both sides have TLS, and the server has proved to be `host`. Nothing else gets a credential.
    pub verified: bool,
}

/// What is decided on, of a request.
pub struct Question<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub authorities: &'a [String],
    /// It has a body that a server may leave unread, and then take for the next request.
    pub stray_body: bool,
}

/// A request that may go.
pub struct Passage<'a> {
    /// What to mask in its response.
    pub patterns: Option<Arc<Patterns>>,
    pub permit: SemaphorePermit<'a>,
    pub guards: Guards,
}

/// The host in a Host header. Its port says nothing of where the request goes.
pub fn host_of(authority: &str) -> Option<Host> {
    let split = authority.rsplit_once(':');
    let split = split.filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    // A URL's parser maps some letters to others, and the server would not.
    Host::parse(split.map_or(authority, |(host, _)| host)).filter(|_| authority.is_ascii())
}

impl<'a> Line<'a> {
    pub fn entry(&self) -> Entry<'a> {
        Entry::new(self.sandbox, Kind::Request, &self.host, self.port)
    }

    /// Waits until no request at all would be allowed.
    pub async fn closed(&self) {
        self.sandbox.until_refused(|terms| terms.route(&self.host, self.port).map(drop)).await;
    }

    /// Decides a request, and makes its headers what the server is to see.
    pub fn admit(
        &self,
        question: &Question<'_>,
        fields: &mut impl Fields,
        entry: &Entry<'_>,
    ) -> Result<Passage<'a>, Refusal> {
        entry.is_request(question.method.as_str(), question.path);
        self.check_names(question)?;
        let terms = self.sandbox.terms();
        let allowed = self.allowed(&terms, question)?;
        entry.event().rule = allowed.rule.to_string();
        let permit = self.sandbox.share.requests.try_acquire().map_err(|_| {
            Refusal::busy(format!(
                "the sandbox has {REQUESTS} requests under way, which is the limit"
            ))
        })?;
        // After an upgrade to another version of HTTP, requests would go by unread.
        let upgrade = fields.list("upgrade").unwrap_or_default().to_ascii_lowercase();
        if ["h2", "http", "tls"].iter().any(|protocol| upgrade.contains(protocol)) {
            fields.remove("upgrade");
        }
        if terms.egress.is_guarded(&self.host, self.port) {
            METHOD_OVERRIDES.iter().for_each(|name| fields.remove(name));
        }
        let patterns = terms.patterns(&self.host);
        if patterns.is_some() {
            filter::narrow_offers(fields);
        }
        let mut secrets = Vec::new();
        for credential in self.credentials(&allowed, question) {
            let value = terms.render(credential).map_err(Refusal::denied)?;
            fields.set(terms.spelling(&credential.header), value);
            secrets.extend(credential.secrets().map(String::from));
        }
        let mut event = entry.event();
        if !secrets.is_empty() {
            event.set_verdict(Verdict::Injected);
            event.secrets = secrets;
        } else if !allowed.injecting.is_empty() {
            event.message = "no credential is added to plain HTTP or to TRACE".into();
        }
        let guards = terms.egress.guards(&self.host, self.port, question.method, question.path);
        Ok(Passage { patterns, permit, guards })
    }

    /// Whether a request that was admitted may go on.
    pub fn still_allows(&self, terms: &Terms, question: &Question<'_>) -> Result<(), Refusal> {
        let allowed = self.allowed(terms, question)?;
        let mut credentials = self.credentials(&allowed, question);
        credentials.try_for_each(|it| terms.render(it).map(drop).map_err(Refusal::denied))
    }

    fn allowed<'t>(
        &self,
        terms: &'t Terms,
        question: &Question<'_>,
    ) -> Result<Allowed<'t>, Refusal> {
        let allowed = terms.egress.request(&self.host, self.port, question.method, question.path);
        let allowed = allowed.map_err(|denial| terms.explain(denial))?;
        if question.stray_body
            && (allowed.rule.is_narrow() || terms.egress.is_guarded(&self.host, self.port))
        {
            let (method, rule) = (question.method, allowed.rule);
            return Err(Refusal::malformed(format!("under {rule}, a {method} may have no body")));
        }
        Ok(allowed)
    }

    fn credentials<'t>(
        &self,
        allowed: &Allowed<'t>,
        question: &Question<'_>,
    ) -> impl Iterator<Item = &'t berth_rules::Credential> {
        // The answer to these is the request itself.
        let method = question.method.as_str();
        let reflects = ["TRACE", "TRACK"].iter().any(|it| it.eq_ignore_ascii_case(method));
        let rules = if self.verified && !reflects { &allowed.injecting[..] } else { &[] };
        rules.iter().filter_map(|rule| rule.credential.as_ref())
    }

    fn check_names(&self, question: &Question<'_>) -> Result<(), Refusal> {
        let host = &self.host;
        if question.method.as_str().eq_ignore_ascii_case("CONNECT") {
            return Err(Refusal::denied(format!("CONNECT would lead beyond {host}")));
        }
        if question.authorities.is_empty() && self.verified {
            return Err(Refusal::malformed("the request names no host"));
        }
        match question.authorities.iter().find(|it| host_of(it).as_ref() != Some(host)) {
            Some(other) => Err(Refusal::denied(format!(
                "it names {}, and its connection is to {host}",
                quote(other)
            ))),
            None => Ok(()),
        }
    }
}
