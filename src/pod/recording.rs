//! Gives the board the terminal's recording: when it asks, and when the session ends.

use std::rc::Rc;

use super::session::Session;
use crate::connection::Method;
use crate::protocol::{self, api::files};

pub async fn upload_on_request(session: Rc<Session>) {
    loop {
        session.terminal.recording_wanted().await;
        upload(&session).await;
    }
}

pub async fn upload(session: &Session) {
    if session.welcome.borrow().stores_files && session.connection.is_up() {
        let json = protocol::encode(&session.terminal.recording()).to_string();
        let http = session.connection.http();
        if let Err(refusal) = http.send(Method::PUT, files::TERMINAL, &[], json.into()).await {
            tracing::warn!("the terminal's recording was not stored: {refusal}");
        }
    }
}
