//! Three-way merges.

use berth_api::{
    Reason, scheduler::v1::sandbox::State, snapshot::v1::conflict::Kind as Clash,
    volume::v1::event::Kind,
};
use berth_client::{MergeRequest, Sandbox, Volume};
use rustix::process::Signal;

use crate::{
    cli::User,
    exec::with_box,
    harness::{Mesh, NO_TIMER, SHORT_LEASE, Shell, Tenant, all, eventually, refused, sql},
};

fn asking(from: &str, into: &str) -> MergeRequest {
    MergeRequest { from: from.into(), into: into.into(), ..Default::default() }
}

/// `box` after `base`, and its fork `try` after `theirs`, and then `box` after `ours`.
async fn diverged(base: &str, theirs: &str, ours: &str) -> Tenant {
    let tenant = with_box().await;
    tenant.sh("box", base).await;
    tenant.branch("box", "try").await;
    tenant.sh("try", theirs).await;
    tenant.sh("box", ours).await;
    tenant
}

#[tokio::test]
async fn every_kind_of_change_reaches_a_running_sandbox_whose_processes_go_on() {
    let base = "seq 20 > text; echo 1 | tee mode gone swap linked same > /dev/null; ln linked twin
        mkdir -p old/deep dir kept; echo 1 | tee old/deep/file dir/file kept/file; ln -s text link";
    let theirs = "sed -i 2s/$/-theirs/ text; chmod 755 mode; rm -r gone old swap dir kept/file linked
        mkdir -p swap new/private; chmod 700 new/private; echo 2 | tee swap/file dir same linked
        head -c 3000000 /dev/urandom > new/private/big; truncate -s 1G new/sparse; ln -sf mode link
        chown 1000:1000 new/private/big; echo 2 > \"$(printf 'odd\\377\\n.')\"; mkdir -p was-empty; rmdir was-empty; echo 2 > was-empty";
    let ours = "sed -i 19s/$/-ours/ text; echo 2 | tee mode same own; mkdir -p was-empty/too; cat gone linked; ls -R";
    let tenant = diverged(base, theirs, ours).await;
    let shell = Shell::start(&tenant, "box", "value=kept; exec 3>> own").await;

    let rehearsed =
        tenant.merge_with(MergeRequest { dry_run: true, ..asking("try", "box") }).await.unwrap();
    assert_eq!(tenant.sh("box", "ls gone").await, "gone");
    let merged = tenant.with_request_id("once").merge("try", "box").await.unwrap();
    assert_eq!((&merged.changes, merged.change_count), (&rehearsed.changes, 15));
    assert_eq!(
        shell.ask("echo 3 >&3; echo $value $(cat own) $(grep - text) $(cat twin linked)").await,
        "kept 2 3 2-theirs 19-ours 1 2"
    );
    let facts = "stat -c '%a %u %s %n' new/private/big; stat -c %a new/private mode; du -k new/sparse; sha256sum new/private/big; readlink link; ls kept";
    assert_eq!(tenant.sh("box", facts).await, tenant.sh("try", facts).await);
    let differing = Vec::from_iter(
        all(tenant.diff("try", "box").await.unwrap()).await.into_iter().map(|it| it.path),
    );
    assert_eq!(differing, ["mode", "own", "text"]);
    assert_eq!(tenant.sh("box", "ls -d old 2>/dev/null; cat mode").await, "2");

    assert_eq!(tenant.with_request_id("once").merge("try", "box").await.unwrap(), merged);
    let events = tenant.logged("box", Kind::Merge).await;
    let parents = events.iter().map(|it| [&it.details["before"], &it.details["from_uid"]]);
    assert_eq!(Vec::from_iter(parents), [[&merged.before, &merged.from_uid]]);
    tenant.restore_sandbox("box", &merged.before).await.unwrap();
    assert_eq!(tenant.sh("box", "cat gone; grep - text").await, "1\n19-ours");
}

