//! What differs between two workspaces.

use std::cell::Cell;

use berth_api::{
    Fault, Reason, file::v1::file_info, limits::MIB, scheduler::v1::sandbox::State,
    snapshot::v1::change::Kind,
};
use berth_client::{Change, DiffRequest, DiffResponse, Items, Volume};
use futures::TryStreamExt;

use crate::{
    cli::User,
    exec::with_box,
    harness::{Mesh, Tenant, all, eventually, noise, refused},
};

impl Tenant {
    async fn changes(&self, from: &str, to: &str) -> String {
        let line = |change: Change| format!("{:?} {}", change.kind(), change.path.escape_ascii());
        let changes = all(self.diff(from, to).await.unwrap()).await;
        Vec::from_iter(changes.into_iter().map(line)).join(", ")
    }

    async fn patches(&self, from: &str, to: &str) -> Result<Items<DiffResponse>, Fault> {
        self.diff_with(DiffRequest { patch: true, ..request(from, to) }).await
    }
}

fn request(from: &str, to: &str) -> DiffRequest {
    DiffRequest { from: from.into(), to: to.into(), ..Default::default() }
}

#[tokio::test]
async fn git_applies_the_patch_and_gets_the_other_workspace() {
    let script = r#"
        berth sandbox create box --image busybox >/dev/null
        berth exec box -- sh -c 'mkdir -p src gone was-directory; seq 20 > src/edited; echo 1 > run
            echo 1 > gone/file; echo 1 > was-directory/file; echo 1 > was-file; ln -s run link
            printf "a\r\n" > "dos file"; seq 5 > touched; : > empty-gone; echo 1 > to-link'
        berth fork box child >/dev/null 2>&1
        berth exec child -- sh -c 'seq 20 | sed s/^7/seven/ > src/edited; chmod +x run; touch touched empty
            rm -r gone was-* link empty-gone to-link; echo 2 > was-directory; mkdir was-file
            echo 2 > was-file/file; ln -s src link; ln -s run to-link; printf "b\r\n" >> "dos file"
            printf "\377" > "$(printf "odd\n\377")"; echo 1 > café; seq 60000 > long; echo 1 > /root-file'
        for side in box child; do mkdir $side; berth volume export $side | tar -xC $side; done
        berth diff box child > patch
        (cd box; GIT_CEILING_DIRECTORIES=$HOME git apply --whitespace=nowarn ../patch)
        diff -r --no-dereference box child
        test -x box/run
        berth diff box child --name-status
        berth diff box child src /workspace/run gone --exclude ./gone/
        berth diff box child run --name-status --json | jq -c '.change | [.kind, .newFile.mode]'
        berth diff child child"#;
    let expected = "A\tcafé\nM\tdos file\nA\tempty\nD\tempty-gone\nD\tgone/file\nM\tlink\nA\tlong\n\
        A\t\"odd\\n\\377\"\nM\trun\nM\tsrc/edited\nM\tto-link\nD\twas-directory/file\nA\twas-directory\n\
        D\twas-file\nA\twas-file/file\n\
        diff --git a/run b/run\nold mode 100644\nnew mode 100755\n\
        diff --git a/src/edited b/src/edited\n--- a/src/edited\n+++ b/src/edited\n\
        @@ -4,7 +4,7 @@\n 4\n 5\n 6\n-7\n+seven\n 8\n 9\n 10\n\
        [\"KIND_MODIFIED\",493]\n";
    assert_eq!(User::new().await.ok(script).await, expected);
}

#[tokio::test]
async fn any_two_are_compared_on_any_hosts_and_none_is_woken() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[])).await;
    tenant.sandbox("box").await;
    tenant.sh("box", "echo 1 > a").await;
    tenant.store("box", "start").await;
    tenant.create_volume("blank", Volume::default()).await.unwrap();
    tenant.mesh.favour("host-2").await;
    tenant.sandbox("far").await;
    assert_eq!(tenant.host_of("far").await, "host-2");
    tenant.sh("far", "echo 1 > a; echo 1 > b").await;
    tenant.sh("box", "echo 2 > a").await;

    assert_eq!(tenant.changes("box", "far").await, "Modified a, Added b");
    assert_eq!(tenant.changes("volumes/far", "start").await, "Deleted b");
    assert_eq!(tenant.changes("blank", "volumes/box").await, "Added a");
    tenant.sh("far", "rm b").await;
    tenant.pause_sandbox("far").await.unwrap();
    tenant.stop_sandbox("box").await.unwrap();
    assert_eq!(tenant.changes("box", "far").await, "Modified a");
    let states = (tenant.state_of("box").await, tenant.state_of("far").await);
    assert_eq!(states, (State::Stopped, State::Paused));
    assert!(tenant.point_of("far").await.unwrap().memory);

    tenant.mesh.destroy("host-1");
    assert_eq!(tenant.changes("start", "far").await, "");
}

