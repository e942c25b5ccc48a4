//! Sends a file to the board. The daemon can read more than its agent can, so it checks the path.

use std::io::{self, Read};
use std::path::PathBuf;

use crate::connection::Method;
use crate::pod::session::Session;
use crate::protocol::api::files;
use crate::protocol::calls::Seen;
use crate::protocol::{Refusal, limits};
use crate::{disk, process};

pub async fn upload(session: &Session, path: &str) -> Result<Seen, Refusal> {
    let mut bytes = read(session, path)?;
    if !session.welcome.borrow().stores_files {
        return Err(Refusal::conflict("this board stores no files; put the content in chat"));
    }
    session.secrets.borrow().mask_bytes(&mut bytes);
    let file = process::unique();
    let route = format!("{}/{file}", files::UPLOAD);
    session.connection.http().send(Method::PUT, &route, &[], bytes).await?;
    Ok(Seen::Uploaded { file })
}

fn read(session: &Session, path: &str) -> Result<Vec<u8>, Refusal> {
    let unreadable = |error: io::Error| Refusal::invalid(format!("cannot read {path}: {error}"));
    let workspace = match session.review.get() {
        Some(review) => review.dir.clone(),
        None => session.keeper.workspace()?.root().to_owned(),
    };
    let file = disk::open_plain(&workspace.join(path)).map_err(unreadable)?;
    // Asked of the open file, so that no link can be swapped in after the check.
    let real = process::socket::path_of(&file).map_err(unreadable)?;
    let within =
        |folder: &PathBuf| folder.canonicalize().is_ok_and(|folder| real.starts_with(folder));
    if ![workspace, session.config.site.tmp()].iter().any(within) {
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
