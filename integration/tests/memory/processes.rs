//! What a process still has when it comes back.

use berth_client::{Command, TerminalSize, command};

use super::{expect, printed, start_ready};
use crate::{
    exec::{sh, with_box},
    harness::{Shell, Tenant, all, eventually, labels},
};

/// Brings `box` back in each way there is, always as it is now, and gives each result to `check`.
async fn after_every_revival(tenant: &Tenant, check: impl AsyncFn(&str)) {
    tenant.save_memory("box", "saved").await.unwrap();
    for (source, child) in [("snapshots/saved", "copy"), ("sandboxes/box", "live")] {
        println!("a fork of {source}");
        tenant.fork_live(source, child).await.unwrap();
        check(child).await;
    }
    println!("a resume");
    tenant.pause_sandbox("box").await.unwrap();
    tenant.resume_sandbox("box").await.unwrap();
    check("box").await;
    println!("a restore");
    tenant.restore_sandbox("box", "saved").await.unwrap();
    check("box").await;
}

#[tokio::test]
async fn processes_come_back_with_their_ids_their_input_and_their_output() {
    let tenant = with_box().await;
    let ended = tenant.start_process("box", sh("echo ready; echo over")).await.unwrap();
    printed(&tenant, "box", &ended).await;
    let script = sh("echo ready; read first; echo $first; read second; echo $first $second $$");
    let waiting = start_ready(&tenant, Command { labels: labels(&[("a", "b")]), ..script }).await;
    let mut execution = tenant.process("box", &waiting.id).attach(None).await.unwrap();
    execution.input().write("one\n").await.unwrap();
    expect(&mut execution, "one\n").await;
    drop(execution);
    let before = all(tenant.list_processes("box", <_>::default())).await;

    after_every_revival(&tenant, async |sandbox| {
        assert_eq!(all(tenant.list_processes(sandbox, <_>::default())).await, before);
        assert_eq!(printed(&tenant, sandbox, &ended).await, "over");
        // The first line is skipped, since the process has had it.
        tenant.process(sandbox, &waiting.id).input(0).write("one\ntwo\n").await.unwrap();
        let expected = format!("one\none two {}", waiting.pid);
        assert_eq!(printed(&tenant, sandbox, &waiting).await, expected);
        let new = tenant.start_process(sandbox, command(["true"])).await.unwrap();
        assert!(before.iter().all(|old| old.id != new.id));
    })
    .await;
}

#[tokio::test]
async fn open_files_keep_their_offsets_and_scratch_comes_back() {
    let tenant = with_box().await;
    let script = "seq 3 > lines; exec 3< lines; read first <&3
        exec 4> written 5> /etc/written; echo before >&4; echo before >&5
        echo deleted > /tmp/gone; exec 6< /tmp/gone; rm /tmp/gone
        mkfifo /tmp/pipe; exec 7<> /tmp/pipe; echo piped >&7
        for at in /scratch /tmp /dev/shm; do echo $at > $at/mark; done
        mkdir inner; cd inner";
    let shell = Shell::start(&tenant, "box", script).await;

    after_every_revival(&tenant, async |sandbox| {
        let shell = shell.of(sandbox);
        let read = "read a <&3; read b <&6; read c <&7; echo $first $a $b $c $(pwd -P)";
        assert_eq!(shell.ask(read).await, "1 2 deleted piped /workspace/inner");
        let marks = "echo $(cat /scratch/mark /tmp/mark /dev/shm/mark); rm /scratch/mark /tmp/mark";
        assert_eq!(shell.ask(marks).await, "/scratch /tmp /dev/shm");

        let write = format!("echo {sandbox} >&4; echo {sandbox} >&5; cat /etc/written");
        assert_eq!(shell.ask(&write).await, format!("before\n{sandbox}"));
        let volume = tenant.exported(&format!("volumes/{sandbox}")).await;
        assert_eq!(volume["written"], format!("before\n{sandbox}\n"));
    })
    .await;
    assert_eq!(tenant.exported("snapshots/saved").await["written"], "before\n");
}

