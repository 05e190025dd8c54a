//! An instance's file server.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, PipeReader},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStringExt, process::CommandExt},
    },
    path::{Path, PathBuf},
};

use berth_runtime::{Error, HELPER_PID, Instance, OpenFiles, Result};
use berth_share::{Server, Side};
use berth_sys::{command, namespace};
use berth_vsock::{CONTRACT_PORT, WORKSPACE_PORT};

use crate::{jail::Jail, open_log};

/// Each share, with its port and its file in an image.
const SHARES: [(Side, u32, &str); 2] = [
    (Side::Workspace, WORKSPACE_PORT, "workspace.v1.pb"),
    (Side::Contract, CONTRACT_PORT, "contract.v1.pb"),
];

pub fn start(
    instance: &Instance,
    program: &Path,
    network: &OwnedFd,
    console: PipeReader,
    most_names: u32,
) -> Result<()> {
    let mut server = Server(instance.directory.clone()).command(
        program,
        Jail(instance).user() + 1,
        most_names,
    )?;
    // These are for whoever lists processes, and are as runsc has them.
    server
        .arg(format!("--bundle={}", instance.directory.display()))
        .arg(instance.name())
        .process_group(0)
        .stdin(console)
        .stderr(open_log(instance)?);
    command::start_in(&mut server, instance.cgroup.doors()?);
    let child = namespace::in_network(network.as_fd(), || server.spawn());
    let child = child.map_err(|source| Error::NoProgram { program: program.into(), source })?;
    let pid = child.id().to_string();
    command::reap(child)?;
    Ok(fs::write(instance.directory.join(HELPER_PID), pid)?)
}

pub fn show_contract(instance: &Instance, mount: OwnedFd) -> Result<()> {
    fs::create_dir_all(instance.contract().join("data"))?;
    ask(instance, |server| server.show(Side::Contract, "", mount))
}

pub fn show_workspace(instance: &Instance, mount: OwnedFd) -> Result<()> {
    ask(instance, |server| server.show(Side::Workspace, "", mount))
}

pub fn show_data(instance: &Instance, name: &str, mount: OwnedFd) -> Result<()> {
    let path = format!("data/{name}");
    fs::create_dir_all(instance.contract().join(&path))?;
    ask(instance, |server| server.show(Side::Contract, &path, mount))
}

/// Joins it to a running guest, wherever it is not.
pub fn connect(instance: &Instance) -> Result<()> {
    for (side, port, _) in SHARES {
        if !ask(instance, |server| server.report(side, false))?.connected {
            let guest = Jail(instance).dial(port)?;
            ask(instance, |server| server.connect(side, guest))?;
        }
    }
    Ok(())
}

pub fn save(instance: &Instance, image: &Path) -> Result<()> {
    SHARES.into_iter().try_for_each(|(side, _, name)| {
        let file = File::create(image.join(name))?;
        ask(instance, |server| server.save(side, file))
    })
}

pub fn load(instance: &Instance, image: &Path) -> Result<()> {
    SHARES.into_iter().try_for_each(|(side, _, name)| {
        let file = File::open(image.join(name))?;
        ask(instance, |server| server.load(side, file))
    })
}

pub fn open(instance: &Instance) -> Result<OpenFiles> {
    let below = |side, top: &[u8]| -> Result<_> {
        let open = ask(instance, |server| server.report(side, true))?.open;
        let paths = open.iter().filter_map(|path| path.strip_prefix(top));
        Ok(paths.map(|path| PathBuf::from(OsString::from_vec(path.into()))).collect())
    };
    Ok(OpenFiles {
        workspace: below(Side::Workspace, b"")?,
        data: below(Side::Contract, b"data/")?,
    })
}

pub fn doubt(instance: &Instance) -> Result<()> {
    ask(instance, |server| server.doubt(Side::Workspace))
}

/// How many requests about its workspace a guest has had answered.
pub fn round_trips(instance: &Instance) -> Result<u64> {
    Ok(ask(instance, |server| server.report(Side::Workspace, false))?.round_trips)
}

fn ask<T>(
    instance: &Instance,
    order: impl FnOnce(Server) -> Result<T, berth_share::Error>,
) -> Result<T> {
    order(Server(instance.directory.clone())).map_err(|error| match error {
        berth_share::Error::DeletedFile(path) => Error::DeletedFile(format!("/workspace/{path}")),
        berth_share::Error::Io(cause) => {
            io::Error::new(cause.kind(), format!("the file server: {cause}")).into()
        }
        error => Error::Refused(error.to_string()),
    })
}
