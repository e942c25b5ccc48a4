//! The protocol's connection, with all that the agent sends put into one queue, in order.

use std::io;

use agent_client_protocol::v1::schema::{
    PromptRequest, RequestPermissionRequest, RequestPermissionResponse, SessionNotification,
    StopReason,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    Agent, Client, Error, is_incoming_transport_closed, on_receive_notification, on_receive_request,
};
use futures_util::{sink, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::harness::piped::Lines;

pub(super) enum Heard {
    Update(SessionNotification),
    Permission(RequestPermissionRequest, Responder<RequestPermissionResponse>),
    TurnEnded(Result<StopReason, Error>),
}

pub(super) struct Link {
    pub agent: ConnectionTo<Agent>,
    pub heard: mpsc::UnboundedReceiver<Box<Heard>>,
    hear: mpsc::UnboundedSender<Box<Heard>>,
    _connection: JoinSet<()>,
}

impl Link {
    pub async fn open(Lines { to_agent, mut from_agent }: Lines) -> Option<Self> {
        let transport = agent_client_protocol::Lines::new(
            sink::unfold(to_agent, async |to_agent, line| {
                let _ = to_agent.send(line);
                io::Result::Ok(to_agent)
            }),
            stream::poll_fn(move |task| from_agent.poll_recv(task).map(|line| line.map(Ok))),
        );
        let ((hear, heard), (hand_over, handed)) = (mpsc::unbounded_channel(), oneshot::channel());
        let (updates, requests) = (hear.clone(), hear.clone());
        let client = Client
            .v1()
            .on_receive_notification(
                async move |update: SessionNotification, _| tell(&updates, Heard::Update(update)),
                on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _| {
                    tell(&requests, Heard::Permission(request, responder))
                },
                on_receive_request!(),
            );
        let mut connection = JoinSet::new();
        connection.spawn_local(async move {
            let stay = async move |agent| {
                let _ = hand_over.send(agent);
                std::future::pending::<Result<(), Error>>().await
            };
            if let Err(error) = client.connect_with(transport, stay).await {
                tracing::warn!("the connection to the agent broke: {error}");
            }
        });
        Some(Self { agent: handed.await.ok()?, heard, hear, _connection: connection })
    }

    /// Its answer is heard after every update that came before it. If the agent ends instead,
    /// its exit tells more than the closed pipe would.
    pub fn prompt(&self, request: PromptRequest) -> Result<(), Error> {
        let hear = self.hear.clone();
        self.agent.prepare_request(request).on_receiving_result(async move |answer| match answer {
            Err(error) if is_incoming_transport_closed(&error) => Ok(()),
            answer => tell(&hear, Heard::TurnEnded(answer.map(|answer| answer.stop_reason))),
        })
    }
}

fn tell(queue: &mpsc::UnboundedSender<Box<Heard>>, heard: Heard) -> Result<(), Error> {
    let _ = queue.send(Box::new(heard));
    Ok(())
}
