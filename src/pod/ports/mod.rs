//! Tells the board which ports the pod's processes listen on. It looks only when given a reason.

mod codespace;

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::lifeline::{Ask, Lifeline};
use super::session::Session;
use crate::process;
use crate::protocol::{Event, Place, Port, Role};
use crate::rules::text;
use codespace::Codespace;

const MOST_PORTS: usize = 64;
/// The least time between two looks.
const GAP: Duration = Duration::from_millis(500);
/// A server binds its port a while after whatever started it, so each reason has these looks too.
const AGAIN_AFTER: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(5)];

pub async fn watch(session: Rc<Session>) {
    if session.config.site.place != Place::Pod {
        return;
    }
    let watching = async {
        match session.main_process() {
            Some(parent) => pass_reasons_on(&session, parent).await,
            None => look_on_each_reason(&session).await,
        }
    };
    tokio::select! {
        () = watching => {}
        () = session.closed() => report(&session, Vec::new()),
    }
}

/// A TUI's spinner is no reason to look.
pub fn on_terminal_output(session: &Session) {
    if session.role() == Role::Shell || session.config.agent_is_program() {
        session.ports_may_change.notify_one();
    }
}

pub fn on_heartbeat(session: &Session) {
    let known = || session.progress.get().ports.iter().map(|port| port.port).collect::<Vec<_>>();
    let looks = session.config.site.place == Place::Pod && !session.config.is_child();
    if looks && !process::listening_ports().into_keys().take(MOST_PORTS).eq(known()) {
        session.ports_may_change.notify_one();
    }
}

async fn pass_reasons_on(session: &Session, parent: &Lifeline) {
    loop {
        session.ports_may_change.notified().await;
        parent.ask(Ask::LookAtPorts).await;
        sleep(GAP).await;
    }
}

async fn look_on_each_reason(session: &Session) {
    let mut codespace = Codespace::find(&session.config.site);
    // An earlier process's ports went with it.
    report(session, Vec::new());
    let mut again = [].iter();
    loop {
        let reason = session.ports_may_change.notified();
        let has_reason = match again.next() {
            Some(delay) => timeout(*delay, reason).await.is_ok(),
            None => {
                reason.await;
                true
            }
        };
        if has_reason {
            again = AGAIN_AFTER.iter();
        }
        sleep(GAP).await;
        look(session, codespace.as_mut()).await;
    }
}

async fn look(session: &Session, codespace: Option<&mut Codespace>) {
    let workspace = session.keeper.workspace().ok();
    let public = workspace.as_ref().map_or(&[][..], |it| &it.pin.project.ports.public);
    let describe = |(port, process): (u16, String)| Port {
        port,
        process: text::one_line(&process, 40),
        url: format!("http://localhost:{port}"),
        public: public.contains(&port),
    };
    let mut ports: Vec<_> =
        process::listening_ports().into_iter().take(MOST_PORTS).map(describe).collect();
    if let Some(codespace) = codespace {
        codespace.forward(session, &mut ports).await;
    }
    report(session, ports);
}

fn report(session: &Session, ports: Vec<Port>) {
    if session.progress.get().ports != ports {
        session.outbox.send(Event::Ports { ports: ports.clone() });
        session.progress.update(|progress| progress.ports = ports);
    }
}