#[tokio::test]
async fn a_server_a_connection_and_a_terminal_go_on_and_can_be_attached() {
    let tenant = with_box().await;
    let exec = async |command| tenant.exec("box", command).await.unwrap();
    tenant.sh("box", "echo served > index.html").await;
    let server =
        exec(command(["httpd", "-f", "-vv", "-p", "127.0.0.1:8000"])).await.process().clone();
    exec(command(["nc", "-l", "-p", "7000", "-e", "cat"])).await;
    let fetch = "wget -qO- http://127.0.0.1:8000/";
    eventually("it serves", async || tenant.try_sh("box", fetch).await.unwrap().exit.code == 0)
        .await;
    // The listener takes one connection only, so nothing could pass for this one later.
    let dial = sh("until nc 127.0.0.1 7000 2>&-; do sleep 0.1; done");
    let mut connection = exec(Command { stdin: true, ..dial }).await;
    connection.input().write("one\n").await.unwrap();
    expect(&mut connection, "one\n").await;

    let script = "stty -echo; trap 'stty size' WINCH; trap 'exit 7' INT; echo ready
        read line; echo $line $(stty size); while :; do sleep 0.02; done";
    let size = Some(TerminalSize { rows: 30, columns: 100 });
    let mut terminal = exec(Command { terminal: size, ..sh(script) }).await;
    expect(&mut terminal, "ready\r\n").await;
    terminal.input().write("half ").await.unwrap();
    let [connection, terminal] = [connection, terminal].map(|one| one.process().id.clone());

    after_every_revival(&tenant, async |sandbox| {
        let attach = async |id| tenant.process(sandbox, id).attach(None).await.unwrap();
        assert_eq!(tenant.sh(sandbox, fetch).await, "served");
        let mut log = attach(&server.id).await;
        assert_eq!((log.process().pid, log.process().exit), (server.pid, None));
        expect(&mut log, "response:200\n").await;

        let mut connection = attach(&connection).await;
        connection.input().write("two\n").await.unwrap();
        assert_eq!(expect(&mut connection, "two\n").await, "one\ntwo\n");

        let mut terminal = attach(&terminal).await;
        let mut keys = terminal.input();
        keys.write("typed\n").await.unwrap();
        assert_eq!(expect(&mut terminal, "100\r\n").await, "ready\r\nhalf typed 30 100\r\n");
        terminal.handle().resize(TerminalSize { rows: 50, columns: 132 }).await.unwrap();
        expect(&mut terminal, "50 132\r\n").await;
        keys.write("\x03").await.unwrap();
        assert_eq!(terminal.outcome().await.unwrap().exit.code, 7);
    })
    .await;
}

#[tokio::test]
async fn a_shell_with_job_control_and_its_stopped_job_notice_nothing() {
    let tenant = with_box().await;
    let settings = Command {
        terminal: Some(<_>::default()),
        env: labels(&[("PS1", "> ")]),
        ..command(["sh"])
    };
    let mut terminal = tenant.exec("box", settings).await.unwrap();
    let mut keys = terminal.input();
    let jobs = r#"echo 'trap "echo continued >> /tmp/noticed" CONT; touch /tmp/noticed; while read line; do echo "<$line>"; done' > front
        echo 'kill -STOP $$; echo ran > /tmp/back' > back"#;
    tenant.sh("box", jobs).await;
    keys.write("sh back &\n").await.unwrap();
    let is_stopped = async |sandbox: &str| {
        let table = tenant.sh(sandbox, "ps -o stat,args").await;
        table.lines().any(|line| line.starts_with('T') && line.ends_with("sh back"))
    };
    eventually("the job stops", async || is_stopped("box").await).await;
    keys.write("sh front\n").await.unwrap();
    eventually("the other runs", async || {
        tenant.files("box").stat("/tmp/noticed", false).await.is_ok()
    })
    .await;
    keys.write("one\n").await.unwrap();
    expect(&mut terminal, "<one>\r\n").await;
    let id = terminal.process().id.clone();
    let offset = terminal.handle().get().await.unwrap().output_end;
    drop(terminal);

    after_every_revival(&tenant, async |sandbox| {
        // Had the shell seen its foreground job stop, it would say so and read this line itself.
        let mut terminal = tenant.process(sandbox, &id).attach(Some(offset)).await.unwrap();
        terminal.input().write("two\n").await.unwrap();
        assert_eq!(expect(&mut terminal, "<two>\r\n").await, "two\r\n<two>\r\n");
        assert_eq!(tenant.sh(sandbox, "cat /tmp/noticed; test ! -e /tmp/back").await, "");

        assert!(is_stopped(sandbox).await);
        tenant.sh(sandbox, "kill -CONT $(ps -o pid,args | awk '/sh bac[k]$/ { print $1 }')").await;
        let files = tenant.files(sandbox);
        eventually("the job goes on", async || files.stat("/tmp/back", false).await.is_ok()).await;
    })
    .await;
}
