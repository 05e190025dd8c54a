//! Plants a secret, uses it, and looks for it wherever it must not be. Each search must also find
//! something that is there by right, so that none passes by being blind.

use std::{fs, path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use berth_client::command;
use uuid::Uuid;

use super::{API, mentions, sealed::sealed_alone, site::Site};
use crate::harness::{NO_TIMER, Shell, eventually, names, objects_in};

fn unique(kind: &str) -> String {
    format!("{kind}-{}", Uuid::new_v4().simple())
}

/// As it is, in hex as Postgres dumps bytes, and in base64 at each offset.
fn forms(value: &str) -> Vec<String> {
    let mut forms = vec![value.into(), value.bytes().map(|byte| format!("{byte:02x}")).collect()];
    let whole_groups = |skipped: usize| &value[skipped..][..(value.len() - skipped) / 3 * 3];
    forms.extend([0, 1, 2].map(|skipped| BASE64_STANDARD_NO_PAD.encode(whole_groups(skipped))));
    forms
}

/// Whether any file in `place` has `value` in any form.
fn has(place: &Path, value: &str) -> bool {
    let mut grep = Command::new("grep");
    grep.env("LC_ALL", "C").args(["-rqF", &forms(value).join("\n")]).arg(place);
    match grep.status().unwrap().code() {
        Some(code @ (0 | 1)) => code == 0,
        _ => panic!("cannot search {place:?}"),
    }
}

fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
fn a_secret_that_was_used_is_nowhere_to_be_found() {
    let store = tempfile::tempdir().unwrap();
    let settings = [NO_TIMER, ("BERTH_OBJECT_STORE", store.path().to_str().unwrap())];
    sealed_alone(&settings, async |site| {
        let (secret, decoy) = (unique("secret"), unique("decoy"));
        let found = tempfile::tempdir().unwrap();
        let commands = found.path().join("commands to redis");
        let mut monitor = tokio::process::Command::from(redis(site, &["monitor"]));
        monitor.stdout(fs::File::create(&commands).unwrap()).kill_on_drop(true);
        let _monitor = monitor.spawn().unwrap();
        eventually("it is monitored", async || has(&commands, "host-1")).await;

        site.set_secret("token", secret.clone()).await.unwrap();
        // A call that fails is logged, with the name that it gave.
        site.get_secret(&decoy).await.unwrap_err();
        site.set_secret("not a name", secret.clone()).await.unwrap_err();
        let basic = "host: git.test, inject: { username: agent, password: '{secret:token}' }";
        let sandbox = site.start_with("box", &[API, basic]).await;
        let shell = Shell::start(
            site,
            "box",
            &format!("export kept={decoy}; echo $kept | tee /kept >kept"),
        )
        .await;
        let urls = "https://api.test/echo/{plain,header,split,gzip,base64}/planted \
            https://git.test/echo/plain/planted";
        let calls = format!(
            "set -f; value=$(for version in 1.1 2; do curl -sv --compressed --http$version {urls}; done 2>&1)"
        );
        shell
            .ask(&format!("{calls}; set +f; echo \"$value\" | tee /answers /tmp/answers >answers"))
            .await;
        let credentials = site.mock.credentials("/planted");
        assert_eq!(credentials.len(), 12);
        assert_eq!(credentials[0], format!("Bearer {secret}"));
        mentions(&shell.value().await, &["<Bearer ****"]);
        site.audited("box", |event| event.target == "git.test").await;
        site.save_memory("box", "saved").await.unwrap();
        site.await_durable("saved").await;

        let keep = |name: &str, content: &[u8]| {
            fs::write(found.path().join(name), content).unwrap();
            found.path().join(name)
        };
        // What to look for never goes into the sandbox: all that it has comes out.
        let from_inside = async |script: &str| {
            site.run("box", command(["sh", "-c", script])).await.unwrap().stdout
        };
        let files = from_inside("tar c /answers /workspace /tmp /run /etc /dev/berth /root").await;
        let environment = shell.ask("env; cat /proc/*/environ /proc/*/cmdline").await;
        let database = output(Command::new("pg_dump").arg(site.mesh.dev.manifest.database_url()));
        output(&mut redis(site, &["config", "set", "rdbcompression", "no"]));
        let stored = output(&mut redis(site, &["--rdb", "-"]));
        let traces = &site.world.traces.heard;
        eventually("the traces come", async || traces.text().contains("SetSecret")).await;
        let everything_since = async || traces.text().contains("CreateSnapshot");
        eventually("the rest of them come", everything_since).await;

        let places = [
            (keep("files", &files), &*decoy),
            (keep("environment", environment.as_bytes()), &decoy),
            (site.pool().join("saved-memory"), &decoy),
            (site.pool().join("saved-roots"), &decoy),
            (site.pool().join("saved-volumes"), &decoy),
            (site.instance_of("box").await.directory.join("run.v1.json"), &sandbox.uid),
            (site.mesh.dev.directory.join("logs"), &decoy),
            (keep("traces", traces.text().as_bytes()), "SecretService/SetSecret"),
            (keep("redis", &stored), "host-1"),
            (commands, "host-1"),
            (keep("database", &database), &sandbox.uid),
            (keep("bucket", &bucket(store.path())), "/packs/"),
            (keep("command lines", &command_lines()), site.mesh.dev.directory.to_str().unwrap()),
        ];
        for (place, rightful) in places {
            assert!(has(&place, rightful), "the search of {place:?} does not find {rightful}");
            assert!(!has(&place, &secret), "the secret is in {place:?}");
        }
    });
}

fn redis(site: &Site, arguments: &[&str]) -> Command {
    let mut redis = Command::new("redis-cli");
    let url = site.mesh.dev.manifest.redis_url().replace("//:", "//default:");
    redis.args(["--no-auth-warning", "-u", &url]).args(arguments);
    redis
}

/// The name and the bytes of each object. Only the names should be readable.
fn bucket(store: &Path) -> Vec<u8> {
    let mut all = Vec::new();
    for path in objects_in(store.into()).into_keys() {
        all.extend_from_slice(path.to_str().unwrap().as_bytes());
        // It may have been deleted meanwhile.
        all.extend(fs::read(path).unwrap_or_default());
    }
    all
}

fn command_lines() -> Vec<u8> {
    let read = |pid: String| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    names(Path::new("/proc")).into_iter().flat_map(read).collect()
}
