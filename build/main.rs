//! The build script: it makes the board's page, and says how the release binary is linked.

#![expect(clippy::print_stdout, reason = "that is how a build script speaks to cargo")]

mod linker;
mod page;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    page::write(&out)?;
    if std::env::var("PROFILE")? == "release" {
        linker::configure(&out)?;
    }
    Ok(())
}
