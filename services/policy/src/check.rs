//! Explains a decision, by asking the rules what a host would ask them. It looks up no name.

use berth_api::{Fault, limits::quote, policy::v1::CheckPolicyResponse};
use berth_network::AddressGuard;
use berth_rules::{Access, Allowed, Denial, Egress, Host, Route, Rule, Scope};
use berth_service::uid::TenantUid;
use berth_store::Result;
use http::Method;
use url::Url;

use crate::{
    Policy,
    secret::Values,
    store::{policies, secrets},
};

const URL_BYTES: usize = 8 << 10;

pub enum Question {
    Connection { host: Host, port: u16 },
    Request { host: Host, port: u16, tls: bool, method: Method, path: String },
    File { path: Vec<u8>, write: bool },
}

impl Question {
    /// No error repeats the URL, which may have a password in it.
    pub fn about_url(text: &str, method: &str) -> Result<Self, Fault> {
        let invalid = |problem: &str| Fault::invalid("url", problem);
        let Some((_, rest)) = text.trim().split_once("://").filter(|_| text.len() <= URL_BYTES)
        else {
            return Err(invalid("give up to 8 KiB, such as https://HOST/PATH or tcp://HOST:PORT"));
        };
        let url = Url::parse(text).map_err(|error| invalid(&error.to_string()))?;
        let host = url.host_str().and_then(Host::parse);
        let host = host.ok_or_else(|| invalid("it has no host name or address"))?;
        let port = url.port_or_known_default().ok_or_else(|| invalid("it needs a port"))?;
        let tls = match url.scheme() {
            "https" | "wss" => true,
            "http" | "ws" => false,
            _ => return Ok(Self::Connection { host, port }),
        };
        let method = match method.trim() {
            "" => Method::GET,
            name => name.to_ascii_uppercase().parse().map_err(|_| {
                Fault::invalid("method", format!("{} is not an HTTP method", quote(name)))
            })?,
        };
        // As it is written: `Url` has resolved any `..` in it, which not every client does.
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let path = rest.find('/').map_or("/", |start| &rest[start..]).into();
        Ok(Self::Request { host, port, tls, method, path })
    }

    pub fn about_path(text: &str, write: bool) -> Result<Self, Fault> {
        let refuse = |why| Fault::invalid("path", format!("{} {why}", quote(text)));
        Ok(Self::File { path: Scope::relative(text).map_err(refuse)?, write })
    }
}

impl Policy {
    pub async fn check_policy(
        &self,
        tenant: TenantUid,
        id: &str,
        question: Question,
    ) -> Result<CheckPolicyResponse> {
        let policy = policies::find(&self.database.pool, tenant, id).await?;
        let egress = policy.egress()?;
        let answer = match question {
            Question::File { path, write } => Ok(file(&policy.scope()?, &path, write)),
            Question::Connection { host, .. } | Question::Request { host, .. }
                if is_never_dialled(&host) =>
            {
                Err(Denial(format!(
                    "{host} is blocked under every policy, as metadata services are"
                )))
            }
            Question::Connection { host, port } => connection(&egress, &host, port),
            Question::Request { host, port, tls, method, path } => {
                match egress.request(&host, port, &method, &path) {
                    Ok(Allowed { rule, injecting }) if injecting.is_empty() => {
                        Ok(allow(rule, &host))
                    }
                    Ok(Allowed { rule, .. }) if !tls => {
                        let mut answer = allow(rule, &host);
                        answer.explanation += ", and adds no secret without TLS";
                        Ok(answer)
                    }
                    Ok(allowed) => {
                        Ok(inject(&allowed, &host, &self.values(tenant, &egress).await?))
                    }
                    Err(denial) => Err(denial),
                }
            }
        };
        let answer = answer.unwrap_or_else(|Denial(explanation)| CheckPolicyResponse {
            explanation,
            ..Default::default()
        });
        Ok(CheckPolicyResponse { version: policy.version.cast_unsigned(), ..answer })
    }

