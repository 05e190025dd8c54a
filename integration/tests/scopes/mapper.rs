//! A process that has a file mapped, which busybox never does.

use std::{fs, process};

use berth_client::{Source, command};

use crate::{
    harness::Tenant,
    memory::{expect, start_ready},
};

pub struct Mapper<'a> {
    tenant: &'a Tenant,
    id: String,
}

impl<'a> Mapper<'a> {
    /// Maps `path` in `box`.
    pub async fn start(tenant: &'a Tenant, path: &str) -> Self {
        let program = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scopes/map.c");
        let mut cc = process::Command::new("cc");
        assert!(cc.args(["-static", source, "-o"]).arg(&program).status().unwrap().success());
        let program = Source::bytes(fs::read(program).unwrap());
        tenant.files("box").write("/map", program, Some(0o755)).await.unwrap();
        Self { tenant, id: start_ready(tenant, command(["/map", path])).await.id }
    }

    /// Stores a line at the start of the file, and of every other page. False if that faults.
    pub async fn store(&self, line: &str) -> bool {
        let process = self.tenant.process("box", &self.id);
        let seen = process.attach(None).await.unwrap().process().output_end;
        let mut execution = process.attach(Some(seen)).await.unwrap();
        execution.input().write(format!("{line}\n")).await.unwrap();
        expect(&mut execution, "\n").await == "stored\n"
    }
}
