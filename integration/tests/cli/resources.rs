use super::User;

#[tokio::test]
async fn every_noun_is_got_listed_by_label_and_deleted() {
    let user = User::with_box().await;
    for (noun, plural, make) in [
        ("image", "images", "import one - <root.tar"),
        ("volume", "volumes", "create one --size 1GiB"),
        ("sandbox", "sandboxes", "create one --image busybox --cpus 1 --memory 256MiB"),
        ("snapshot", "snapshots", "create box one"),
        ("key", "keys", "create one"),
    ] {
        user.ok(&format!("berth {noun} {make} --label team=a --label n=1")).await;
        user.fails(&format!("berth {noun} {make}"), 1, "(ALREADY_EXISTS)").await;
        let script = format!(
            "berth {noun} get one --json | jq -r .labels.team
            berth {noun} list --label team=a --label n=1 --json | jq -r '.{plural}[].name'
            berth {noun} list --label team=b --json | jq -c .{plural}
            berth {noun} list --label team=a | cut -d' ' -f1"
        );
        let name = format!("tenants/{}/{plural}/one", user.tenant.id);
        assert_eq!(user.ok(&script).await, format!("a\n{name}\n[]\nNAME\none\n"));
        user.ok(&format!("berth {noun} delete one")).await;
        user.fails(&format!("berth {noun} get one"), 1, "\"one\" does not exist (NOT_FOUND)").await;
    }
}

#[tokio::test]
async fn errors_name_their_reason_and_wrong_usage_exits_with_2() {
    let user = User::new().await;
    user.fails("berth volume get gone --json", 1, r#""reason":"NOT_FOUND""#).await;
    user.fails("berth volume create 'a b'", 1, "not a valid name").await;
    user.fails("berth volume create data --size lots", 2, "--size").await;
    user.fails("berth image import other ./gone.tar", 1, "(FILE_NOT_FOUND)").await;
    user.fails("unset BERTH_TOKEN; berth volume list", 1, "BERTH_TOKEN").await;
}

#[tokio::test]
async fn a_request_id_makes_a_command_safe_to_repeat_and_an_update_keeps_other_labels() {
    let user = User::new().await;
    let create = "berth volume create data --label a=1 --label b=2 --request-id once --json";
    assert_eq!(user.ok(create).await, user.ok(create).await);
    let update = "berth volume update data --label c=3 --remove-label a --size 11GiB --json \
                  | jq -cS '[.labels, .sizeBytes]'";
    assert_eq!(user.ok(update).await, "[{\"b\":\"2\",\"c\":\"3\"},\"11811160064\"]\n");
}

#[tokio::test]
async fn a_sandbox_wins_over_its_own_volume_and_any_other_clash_asks() {
    let user = User::with_box().await;
    let script = "berth snapshot create box whole --json | jq '.sandbox != \"\"'
        berth snapshot create volumes/box box --json | jq '.sandbox != \"\"'";
    assert_eq!(user.ok(script).await, "true\nfalse\n");
    user.fails("berth fork box child", 1, "sandboxes/box or snapshots/box").await;
    user.fails("berth volume export box", 1, "volumes/box or snapshots/box").await;
    assert_eq!(user.ok("berth fork sandboxes/box child").await, "child\n");
}

#[tokio::test]
async fn forks_are_named_restored_drawn_and_exported() {
    let user = User::with_box().await;
    user.ok("echo base | berth file write box note; berth snapshot create box base").await;
    assert_eq!(user.ok("berth fork base try --count 4").await, "try-1\ntry-2\ntry-3\ntry-4\n");
    user.ok("for n in 1 2 3; do echo $n | berth file write try-$n note; done
        berth restore try-1 base; berth sandbox stop try-2; berth volume create quick --from box
        berth sandbox delete try-3; berth sandbox delete try-4 --with-volume
        berth volume create unrelated")
        .await;

    let notes = "for name in base try-{1,2,3}; do berth volume export $name | tar -xO note; done";
    assert_eq!(user.ok(notes).await, "base\nbase\n2\n3\n");
    let tree = [
        "box  (sandbox, running)\n",
        "├─ base  (snapshot)\n",
        "│  ├─ try-1  (sandbox, running, restored to base)\n",
        "│  ├─ try-2  (sandbox, stopped)  ←\n",
        "│  └─ try-3  (volume)\n",
        "└─ quick  (volume)\n",
    ];
    assert_eq!(user.ok("berth tree try-2").await, tree.concat());
    assert_eq!(user.ok("berth tree --json | jq '.volumes | length'").await, "6\n");
}
