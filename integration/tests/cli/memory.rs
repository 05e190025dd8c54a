use super::User;

/// Starts a process in `box` that counts in memory, and adds one for each `count`.
const COUNTER: &str = r#"berth exec box -- mkfifo /tmp/ask /tmp/answer
    berth exec box --detach -- \
        sh -c 'while read line; do echo $((n += 1)) >/tmp/answer; done <>/tmp/ask' >/dev/null"#;
const COUNT: &str =
    "count() { berth exec $1 --timeout 1m -- sh -c 'echo >/tmp/ask; cat /tmp/answer'; }";

const WITH_MEMORY: &str = "berth: copied workspace, root, settings, processes, scratch; \
                           shared image; left out connections\n";
const FILES_ONLY: &str =
    "berth: copied workspace, root, settings; shared image; left out processes, scratch\n";

impl User {
    async fn with_counter() -> Self {
        let user = Self::with_box().await;
        user.ok(COUNTER).await;
        user
    }

    async fn count(&self, sandbox: &str) -> String {
        self.ok(&format!("{COUNT}; count {sandbox}")).await.trim().into()
    }

    async fn has_processes(&self, sandbox: &str) -> bool {
        self.ok(&format!("berth process list {sandbox} --json | jq '.processes | length'")).await
            != "0\n"
    }
}

#[tokio::test]
async fn snapshot_fork_and_restore_carry_memory_when_asked_and_say_so() {
    let user = User::with_counter().await;
    assert_eq!(user.count("box").await, "1");
    for (command, stdout, stderr) in [
        ("snapshot create box warm --memory", "created snapshot warm\n", WITH_MEMORY),
        ("snapshot create box cold", "created snapshot cold\n", FILES_ONLY),
        ("fork box live --memory --count 2", "live-1\nlive-2\n", WITH_MEMORY),
        ("fork warm saved", "saved\n", WITH_MEMORY),
        ("fork warm bare --files-only", "bare\n", FILES_ONLY),
    ] {
        assert_eq!(user.run(&format!("berth {command}")).await, (0, stdout.into(), stderr.into()));
    }
    for sandbox in ["box", "live-1", "live-2", "saved"] {
        assert_eq!(user.count(sandbox).await, "2", "{sandbox}");
    }
    assert!(!user.has_processes("bare").await);

    let (_, _, said) = user.run("berth restore box warm").await;
    assert!(said.contains("processes, scratch; shared"), "{said}");
    assert_eq!(user.count("box").await, "2");
    let (_, _, said) = user.run("berth restore box warm --files-only").await;
    assert!(said.ends_with("processes, scratch\n"), "{said}");
    assert!(!user.has_processes("box").await);

    user.fails("berth fork cold child --memory", 1, "(INVALID_ARGUMENT)").await;
    user.fails("berth fork warm child --memory --files-only", 2, "--files-only").await;
}

#[tokio::test]
async fn a_snapshot_shows_its_memory_after_the_columns_that_scripts_know() {
    let user = User::with_box().await;
    user.ok("berth snapshot create box cold; berth snapshot create box warm --memory").await;
    let list = user.ok("berth snapshot list").await;
    let rows: Vec<Vec<_>> = list.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(
        rows[0].join(" "),
        "NAME STATE SANDBOX VOLUME CREATED LABELS MEMORY FROZEN DURABILITY"
    );
    let row = |name| rows.iter().find(|row| row[0] == name).unwrap();
    assert_eq!(row("cold")[6..8], ["-", "-"]);
    assert!(row("warm")[6].ends_with("iB") && row("warm")[7].ends_with('s'), "{list}");
    let script = "berth snapshot wait warm | grep -Eo '^(memory|frozen):'; berth tree | grep warm";
    assert_eq!(user.ok(script).await, "memory:\nfrozen:\n└─ warm  (snapshot, with memory)\n");
}

#[tokio::test]
async fn a_pause_keeps_processes_unless_the_resume_is_of_files_only() {
    let user = User::with_counter().await;
    let script = "berth sandbox pause box; berth sandbox list | awk 'NR == 2 { print $2 }'";
    assert_eq!(user.ok(script).await, "paused sandbox box\npaused\n");
    user.fails("berth process list box", 1, "(SANDBOX_PAUSED)").await;
    assert_eq!(user.ok("berth sandbox resume box").await, "resumed sandbox box\n");
    assert_eq!(user.count("box").await, "1");
    user.ok("berth sandbox pause box").await;
    assert_eq!(user.count("box").await, "2");

    user.ok("berth sandbox pause box; berth sandbox resume box --files-only").await;
    assert!(!user.has_processes("box").await);
    user.ok("berth sandbox stop box").await;
    user.fails("berth sandbox pause box", 1, "(SANDBOX_NOT_RUNNING)").await;
}

#[tokio::test]
async fn an_exec_that_a_pause_cuts_leaves_its_process_saved_and_the_sandbox_paused() {
    let user = User::with_box().await;
    let script = "mkfifo out
        berth exec box -- sh -c 'echo ready; exec sleep 1000' >out &
        exec 3<out; read -u 3; berth sandbox pause box >&2; wait $!";
    user.fails(script, 125, "`berth process attach` follows it again").await;
    let script = "berth sandbox get box --json | jq -r .state; berth sandbox resume box >&2
        berth process list box --json | jq -c '[.processes[].exit]'";
    assert_eq!(user.ok(script).await, "STATE_PAUSED\n[null]\n");
}

#[tokio::test]
async fn exec_says_whether_a_program_keeps_its_sandbox_awake_and_what_it_hears_on_waking() {
    let user = User::new().await;
    let script = r#"for name in awake asleep; do berth sandbox create $name --image busybox; done >&2
        berth exec awake --detach --keep-awake -- httpd -f -p 127.0.0.1:80 >&2
        id=$(berth exec asleep --detach --let-sleep --wake-signal USR1 -- \
            sh -c 'trap "echo woken; exit 0" USR1; touch ready; sleep 1000 & wait')
        berth exec asleep -- sh -c 'until [ -e ready ]; do sleep 0.05; done'
        berth sandbox update awake --idle 1s >&2; berth sandbox update asleep --idle 3s >&2
        berth sandbox wait asleep --state paused --timeout 1m >&2
        berth sandbox get awake --json | jq -r .state
        berth process attach asleep $id"#;
    assert_eq!(user.ok(script).await, "STATE_RUNNING\nwoken\n");
    user.fails("berth exec awake --keep-awake --let-sleep -- true", 125, "--let-sleep").await;
}
