//! What the tests stand on: a scratch world, processes to wait on, and the servers around them.

pub mod model;
pub mod node;
mod port;
mod process;
pub mod served;
mod world;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use port::Port;
pub use process::{Finished, Process, signal};
pub use world::World;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for something that announces itself only on disk or in another program's answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "never saw {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Where `tests/real/run` has installed the real programs.
pub fn real_programs() -> PathBuf {
    std::env::var_os("CONVEYOR_TEST_PROGRAMS").expect("run this test with tests/real/run").into()
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Serves `app` on loopback, on a thread of its own, until the sender is dropped.
pub fn serve(app: axum::Router) -> (std::net::SocketAddr, tokio::sync::oneshot::Sender<()>) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, (stop, stopped)) =
        (listener.local_addr().unwrap(), tokio::sync::oneshot::channel());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            tokio::spawn(
                axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), app)
                    .into_future(),
            );
            let _ = stopped.await;
        });
    });
    (address, stop)
}
