use berth_api::file::v1::WriteTreeRequest;
use berth_client::{Fault, Reason, Source};
use futures::stream;
use tar::EntryType;

use crate::{exec::with_box, harness::refused, images::fixture::Tar};

#[tokio::test]
async fn a_tree_comes_back_from_the_local_disk_as_it_left() {
    let tenant = with_box().await;
    let (files, local) = (tenant.files("box"), tempfile::tempdir().unwrap());
    let script = r#"mkdir -p a/empty a/shut; cd a; long=$(seq 70 | tr -d '\n'); mkdir -p $long/$long
        echo deep >$long/$long/f; echo odd >$(printf '\377'); seq 200000 >shut/big; : >nothing
        chmod 751 shut/big; chmod 555 shut; ln -s /nowhere dangling; ln -s shut link
        touch -d @1000000000 nothing"#;
    tenant.sh("box", script).await;

    let entries = files.download_tree("a", local.path(), drop).await.unwrap();
    assert_eq!(files.write_tree("b", Source::directory(local.path())).await, Ok(entries));
    let describe = "find * | sort | xargs stat -c '%N %F %a'; stat -c %Y nothing; \
                    find * -type f | sort | xargs md5sum";
    let describe = async |top| tenant.sh("box", &format!("cd {top}; {describe}")).await;
    assert_eq!(describe("b").await, describe("a").await);
    assert_eq!(entries, 10);
}

#[tokio::test]
async fn a_tree_is_laid_over_what_is_there() {
    let tenant = with_box().await;
    tenant.sh("box", "mkdir d; echo old >d/kept; echo old >d/replaced").await;
    let tar = Tar::new().file("d/replaced", "new").file("d/added", "new").finish();
    tenant.files("box").write_tree("", Source::bytes(tar)).await.unwrap();
    let found = tenant.sh("box", "ls -A; grep . d/* | xargs").await;
    assert_eq!(found, "d\nd/added:new d/kept:old d/replaced:new");
}

#[tokio::test]
async fn a_tree_that_is_cut_or_escapes_changes_nothing() {
    let tenant = with_box().await;
    tenant.sh("box", "mkdir d; echo old >d/note").await;
    let start = || Tar::new().file("note", "new");
    let through_link = start().link(EntryType::Symlink, "up", "..").file("up/out", "");
    for (tar, reason, cause) in [
        (start().file("big", [0; 4096]).finish().slice(..2048), Reason::BadArchive, "cut short"),
        (start().file("../out", "").finish(), Reason::UnsafeArchive, "../out"),
        (through_link.finish(), Reason::UnsafeArchive, "up"),
    ] {
        refused(tenant.files("box").write_tree("d", Source::bytes(tar)).await, reason, cause);
    }
    let (sandbox, path) = ("box".into(), "d".into());
    let request = WriteTreeRequest { sandbox, path, data: start().finish(), finish: false };
    let unfinished = tenant.raw().files().write_tree(stream::iter([request])).await;
    refused(unfinished.map_err(Fault::from), Reason::UploadCut, "finish");
    assert_eq!(tenant.sh("box", "find | xargs; cat d/note").await, ". ./d ./d/note\nold");
}
