use super::User;
use crate::harness::{Mesh, NO_TIMER, Tenant, eventually, in_microvms};

#[tokio::test]
async fn a_durable_snapshot_is_read_moved_scrubbed_and_collected_from_the_shell() {
    let user = User::of(Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await);
    let admin = format!("BERTH_ADMIN_TOKEN={} berth", user.tenant.mesh.dev.manifest.admin_token);
    let script = "berth sandbox create box --image busybox
        berth exec box -- sh -c 'echo some work > file; head -c 999999 /dev/urandom > junk'";
    user.ok(script).await;
    let script = "berth snapshot create box saved --durable --json | jq -r .durability.state
        berth volume get box --json | jq -r .durablePoint.snapshotId
        berth image wait busybox --json | jq -r .durability.state
        berth snapshot cat saved file
        berth snapshot cat saved /workspace/file --offset 5 --limit 2; echo
        berth snapshot ls saved --json | jq -c '[.entries[].sizeBytes]'";
    let expected = "STATE_DURABLE\nsaved\nSTATE_DURABLE\nsome work\nwo\n[\"10\",\"999999\"]\n";
    assert_eq!(user.ok(script).await, expected);
    match in_microvms() {
        true => user.fails("berth snapshot ls saved /etc", 1, "only /workspace").await,
        false => assert_eq!(user.ok("berth snapshot ls saved /etc | grep -c passwd").await, "1\n"),
    }
    user.fails("berth snapshot cat saved gone", 1, "(FILE_NOT_FOUND)").await;

    for command in ["host drain host-1", "host cordon host-1", "gc", "scrub", "rewrap"] {
        user.fails(&format!("berth {command}"), 1, "").await;
    }
    let script = format!(
        "berth exec box -- rm junk; berth snapshot delete saved > /dev/null
        {admin} host uncordon host-2; {admin} host drain host-1
        berth sandbox get box --json | jq -r .host; berth exec box -- cat file
        {admin} host uncordon host-1; {admin} host cordon host-2
        {admin} host list --json | jq -r '.hosts[] | select(.cordoned) | .name'
        berth sandbox create pinned --image busybox --host-label name=host-1 --json | jq -r .host"
    );
    let expected = "uncordoned host host-2\ndrained host host-1\nhost-2\nsome work\n\
                    uncordoned host host-1\ncordoned host host-2\nhosts/host-2\nhost-1\n";
    assert_eq!(user.ok(&script).await, expected);

    let garbage =
        format!("{admin} gc --dry-run --json | jq '.freedBytes // 0 | tonumber > 900000'");
    eventually("there is garbage", async || user.ok(&garbage).await == "true\n").await;
    assert!(user.ok(&format!("{admin} gc --dry-run")).await.starts_with("would free "));
    assert!(
        user.ok(&format!("{admin} gc --tenant {}", user.tenant.id)).await.starts_with("freed ")
    );
    assert_eq!(user.ok(&garbage).await, "false\n");
    assert!(user.ok(&format!("{admin} scrub")).await.ends_with("no damage\n"));
    assert!(user.ok(&format!("{admin} rewrap")).await.starts_with("rewrapped 0 of "));
}
