use super::User;

#[tokio::test]
async fn exec_exits_as_a_shell_would_and_with_125_when_berth_fails() {
    let user = User::with_box().await;
    let own = user.run("berth exec box -- sh -c 'printf out; printf err >&2; exit 42'").await;
    assert_eq!(own, (42, "out".into(), "err".into()));
    for (arguments, code, cause) in [
        ("box -- sh -c 'kill -TERM $$'", 143, ""),
        ("box --timeout 100ms -- sleep 1000", 124, "timed out"),
        ("gone -- true", 125, "(NOT_FOUND)"),
        ("box --timeout soon -- true", 125, "--timeout"),
        ("box -- /etc/passwd", 126, "(PROGRAM_NOT_EXECUTABLE)"),
        ("box --cwd gone -- true", 126, "(BAD_DIRECTORY)"),
        ("box -- nowhere", 127, "(PROGRAM_NOT_FOUND)"),
    ] {
        user.fails(&format!("berth exec {arguments}"), code, cause).await;
    }
    user.fails("BERTH_TOKEN=wrong berth exec box -- true", 125, "(BAD_TOKEN)").await;
}

#[tokio::test]
async fn exec_passes_input_only_with_i_and_arguments_untouched() {
    let user = User::with_box().await;
    user.ok("berth exec box -i -- cat <root.tar | cmp - root.tar").await;
    assert_eq!(user.ok("berth exec box -- cat <root.tar").await, "");
    let options =
        "berth exec box --cwd /tmp --env A=1=2 --user agent -- sh -c 'echo $A $PWD $HOME'";
    assert_eq!(user.ok(options).await, "1=2 /tmp /home/agent\n");
    let arguments = r"berth exec box -- echo --json $'\xff' | cmp - <(printf -- '--json \xff\n')";
    user.ok(arguments).await;
}

#[tokio::test]
async fn exec_with_t_passes_on_the_local_terminals_size_and_restores_it() {
    let user = User::with_box().await;
    let session = "stty rows 31 cols 101; before=$(stty -g); berth exec box -it -- stty size; \
                   test $before = $(stty -g)";
    // Input that ended would be typed into the terminal.
    let script = format!("mkfifo keys; script -qec '{session}' /dev/null <>keys");
    assert_eq!(user.ok(&script).await, "31 101\r\n");
}

#[tokio::test]
async fn exec_forwards_signals_and_a_closed_output_ends_the_command() {
    let user = User::with_box().await;
    let script = r#"mkfifo out
        berth exec box -- sh -c 'trap "exit 9" TERM; echo ready; sleep 1000 & wait' >out &
        exec 3<out; read -u 3; kill -TERM $!; wait $!"#;
    assert_eq!(user.run(script).await.0, 9);
    assert_eq!(user.run("berth exec box -- yes | head -1").await, (141, "y\n".into(), "".into()));
    let causes = "berth process list box --json | jq -r '.processes[].exit.cause'";
    assert_eq!(user.ok(causes).await, "CAUSE_EXITED\nCAUSE_KILLED\n");
}

#[tokio::test]
async fn a_detached_command_is_found_and_attached_by_the_id_that_it_prints() {
    let user = User::with_box().await;
    let script =
        "id=$(berth exec box -i --detach --label job=a -- sh -c 'echo skipped; cat; exit 5')
        test $id = $(berth process list box --label job=a --json | jq -r '.processes[].id')
        echo typed | berth process attach box $id -i --offset 8";
    assert_eq!(user.run(script).await, (5, "typed\n".into(), "".into()));
    let script = "id=$(berth exec box --detach -- sleep 1000)
        berth process signal box $id HUP >&2; berth process attach box $id";
    user.fails(script, 129, "").await;
}

#[tokio::test]
async fn exec_with_json_prints_one_event_a_line() {
    let user = User::with_box().await;
    let script = "berth exec box --json -- echo hi | jq -Rr \
                  'fromjson | .exit.cause // (.started.argv[0] // .output.data | @base64d)'";
    assert_eq!(user.ok(script).await, "echo\nhi\n\nCAUSE_EXITED\n");
}
