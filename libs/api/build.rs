//! Compiles `proto/` with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from("../../proto");
    println!("cargo::rerun-if-changed={}", root.display());

    let mut files = Vec::new();
    for area in fs::read_dir(root.join("berth"))? {
        for file in fs::read_dir(area?.path().join("v1"))? {
            files.push(file?.path());
        }
    }
    files.sort();

    let mut compiler = protox::Compiler::new([root])?;
    compiler.include_source_info(true).include_imports(true).open_files(files)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .skip_debug([
            ".berth.mesh.v1.Grant",
            ".berth.mesh.v1.MountGrant",
            ".berth.mesh.v1.ShareFilesKeyRequest",
            ".berth.mesh.v1.ShareFilesKeyResponse",
            ".berth.mesh.v1.SharedEffect",
            ".berth.mesh.v1.SharedSecret",
            ".berth.mesh.v1.SharedTenant",
            ".berth.mesh.v1.StoreAccess",
            ".berth.mesh.v1.UnlockMountResponse",
            ".berth.policy.v1.CreateJoinTokenResponse",
            ".berth.policy.v1.CreateKeyResponse",
            ".berth.policy.v1.CreatePreviewResponse",
            ".berth.policy.v1.CreateTenantResponse",
            ".berth.policy.v1.SetSecretRequest",
            ".berth.snapshot.v1.RegistrySource",
        ])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
