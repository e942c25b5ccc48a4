//! Gives git a token for the remote, fresh from the board each time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use url::Url;

use super::lifeline::Ask;
use super::session::Session;
use crate::protocol::calls::{RefreshGitCredential, ReportGitCredentialFailure, Token};
use crate::protocol::{Place, Secret};
use crate::workspace::{Checkout, CredentialHelper};

/// Git is waiting, so a board that is slow to answer is passed over.
const ASK_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct GitCredentials {
    /// The only origin that gets the token.
    origin: RefCell<Option<String>>,
    /// For when the board is away.
    last: RefCell<Option<Secret>>,
    reported: Cell<bool>,
    /// Whether the board knows `refreshGitCredential`. A call that it ignores costs the link, so
    /// one that has never answered is not asked again until the token fails.
    answers: Cell<Option<bool>>,
}

impl GitCredentials {
    /// A push has worked, so the next dead credential is news again.
    pub fn proved_good(&self) {
        self.reported.set(false);
    }
}

/// The URL without its password, which becomes the token of last resort.
pub fn take_password(session: &Session, remote: &str) -> String {
    let Some(mut url) = Url::parse(remote).ok().filter(|url| url.scheme().starts_with("http"))
    else {
        return remote.to_owned();
    };
    let token = url.password().or(Some(url.username())).filter(|token| !token.is_empty());
    if let Some(token) = token {
        session.secrets.borrow_mut().add(token);
        remember(session, Secret::new(percent_decoded(token)));
    }
    let _ = (url.set_username(""), url.set_password(None));
    url.into()
}

fn percent_decoded(userinfo: &str) -> String {
    // As a form's one field, once the signs that only a form gives a meaning are escaped.
    let field = userinfo.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    url::form_urlencoded::parse(field.as_bytes()).map(|(name, _)| name).collect()
}

/// Makes the daemon git's credential helper, in a pod that has a token for an HTTP remote.
pub async fn install(session: &Session, checkout: &mut Checkout) {
    let remote = checkout.remote_url().and_then(|url| Url::parse(url).ok());
    let Some(remote) = remote.filter(|url| url.scheme().starts_with("http")) else { return };
    session.secrets.borrow_mut().add(remote.password().unwrap_or_default());
    let config = &session.config;
    if config.site.place == Place::Local {
        return;
    }
    // A child has not cloned, and so has not yet seen the token in the URL.
    let repo_url = session.welcome.borrow().repo_url.clone();
    if let Some(url) = repo_url.filter(|_| session.credentials.last.borrow().is_none()) {
        take_password(session, &url);
    }
    let given = crate::workspace::token_variables(&remote)
        .iter()
        .find_map(|name| config.site.env.get(name));
    if let Some(token) = given.filter(|_| session.credentials.last.borrow().is_none()) {
        remember(session, Secret::new(token));
    }
    let origin = remote.origin().ascii_serialization();
    session.credentials.origin.replace(Some(origin));
    // This answer decides for good whether there is a helper, so it is worth a full wait.
    refresh_git_token(session, config.call_timeout).await;
    if session.credentials.last.borrow().is_some() {
        let program = config.program.to_string_lossy();
        let command = format!("{} git-credential", shlex::try_quote(&program).unwrap_or_default());
        checkout.use_credentials(CredentialHelper { command, socket: session.door.git_address() });
    }
}

/// Asks the board every time, so a token is never older than the command that uses it.
pub async fn git_token_for(session: &Session, origin: &str) -> Option<Secret> {
    if !is_ours(session, origin) {
        return None;
    }
    if session.connection.is_up() {
        refresh_git_token(session, ASK_FOR).await;
    }
    session.credentials.last.borrow().clone()
}

async fn refresh_git_token(session: &Session, limit: Duration) {
    let credentials = &session.credentials;
    if credentials.answers.get() == Some(false) {
        return;
    }
    let asked =
        tokio::time::timeout(limit, session.connection.call(&RefreshGitCredential {})).await;
    credentials.answers.update(|before| Some(asked.is_ok() || before == Some(true)));
    if let Ok(Ok(Token { token: Some(token) })) = asked {
        remember(session, token);
    }
}

pub fn report_rejection(session: &Rc<Session>, origin: &str) {
    if !is_ours(session, origin) {
        return;
    }
    session.credentials.answers.update(|known| known.filter(|answers| *answers));
    match session.main_process().cloned() {
        Some(parent) => {
            session.spawn(async move |_| drop(parent.ask(Ask::CredentialRejected).await))
        }
        None => report_once(session),
    }
}

pub fn report_once(session: &Rc<Session>) {
    if !session.credentials.reported.replace(true) {
        tracing::error!("the remote rejected the git credential");
        session.spawn(async |session| {
            let _ = session.connection.call(&ReportGitCredentialFailure {}).await;
        });
    }
}

fn is_ours(session: &Session, origin: &str) -> bool {
    let asked = Url::parse(origin).map(|url| url.origin().ascii_serialization());
    asked.is_ok_and(|asked| session.credentials.origin.borrow().as_ref() == Some(&asked))
}

fn remember(session: &Session, token: Secret) {
    session.secrets.borrow_mut().add(token.expose());
    session.credentials.last.replace(Some(token));
}
