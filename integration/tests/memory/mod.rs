//! Snapshots, forks and restores that have a sandbox's processes too.

mod crashes;
mod epoll;
mod failures;
mod forks;
mod identity;
mod processes;
mod restores;
mod source;
mod unusable;

use berth_client::{Command, Execution, Process};

use crate::{
    exec::{read_until, with_box},
    harness::{Shell, Tenant, in_time},
};

/// A new tenant whose sandbox `box` has the word `kept` in a shell's memory and in `file`.
pub async fn with_shell() -> (Tenant, Shell) {
    let tenant = with_box().await;
    let shell = keep(&tenant).await;
    (tenant, shell)
}

/// Puts the word `kept` in the memory of a new shell in `box`, and in `file`.
pub async fn keep(tenant: &Tenant) -> Shell {
    Shell::start(tenant, "box", "value=kept; echo kept > file").await
}

/// Reads output until it ends with `text`, which a process that is stuck would never write.
pub async fn expect(execution: &mut Execution, text: &str) -> String {
    in_time(&format!("the output {text:?}"), read_until(execution, text)).await
}

/// Starts a script in `box` that is detached and has input, and waits until it prints `ready`.
pub async fn start_ready(tenant: &Tenant, command: Command) -> Process {
    let command = Command { stdin: true, ..command };
    let process = tenant.start_process("box", command).await.unwrap();
    expect(&mut tenant.process("box", &process.id).attach(None).await.unwrap(), "ready\n").await;
    process
}

/// Waits for the end of such a script, and returns what it printed after `ready`.
pub async fn printed(tenant: &Tenant, sandbox: &str, process: &Process) -> String {
    let execution = tenant.process(sandbox, &process.id).attach(None).await.unwrap();
    let outcome = in_time("the script ends", execution.outcome()).await.unwrap();
    assert_eq!(outcome.exit.code, 0, "{}", String::from_utf8_lossy(&outcome.stderr));
    String::from_utf8(outcome.stdout).unwrap().strip_prefix("ready\n").unwrap().trim().into()
}
