//! Path scopes, against root in the guest and the file API.

mod changes;
mod hosts;
pub mod mapper;
mod rules;
mod storage;

use std::fs;

use berth_api::scheduler::v1::Sandbox;

use crate::harness::{Shell, Tenant, eventually, names};

const FILES: &str = "mkdir -p app/tests/out answers; echo judge > app/tests/t; echo 42 > answers/a";
const STRICT: &str = "read_only: [app/tests], hidden: [answers], writable: [app/tests/out]";

/// Makes or changes the policy `rules`, and returns its version.
async fn set_scope(tenant: &Tenant, scope: &str) -> u64 {
    tenant.apply_policy(format!("name: rules\nscope: {{ {scope} }}")).await.unwrap().version
}

/// Changes the scope of `box`, and waits until its contract says that this is in force.
async fn rescope(tenant: &Tenant, scope: &str) {
    let version = set_scope(tenant, scope).await;
    eventually("the scope is in force", async || {
        let contract = tenant.files("box").read_to_vec("/run/berth/contract.json").await;
        let contract = serde_json::from_slice::<serde_json::Value>(&contract.unwrap_or_default());
        contract.is_ok_and(|contract| contract["policy"]["version"] == version)
    })
    .await;
}

fn ruled() -> Sandbox {
    Sandbox { policy: "rules".into(), ..Default::default() }
}

/// Makes `box` with the policy `rules`, which has `scope`, and a shell in it that has made `FILES`.
pub async fn with_files(tenant: &Tenant, scope: &str) -> Shell {
    set_scope(tenant, scope).await;
    tenant.try_sandbox("box", ruled()).await.unwrap();
    Shell::start(tenant, "box", &format!("value=kept; {FILES}")).await
}

/// Asserts that each script fails with `error`.
async fn refuses(tenant: &Tenant, sandbox: &str, error: &str, scripts: &[&str]) {
    let each = scripts.iter().map(|it| format!("echo $( ({it}) 2>&1 && echo DONE)\n"));
    let output = tenant.sh(sandbox, &each.collect::<String>()).await;
    assert_eq!(output.lines().count(), scripts.len(), "{output}");
    for (script, said) in scripts.iter().zip(output.lines()) {
        assert!(said.contains(error) && !said.ends_with("DONE"), "{script}: {said}");
    }
}

/// Asserts that the scope `STRICT` holds.
async fn is_strict(tenant: &Tenant, sandbox: &str) {
    refuses(tenant, sandbox, "Read-only", &["echo x >> app/tests/t", "mv app other"]).await;
    refuses(tenant, sandbox, "cat: ", &["cat answers/a"]).await;
    assert_eq!(tenant.sh(sandbox, "touch app/tests/out/a; cat app/tests/t").await, "judge");
}

/// The ids of the tenant's filters.
fn filters(tenant: &Tenant) -> Vec<i32> {
    let is_filter = |pid: &i32| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        command.contains("berth-scope\0") && command.contains(&tenant.uid)
    };
    let processes = names("/proc".as_ref());
    processes.iter().filter_map(|name| name.parse().ok()).filter(is_filter).collect()
}