#[tokio::test]
async fn any_conflict_changes_nothing_until_the_caller_decides_it() {
    let base = "seq 9 | tee text edited deleted modes; printf '\\0a' > binary";
    let theirs = "sed -i 5s/5/t/ text; echo t | tee -a edited binary added clash clean; rm deleted; chmod 700 modes";
    let ours = "sed -i 5s/5/o/ text; echo o | tee -a deleted binary added; rm edited; mkdir clash; touch clash/x; chmod 600 modes";
    let tenant = diverged(base, theirs, ours).await;
    let before = tenant.exported("volumes/box").await;
    let fault = refused(
        tenant.merge("try", "box").await,
        Reason::MergeConflict,
        "\"edited\" (delete edit)",
    );
    assert_eq!(fault.metadata["conflicts"], "7");
    assert_eq!(tenant.exported("volumes/box").await, before);
    assert_eq!(all(tenant.list_snapshots(<_>::default())).await, []);

    let found = tenant
        .merge_with(MergeRequest { dry_run: true, ..asking("try", "box") })
        .await
        .unwrap()
        .conflicts;
    let kinds = [
        Clash::Text,
        Clash::Binary,
        Clash::FileDirectory,
        Clash::DeleteEdit,
        Clash::DeleteEdit,
        Clash::Mode,
        Clash::Text,
    ];
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.kind())), kinds);
    let (keep_paths, take_paths) = (vec!["clash".into(), "added".into()], vec![".".into()]);
    tenant
        .merge_with(MergeRequest { keep_paths, take_paths, ..asking("try", "box") })
        .await
        .unwrap();
    assert_eq!(
        tenant
            .sh("box", "cat added clean; sed -n 5p text; ls clash deleted 2>/dev/null; true")
            .await,
        "o\nt\nt\nclash:\nx"
    );
}

#[tokio::test]
async fn the_ancestor_follows_forks_merges_and_restores() {
    let tenant = diverged("seq 9 > text", "sed -i 1s/1/a/ text", "true").await;
    let line = async |sandbox, number| tenant.sh(sandbox, &format!("sed -n {number}p text")).await;
    tenant.create_snapshot("box", "clean", <_>::default()).await.unwrap();
    tenant.merge("try", "box").await.unwrap();
    // From the fork's own start, this would be a conflict.
    tenant.sh("try", "sed -i 1s/a/b/ text").await;
    tenant.merge("try", "box").await.unwrap();
    assert_eq!(
        (line("box", 1).await, tenant.merge("try", "box").await.unwrap().change_count),
        ("b".into(), 0)
    );

    // Each restore undoes the merges, and so they can be made again.
    for _ in 0..2 {
        tenant.restore_sandbox("box", "clean").await.unwrap();
        tenant.merge("try", "box").await.unwrap();
        assert_eq!(line("box", 1).await, "b");
    }
    tenant.sh("box", "sed -i 9s/9/z/ text").await;
    tenant.branch("try", "cousin").await;
    tenant.merge("box", "cousin").await.unwrap();
    assert_eq!(line("cousin", 9).await, "z");

    tenant.sandbox("stranger").await;
    refused(tenant.merge("stranger", "box").await, Reason::NoAncestor, "no common ancestor");
    refused(tenant.merge("volumes/box", "box").await, Reason::InvalidArgument, "into");
    refused(
        Tenant::new().await.merge("sandboxes/try", "sandboxes/box").await,
        Reason::NotFound,
        "sandbox",
    );
}

#[tokio::test]
async fn forks_on_other_hosts_merge_after_their_parent_is_gone() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await;
    tenant.sandbox("box").await;
    tenant.sh("box", "seq 9 > text").await;
    tenant.fork_sandbox("box", "try", 2, <_>::default()).await.unwrap();
    tenant.create_snapshot("box", "named", <_>::default()).await.unwrap();
    tenant.fork_volume("snapshots/named", "free", Volume::default()).await.unwrap();
    tenant.branch("named", "late").await;
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.sh("try-1", "sed -i 1s/1/a/ text").await;
    tenant.sh("try-2", "sed -i 9s/9/z/ text").await;
    tenant.mesh.uncordon("host-2").await;
    tenant.mesh.admin().drain_host("host-1").await.unwrap();
    tenant.mesh.favour("host-1").await;
    tenant.branch("try-1", "moved").await;
    tenant.mesh.collect(false).await;

    tenant.pause_sandbox("try-2").await.unwrap();
    tenant.merge("moved", "try-2").await.unwrap();
    assert_eq!(tenant.sh("try-2", "sed -n '1p;9p' text").await, "a\nz");
    tenant.stop_sandbox("try-1").await.unwrap();
    tenant.merge("try-2", "volumes/try-1").await.unwrap();
    assert_eq!(tenant.state_of("try-1").await, State::Stopped);
    tenant.merge("try-1", "free").await.unwrap();
    assert_eq!(tenant.exported("free").await["text"], "a\n2\n3\n4\n5\n6\n7\n8\nz\n");

    // Deleting a snapshot still frees it.
    tenant.create_snapshot("late", "stand-in", <_>::default()).await.unwrap();
    tenant.delete_snapshot("named").await.unwrap();
    let is_gone = async || {
        tenant.mesh.collect(false).await;
        let rehearsed =
            tenant.merge_with(MergeRequest { dry_run: true, ..asking("free", "late") }).await;
        rehearsed.is_err_and(|fault| {
            fault.reason == Reason::NoAncestor && fault.message.contains("named")
        })
    };
    eventually("the ancestor is gone", is_gone).await;
    tenant
        .merge_with(MergeRequest { base: "stand-in".into(), ..asking("free", "late") })
        .await
        .unwrap();
    assert_eq!(tenant.sh("late", "head -1 text").await, "a");
}

