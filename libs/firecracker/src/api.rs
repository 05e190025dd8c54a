//! Firecracker's HTTP API, as far as Berth uses it. Paths are those inside the jail.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

use berth_network::{GUEST_MAC, MTU, TAP};
use berth_runtime::{Error, Result};
use serde_json::{Value, json};

use crate::{disks::Drive, kernel};

pub const KERNEL: &str = "kernel";
pub const INITRAMFS: &str = "initramfs";
pub const VSOCK: &str = "vsock";
/// The two files of the snapshot that is loaded, and of one that is taken.
pub const LOADED: [&str; 2] = ["loaded.state", "loaded.memory"];
pub const SAVED: [&str; 2] = ["saved.state", "saved.memory"];
/// Within the five minutes that a call may take. Saving memory is the slow one.
const PATIENCE: Duration = Duration::from_secs(240);
const ANSWER_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Describe,
    Machine {
        vcpus: u32,
        memory_mib: u64,
    },
    BootSource,
    AddDrive(&'static Drive),
    /// Has a running guest see the file that is now at the drive's path.
    Reopen(&'static Drive),
    AddNetwork,
    AddVsock,
    Start,
    Pause,
    Resume,
    /// Writes all memory, or the pages that have changed since the last save or load.
    Save {
        whole: bool,
    },
    Load,
}

impl Call {
    /// The method, the path and the body.
    fn request(self) -> (&'static str, String, Value) {
        let put = |path: &str, body| ("PUT", path.to_owned(), body);
        match self {
            Self::Describe => ("GET", "/".into(), Value::Null),
            Self::Machine { vcpus, memory_mib } => put(
                "/machine-config",
                json!({ "vcpu_count": vcpus, "mem_size_mib": memory_mib, "track_dirty_pages": true }),
            ),
            Self::BootSource => put(
                "/boot-source",
                json!({ "kernel_image_path": KERNEL, "initrd_path": INITRAMFS, "boot_args": kernel::ARGUMENTS }),
            ),
            Self::AddDrive(&Drive { id, file, writable, lasting }) => put(
                &format!("/drives/{id}"),
                json!({
                    "drive_id": id,
                    "path_on_host": file,
                    "is_root_device": false,
                    "is_read_only": !writable,
                    "cache_type": if lasting { "Writeback" } else { "Unsafe" },
                }),
            ),
            Self::Reopen(&Drive { id, file, .. }) => {
                ("PATCH", format!("/drives/{id}"), json!({ "drive_id": id, "path_on_host": file }))
            }
            Self::AddNetwork => put(
                "/network-interfaces/eth0",
                json!({ "iface_id": "eth0", "host_dev_name": TAP, "guest_mac": GUEST_MAC, "mtu": MTU }),
            ),
            Self::AddVsock => put("/vsock", json!({ "guest_cid": 3, "uds_path": VSOCK })),
            Self::Start => put("/actions", json!({ "action_type": "InstanceStart" })),
            Self::Pause => ("PATCH", "/vm".into(), json!({ "state": "Paused" })),
            Self::Resume => ("PATCH", "/vm".into(), json!({ "state": "Resumed" })),
            Self::Save { whole } => put(
                "/snapshot/create",
                json!({
                    "snapshot_type": if whole { "Full" } else { "Diff" },
                    "snapshot_path": SAVED[0],
                    "mem_file_path": SAVED[1],
                }),
            ),
            Self::Load => put(
                "/snapshot/load",
                json!({
                    "snapshot_path": LOADED[0],
                    "mem_backend": { "backend_type": "File", "backend_path": LOADED[1] },
                    "track_dirty_pages": true,
                    "resume_vm": false,
                }),
            ),
        }
    }

    /// Firecracker's own refusals are [`Error::Refused`].
    pub fn make(self, mut socket: UnixStream) -> Result<Value> {
        let (method, path, body) = self.request();
        let body = if body.is_null() { String::new() } else { body.to_string() };
        socket.set_read_timeout(Some(PATIENCE))?;
        let length = body.len();
        socket.write_all(
            format!("{method} {path} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{body}")
                .as_bytes(),
        )?;
        let (status, body) = read_answer(socket)?;
        let answer = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        match status {
            200..300 => Ok(answer),
            _ => {
                let why = answer["fault_message"].as_str().unwrap_or("it gave no reason");
                Err(Error::Refused(format!("firecracker failed: {why}")))
            }
        }
    }
}

/// It keeps the connection open, so the end of an answer is known only from its length.
fn read_answer(mut from: impl Read) -> io::Result<(u16, Vec<u8>)> {
    let (mut bytes, mut filled) = (vec![0; ANSWER_BYTES], 0);
    loop {
        filled += match from.read(&mut bytes[filled..])? {
            0 => return Err(io::Error::other("firecracker gave no whole answer")),
            count => count,
        };
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut answer = httparse::Response::new(&mut headers);
        let parsed = answer.parse(&bytes[..filled]).map_err(io::Error::other)?;
        let httparse::Status::Complete(start) = parsed else { continue };
        let length =
            answer.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
        let length = length.and_then(|it| str::from_utf8(it.value).ok()?.trim().parse().ok());
        if let Some(body) = bytes[start..filled].get(..length.unwrap_or(0)) {
            return Ok((answer.code.unwrap_or_default(), body.into()));
        }
    }
}

#[cfg(test)]
mod tests;
