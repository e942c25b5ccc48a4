//! Reads a file that an agent wants attached. We can read more than it can, so the path is checked.

use std::io::{self, Read};
use std::path::Path;

use crate::protocol::{Refusal, limits};
use crate::{disk, process};

pub fn read_attachment(path: &str, workspace: &Path, tmp: &Path) -> Result<Vec<u8>, Refusal> {
    let unreadable = |error: io::Error| Refusal::invalid(format!("cannot read {path}: {error}"));
    let file = disk::open_plain(&workspace.join(path)).map_err(unreadable)?;
    // Asked of the open file, so that no link can be swapped in after the check.
    let real = process::socket::path_of(&file).map_err(unreadable)?;
    let within =
        |folder: &&Path| folder.canonicalize().is_ok_and(|folder| real.starts_with(folder));
    if ![workspace, tmp].iter().any(within) {
        return Err(Refusal::forbidden(format!(
            "{path} is outside the workspace and $TMPDIR; only files in those can be attached"
        )));
    }
    let too_large = |bytes| bytes > limits::ATTACHMENT;
    let mut bytes = Vec::new();
    if too_large(file.metadata().map_err(unreadable)?.len())
        || too_large(
            file.take(limits::ATTACHMENT + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64,
        )
    {
        return Err(Refusal::too_large(format!(
            "{path} is over 25 MB; compress it or attach a part"
        )));
    }
    Ok(bytes)
}
