//! Applying policies, and asking what they decide.

use berth_api::{
    Fault, Reason,
    policy::v1::{ApplyPolicyRequest, CheckPolicyRequest, Policy},
};
use futures::future::try_join_all;

use super::{CODER, WITH_SECRET};
use crate::harness::{Mesh, Tenant, all, labels, refused, sql};

#[tokio::test]
async fn a_policy_gets_a_version_for_each_change_to_its_rules() {
    let (tenant, other) = (Tenant::new().await, Tenant::new().await);
    let at = |port: u32| format!("name: web\negress: [{{ host: a.test, ports: [{port}] }}]");
    let once = tenant.with_request_id("once");
    let first = once.apply_policy(at(1)).await.unwrap();
    assert_eq!((first.version, &tenant.apply_policy(at(1)).await.unwrap()), (1, &first));
    let labelled = tenant.apply_policy(at(1) + "\nlabels: { team: a }").await.unwrap();
    assert!(labelled.version == 1 && labelled.etag != first.etag);
    assert_eq!(all(tenant.list_policies(labels(&[("team", "a")]))).await, [labelled]);

    let applied = try_join_all((2..=21).map(|port| tenant.apply_policy(at(port)))).await.unwrap();
    let mut versions = Vec::from_iter(applied.iter().map(|policy| policy.version));
    versions.sort();
    assert_eq!(versions, Vec::from_iter(2..=21));
    for policy in &applied {
        let stored = tenant.get_policy_version("web", policy.version).await.unwrap();
        assert_eq!((stored.uid, stored.egress), (first.uid.clone(), policy.egress.clone()));
    }
    refused(tenant.get_policy_version("web", 1).await, Reason::NotFound, "versions 2 to 21");

    // A late retry must not bring the first rules back.
    let current = once.apply_policy(at(1)).await.unwrap();
    assert_eq!((current.version, &tenant.get_policy("web").await.unwrap()), (21, &current));
    refused(once.apply_policy(at(2)).await, Reason::RequestIdReused, "once");
    let replace = async |read: &Policy| {
        let policy = Some(Policy { egress: Vec::new(), ..read.clone() });
        let request = ApplyPolicyRequest { policy, ..Default::default() };
        tenant.raw().policies().apply_policy(request).await.map_err(Fault::from)
    };
    refused(replace(&first).await, Reason::Conflict, "etag");
    assert_eq!(replace(&current).await.unwrap().get_ref().version, 22);

    refused(other.get_policy(&first.name).await, Reason::NotFound, "web");
    refused(other.delete_policy(&first.name).await, Reason::NotFound, "web");
    for _ in 0..2 {
        tenant.with_request_id("delete").delete_policy("web").await.unwrap();
    }
    refused(replace(&current).await, Reason::NotFound, "web");
    assert_ne!(tenant.apply_policy(at(1)).await.unwrap().uid, first.uid);
}

#[tokio::test]
async fn a_refusal_has_the_line_and_the_cause_however_the_file_was_saved() {
    let tenant = Tenant::new().await;
    tenant.set_secret("token", "value").await.unwrap();
    tenant.set_secret("lines", "one\ntwo").await.unwrap();
    let in_force = tenant.apply_policy(CODER).await.unwrap();
    let savings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{}", text.trim_end()).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in savings {
        for (right, wrong, line, cause) in [
            ("name: coder", "name: a coder", 1, "not a valid name"),
            ("egress:", "egres:", 2, "egres"),
            ("pypi", "pipy", 3, "no preset"),
            ("*.example", "a.*.example", 4, "bad wildcard"),
            ("ports:", "port:", 6, "port"),
            ("8443", "84430", 6, "65535"),
            ("secret:token", "secret:gone", 8, "secret \"gone\" does not exist"),
            ("secret:token", "secret:lines", 8, "line break"),
        ] {
            let applied = tenant.apply_policy(save(&CODER.replace(right, wrong))).await;
            let fault = refused(applied, Reason::InvalidArgument, cause);
            assert_eq!(fault.metadata["line"], line.to_string(), "{fault}");
            assert!(fault.message.contains(&format!("line {line}")), "{fault}");
        }
        assert_eq!(tenant.apply_policy(save(CODER)).await.unwrap(), in_force);
    }
    refused(tenant.apply_policy("").await, Reason::InvalidArgument, "empty");
    let two = format!("{CODER}---\nname: second\n");
    refused(tenant.apply_policy(two).await, Reason::InvalidArgument, "document");
    assert_eq!(all(tenant.list_policies(<_>::default())).await, [in_force]);
}

