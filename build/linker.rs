//! Links the release binary so that a pod maps little of it, and no library but libc.
//!
//! These are not in `.cargo/config.toml`, which `cargo install` would not read.

use std::env::var;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::Result;

pub fn configure(out: &Path) -> Result<()> {
    println!("cargo::rerun-if-changed=build/hot.ld");
    let wishes = [
        // The kernel maps 64 kB around each page that is touched, so what a pod runs is kept together.
        format!("-T{}/build/hot.ld", var("CARGO_MANIFEST_DIR")?),
        // The loader reads every relocation at each start, and this form is a fiftieth of the size.
        "-Wl,-z,pack-relative-relocs".to_owned(),
        // The unwinder, which would otherwise come from libgcc_s.
        "-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive".to_owned(),
    ];
    for argument in wishes {
        if works(&argument, out)? {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
    Ok(())
}

/// Whether an empty program that is linked so runs here. Not every linker and libc know each wish.
fn works(argument: &str, out: &Path) -> Result<bool> {
    let (source, program) = (out.join("probe.rs"), out.join("probe"));
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.arg(&source).arg("-o").arg(&program).args(["--target", &var("TARGET")?]);
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}"));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|it| it.status.success());
    Ok(succeeds(&mut rustc) && succeeds(&mut Command::new(program)))
}
