use std::time::{Duration, UNIX_EPOCH};

use super::{Problem::*, *};

/// Tokens are put together here, so that no scanner takes this file for a leak.
const NOISE: &str = "q7Zk2Lm9Xw4Rb8Tn1Vc6Hd3Js5Fg0Py7AeUi2Ko9Nz4Wx8Mb1Qt6Cv3Lr5Dh0Sj7Gf";

fn linter() -> Linter {
    Linter { handoff: b"PROGRESS.md".into(), mounts: vec![b"/home/data".into()] }
}

fn problems(path: &str, content: &str) -> Vec<(u32, Problem)> {
    let found = linter().file(path.as_bytes(), content.as_bytes());
    found.into_iter().map(|finding| (finding.line, finding.problem)).collect()
}

#[test]
fn paths_in_scratch_and_in_homes_are_found() {
    for line in [
        "/scratch/model.bin",
        "CACHE=/tmp/cache",
        "open('/home/dev/notes.txt')",
        "#!/home/dev/env/bin/python",
        r#""input": "/Users/dev/Desktop/a.csv","#,
        r#"input = "C:\\Users\\dev\\a.csv""#,
        "url: sqlite:////tmp/app.db",
        "from file:///root/wheels",
        "cc -I/home/dev/include",
        "PATH=$PATH:/root/.local/bin",
        "${OUT:-/scratch/out}",
        "cp /home/data/a /home/database/b",
    ] {
        assert_eq!(problems("run", line), [(1, AbsolutePath)], "{line}");
    }
    let found = linter().file(b"run", b"cat /tmp/\xff/a; ls");
    assert!(found[0].message.starts_with("\"/tmp/\u{fffd}/a\" is lost when"), "{found:?}");
}

#[test]
fn other_paths_are_not() {
    for line in [
        "#!/usr/bin/env python3",
        "cd /workspace/tmp/a",
        "cd ../home/dev ./tmp/a $ROOT/tmp/a ${ROOT}/tmp/a",
        "https://example.test/home/page",
        "cd /tmp; mktemp /tmp/$name",
        "ls /home/data/train",
        "  // such as /home/dev/a",
        "# such as /home/dev/a",
        "#[cfg(test)]\r\nmod tests {\r\n const A: &str = \"/home/dev/a\";",
        "/home/dev/a\0",
    ] {
        assert_eq!(problems("run", line), [], "{line}");
    }
}

#[test]
fn a_files_role_decides_what_counts_in_it() {
    let content = format!("see /scratch/a\nghp_{}\n", &NOISE[..36]);
    for path in ["src/a.py", "latest.py", "progress.MD"] {
        assert_eq!(problems(path, &content), [(1, AbsolutePath), (2, Credential)], "{path}");
    }
    for path in [
        "README",
        "src/tests.rs",
        "a/Tests/b.py",
        "a_test.go",
        "a.spec.ts",
        "notes.md",
        ".env.example",
        ".git/config",
        "sub/.git/config",
        ".venv/bin/Activate.ps1",
    ] {
        assert_eq!(problems(path, &content), [(2, Credential)], "{path}");
    }
    for path in ["node_modules/a/b.js", "app/.venv/bin/pip", ".git/HEAD", ".mypy_cache/a"] {
        assert!(!linter().reads(path.as_bytes()), "{path}");
    }
    assert_eq!(problems("PROGRESS.md", "* results are in /tmp/out"), [(1, AbsolutePath)]);
}

