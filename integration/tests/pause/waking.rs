//! Calls that meet a pause. None of them is retried, so what they show is the mesh's doing.

use std::time::Duration;

use berth_api::{
    process::v1::{ExecRequest, GetProcessRequest, WriteInputRequest, process_event::Event},
    scheduler::v1::sandbox::State,
};
use berth_client::{Command, Fault, Reason, Source, command};
use futures::{FutureExt, TryFutureExt, TryStreamExt};

use crate::{
    exec::{MIB, random, sh, with_box},
    harness::{Tenant, eventually, in_time, refused},
    memory::with_shell,
};

/// Runs a command by the generated client alone, and returns its output.
pub async fn run_raw(tenant: &Tenant, sandbox: &str, command: Command) -> Result<String, Fault> {
    let request = ExecRequest { sandbox: sandbox.into(), command: Some(command), ..<_>::default() };
    let mut events = tenant.raw().processes().exec(request).await?.into_inner();
    let mut printed = String::new();
    loop {
        match events.message().await?.expect("the exit comes last").event {
            Some(Event::Output(output)) => printed += &String::from_utf8_lossy(&output.data),
            Some(Event::Exit(_)) => return Ok(printed.trim_end().into()),
            _ => {}
        }
    }
}

#[tokio::test]
async fn any_exec_attach_or_file_call_wakes_a_paused_sandbox_unseen() {
    let (tenant, shell) = with_shell().await;
    let (once, data) = (tenant.with_retry_for(Duration::ZERO), random(3 * MIB));
    let (files, process) = (once.files("box"), once.process("box", &shell.id));
    let input = async {
        // It begins at the end of the input, which only the sandbox knows.
        let (sandbox, process_id, data) = ("box".into(), shell.id.clone(), "value=typed\n".into());
        let message = WriteInputRequest { sandbox, process_id, data, ..<_>::default() };
        tenant.raw().processes().write_input(tokio_stream::once(message)).await?;
        Ok(())
    };
    let calls = [
        ("exec", run_raw(&tenant, "box", command(["true"])).map_ok(drop).boxed_local()),
        ("start", once.start_process("box", command(["true"])).map_ok(drop).boxed_local()),
        ("attach", process.attach(None).map_ok(drop).boxed_local()),
        ("input", input.boxed_local()),
        (
            "write",
            files.write("upload", Source::bytes(data.clone()), None).map_ok(drop).boxed_local(),
        ),
        ("read", files.read_to_vec("upload").map_ok(|read| assert!(read == data)).boxed_local()),
        ("stat", files.stat("file", false).map_ok(drop).boxed_local()),
    ];
    for (name, call) in calls {
        tenant.pause_sandbox("box").await.unwrap();
        assert_eq!(call.await, Ok(()), "{name}");
        assert_eq!(tenant.state_of("box").await, State::Running, "{name}");
    }
    assert_eq!(shell.value().await, "typed");
}

#[tokio::test]
async fn asking_about_a_paused_sandbox_or_its_processes_does_not_wake_it() {
    let (tenant, shell) = with_shell().await;
    let paused = tenant.pause_sandbox("box").await.unwrap();
    let request = GetProcessRequest { sandbox: "box".into(), process_id: shell.id.clone() };
    let process = tenant.raw().processes().get_process(request).await.map_err(Fault::from);
    refused(process, Reason::SandboxPaused, "paused");
    let listed = tenant.list_processes("box", <_>::default()).try_next().await;
    refused(listed, Reason::SandboxPaused, "paused");
    tenant.get_volume("box").await.unwrap();
    assert_eq!(tenant.wait_sandbox("box", &[], None).await.unwrap(), paused);
    assert_eq!(tenant.get_sandbox("box").await.unwrap(), paused);
}

#[tokio::test]
async fn a_pause_cuts_a_call_that_does_not_end_and_saves_its_process() {
    let tenant = with_box().await;
    let script = Command { stdin: true, ..sh("touch began; read line; echo $line") };
    let pause = async {
        let files = tenant.files("box");
        eventually("it runs", async || files.stat("began", false).await.is_ok()).await;
        tenant.pause_sandbox("box").await.unwrap();
    };
    let (cut, ()) =
        in_time("both end", async { tokio::join!(run_raw(&tenant, "box", script), pause) }).await;
    refused(cut, Reason::SandboxPaused, "paused");
    assert_eq!(tenant.state_of("box").await, State::Paused);

    tenant.resume_sandbox("box").await.unwrap();
    let saved = tenant.list_processes("box", <_>::default()).try_next().await.unwrap().unwrap();
    let execution = tenant.process("box", &saved.id).attach(None).await.unwrap();
    execution.input().write("still here\n").await.unwrap();
    assert_eq!(execution.outcome().await.unwrap().stdout, b"still here\n");
}

#[tokio::test]
async fn an_exec_that_arrives_in_the_middle_of_a_pause_wakes_the_sandbox_and_runs() {
    let (tenant, shell) = with_shell().await;
    let mut attempts = 0;
    // One that reaches the host before the pause does shows nothing, so this tries again.
    eventually("an exec arrives in the middle", async || {
        let (before, _) = tenant.incarnation("box").await;
        // The pause waits for this call, which draws it out.
        let _watch = tenant.files("box").watch("", false).await.unwrap();
        let exec = async {
            eventually("the pause begins", async || tenant.state_of("box").await != State::Running)
                .await;
            let in_the_middle = tenant.state_of("box").await == State::Pausing;
            let script = sh("echo >> ran; cat /run/berth/incarnation");
            let during = run_raw(&tenant, "box", script).await.unwrap();
            in_the_middle && !during.starts_with(&before)
        };
        let (paused, woke) = tokio::join!(tenant.pause_sandbox("box"), exec);
        paused.unwrap();
        attempts += 1;
        woke
    })
    .await;
    assert_eq!(tenant.state_of("box").await, State::Running);
    assert_eq!(shell.ask("echo $value $(wc -l < ran)").await, format!("kept {attempts}"));
}
