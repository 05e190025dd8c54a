use super::User;

/// The lines of `sandbox get` about what Berth does unasked.
const SETTINGS: &str = "berth sandbox get box | tr -s ' ' \
    | sed -En 's/^(expires):.*/\\1/p; /^(idle|time limit|snapshot)/p' | paste -sd,";

#[tokio::test]
async fn lifecycle_settings_are_given_changed_one_by_one_and_cleared() {
    let user = User::new().await;
    let after = async |command: &str| {
        user.ok(&format!("berth sandbox {command} >&2; {SETTINGS}")).await.trim().to_owned()
    };
    let create = "create box --image busybox --label a=1 --idle 5m --time-limit 36h \
        --snapshot-every 1h --snapshot-keep 3 --snapshot-keep-for 7d --snapshot-memory";
    assert_eq!(
        after(create).await,
        "idle: 5m,time limit: 1d12h,expires,snapshot every: 1h,snapshot keep: 3,\
         snapshot keep for: 7d,snapshot memory: true"
    );
    let row = "berth sandbox list | awk 'NR == 2 { print $1, $2, $6, $7, $9 }'";
    assert_eq!(user.ok(row).await, "box running a=1 5m 1h\n");

    let expiry = "berth sandbox get box --json | jq -r .expireTime";
    let expires = user.ok(expiry).await;
    assert_eq!(
        after("update box --idle 0 --snapshot-keep-for never --snapshot-memory=false").await,
        "time limit: 1d12h,expires,snapshot every: 1h,snapshot keep: 3"
    );
    assert_eq!(user.ok(expiry).await, expires);
    assert_eq!(after("update box --time-limit never --snapshot-every never").await, "");
    assert_eq!(user.ok(row).await, "box running a=1 - -\n");

    user.fails("berth sandbox update box --snapshot-keep 2", 1, "--snapshot-every").await;
    user.fails("berth sandbox update box --idle 10ms", 1, "(INVALID_ARGUMENT)").await;
    user.fails("berth sandbox update box --idle soon", 2, "never").await;
    user.fails("berth sandbox update box", 2, "--idle").await;
}

#[tokio::test]
async fn wait_shows_the_state_that_was_reached_or_fails_at_its_timeout() {
    let user = User::with_box().await;
    let script = "berth sandbox wait box --json | jq -r .state
        berth volume wait box --timeout 1m --json | jq -r .state";
    assert_eq!(user.ok(script).await, "STATE_RUNNING\nSTATE_READY\n");
    // Were it retried like an outage, it would take 20 seconds.
    let late = "timeout 15 berth sandbox wait box --state stopped --timeout 200ms";
    user.fails(late, 1, "(DEADLINE_EXCEEDED)").await;
    user.fails("berth sandbox wait box --state asleep", 2, "--state").await;
    user.fails("berth snapshot wait gone", 1, "(NOT_FOUND)").await;

    let script = "berth sandbox update box --time-limit 1s >&2
        berth sandbox wait box --state paused --state stopped --json | jq -r .lastEnding.cause";
    assert_eq!(user.ok(script).await, "CAUSE_TIME_LIMIT\n");
}

#[tokio::test]
async fn watch_prints_each_event_with_a_cursor_to_go_on_from() {
    let user = User::with_box().await;
    let script = r#"mkfifo events; berth sandbox watch >events & trap "kill $!" EXIT
        exec 3<events; read -u 3 cursor _ _ what; echo $what; echo $cursor >cursor
        berth sandbox pause box >&2
        until [ $what = paused ]; do read -u 3 _ _ name what; echo $name $what; done"#;
    assert_eq!(user.ok(script).await, "caught-up\nbox pausing\nbox paused\n");

    let script = "berth sandbox delete box >&2
        berth sandbox watch --cursor $(cat cursor) --no-follow | cut -d' ' -f4 | paste -sd,";
    let missed = "pausing,paused,deleting,deleted,caught-up\n";
    assert_eq!(user.ok(script).await, missed);
    let script = "berth sandbox watch --from-start --no-follow --json \
        | jq -Rr 'fromjson | select(.cursor != \"\") | .state' | paste -sd,";
    let all = user.ok(script).await;
    assert!(all.contains("STATE_RUNNING,STATE_PAUSING,STATE_PAUSED"), "{all}");
    user.fails("berth sandbox watch --from-start --cursor 1", 2, "--cursor").await;
}
