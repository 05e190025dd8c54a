//! A scoped workspace is kept, copied and limited as any other.

use berth_api::{scheduler::v1::Sandbox, volume::v1::Volume};

use super::{mapper::Mapper, refuses, ruled, set_scope};
use crate::harness::{Shell, Tenant};

#[tokio::test]
async fn snapshots_pauses_and_stops_lose_no_write_and_the_size_limit_holds() {
    let tenant = Tenant::new().await;
    set_scope(&tenant, "read_only: [tests]").await;
    let small = Volume { size_bytes: 8 << 20, ..Default::default() };
    tenant.create_volume("small", small).await.unwrap();
    tenant.try_sandbox("box", Sandbox { volume: "small".into(), ..ruled() }).await.unwrap();
    let shell = Shell::start(&tenant, "box", "exec 3> open; echo 0 > mapped").await;
    let mapper = Mapper::start(&tenant, "mapped").await;
    let write = async |line: &str| {
        shell.ask(&format!("printf {line} >&3")).await;
        assert!(mapper.store(line).await);
    };
    let kept = async |source| {
        let files = tenant.exported(source).await;
        format!("{} {}", files["open"], files["mapped"].trim())
    };

    write("1").await;
    tenant.create_snapshot("sandboxes/box", "files", <_>::default()).await.unwrap();
    write("2").await;
    tenant.save_memory("box", "memory").await.unwrap();
    write("3").await;
    tenant.pause_sandbox("box").await.unwrap();
    assert_eq!(kept("snapshots/files").await, "1 1");
    assert_eq!(kept("snapshots/memory").await, "12 2");
    assert_eq!(kept("volumes/small").await, "123 3");

    tenant.restore_sandbox("box", "memory").await.unwrap();
    write("4").await;
    refuses(&tenant, "box", "Read-only", &["mkdir tests"]).await;
    tenant.stop_sandbox("box").await.unwrap();
    assert_eq!(kept("volumes/small").await, "124 4");

    tenant.start_sandbox("box").await.unwrap();
    let fill = "dd if=/dev/urandom of=big bs=1M count=16";
    refuses(&tenant, "box", "quota", &[fill]).await;
    tenant.sh("box", "rm big").await;
}
