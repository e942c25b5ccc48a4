//! Takes a started agent to a session that is ready for a prompt.

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, AuthMethod, EnvVariable, Implementation, InitializeRequest,
    LoadSessionRequest, McpServer, McpServerStdio, NewSessionRequest, ResumeSessionRequest,
    SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelectOption,
    SessionConfigSelectOptions, SessionId, SessionModeState, SetSessionConfigOptionRequest,
    SetSessionModeRequest,
};
use agent_client_protocol::{Agent, Error, ErrorCode, is_incoming_transport_closed};

use crate::harness::Launch;
use crate::protocol::{Failure, Stage};
use crate::rules::text;

/// The modes to choose from, best first. Codex's own sandbox can't start inside ours, so it is
/// left off where the role writes or the kernel holds it. In the others, an agent asks before it
/// writes. A plan mode is not among them: it has a method of its own, and ends by asking to leave it.
const MODES: [&str; 2] = ["agent-full-access", "default"];
const UNCONFINED_READING_MODES: [&str; 2] = ["read-only", "default"];

pub(super) struct Session {
    pub id: SessionId,
    pub resumed: bool,
    modes: Option<SessionModeState>,
    options: Option<Vec<SessionConfigOption>>,
}

pub(super) struct Opener<'a> {
    pub agent: ConnectionTo<Agent>,
    pub launch: &'a Launch,
    pub model: Option<&'a str>,
    /// The session to go on with.
    pub earlier: Option<String>,
}

impl Opener<'_> {
    pub async fn open(&self) -> Result<Session, Failure> {
        let us = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
        let hello = InitializeRequest::new(ProtocolVersion::V1).client_info(us);
        let hello = answer(self.agent.send_request(hello).block_task().await, &[]).await;
        let hello = hello.map_err(|failure| Failure { retryable: false, ..failure })?;
        let session = match self.resume(&hello.agent_capabilities).await {
            Some(session) => session,
            None => answer(self.begin().await, &hello.auth_methods).await?,
        };
        self.set_model(&session).await?;
        self.set_mode(&session).await?;
        Ok(session)
    }

    /// Some agents start a server with only the variables that are named for it.
    fn servers(&self) -> Vec<McpServer> {
        let ours =
            self.launch.context.env.texts().filter(|(name, _)| name.starts_with("CONVEYOR_"));
        let env = ours.map(|(name, value)| EnvVariable::new(name, value)).collect();
        let server = McpServerStdio::new("conveyor", &self.launch.program);
        vec![McpServer::Stdio(server.args(vec!["mcp".to_owned()]).env(env))]
    }

    async fn begin(&self) -> Result<Session, Error> {
        let request = NewSessionRequest::new(&self.launch.context.dir).mcp_servers(self.servers());
        let new = self.agent.send_request(request).block_task().await?;
        Ok(Session {
            id: new.session_id,
            resumed: false,
            modes: new.modes,
            options: new.config_options,
        })
    }

    async fn resume(&self, can: &AgentCapabilities) -> Option<Session> {
        let (id, dir) = (SessionId::from(self.earlier.clone()?), &self.launch.context.dir);
        let found = if can.session_capabilities.resume.is_some() {
            let request = ResumeSessionRequest::new(id.clone(), dir).mcp_servers(self.servers());
            let found = self.agent.send_request(request).block_task().await;
            found.map(|found| (found.modes, found.config_options))
        } else if can.load_session {
            let request = LoadSessionRequest::new(id.clone(), dir).mcp_servers(self.servers());
            let found = self.agent.send_request(request).block_task().await;
            found.map(|found| (found.modes, found.config_options))
        } else {
            return None;
        };
        let (modes, options) =
            found.inspect_err(|error| tracing::info!("the agent can't resume: {error}")).ok()?;
        Some(Session { id, resumed: true, modes, options })
    }

    async fn set_model(&self, session: &Session) -> Result<(), Failure> {
        let Some(wanted) = self.model else { return Ok(()) };
        let refuse = |reason: String| Failure::permanent(Stage::Agent, reason);
        let mut options = session.options.iter().flatten();
        let is_model = |option: &&SessionConfigOption| {
            option.category == Some(SessionConfigOptionCategory::Model)
        };
        let option = options.find(is_model).ok_or_else(|| {
            refuse("this agent offers no choice of model; name the model in its command".to_owned())
        })?;
        let model = find_model(&choices(option), wanted).map_err(refuse)?;
        let request =
            SetSessionConfigOptionRequest::new(session.id.clone(), option.id.clone(), &*model);
        answer(self.agent.send_request(request).block_task().await, &[]).await.map(drop)
    }

    async fn set_mode(&self, session: &Session) -> Result<(), Failure> {
        let wanted = if self.launch.may_run_anything() { MODES } else { UNCONFINED_READING_MODES };
        let offered = || session.modes.iter().flat_map(|modes| &modes.available_modes);
        let is_offered = |name: &&str| offered().any(|mode| *mode.id.0 == **name);
        let Some(mode) = wanted.into_iter().find(is_offered) else { return Ok(()) };
        let request = SetSessionModeRequest::new(session.id.clone(), mode);
        answer(self.agent.send_request(request).block_task().await, &[]).await.map(drop)
    }
}