#[test]
fn credentials_are_named_and_never_shown() {
    let letters = NOISE.replace(char::is_numeric, "");
    for (start, secret, what) in [
        ("key = 'sk-ant-", &NOISE[..40], "Anthropic"),
        ("AKIA", &NOISE[..16].to_uppercase(), "AWS"),
        ("url = https://x:ghp_", &format!("{}@example.test", &NOISE[..36]), "GitHub"),
        ("# github_pat_", NOISE, "GitHub"),
        ("berth_", &NOISE[..43], "Berth"),
        ("glpat-", &NOISE[..20], "GitLab"),
        ("?key=AIza", &NOISE[..35], "Google"),
        ("hf_", &letters[..34], "Hugging Face"),
        (":_authToken=npm_", &NOISE[..36], "npm"),
        ("OPENAI_API_KEY=sk-proj-", NOISE, "OpenAI"),
        ("pypi-AgE", NOISE, "PyPI"),
        ("xoxb-1", &NOISE[..30], "Slack"),
        ("sk_live_", &NOISE[..24], "Stripe"),
        (concat!("-----BEGIN RSA PRIVATE", " KEY-----\r\n"), NOISE, "private key"),
        (concat!(r#""key": "-----BEGIN PRIVATE"#, r" KEY-----\n"), NOISE, "private key"),
        ("postgres://app:", &format!("{}@db.example.test", &NOISE[..12]), "password"),
        ("aws_secret_access_key = ", &NOISE[..40], "password"),
        (r#"{"apiKey": ""#, &format!("{}\"}}", &NOISE[..24]), "password"),
    ] {
        let found = linter().file(b".env", format!("{start}{secret}\n").as_bytes());
        let [Finding { problem: Credential, line: 1, message, .. }] = &found[..] else {
            panic!("{start}: {found:?}");
        };
        assert!(message.contains(what) && !message.contains(&secret[..6]), "{start}: {message}");
    }
}

#[test]
fn placeholders_and_names_are_no_credentials() {
    for line in [
        &format!("ghp_{}", "x".repeat(36)),
        "API_KEY=put-your-own-key-right-here",
        "token = os.environ['SERVICE_TOKEN_2']",
        "secret = read_secret_from_vault_v2(name)",
        "https://me:our%20secret@example.test",
        "postgres://app:password@localhost https://app:${PASSWORD_1}@example.test:8443",
        concat!("if line == '-----BEGIN PRIVATE", " KEY-----':"),
    ] {
        assert_eq!(problems("settings.py", line), [], "{line}");
    }
    let sample = concat!("AKIA", "Q7ZK2LM9X", "EXAMPLE");
    assert_eq!(
        (problems("docs/a", sample), problems("a", sample)),
        (vec![], vec![(1, Credential)])
    );
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    let assigned = format!("TOKEN={}", &NOISE[..24]);
    for (first, on_it) in [("/tmp/a", Some(AbsolutePath)), ("# /tmp/a", None)] {
        let clean = format!("{first}\n\n{assigned}\nOUT=/scratch/out\n");
        let expected = on_it.map(|problem| (1, problem)).into_iter();
        let expected = Vec::from_iter(expected.chain([(3, Credential), (4, AbsolutePath)]));
        for saved in [clean.replace('\n', "\r\n"), format!("\u{feff}{clean}"), clean] {
            assert_eq!(problems(".env", &saved), expected, "{saved:?}");
        }
    }
}

#[test]
fn many_paths_in_a_file_are_cut_off_and_hide_no_credential() {
    let content = format!("{}TOKEN={NOISE}", "/tmp/a\n".repeat(500));
    let found = problems("a", &content);
    assert_eq!((found.len(), found.last()), (FINDINGS_PER_FILE + 1, Some(&(501, Credential))));
}

#[test]
fn a_path_with_a_credential_in_it_is_not_shown() {
    let found = linter().file(b"run", format!("cat /tmp/ghp_{}", &NOISE[..36]).as_bytes());
    assert_eq!(found.len(), 2);
    assert!(found.iter().all(|finding| !finding.message.contains(&NOISE[..6])), "{found:?}");
}

#[test]
fn a_link_may_lead_only_to_what_lasts() {
    for (path, target, end) in [
        ("a/link", "../b", None),
        ("a/link", "/workspace", None),
        ("link", "../workspace/b", None),
        ("link", "/home/data/train", None),
        ("log", "/dev/null", None),
        ("env/bin/python3", "/usr/bin/python3.11", None),
        ("env/bin/python3", "/etc/passwd", Some("/etc/passwd")),
        ("a/link", "../..", Some("/")),
        ("link", "/workspace/../tmp/a", Some("/tmp/a")),
        ("link", "/workspace2", Some("/workspace2")),
        ("node_modules/a", "../../../../opt/a", Some("/opt/a")),
    ] {
        let found = linter().link(path.as_bytes(), target.as_bytes());
        let shown = found.as_ref().and_then(|finding| finding.message.split('"').nth(1));
        assert_eq!(shown, end, "{path} -> {target}");
    }
}

#[test]
fn the_handoff_is_stale_once_any_work_is_newer() {
    let verdict = |files: &[(&str, u64, u64)]| {
        let mut handoff = Handoff::default();
        for &(path, size, time) in files {
            handoff.see(&linter(), path.as_bytes(), size, UNIX_EPOCH + Duration::from_secs(time));
        }
        handoff.verdict(&linter()).map(|finding| finding.problem)
    };
    assert_eq!(verdict(&[("docs/PROGRESS.md", 9, 1)]), Some(MissingHandoff));
    assert_eq!(verdict(&[("PROGRESS.md", 0, 1)]), Some(MissingHandoff));
    assert_eq!(verdict(&[("a", 9, 3), ("PROGRESS.md", 9, 2), ("b", 9, 1)]), Some(StaleHandoff));
    let tools = [("progress.md", 9, 2), ("a", 9, 2), (".git/config", 9, 3), ("target/a", 9, 3)];
    assert_eq!(verdict(&tools), None);
}

#[test]
fn what_tools_leave_in_scratch_is_no_work() {
    let is_work = |path: &str| leftover(path.as_bytes()).is_some();
    assert!(["/scratch/README.md", "/scratch/.env", "/tmp/results.csv"].into_iter().all(is_work));
    assert!(!["/scratch/README", "/tmp/pytest-of-root", "/tmp/.X11-unix"].into_iter().any(is_work));
}