#[tokio::test]
async fn a_check_explains_each_decision() {
    let tenant = Tenant::new().await;
    tenant.set_secret("token", "value").await.unwrap();
    let more = "  - { cidr: 0.0.0.0/0, ports: [5432] }
  - { host: docs.test, paths: [/public] }
scope: { read_only: [tests], hidden: [answers], writable: [tests/generated] }";
    tenant.apply_policy(format!("{CODER}{more}")).await.unwrap();
    for (method, url, allowed, why) in [
        ("", "https://pypi.org/simple/", true, "egress[0] (preset pypi)"),
        ("PUT", "HTTP://A.B.Example.Test./x?y", true, "egress[1]"),
        ("", "https://example.test", false, "no rule allows example.test"),
        ("", "https://a.example.test@evil.test/", false, "no rule allows evil.test"),
        ("", "https://a.example.test:8443", false, "has the ports 80, 443"),
        ("post", WITH_SECRET, true, "the header authorization is set"),
        ("DELETE", WITH_SECRET, false, "has the methods GET, POST"),
        ("", "http://api.other.test:8443", true, "no secret without TLS"),
        ("", "tcp://api.other.test:8443", false, "only HTTP"),
        ("", "postgres://10.0.0.7:5432/db", true, "not public"),
        ("", "https://docs.test/public/a", true, "egress[4]"),
        ("", "https://docs.test/public/../private", false, ".."),
    ] {
        let answer = tenant.check_url(method, url).await.unwrap();
        assert!(answer.allowed == allowed && answer.explanation.contains(why), "{url}: {answer:?}");
        assert_eq!((answer.rule.is_empty(), answer.version), (!allowed, 1));
    }
    assert_eq!(tenant.check_url("", WITH_SECRET).await.unwrap().secrets, ["token"]);
    refused(tenant.check_url("", "pypi.org").await, Reason::InvalidArgument, "https://HOST");

    for (path, write, allowed, rule) in [
        ("src/main.rs", true, true, ""),
        ("/workspace/tests/a", false, true, "scope.read_only (tests)"),
        ("tests/a", true, false, "scope.read_only (tests)"),
        ("./tests/generated/a", true, true, "scope.writable (tests/generated)"),
        ("answers", false, false, "scope.hidden (answers)"),
    ] {
        let (name, path) = ("coder".into(), path.into());
        let request = CheckPolicyRequest { name, path, write, ..Default::default() };
        let answer = tenant.check_policy(request).await.unwrap();
        assert_eq!((answer.allowed, &*answer.rule), (allowed, rule), "{answer:?}");
    }
}

#[tokio::test]
async fn the_tenants_and_keys_of_an_earlier_release_are_kept_as_they_were() {
    let steps = [
        "BEGIN; CREATE SCHEMA earlier; SET LOCAL search_path = earlier;",
        include_str!("../../../libs/store/migrations/0002_notices.sql"),
        include_str!("../../../services/policy/migrations/0001_tenants.sql"),
        "INSERT INTO tenants VALUES (gen_random_uuid(), 'old', '{}', 7, 'active');
         INSERT INTO keys SELECT gen_random_uuid(), uid, 'ci', '{}' FROM tenants;
         INSERT INTO tokens SELECT 'hash', uid FROM keys;",
        include_str!("../../../services/policy/migrations/0002_boundary.sql"),
        // It is never committed.
        "SELECT tenants.id, state, storage_limit_bytes, length(quota), keys.id, read_only,
             num_nonnulls(expire_time, sandbox_id, sandbox_uid)
         FROM tokens JOIN keys ON keys.uid = key_uid JOIN tenants ON tenants.uid = tenant_uid",
    ];
    assert_eq!(sql(&Mesh::shared(), &steps.join("\n")).await, "old|active|7|0|ci|f|0");
}