#[tokio::test]
async fn the_targets_scope_and_open_files_are_respected() {
    let tenant = diverged(
        "mkdir tests; echo 1 | tee tests/judge busy",
        "echo 2 | tee tests/judge busy work",
        "true",
    )
    .await;
    tenant.apply_policy("name: judged\nscope: { read_only: [tests] }").await.unwrap();
    let judged = Sandbox { name: "box".into(), policy: "judged".into(), ..Default::default() };
    tenant.update_sandbox(judged, &["policy"]).await.unwrap();
    refused(
        tenant.merge("try", "volumes/box").await,
        Reason::MergeConflict,
        "\"tests/judge\" (scope)",
    );

    let allowed = || MergeRequest { keep_paths: vec!["tests".into()], ..asking("try", "box") };
    let shell = Shell::start(&tenant, "box", "value=kept; exec 3< busy").await;
    refused(tenant.merge_with(allowed()).await, Reason::Conflict, "\"busy\" is open");
    assert_eq!(shell.ask("exec 3<&-; echo $value $(ls)").await, "kept busy tests");
    assert_eq!(all(tenant.list_snapshots(<_>::default())).await, []);
    tenant.merge_with(allowed()).await.unwrap();
    assert_eq!(tenant.sh("box", "cat tests/judge busy work").await, "1\n2\n2");
    assert!(!tenant.can_write("box", "tests/judge").await);
}

#[tokio::test]
async fn no_write_that_races_a_merge_is_lost() {
    let tenant =
        diverged("seq 9 | tee shared", "sed -i 1s/1/a/ shared; echo 1 > new", "true").await;
    let writer = "(n=0; until [ -e /tmp/stop ]; do n=$((n+1)); echo $n >> own; echo $n >> shared; done; echo $n > /tmp/count) &";
    let shell = Shell::start(&tenant, "box", writer).await;
    refused(tenant.merge("try", "box").await, Reason::Conflict, "shared");
    tenant
        .merge_with(MergeRequest { keep_paths: vec!["shared".into()], ..asking("try", "box") })
        .await
        .unwrap();
    let counts = shell
        .ask("touch /tmp/stop; wait; cat /tmp/count; wc -l < own; sed 1,9d shared | wc -l")
        .await;
    let counts = Vec::from_iter(counts.lines());
    assert_eq!(counts, [counts[0]; 3]);
    assert_eq!(tenant.sh("box", "cat new").await, "1");
}

#[tokio::test]
async fn a_later_point_of_the_source_does_not_fail_a_merge_that_waits_for_its_target() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await.patient();
    let mesh = &tenant.mesh;
    tenant.sandbox("try").await;
    tenant.store("try", "start").await;
    mesh.favour("host-2").await;
    tenant.branch("snapshots/start", "box").await;
    assert_eq!(tenant.host_of("box").await, "host-2");
    tenant.sh("try", "echo 1 > new").await;

    let point = async || tenant.point_of("try").await.map(|point| point.uid);
    let first = point().await;
    mesh.signal("host-2", Signal::STOP);
    let overtake = async {
        eventually("the merge has its source's point", async || point().await != first).await;
        let row = format!("uid = '{}' AND state = 'durable'", point().await.unwrap());
        all(tenant.diff("start", "try").await.unwrap()).await;
        let age = "UPDATE snapshot.stored SET durable_time = durable_time - interval '1h'";
        let age = format!("{age} WHERE {row} RETURNING 1");
        eventually("that point is let go", async || sql(mesh, &age).await.is_empty()).await;
        mesh.signal("host-2", Signal::CONT);
    };
    tokio::join!(tenant.merge("try", "box"), overtake).0.unwrap();
    assert_eq!(tenant.sh("box", "cat new").await, "1");
}

