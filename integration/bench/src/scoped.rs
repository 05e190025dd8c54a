//! Work on a workspace that is behind a scope's filter, beside the same on one that is not.

use std::{fmt::Write, fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use berth_client::Sandbox;

use crate::{
    program::output,
    report::{Row, Target},
    rig::Rig,
    sample::{Samples, sized, timed},
    toolbox::{Toolbox, copy},
};

const SCOPE: &str = "scope: { read_only: [tests], hidden: [answers] }";
const HEADERS: [&str; 8] =
    ["ctype", "errno", "fcntl", "stdio", "stdlib", "string", "sys/stat", "unistd"];
#[rustfmt::skip]
const LINKED: [&str; 10] = [
    "Scrt1.o", "crti.o", "crtn.o", "crtbeginS.o", "crtendS.o",
    "libc.so", "libc_nonshared.a", "libgcc.a", "libgcc_s.so", "libgcc_s.so.1",
];

/// A C program of many small files, with the C library's and the kernel's headers in its own tree.
/// So the compiler has little to do for each file that it reads, and reads all from the workspace.
pub async fn build(rig: &Rig) -> Result<Vec<Row>> {
    let (tools, sources) = (compiler(rig)?, sized(40, 3));
    let files = write_project(&tools.root.join("project"), sources)?;
    let open = tools.import().await?;
    let scoped = Sandbox { policy: rig.policy(SCOPE).await?, ..open.clone() };
    let open = rig.client.create_sandbox(&rig.name(), open).await?;
    let scoped = rig.client.create_sandbox(&rig.name(), scoped).await?;
    let forbidden = ["busybox", "mkdir", "tests"];
    ensure!(rig.exec(&scoped, &forbidden).await.is_err(), "the scope is not in force");
    rig.exec(&open, &forbidden).await?;

    let turn = async |sandbox| {
        rig.exec(sandbox, &["rm", "-rf", "project"]).await?;
        rig.rest().await?;
        let copied = timed(rig.exec(sandbox, &["busybox", "cp", "-R", "/project", "."])).await?.0;
        let make = ["/usr/bin/make", "--silent", "--jobs=2", "--directory=project"];
        let built = timed(rig.exec(sandbox, &make)).await?.0;
        let sum = rig.exec(sandbox, &["/workspace/project/program"]).await?;
        ensure!(sum == sources.to_string(), "the program that was built says {sum}");
        Ok([built, copied])
    };
    let (berth, baseline) = (async || turn(&scoped).await, async || turn(&open).await);
    let [built, copied] = Samples::take_several(sized(5, 1), berth, baseline).await?;
    let target = Some(Target::RatioAtMost(1.3));
    Ok(vec![
        Row::time(&format!("Build {sources} C files in a scope"), &built, target)?,
        Row::time(&format!("Write its {files} files there"), &copied, None)?,
    ])
}

fn ask_gcc(question: &str) -> Result<String> {
    Ok(output(Command::new("/usr/bin/gcc").arg(question))?.trim().into())
}

fn compiler(rig: &Rig) -> Result<Toolbox<'_>> {
    let tools = Toolbox::new(rig)?;
    for name in ["gcc", "as", "ld", "make"] {
        tools.program(&format!("/usr/bin/{name}"))?;
    }
    for name in ["cc1", "collect2"] {
        tools.program(&ask_gcc(&format!("-print-prog-name={name}"))?)?;
    }
    for name in LINKED {
        tools.file(&ask_gcc(&format!("-print-file-name={name}"))?)?;
    }
    Ok(tools)
}

/// Returns how many files it has.
fn write_project(root: &Path, sources: usize) -> Result<usize> {
    let listed =
        output(Command::new("dpkg-query").args(["--listfiles", "libc6-dev", "linux-libc-dev"]))?;
    for path in listed.lines().filter(|path| Path::new(path).is_file()) {
        if let Some(name) = path.strip_prefix("/usr/include/") {
            copy(path, &root.join("vendor").join(name))?;
        }
    }
    let own = ask_gcc("-print-file-name=include")?;
    for name in ["stddef.h", "stdarg.h"] {
        copy(&format!("{own}/{name}"), &root.join("vendor").join(name))?;
    }

    let includes = HEADERS.map(|name| format!("#include <{name}.h>\n")).concat();
    let mut main = format!("{includes}int main(void) {{\n    long sum = 0;\n");
    for number in 0..sources {
        let body =
            format!("long part{number}(const char *text) {{ return strtol(text, NULL, 10); }}\n");
        fs::write(root.join(format!("part{number}.c")), includes.clone() + &body)?;
        writeln!(main, "    long part{number}(const char *); sum += part{number}(\"1\");")?;
    }
    fs::write(root.join("main.c"), main + "    printf(\"%ld\", sum);\n}\n")?;
    let makefile = format!(
        "export PATH = /usr/bin:/bin\n\
         CC = /usr/bin/gcc\n\
         CFLAGS = -O2 -MD -nostdinc -Ivendor/{} -Ivendor\n\
         program: $(patsubst %.c,%.o,$(wildcard *.c))\n\
         \t$(CC) -fno-use-linker-plugin -o $@ $^\n",
        ask_gcc("-print-multiarch")?
    );
    fs::write(root.join("Makefile"), makefile)?;
    let entries = walkdir::WalkDir::new(root).into_iter().flatten();
    Ok(entries.filter(|entry| entry.file_type().is_file()).count())
}
