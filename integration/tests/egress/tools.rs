//! The usual tools, on a host with a secret. None is given a proxy, a certificate or a credential.

use std::{fs, path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{API, BEARER, TOKEN, mentions, sealed::sealed, site::Site};
use crate::harness::names;

const WHEELS: &str = "/usr/share/python-wheels";

/// Asserts that there were such requests, and that each had `credential`.
#[track_caller]
fn all_had(site: &Site, part: &str, credential: &str) {
    let mut credentials = site.mock.credentials(part);
    credentials.dedup();
    assert_eq!(credentials, [credential], "{part}");
}

/// Runs a script on this machine, in `directory`.
fn prepare(directory: &Path, script: &str) -> String {
    fs::create_dir_all(directory).unwrap();
    let mut sh = Command::new("sh");
    sh.env_clear().env("PATH", "/usr/bin:/bin").current_dir(directory);
    let output = sh.args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

#[test]
fn git_clones_and_pushes_with_basic_auth() {
    sealed(async |site| {
        let repositories = site.mock.root.join("git");
        prepare(&repositories, "git init -q --bare -b main project.git");
        site.equip(|tools| {
            tools.program("/usr/bin/git");
            tools.program("/usr/lib/git-core/git-remote-https");
        })
        .await;
        site.set_secret("token", TOKEN).await.unwrap();
        let rule = "host: git.test, inject: { username: agent, password: '{secret:token}' }";
        site.start_with("box", &[rule]).await;

        // More than git sends in one piece.
        let script = "set -e; git clone -q https://git.test/git/project.git one; cd one
            head -c 1500000 /dev/urandom >data; git add data
            git -c user.name=Agent -c user.email=agent@example.test commit -qm Add
            git push -q origin HEAD:main; cd ..
            git clone -q https://git.test/git/project.git two; cmp one/data two/data
            git -C two rev-parse HEAD";
        let commit = site.sh("box", script).await;
        assert_eq!(prepare(&repositories, "git -C project.git rev-parse main"), commit);
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("agent:{TOKEN}")));
        all_had(site, "/git/project.git", &basic);
    });
}

#[test]
fn pip_requests_strict_python_and_a_websocket_work() {
    sealed(async |site| {
        let wheel = "demo-1.0-py3-none-any.whl";
        let index = site.mock.root.join("files/simple/demo");
        let script = format!(
            "mkdir demo-1.0.dist-info; echo 'print(42)' >demo.py; cd demo-1.0.dist-info
             printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n' >METADATA
             printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL
             touch RECORD; cd ..; python3 -m zipfile -c {wheel} demo.py demo-1.0.dist-info
             echo '<!DOCTYPE html><a href=\"{wheel}\">{wheel}</a>' >index.html
             python3 -c 'import os; print(os.path.dirname(os.__file__))'"
        );
        let library = prepare(&index, &script);
        let pip = names(Path::new(WHEELS)).into_iter().find(|name| name.starts_with("pip-"));
        let pip = format!("{WHEELS}/{}", pip.expect("python3-venv is installed"));
        site.equip(|tools| {
            tools.program("/usr/bin/python3");
            let unused = ["config-", "test", "lib2to3", "pydoc", "sitecustomize", "_test", "idle"];
            tools.tree(library, &unused);
            tools.file(Path::new(&pip));
            tools.text("client.py", include_str!("client.py"));
        })
        .await;
        site.set_secret("token", TOKEN).await.unwrap();
        site.start_with("box", &[API]).await;

        let script = format!(
            "export PYTHONPATH={pip}:site
             python3 -m pip install -q --disable-pip-version-check --target site \
                 --index-url https://api.test/files/simple demo && python3 -m demo && python3 /client.py"
        );
        assert_eq!(site.sh("box", &script).await, "42\nok\n101\none\ntwo\ntask");
        for part in ["/simple/", wheel, "/tools/requests", "/tools/python"] {
            all_had(site, part, BEARER);
        }
    });
}

#[test]
#[ignore = "slow: its image has Node and cargo"]
fn node_npm_and_cargo_work() {
    sealed(async |site| {
        let manifest = r#""name": "demo", "version": "1.0.0""#;
        let script = format!(
            "mkdir package; echo '{{ {manifest} }}' >package/package.json
             echo 'console.log(42)' >package/index.js; tar czf demo.tgz package"
        );
        prepare(&site.mock.root.join("files/npm"), &script);
        let dist = r#""dist": { "tarball": "https://api.test/files/npm/demo.tgz" }"#;
        let versions = format!(r#""versions": {{ "1.0.0": {{ {manifest}, {dist} }} }}"#);
        site.mock.publish("npm/demo", format!(r#"{{ "name": "demo", {versions} }}"#));
        let registry = "https://api.test/files/cargo";
        site.mock
            .publish("cargo/config.json", format!(r#"{{"dl":"{registry}","api":"{registry}"}}"#));
        let found = r#"{"crates":[{"name":"demo","max_version":"1.0.0"}],"meta":{"total":1}}"#;
        site.mock.publish("cargo/api/v1/crates", found);

        let (npm, cargo) = (fs::canonicalize("/usr/bin/npm").unwrap(), env!("CARGO"));
        site.equip(|tools| {
            tools.program("/usr/bin/node");
            tools.program(cargo);
            tools.tree(npm.ancestors().nth(2).unwrap(), &[]);
            // Debian's own build keeps its parts here.
            if Path::new("/usr/share/nodejs").exists() {
                tools.tree("/usr/share/nodejs", &[]);
            }
        })
        .await;
        site.set_secret("token", TOKEN).await.unwrap();
        site.start_with("box", &[API]).await;

        let fetch = "fetch('https://api.test/tools/node').then(it => it.text()).then(console.log)";
        assert_eq!(site.sh("box", &format!("node -e \"{fetch}\"")).await, "ok");
        let script = format!(
            "node {} install --no-audit --registry https://api.test/files/npm/ demo >&2 && node -r demo -e ''",
            npm.display()
        );
        assert_eq!(site.sh("box", &script).await, "42");
        let found =
            site.sh("box", &format!("{cargo} search --index sparse+{registry}/ demo")).await;
        mentions(&found, &["demo = \"1.0.0\""]);
        for part in ["/tools/node", "/npm/demo.tgz", "/cargo/config.json", "/cargo/api"] {
            all_had(site, part, BEARER);
        }
    });
}