    async fn values(&self, tenant: TenantUid, egress: &Egress) -> Result<Values> {
        let key = self.tenant_key(tenant).await?;
        let sealed =
            secrets::sealed(&mut *self.database.pool.acquire().await?, tenant, egress).await?;
        Ok(sealed.into_iter().map(|secret| secret.open(&key)).collect::<Result<_, _>>()?)
    }
}

fn answer(allowed: bool, rule: String, explanation: String) -> CheckPolicyResponse {
    CheckPolicyResponse { allowed, rule, explanation, ..Default::default() }
}

/// Even by a host whose operator has opened every private range.
fn is_never_dialled(host: &Host) -> bool {
    let all = ["0.0.0.0/0", "::/0"].map(|range| range.parse().expect("it is a range"));
    let widest = AddressGuard::new(all.into(), Vec::new());
    matches!(host, Host::Address(address) if !widest.permits(*address))
}

fn allow(rule: &Rule, host: &Host) -> CheckPolicyResponse {
    let caveat = match host {
        Host::Address(address) if !AddressGuard::new(Vec::new(), Vec::new()).permits(*address) => {
            ", if the mesh's operator has opened this address, which is not public"
        }
        _ => "",
    };
    answer(true, rule.to_string(), format!("{rule} allows it{caveat}"))
}

fn connection(egress: &Egress, host: &Host, port: u16) -> Result<CheckPolicyResponse, Denial> {
    match egress.connection(host, port)? {
        Route::Pass(rule) => Ok(allow(rule, host)),
        Route::Inspect => Err(Denial(format!("only HTTP requests may go to {host}:{port}"))),
    }
}

fn inject(allowed: &Allowed, host: &Host, values: &Values) -> CheckPolicyResponse {
    let mut injected = allow(allowed.rule, host);
    for rule in &allowed.injecting {
        let Some(credential) = &rule.credential else { continue };
        if let Err(why) = credential.render(|id| values.get(id).map(AsRef::as_ref)) {
            return answer(false, rule.to_string(), format!("{rule} adds a secret, but {why}"));
        }
        injected.explanation += &format!(", and the header {} is set", credential.header);
        injected.secrets.extend(credential.secrets().map(String::from));
    }
    injected.secrets.sort();
    injected.secrets.dedup();
    injected
}

fn file(scope: &Scope, path: &[u8], write: bool) -> CheckPolicyResponse {
    let Some((above, access)) = scope.rule(path) else {
        return answer(true, String::new(), "no path of the scope covers it".into());
    };
    let above = if above.is_empty() { ".".into() } else { String::from_utf8_lossy(above) };
    let rule = format!("scope.{access} ({above})");
    let (allowed, effect) = match access {
        Access::Hidden => (false, "hides it"),
        Access::ReadOnly => (!write, "lets it be read, and not changed"),
        Access::Writable => (true, "lets it be read and changed"),
    };
    answer(allowed, rule.clone(), format!("{rule} {effect}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metadata_address_is_known_in_every_spelling() {
        let blocked = |host: &str| match Question::about_url(&format!("tcp://{host}:80"), "") {
            Ok(Question::Connection { host, .. }) => is_never_dialled(&host),
            _ => panic!("{host} is not read"),
        };
        for host in ["169.254.169.254", "2852039166", "0xa9.0xfe.43518", "[::ffff:a9fe:a9fe]"] {
            assert!(blocked(host), "{host}");
        }
        assert!(!["10.0.0.1", "192.0.2.7", "example.test"].into_iter().any(blocked));
    }

    #[test]
    fn a_refusal_does_not_repeat_the_url() {
        for url in ["me:hunter2@a.test", "https://me:hunter2@a.test:0x/", "ssh://me:hunter2@a.test"]
        {
            let fault = Question::about_url(url, "").err().unwrap();
            assert!(!fault.message.contains("hunter2"), "{fault}");
        }
    }
}
