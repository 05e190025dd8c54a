//! Takes the steps on a real mesh, and compares what it then has with the model.

use std::collections::BTreeMap;

use berth_api::scheduler::v1::sandbox::State;
use berth_client::{Fault, Memory, Reason, Sandbox};

use super::{
    step::{Place, Step},
    world::{Content, World},
};
use crate::harness::{Shell, Tenant, all};

pub async fn perform(tenant: &Tenant, step: &Step) -> Result<(), Fault> {
    let fork = async |source: String, child: &str, memory| {
        tenant.fork_sandbox_with(&source, child, 0, <_>::default(), memory).await.map(drop)
    };
    match step {
        Step::Create { sandbox } => tenant.try_sandbox(sandbox, Sandbox::default()).await.map(drop),
        Step::Write { sandbox, place, word } => write(tenant, sandbox, *place, word).await,
        Step::Snapshot { sandbox, snapshot, memory: true } => {
            tenant.save_memory(sandbox, snapshot).await.map(drop)
        }
        Step::Snapshot { sandbox, snapshot, memory: false } => {
            let source = format!("sandboxes/{sandbox}");
            tenant.create_snapshot(&source, snapshot, <_>::default()).await.map(drop)
        }
        Step::ForkSandbox { sandbox, child, memory } => {
            let memory = if *memory { Memory::Required } else { Memory::IfSaved };
            fork(format!("sandboxes/{sandbox}"), child, memory).await
        }
        Step::ForkSnapshot { snapshot, child, files_only } => {
            let memory = if *files_only { Memory::LeftOut } else { Memory::IfSaved };
            fork(format!("snapshots/{snapshot}"), child, memory).await
        }
        Step::Restore { sandbox, snapshot, files_only: true } => {
            tenant.restore_sandbox_files_only(sandbox, snapshot).await.map(drop)
        }
        Step::Restore { sandbox, snapshot, .. } => {
            tenant.restore_sandbox(sandbox, snapshot).await.map(drop)
        }
        Step::Pause { sandbox } => tenant.pause_sandbox(sandbox).await.map(drop),
        Step::Resume { sandbox, files_only: true } => {
            tenant.resume_sandbox_files_only(sandbox).await.map(drop)
        }
        Step::Resume { sandbox, .. } => tenant.resume_sandbox(sandbox).await.map(drop),
        Step::Stop { sandbox } => tenant.stop_sandbox(sandbox).await.map(drop),
        Step::Start { sandbox } => tenant.start_sandbox(sandbox).await.map(drop),
        Step::Delete { sandbox } => tenant.delete_sandbox(sandbox, true).await,
        Step::DeleteSnapshot { snapshot } => tenant.delete_snapshot(snapshot).await,
    }
}

/// Wakes nothing: of a sandbox that is not running, it sees only the state and the volume.
pub async fn compare(tenant: &Tenant, world: &World) {
    let listed = all(tenant.list_sandboxes(<_>::default())).await;
    let id = |sandbox: &Sandbox| sandbox.name.rsplit('/').next().unwrap().to_owned();
    let states: BTreeMap<_, _> = listed.iter().map(|one| (id(one), one.state())).collect();
    let expected = world.sandboxes.iter().map(|(id, (state, _))| (id.clone(), *state));
    assert_eq!(states, expected.collect());
    assert_eq!(all(tenant.list_snapshots(<_>::default())).await.len(), world.snapshots.len());

    for (sandbox, (state, content)) in &world.sandboxes {
        let volume = tenant.exported(&format!("volumes/{sandbox}")).await.remove("words");
        assert_eq!(words(&volume.unwrap_or_default()), content.volume, "the volume {sandbox}");
        if *state == State::Running {
            assert_eq!(read(tenant, sandbox).await, *content, "{sandbox}");
        }
    }
}

async fn write(tenant: &Tenant, sandbox: &str, place: Place, word: &str) -> Result<(), Fault> {
    let script = match place {
        Place::Volume => format!("echo {word} >> words"),
        Place::Root => format!("echo {word} >> /words"),
        Place::Scratch => format!("echo {word} >> /scratch/words"),
        Place::Memory => {
            // This wakes it, or is refused.
            tenant.files(sandbox).stat("", false).await?;
            let shell = match Shell::find(tenant, sandbox).await {
                Some(shell) => shell,
                None => Shell::start(tenant, sandbox, "").await,
            };
            shell.ask(&format!("value=\"$value {word}\"")).await;
            return Ok(());
        }
    };
    assert_eq!(tenant.try_sh(sandbox, &script).await?.exit.code, 0);
    Ok(())
}

async fn read(tenant: &Tenant, sandbox: &str) -> Content {
    let files = tenant.files(sandbox);
    let file = async |path| match files.read_to_vec(path).await {
        Err(fault) if fault.reason == Reason::FileNotFound => Vec::new(),
        content => words(str::from_utf8(&content.unwrap()).unwrap()),
    };
    assert_eq!(file("/run/berth/name").await, [sandbox]);
    let memory = match Shell::find(tenant, sandbox).await {
        Some(shell) => words(&shell.value().await),
        None => Vec::new(),
    };
    Content {
        volume: file("words").await,
        root: file("/words").await,
        scratch: file("/scratch/words").await,
        memory,
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}
