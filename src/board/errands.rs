//! Requests that need git or the forge, which run on the main task and so are passed to it.

use std::convert::Infallible;

use tokio::sync::{Mutex, mpsc, oneshot};

use crate::protocol::Refusal;

type Errand<Q, A> = (Q, oneshot::Sender<Result<A, Refusal>>);

pub(super) struct Errands<Q, A> {
    sender: mpsc::Sender<Errand<Q, A>>,
    receiver: Mutex<mpsc::Receiver<Errand<Q, A>>>,
}

impl<Q, A> Default for Errands<Q, A> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(16);
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

impl<Q, A> Errands<Q, A> {
    pub async fn ask(&self, question: Q) -> Result<A, Refusal> {
        let (reply, answer) = oneshot::channel();
        let _ = self.sender.send((question, reply)).await;
        answer.await.map_err(|_| Refusal::unreachable("the board broke off; ask again"))?
    }

    /// Once this is dropped, another may take its place.
    pub async fn serve(&self, answer: impl AsyncFn(Q) -> Result<A, Refusal>) -> Infallible {
        let mut receiver = self.receiver.lock().await;
        while let Some((question, reply)) = receiver.recv().await {
            if !reply.is_closed() {
                let _ = reply.send(answer(question).await);
            }
        }
        std::future::pending().await
    }
}
