//! The `mount` commands.

use super::{Owner, PREFIX};

impl Owner {
    /// The exit code of a script in which `$S` has the bucket's address and settings, and all that it wrote.
    async fn script(&self, script: &str) -> (i32, String) {
        let source = &self.objects.source;
        let settings = format!(
            "S=('{}/{PREFIX}' --endpoint {} --secret key)",
            source.address, source.endpoint
        );
        let output =
            self.shell(&format!("exec 2>&1; {settings}; {script}")).output().await.unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    async fn shows(&self, script: &str, code: i32, parts: &[&str]) {
        let (found, said) = self.script(script).await;
        assert!(
            found == code && parts.iter().all(|part| said.contains(part)),
            "{script} gave {found}: {said}"
        );
    }
}

#[tokio::test]
async fn a_pin_is_made_used_checked_and_deleted() {
    let owner = Owner::new(false).await;
    owner.put("a", "old").await;
    owner.put("b\x1b[2J", "odd").await;
    owner
        .shows(
            r#"berth mount create data "${S[@]}" --pin --label k=v"#,
            0,
            &["created mount data at sha256:", "2 objects", "--pin-copy"],
        )
        .await;
    let script = "berth sandbox create box --image busybox --mount data:/in; berth exec box -- cat /in/a; berth sandbox get box";
    owner.shows(script, 0, &["old", "data@sha256:"]).await;
    owner.shows("berth mount verify data", 0, &["can be read in full"]).await;
    owner.put("a", "new").await;
    owner.delete("b\x1b[2J").await;
    owner
        .shows("berth mount verify data", 1, &["a: it has been overwritten", "lost 2 objects"])
        .await;
    owner.shows("berth mount diff data", 0, &["modified  a\ndeleted   b\\u{1b}[2J\n"]).await;
    owner
        .shows("berth mount diff data --json | jq -r .changes[0].kind", 0, &["KIND_MODIFIED"])
        .await;
    owner
        .shows(
            "berth mount repin data; berth mount pins data | wc -l",
            0,
            &["repinned mount data", "\n3\n"],
        )
        .await;
    owner
        .shows(
            "berth mount update data --label n=1; berth mount list --label k=v",
            0,
            &["pinned", "k=v,n=1"],
        )
        .await;
    owner.shows("berth mount delete data", 1, &["MOUNT_IN_USE"]).await;
    owner
        .shows("berth sandbox delete box; berth mount delete data", 0, &["deleted mount data"])
        .await;
    owner.shows("berth sandbox create box --image busybox --mount data", 2, &["MOUNT:PATH"]).await;
}

#[tokio::test]
async fn a_probe_keeps_to_its_budget_writes_nothing_and_guides_auto() {
    let owner = Owner::new(false).await;
    owner
        .objects
        .put_many((0..300).map(|n| (format!("{PREFIX}/{}/{n}", n % 30), vec![0; 100])))
        .await
        .unwrap();
    owner.put("large", vec![0; 4 << 20]).await;
    owner
        .shows(
            r#"berth mount create data "${S[@]}" --driver AUTO"#,
            0,
            &["with rclone: it is the usual driver"],
        )
        .await;
    owner.shows(r#"berth mount create before "${S[@]}" --pin"#, 0, &[]).await;

    let parts =
        ["under 4KiB   300", "SMALL FILES/S", "rclone", "s3fs", "of 400 requests", "Recommended: "];
    owner.shows("berth mount probe data --requests 400 --time 4m", 0, &parts).await;
    let probe = owner.get_mount("data").await.unwrap().last_probe.unwrap();
    assert!(probe.complete && (100..=400).contains(&probe.spent.unwrap().requests), "{probe:?}");
    for trial in &probe.trials {
        let rates =
            [trial.entries_per_second, trial.small_files_per_second, trial.large_bytes_per_second];
        assert!(rates.iter().all(|rate| *rate > Some(0.0)), "{trial:?}");
    }
    assert_eq!(owner.script("berth mount diff before").await, (0, String::new()));

    owner.attach("box", "data", "").await.unwrap();
    let choice = owner.await_health("it is mounted", |_| true).await.choice.unwrap();
    assert_eq!(
        (choice.driver, &*choice.reason),
        (probe.trials[0].driver, "it did best in the last probe")
    );
    owner.shows("berth mount probe data --time 1s", 1, &["budget.time"]).await;
}
