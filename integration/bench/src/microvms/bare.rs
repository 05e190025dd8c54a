//! Guests run by bare Firecracker, with a sandbox's kernel and size. They have no jailer, disk, network
//! or file server: only busybox in memory, which runs each line that comes from the console.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::{net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use berth_client::Sandbox;
use berth_firecracker::{GuestKernel, KERNEL_ARGUMENTS, Options, initramfs, machine};
use berth_sys::socket::ShortPath;
use serde_json::{Value, json};

use crate::rig::Rig;

const INIT: &str = r#"#!/busybox sh
/busybox --install -s /
export PATH=/
mount -t devtmpfs dev /dev
echo answer:
while read -r line; do echo "answer:$(eval "$line")"; done
"#;
const ANSWER: &str = "answer:";
const SOCKET: &str = "api";

/// All that booting needs, made beforehand.
pub struct Recipe<'a> {
    rig: &'a Rig,
    boot: Value,
    machine: Value,
}

/// Ends when it is dropped.
pub struct Bare {
    process: Child,
    console: BufReader<ChildStdout>,
    directory: PathBuf,
}

impl<'a> Recipe<'a> {
    pub fn like(rig: &'a Rig, sandbox: &Sandbox) -> Result<Self> {
        let (vcpus, mib) = machine(sandbox.resources.context("the sandbox has no limits")?.into());
        let (directory, kernel) =
            (rig.place(), GuestKernel(Options::from_environment().guest_kernel));
        let archive = directory.join("initramfs");
        fs::create_dir(directory)?;
        fs::write(
            &archive,
            initramfs([
                ("busybox".into(), fs::read("/bin/busybox")?),
                ("init".into(), INIT.into()),
            ])?,
        )?;
        let kernel = kernel.image().canonicalize()?;
        Ok(Self {
            rig,
            boot: json!({ "kernel_image_path": kernel, "initrd_path": archive, "boot_args": KERNEL_ARGUMENTS }),
            machine: json!({ "vcpu_count": vcpus, "mem_size_mib": mib }),
        })
    }

    /// Returns once the guest has printed.
    pub fn boot(&self) -> Result<Bare> {
        let mut bare = Bare::start(self.rig.place())?;
        bare.call("PUT /machine-config", &self.machine)?;
        bare.call("PUT /boot-source", &self.boot)?;
        bare.call("PUT /actions", &json!({ "action_type": "InstanceStart" }))?;
        bare.answer().map(|_| bare)
    }

    pub fn load(&self, image: &Path) -> Result<Bare> {
        let bare = Bare::start(self.rig.place())?;
        let memory = json!({ "backend_type": "File", "backend_path": image.join("memory") });
        let load = json!({ "snapshot_path": image.join("state"), "mem_backend": memory, "resume_vm": true });
        bare.call("PUT /snapshot/load", &load).map(|()| bare)
    }
}

impl Bare {
    fn start(directory: PathBuf) -> Result<Self> {
        fs::create_dir(&directory)?;
        let mut command =
            Command::new(Options::from_environment().programs(PathBuf::new())?.firecracker);
        command
            .args(["--api-sock", SOCKET, "--level", "Error"])
            .current_dir(&directory)
            .process_group(0);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let console = BufReader::new(process.stdout.take().context("no output")?);
        let mut bare = Self { process, console, directory };
        while bare.connect().is_err() {
            ensure!(bare.process.try_wait()?.is_none(), "firecracker ended as it began");
            thread::sleep(Duration::from_micros(100));
        }
        Ok(bare)
    }

    /// Runs a script that prints one line at most.
    pub fn ask(&mut self, script: &str) -> Result<String> {
        writeln!(self.process.stdin.as_ref().context("no input")?, "{script}")?;
        self.answer()
    }

    /// Saves all of its memory in the new directory `image`, and runs on.
    pub fn save(&self, image: &Path) -> Result<()> {
        fs::create_dir(image)?;
        self.call("PATCH /vm", &json!({ "state": "Paused" }))?;
        let files =
            json!({ "snapshot_path": image.join("state"), "mem_file_path": image.join("memory") });
        self.call("PUT /snapshot/create", &files)?;
        self.call("PATCH /vm", &json!({ "state": "Resumed" }))
    }

    fn answer(&mut self) -> Result<String> {
        for line in (&mut self.console).lines() {
            if let Some((_, answer)) = line?.split_once(ANSWER) {
                return Ok(answer.trim().into());
            }
        }
        bail!("a bare microVM has ended")
    }

    fn connect(&self) -> Result<UnixStream> {
        Ok(UnixStream::connect(ShortPath::new(&self.directory, SOCKET)?)?)
    }

    fn call(&self, what: &str, body: &Value) -> Result<()> {
        let (mut socket, body, mut status) = (self.connect()?, body.to_string(), String::new());
        socket.write_all(
            format!("{what} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        BufReader::new(socket).read_line(&mut status)?;
        ensure!(status.contains(" 204"), "firecracker answered {what} with {status}");
        Ok(())
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
