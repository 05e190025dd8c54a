//! A policy's file, and the rules and scope in it.

use berth_rules::{Document, Egress, Host, Scope};
use http::Method;

const YAML: &str = "name: build
labels: {team: web}
egress:
  - preset: pypi
  - {cidr: 198.51.100.0/24, ports: [5432]}
  - host: '*.api.test'
    methods: [POST]
    paths: [/v1]
    effect: {key: Idempotency-Key, approval: true}
scope:
  read_only: [tests]
  hidden: [.env]
";
const JSON: &str = r#"{"name": "a", "egress": [{"host": "api.test"}], "requireHandoff": true}"#;

pub fn check(data: &[u8]) -> bool {
    let Ok(document) = Document::parse(data) else { return false };
    let scope = Scope::compile(&document.policy.scope.clone().unwrap_or_default());
    if let Ok(scope) = &scope {
        assert_eq!(Scope::compile(&scope.describe()).unwrap().describe(), scope.describe());
    }
    let egress = Egress::compile(&document.policy.egress).map_err(|it| document.locate(it));
    if let Ok(egress) = &egress {
        for host in ["api.test", "a.api.test", "198.51.100.1"].into_iter().filter_map(Host::parse) {
            let allowed = egress.request(&host, 443, &Method::POST, "/v1/a").is_ok();
            assert!(!allowed || egress.connection(&host, 443).is_ok());
        }
    }
    scope.is_ok() && egress.is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![YAML.into(), JSON.into()]
}
