//! The real runtime, behind scripts that can claim a later version or hold a call up.

use std::{env, fs, os::unix::fs::PermissionsExt, path::PathBuf};

use berth_dev::Programs;
use tempfile::TempDir;

use super::{eventually, in_microvms};

pub struct Pretender {
    /// For `berth dev`.
    pub variables: Vec<(&'static str, PathBuf)>,
    pub directory: TempDir,
}

impl Pretender {
    pub const VERSION: &str = "20990101.0";

    /// `condition` is a shell's, in which `$here` is the directory.
    pub fn when(condition: &str) -> Self {
        let words = if in_microvms() { "Firecracker v" } else { "runsc version release-" };
        let version = Self::VERSION;
        Self::first(&format!(
            r#"[ "$1" = --version ] && {condition} && exec echo {words}{version}"#
        ))
    }

    /// After [`Self::hold_next`], one call of `command` waits for [`Self::release`].
    pub fn holding(command: &str) -> Self {
        Self::first(&format!(
            r#"case " $* " in *" {command} "*)
                mv $here/hold $here/held; while [ -e $here/held ]; do sleep 0.05; done
            esac"#
        ))
    }

    pub fn hold_next(&self) {
        fs::write(self.directory.path().join("hold"), "").unwrap();
    }

    pub async fn await_held(&self) {
        let held = self.directory.path().join("held");
        eventually("the runtime's call is held", async || held.exists()).await;
    }

    pub fn release(&self) {
        fs::remove_file(self.directory.path().join("held")).unwrap();
    }

    /// Runs the shell's `commands` before each call, with its arguments and with `$here`.
    pub fn first(commands: &str) -> Self {
        let directory = TempDir::with_prefix_in("berth-test-", "/var/tmp").unwrap();
        let of = |variable| (variable, PathBuf::from(env::var_os(variable).unwrap()));
        let real = match in_microvms() {
            true => Vec::from(["BERTH_FIRECRACKER", "BERTH_JAILER"].map(of)),
            false => vec![("BERTH_RUNSC", Programs::runsc())],
        };
        let stand_in = |program: &PathBuf| directory.path().join(program.file_name().unwrap());
        let (here, runtime) = (directory.path(), &real[0].1);
        for (_, program) in &real {
            // The jailer must be given the VMM itself.
            let script = format!(
                r#"#!/bin/sh
                here={here:?}
                {commands}
                for word; do shift; [ "$word" = {:?} ] && word={runtime:?}; set -- "$@" "$word"; done
                exec {program:?} "$@""#,
                stand_in(runtime)
            );
            fs::write(stand_in(program), script).unwrap();
            fs::set_permissions(stand_in(program), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let variables = real.iter().map(|(name, program)| (*name, stand_in(program))).collect();
        Self { variables, directory }
    }
}