fn choices(option: &SessionConfigOption) -> Vec<&SessionConfigSelectOption> {
    let SessionConfigKind::Select(select) = &option.kind else { return Vec::new() };
    match &select.options {
        SessionConfigSelectOptions::Ungrouped(choices) => choices.iter().collect(),
        SessionConfigSelectOptions::Grouped(groups) => {
            groups.iter().flat_map(|group| &group.options).collect()
        }
        _ => Vec::new(),
    }
}

/// By its id, or by its name or its id without the provider where only one has that.
fn find_model(choices: &[&SessionConfigSelectOption], wanted: &str) -> Result<String, String> {
    let ids = |fits: &dyn Fn(&str, &str) -> bool| -> Vec<&str> {
        let fitting = choices.iter().filter(|choice| fits(&choice.value.0, &choice.name));
        fitting.map(|choice| &*choice.value.0).collect()
    };
    let same = |text: &str| text.eq_ignore_ascii_case(wanted);
    let exact = ids(&|id, _| same(id));
    let loose = ids(&|id, name| same(name) || id.rsplit('/').next().is_some_and(same));
    if let ([only], _) | (_, [only]) = (&*exact, &*loose) {
        return Ok((*only).to_owned());
    }
    let near = ids(&|id, _| id.to_lowercase().contains(&wanted.to_lowercase()));
    let others = if near.is_empty() { ids(&|_, _| true) } else { near };
    Err(format!("the agent has no model {wanted:?}; choose one such as {}", text::some_of(&others)))
}

/// A closed pipe is never returned, since the agent's exit tells more.
async fn answer<T>(result: Result<T, Error>, logins: &[AuthMethod]) -> Result<T, Failure> {
    match result {
        Err(error) if is_incoming_transport_closed(&error) => std::future::pending().await,
        result => result.map_err(|error| failure(&error, logins)),
    }
}

pub(super) fn failure(error: &Error, logins: &[AuthMethod]) -> Failure {
    let data = error.data.as_ref().map(|data| format!(" ({data})")).unwrap_or_default();
    let said = format!("{}{data}", error.message);
    match error.code {
        ErrorCode::AUTH_REQUIRED => {
            let how =
                |login: &AuthMethod| format!("\n{}", login.description().unwrap_or(login.name()));
            let ways: String = logins.iter().map(how).collect();
            let reason = format!("the agent is not logged in; log in with its own command: {said}");
            Failure::permanent(Stage::Agent, reason + &ways)
        }
        _ => Failure::transient(Stage::Agent, format!("the agent failed: {said}")),
    }
}
