use super::User;
use crate::harness::eventually;

#[tokio::test]
async fn tenant_create_prints_only_a_token_and_needs_the_admins() {
    let user = User::new().await;
    let name = format!("{}-guest", user.tenant.id);
    user.fails(&format!("berth tenant create {name}"), 1, "(NOT_ALLOWED)").await;

    let admin = format!("BERTH_ADMIN_TOKEN={} berth", user.tenant.mesh.dev.manifest.admin_token);
    let token = user.ok(&format!("{admin} tenant create {name}")).await;
    let guest = format!("BERTH_TOKEN={} berth", token.strip_suffix('\n').unwrap());
    let own_name = user.ok(&format!("{guest} tenant get --json | jq -r .name")).await;
    assert_eq!(own_name, format!("tenants/{name}\n"));
    assert_eq!(user.ok(&format!("{admin} host list | cut -d' ' -f1")).await, "NAME\nhost-1\n");

    user.ok(&format!("{guest} volume create data")).await;
    user.fails(&format!("{admin} tenant delete {name}"), 1, "(TENANT_NOT_EMPTY)").await;
    user.ok(&format!("{admin} tenant delete {name} --force")).await;
}

#[tokio::test]
async fn a_key_prints_its_token_once_and_works_until_it_is_revoked() {
    let user = User::new().await;
    user.ok("berth key create ci >token; BERTH_TOKEN=$(<token) berth image get busybox").await;
    let shown = user.ok("berth key get ci --json; berth key list").await;
    assert!(!shown.contains(user.ok("cat token").await.trim()));
    user.ok("berth key revoke ci").await;
    let refusal = async || user.run("BERTH_TOKEN=$(<token) berth image list").await.2;
    eventually("it is refused", async || refusal().await.contains("BAD_TOKEN")).await;
}

#[tokio::test]
async fn a_profile_stands_in_for_the_variables_which_win_over_it() {
    let user = User::new().await;
    user.ok("berth profile save good; echo wrong | berth profile save bad --token-stdin").await;
    assert_eq!(user.ok("stat -c %a .config/berth/profiles.toml").await, "600\n");
    let shown = user.ok("berth profile list; berth profile get good --json").await;
    assert!(shown.contains("good") && !shown.contains(&user.tenant.token), "{shown}");

    let bare = "env -u BERTH_ENDPOINT -u BERTH_TOKEN berth image get busybox";
    user.ok(bare).await;
    user.fails(&format!("{bare} --profile bad"), 1, "(BAD_TOKEN)").await;
    user.fails(&format!("{bare} --profile gone"), 1, "\"gone\" does not exist").await;
    user.ok("berth profile use bad; berth image get busybox").await;
    user.fails(bare, 1, "(BAD_TOKEN)").await;
    user.ok(&format!("BERTH_PROFILE=good {bare}")).await;
}

#[tokio::test]
async fn a_quota_is_changed_a_part_at_a_time_and_keys_have_limits() {
    let user = User::with_box().await;
    let token = &user.tenant.mesh.dev.manifest.admin_token;
    let update = format!("BERTH_ADMIN_TOKEN={token} berth tenant update {}", user.tenant.id);
    user.ok(&format!("{update} --max-sandboxes 1 --max-cpus 2.5 --max-rate 900")).await;
    user.ok(&format!("{update} --max-memory 4GiB --max-rate none; {update} --label a=b")).await;
    let quota = "berth tenant get --json | jq -c '.quota | [.sandboxes, .cpus, .memoryBytes, .requestsPerSecond]'";
    assert_eq!(user.ok(quota).await, "[1,2.5,\"4294967296\",0]\n");
    user.fails("berth sandbox create more --image busybox", 1, "(QUOTA_EXCEEDED)").await;

    user.ok("berth key create reader --read-only --expires 30d >reader").await;
    user.ok("berth key create worker --sandbox box --expires 2999-01-31T12:00:00Z >worker").await;
    user.ok(
        "BERTH_TOKEN=$(<reader) berth sandbox list; BERTH_TOKEN=$(<worker) berth exec box -- true",
    )
    .await;
    user.fails("BERTH_TOKEN=$(<reader) berth sandbox stop box", 1, "(NOT_ALLOWED)").await;
    user.fails("BERTH_TOKEN=$(<worker) berth sandbox list", 1, "(NOT_ALLOWED)").await;
    assert!(user.ok("berth key list").await.contains("2999-01-31T12:00:00Z"));
    user.fails("berth key create late --expires tomorrow", 2, "such as 30d").await;
}
