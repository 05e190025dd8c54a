use std::process::Command;

use super::*;

const KERNEL: &[u8] = b"\x7fELF and the rest of a kernel";
const BUILT_IN: &str = "kernel/fs/ext4/ext4.ko\nkernel/drivers/virtio/virtio.ko\n";
const MODULES_AND_NEEDS: [(&str, &str); 8] = [
    ("virtio_mmio", "virtio"),
    ("virtio_blk", "virtio"),
    ("virtio_net", "net-failover"),
    ("net_failover", ""),
    ("vmw_vsock_virtio_transport", "virtio,net_failover"),
    ("overlay", ""),
    ("fuse", ""),
    ("unwanted", ""),
];

fn run(script: &str, at: &Path) -> Vec<u8> {
    let output = Command::new("sh").args(["-ec", script]).current_dir(at).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn packed(bytes: &[u8], packer: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("plain"), bytes).unwrap();
    run(&format!("{packer} < plain"), directory.path())
}

/// As the kernel's build lays one out.
fn bz_image(packer: &str) -> Vec<u8> {
    let payload = [packed(KERNEL, packer), (KERNEL.len() as u32).to_le_bytes().into()].concat();
    let mut image = vec![0; 2 * 512 + 7];
    image[0x1f1] = 1;
    image[0x202..0x206].copy_from_slice(b"HdrS");
    image[0x248..0x250].copy_from_slice(&[7, payload.len() as u32].map(u32::to_le_bytes).concat());
    [image, payload, b"the decompressor".into()].concat()
}

/// Has `tree`, with a kernel's files.
fn distribution() -> tempfile::TempDir {
    let top = tempfile::tempdir().unwrap();
    run("mkdir -p tree/boot tree/usr/lib/modules/6.1-test/kernel", top.path());
    let modules = top.path().join("tree/usr/lib/modules/6.1-test");
    fs::write(top.path().join("tree/boot/vmlinuz-6.1-test"), bz_image("lz4 -l")).unwrap();
    fs::write(modules.join("modules.builtin"), BUILT_IN).unwrap();
    for (name, needs) in MODULES_AND_NEEDS {
        let module = packed(format!("\x7fELF\0depends={needs}\0").as_bytes(), "xz");
        fs::write(modules.join(format!("kernel/{name}.ko.xz")), module).unwrap();
    }
    top
}

#[test]
fn a_kernel_is_unpacked_from_each_compression() {
    for packer in ["gzip", "xz --check=crc32", "zstd", "lz4 -l"] {
        assert_eq!(unpack::kernel(&bz_image(packer)).unwrap(), KERNEL, "{packer}");
    }
    assert_eq!(unpack::kernel(KERNEL).unwrap(), KERNEL);
}

#[test]
fn a_kernel_that_is_cut_anywhere_is_refused() {
    let image = bz_image("lz4 -l");
    for length in 0..image.len() - "the decompressor".len() {
        assert!(unpack::kernel(&image[..length]).is_err(), "{length}");
    }
}

#[test]
fn a_package_gives_the_kernel_and_each_module_after_what_it_needs() {
    let top = distribution();
    let control = r"Package: k\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: k\n";
    run(
        &format!(
            "mkdir -m 755 tree/DEBIAN; printf '{control}' > tree/DEBIAN/control; dpkg-deb -b tree k.deb"
        ),
        top.path(),
    );
    let guest = GuestKernel(top.path().join("guest"));
    assert!(guest.check().unwrap_err().contains("berth guest-kernel"));

    assert_eq!(guest.prepare(Some(&top.path().join("k.deb"))).unwrap(), "6.1-test");
    assert_eq!((guest.check(), &*fs::read(guest.image()).unwrap()), (Ok(()), KERNEL));
    let listed = run("ls; busybox cpio -t < modules.cpio | cut -d- -f2 | xargs", &guest.0);
    assert_eq!(
        String::from_utf8(listed).unwrap(),
        "modules.cpio\nvmlinux\nmodules virtio_mmio.ko virtio_blk.ko net_failover.ko virtio_net.ko \
         vmw_vsock_virtio_transport.ko overlay.ko fuse.ko\n"
    );
}

#[test]
fn a_source_that_will_not_do_is_explained_and_leaves_the_old_kernel() {
    for (damage, cause) in [
        ("rm usr/lib/modules/*/kernel/fuse*", "has no fuse"),
        ("rm -r boot", "no boot/vmlinuz"),
        ("rm -r usr", "no lib/modules/6.1-test"),
        ("touch boot/vmlinuz-other", "several kernels"),
        ("echo text > boot/vmlinuz-6.1-test", "neither an x86 bzImage"),
    ] {
        let top = distribution();
        let (guest, tree) = (GuestKernel(top.path().join("guest")), top.path().join("tree"));
        guest.prepare(Some(&tree)).unwrap();
        run(damage, &tree);
        let refusal = format!("{:#}", guest.prepare(Some(&tree)).unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
        assert_eq!(fs::read(guest.image()).unwrap(), KERNEL);
    }
}
