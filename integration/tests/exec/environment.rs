use std::fs;

use berth_client::{Command, Reason, Sandbox, Source, command};
use futures::TryStreamExt;

use super::sh;
use crate::{
    harness::{Tenant, in_microvms, labels, refused},
    images::fixture::{Layered, Tar},
};

#[tokio::test]
async fn an_images_user_and_path_apply_as_under_docker() {
    let tenant = Tenant::new().await;
    tenant.import("agent", Layered::of_agent().docker_save()).await.unwrap();
    tenant.boot("agent").await;
    assert_eq!(tenant.run("agent", command(["greet"])).await.unwrap().stdout, b"hello image\n");
    assert_eq!(
        tenant.sh("agent", "touch mine && echo $(id -u):$(id -g) $HOME $PATH $PWD").await,
        "1000:1000 /home/agent /opt/tools:/bin /workspace"
    );
    assert_eq!(tenant.try_sh("agent", "touch /etc/passwd").await.unwrap().exit.code, 1);

    for (user, expected) in [("root", "0:0 /root\n"), ("7:8", "7:8 /\n")] {
        let who = Command { user: user.into(), ..sh("echo $(id -u):$(id -g) $HOME") };
        assert_eq!(tenant.run("agent", who).await.unwrap().stdout, expected.as_bytes());
    }
}

#[tokio::test]
async fn a_set_user_id_program_gains_only_in_a_microvms_root() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    for directory in ["/etc", "/workspace", "/tmp", "/scratch"] {
        tenant.sh("box", &format!("cd {directory}; cp /bin/busybox su; chmod 4755 su")).await;
        let su = Command { user: "agent".into(), ..sh(&format!("{directory}/su absent 2>&1")) };
        let said = String::from_utf8(tenant.run("box", su).await.unwrap().stdout).unwrap();
        let gains = directory == "/etc" && in_microvms();
        let expected = if gains { "unknown user absent" } else { "must be suid" };
        assert!(said.contains(expected), "{directory}: {said}");
    }
}

#[tokio::test]
async fn a_commands_variables_and_directory_win_over_the_sandboxs() {
    let tenant = Tenant::new().await;
    let env = labels(&[("A", "sandbox"), ("B", "sandbox")]);
    tenant.try_sandbox("box", Sandbox { env, ..<_>::default() }).await.unwrap();
    tenant.files("box").make_directory(b"\xff", None).await.unwrap();
    let (env, cwd) = (labels(&[("B", "own=1")]), b"\xff"[..].into());
    let outcome = tenant.run("box", Command { env, cwd, ..sh("echo $A $B $PWD") }).await.unwrap();
    assert_eq!(outcome.stdout, b"sandbox own=1 /workspace/\xff\n");
    let everything = tenant.sh("box", "env | cut -d= -f1 | sort | xargs").await;
    assert_eq!(everything, "A B HOME HOSTNAME PATH PWD SHLVL");
}

#[tokio::test]
async fn exec_and_files_need_nothing_from_the_image() {
    let tenant = Tenant::new().await;
    let lone_program = Tar::new().program("cat", fs::read("/bin/busybox").unwrap()).finish();
    tenant.import("bare", lone_program).await.unwrap();
    tenant.boot("bare").await;
    refused(tenant.try_sh("bare", "true").await, Reason::ProgramNotFound, "sh");

    let files = tenant.files("bare");
    files.write("a/note", Source::bytes("hello"), None).await.unwrap();
    files.write_tree("b", Source::stream(files.read_tree("a").await.unwrap())).await.unwrap();
    files.remove("a", true).await.unwrap();
    let paths: Vec<_> = files.list("").map_ok(|file| file.path).try_collect().await.unwrap();
    assert_eq!(paths, ["/workspace/b"]);
    assert_eq!(tenant.run("bare", command(["/cat", "b/note"])).await.unwrap().stdout, b"hello");
}