#[tokio::test]
async fn the_command_prints_changes_and_fails_on_a_conflict() {
    let script = r#"
        berth sandbox create box --image busybox >/dev/null
        berth exec box -- sh -c 'echo 1 | tee a b' >/dev/null
        berth fork box try >/dev/null 2>&1
        berth exec try -- sh -c 'echo 2 | tee a c; rm b' >/dev/null
        berth exec box -- sh -c 'echo 3 > a'
        berth merge try box --dry-run 2>&1 || echo "exit $?"
        berth merge try box 2>&1 || echo "exit $?"
        berth merge try box --take a --json | jq -r '.changes[].kind'"#;
    let expected = "D\tb\nA\tc\nC\ta\ttext\nberth: changes: 2; conflicts: 1\nexit 1
berth: nothing was merged, because of conflicts in \"a\" (text) (MERGE_CONFLICT)\nexit 1
KIND_MODIFIED\nKIND_DELETED\nKIND_ADDED\n";
    assert_eq!(User::new().await.ok(script).await, expected);
}

#[tokio::test]
async fn a_hole_of_any_size_stays_one_and_a_mode_is_taken_without_losing_an_edit() {
    let theirs = "echo a > sparse; truncate -s 1000G sparse; echo z >> sparse; truncate -s 2000G sparse; chmod 700 f";
    let tenant = diverged("echo 1 > f", theirs, "echo 2 > f; chmod 600 f").await;
    tenant
        .merge_with(MergeRequest { take_paths: vec!["f".into()], ..asking("try", "box") })
        .await
        .unwrap();
    let script = "cat f; stat -c %a f; stat -c %s sparse; head -n1 sparse; dd bs=2 count=1 skip=$((500 << 30)) < sparse";
    assert_eq!(tenant.sh("box", script).await, format!("2\n700\n{}\na\nz", 2000_u64 << 30));
}

#[tokio::test]
async fn the_ancestor_outlasts_deletions_of_what_lies_between() {
    let tenant = diverged("echo a > f", "echo b > f", "true").await;
    let undone = tenant.merge("try", "box").await.unwrap();
    tenant.restore_sandbox("box", &undone.before).await.unwrap();
    tenant.delete_snapshot(&undone.before).await.unwrap();
    let is_forgotten = async || {
        let row = format!(
            "SELECT 1 FROM snapshot.stored WHERE id = '{}' AND state <= 'durable'",
            undone.before
        );
        sql(&tenant.mesh, &row).await.is_empty()
    };
    eventually("its files are gone", is_forgotten).await;
    assert_eq!(tenant.merge("try", "box").await.unwrap().base_uid, undone.base_uid);

    tenant.branch("box", "heir").await;
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.sh("try", "echo a > f").await;
    tenant.merge("try", "heir").await.unwrap();
    assert_eq!(tenant.sh("heir", "cat f").await, "a");
}

#[tokio::test]
async fn a_merge_that_a_lost_host_takes_with_it_can_be_made_again() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER, SHORT_LEASE])).await.patient();
    tenant.sandbox("box").await;
    tenant.store("box", "saved").await;
    tenant.mesh.favour("host-2").await;
    tenant.branch("saved", "try").await;
    tenant.sh("try", "echo found > answer").await;
    let before = tenant.merge("try", "box").await.unwrap().before;
    let point = tenant.await_durable(&before).await.uid;
    tenant.mesh.destroy("host-1");
    tenant.await_recovery("box", &point).await;

    assert_eq!(tenant.merge("box", "try").await.unwrap().change_count, 0);
    tenant.merge("try", "box").await.unwrap();
    assert_eq!(tenant.sh("box", "cat answer").await, "found");
}
