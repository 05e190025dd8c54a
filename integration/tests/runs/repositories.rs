//! What a merge does to `.git`.

use crate::harness::Tenant;

const COMMIT: &str = "git add -A; git -c user.name=Test -c user.email=test@example.com commit -qm";
const CHECK: &str =
    "git fsck --strict --no-dangling 2>&1; git status --porcelain; git log --format=%s";

#[tokio::test]
async fn a_repository_that_only_the_source_has_changed_is_taken_whole() {
    let tenant = Tenant::new().await;
    tenant.git_sandbox("box", "").await;
    tenant.branch("box", "try").await;
    // With its refs packed, a repository has directories that are empty and needed.
    tenant.sh("try", &format!("git init -q; echo 1 > a; {COMMIT} first; git gc -q")).await;
    tenant.merge("try", "box").await.unwrap();
    assert_eq!(tenant.sh("box", CHECK).await, "first");

    tenant
        .sh(
            "try",
            &format!(
                "git checkout -qb tmp_fix; echo 2 > a; {COMMIT} second; touch .git/index.lock"
            ),
        )
        .await;
    assert_eq!(tenant.merge("try", "box").await.unwrap().git_refs, [""; 0]);
    assert_eq!(
        tenant.sh("box", &format!("{CHECK}; touch b; {COMMIT} third")).await,
        "second\nfirst"
    );
}

#[tokio::test]
async fn when_both_have_committed_the_target_keeps_its_history_and_gains_the_other() {
    let tenant = Tenant::new().await;
    tenant.git_sandbox("box", "").await;
    let script =
        format!("git init -q; seq 9 > text; {COMMIT} first; echo 1 > dropped; {COMMIT} second");
    tenant.sh("box", &script).await;
    tenant.branch("box", "try.1").await;
    tenant
        .sh("try.1", &format!("sed -i 1s/1/a/ text; {COMMIT} theirs; git branch experiment"))
        .await;
    // The target prunes a commit that the source's history needs.
    let script = format!(
        "git reset -q --hard HEAD~; sed -i 9s/9/z/ text; {COMMIT} ours
        git reflog expire --expire=now --all; rm -f .git/ORIG_HEAD; git gc -q --prune=now"
    );
    tenant.sh("box", &script).await;

    assert_eq!(tenant.merge("try.1", "box").await.unwrap().git_refs, [".git/refs/merged/try-1"]);
    assert_eq!(tenant.sh("box", CHECK).await, " M text\nours\nfirst");
    assert_eq!(
        tenant.sh("box", "git log --format=%s merged/try-1; sed -n '1p;9p' text").await,
        "theirs\nsecond\nfirst\na\nz"
    );
    assert_eq!(
        tenant.sh("box", &format!("{COMMIT} merged; git gc -q --prune=now; {CHECK}")).await,
        "merged\nours\nfirst"
    );

    tenant.merge("box", "try.1").await.unwrap();
    assert_eq!(tenant.sh("try.1", "git log -1 --format=%s experiment").await, "theirs");
}