#[tokio::test]
async fn a_volume_that_moves_meanwhile_is_compared_and_not_taken_for_deleted() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[])).await.patient();
    tenant.sandbox("box").await;
    tenant.store("box", "start").await;
    tenant.sh("box", "echo 1 > a").await;
    let moving = Cell::new(true);
    let moves = async {
        for [from, to] in [["host-1", "host-2"], ["host-2", "host-1"]].repeat(2) {
            tenant.mesh.uncordon(to).await;
            tenant.mesh.admin().drain_host(from).await.unwrap();
        }
        moving.set(false);
    };
    let compare = async || {
        while moving.get() {
            assert_eq!(tenant.changes("start", "volumes/box").await, "Added a");
        }
    };
    tokio::join!(moves, compare(), compare());
}

#[tokio::test]
async fn what_is_not_text_is_only_said_to_differ() {
    let tenant = with_box().await;
    tenant.sh("box", "dd if=/dev/zero of=program bs=1 count=1 seek=1G").await;
    tenant.store("box", "start").await;
    let script =
        "chmod +x program; printf 'a\\0' > binary; yes | dd of=large bs=1M count=5 iflag=fullblock";
    tenant.sh("box", script).await;

    let asked = DiffRequest { patch: true, ..request("start", "box") };
    let found = all(tenant.diff_with(asked).await.unwrap()).await;
    let last_line = |patch| str::from_utf8(patch).unwrap().lines().last().unwrap();
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| last_line(&it.patch))),
        [
            "Binary files /dev/null and b/binary differ",
            "Files /dev/null and b/large differ",
            "new mode 100755"
        ]
    );
    let large = found[1].change.clone().unwrap();
    assert_eq!((large.kind(), large.old_file), (Kind::Added, None));
    let file = large.new_file.unwrap();
    assert_eq!((file.kind(), file.size_bytes), (file_info::Kind::File, 5 * MIB));
    assert_eq!(file.path, "/workspace/large");
}

#[tokio::test]
async fn a_bad_request_names_its_cause() {
    let (tenant, stranger) = (Tenant::new().await, Tenant::new().await);
    let volume = tenant.create_volume("data", Volume::default()).await.unwrap();
    let ask = async |asked| tenant.raw().diffs().diff(asked).await.map(drop).map_err(Fault::from);
    let good = request("volumes/data", "volumes/data");
    for missing in ["sandboxes/gone", "volumes/gone", "snapshots/gone"] {
        refused(ask(request("volumes/data", missing)).await, Reason::NotFound, "gone");
    }
    for (asked, cause) in [
        (request("images/busybox", "volumes/data"), "from"),
        (DiffRequest { paths: vec!["../etc".into()], ..good.clone() }, "/workspace"),
        (DiffRequest { excluded_paths: vec!["a".into(); 101], ..good.clone() }, "excluded_paths"),
    ] {
        refused(ask(asked).await, Reason::InvalidArgument, cause);
    }
    ask(good).await.unwrap();
    refused(
        stranger.diff("volumes/data", "volumes/data").await.map(drop),
        Reason::NotFound,
        "data",
    );
    refused(stranger.diff(&volume.name, &volume.name).await.map(drop), Reason::NotFound, "data");
}

#[tokio::test]
async fn diffs_that_nobody_reads_are_bounded_and_say_so_if_their_files_are_collected() {
    let tenant = with_box().await;
    tenant.store("box", "start").await;
    // Far more than the buffers on the way hold.
    for number in 0..32 {
        let text = Vec::from_iter(noise(number, MIB).into_iter().map(|byte| byte | 0x80));
        tenant.put("box", &number.to_string(), &text).await;
    }
    tenant.store("box", "end").await;
    let mut open = Vec::new();
    for _ in 0..16 {
        open.push(tenant.patches("snapshots/start", "snapshots/end").await.unwrap());
    }
    refused(tenant.diff("start", "start").await.map(drop), Reason::LimitExceeded, "16 diffs");
    open.truncate(1);
    eventually("the others have ended", async || tenant.diff("start", "start").await.is_ok()).await;

    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.delete_snapshot("end").await.unwrap();
    eventually("its files are collected", async || {
        tenant.mesh.admin().collect_garbage(false, &tenant.uid).await.unwrap();
        tenant.stored_bytes() < 4 * MIB
    })
    .await;
    let rest = open.remove(0).try_collect::<Vec<_>>().await;
    refused(rest.map(drop), Reason::Conflict, "collected");
}
