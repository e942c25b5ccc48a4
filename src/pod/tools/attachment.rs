//! Sends a file to the board.

use crate::connection::Method;
use crate::pod::session::Session;
use crate::protocol::api::files;
use crate::protocol::calls::Seen;
use crate::{process, protocol::Refusal};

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
    let workspace = match session.review.get() {
        Some(review) => review.dir.clone(),
        None => session.keeper.workspace()?.root().to_owned(),
    };
    crate::workspace::read_attachment(path, &workspace, &session.config.site.tmp())
}
