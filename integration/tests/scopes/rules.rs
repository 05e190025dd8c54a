//! What a scope refuses, and whose scope that is.

use berth_api::{
    Reason,
    policy::v1::audit_event::{Kind, Verdict},
    scheduler::v1::ForkSandboxRequest,
};
use berth_client::Source;

use super::{STRICT, filters, is_strict, refuses, rescope, with_files};
use crate::harness::{Tenant, all, eventually, refused};

#[tokio::test]
async fn neither_root_nor_the_file_api_gets_past_a_scope_and_the_audit_shows_it() {
    let tenant = Tenant::new().await;
    with_files(&tenant, "").await;
    let links =
        "ln app/tests/t alias; ln answers/a peek; ln -s app/tests door; ln -s answers/a soft";
    tenant.sh("box", &format!("{links}; echo mine > own")).await;
    rescope(&tenant, STRICT).await;

    let writes = [
        "echo x > app/tests/t",
        "truncate -s 0 app/tests/t",
        "chmod 777 app/tests/t",
        "chown 5 app/tests",
        "rm app/tests/t",
        "touch app/tests/new",
        "mv own app/tests/t",
        "mv app/tests other",
        "mv app other",
        "ln app/tests/t other",
        "echo x >> alias",
        "echo x >> door/t",
        "mount -o remount,rw /workspace; umount /workspace; echo x >> /workspace/app/tests/t",
        "mount --rbind /workspace /tmp && cd /tmp; echo x >> app/tests/t",
    ];
    refuses(&tenant, "box", "Read-only", &writes).await;
    let reads = ["ls answers", "cat soft", "ln answers/a other", "cat app/../answers/a"];
    refuses(&tenant, "box", "No such file", &reads).await;
    refuses(&tenant, "box", "Permission denied", &["cat peek", "mkdir answers"]).await;
    assert_eq!(tenant.sh("box", "echo *").await, "alias app door own peek soft");

    let files = tenant.files("box");
    let write = async |path| files.write(path, Source::bytes("x"), None).await;
    refused(write("app/tests/t").await, Reason::FileError, "Read-only");
    refused(write("door/new").await, Reason::FileError, "Read-only");
    refused(files.rename("app", "other", false).await, Reason::FileError, "Read-only");
    refused(files.remove("app/tests/t", true).await, Reason::FileError, "Read-only");
    refused(files.read_to_vec("answers/a").await, Reason::FileNotFound, "answers");
    assert!(
        all(files.list("/workspace")).await.iter().all(|file| !file.path.ends_with(b"answers"))
    );
    write("app/tests/out/result").await.unwrap();
    is_strict(&tenant, "box").await;

    let exported = tenant.exported("volumes/box").await;
    assert_eq!(exported["app/tests/out/result"], "x");
    eventually("the audit has the denials", async || {
        let events = all(tenant.audit("box")).await;
        let has = |action, path: &str, rule| {
            events.iter().any(|it| {
                (it.kind(), it.verdict(), &*it.policy) == (Kind::File, Verdict::Denied, "rules")
                    && (&*it.action, &it.path[..], &*it.rule) == (action, path.as_bytes(), rule)
            })
        };
        has("write", "/workspace/app/tests/t", "scope.read_only (app/tests)")
            && has("lookup", "/workspace/answers", "scope.hidden (answers)")
    })
    .await;
}

#[tokio::test]
async fn each_fork_has_its_own_scope_also_over_files_that_are_open() {
    let tenant = Tenant::new().await;
    let shell = with_files(&tenant, "").await;
    shell.ask("exec 3>> app/tests/t 4< answers/a; cd answers").await;
    tenant.apply_policy(format!("name: strict\nscope: {{ {STRICT} }}")).await.unwrap();
    assert_eq!(filters(&tenant), [0; 0], "a sandbox with no scope has no filter");

    let fork = async |source: &str, id: &str, policy: &str| {
        let (source, sandbox_id, policy) =
            (format!("sandboxes/{source}"), id.into(), policy.into());
        tenant
            .fork(ForkSandboxRequest { source, sandbox_id, policy, memory: true, ..<_>::default() })
            .await
            .unwrap();
    };
    fork("box", "judged", "strict").await;
    let attempt = "(echo x >&3 && echo wrote; cat <&4; ls) 2> /dev/null";
    assert_eq!(shell.of("judged").ask(attempt).await, "");
    is_strict(&tenant, "judged").await;
    assert_eq!(filters(&tenant).len(), 1);

    fork("judged", "free", "rules").await;
    for sandbox in ["free", "box"] {
        assert_eq!(shell.of(sandbox).ask(attempt).await, "wrote\n42\na", "in {sandbox}");
    }
    tenant.delete_sandbox("judged", true).await.unwrap();
    eventually("its filter ends", async || filters(&tenant).is_empty()).await;
}
