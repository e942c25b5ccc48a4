//! A stretch of network on loopback that a test can break, and a proxy made of the same.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Weather {
    #[default]
    Clear,
    /// New connections are closed at once.
    Away,
    /// Connections stay open, and their bytes go nowhere.
    Silent,
}

#[derive(Default)]
struct State {
    weather: Weather,
    callers: usize,
}

pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(port: u16) -> Self {
        Self::start(port, |_| Some(()))
    }

    /// Answers any `CONNECT` with a tunnel to `port`.
    pub fn proxy_to(port: u16) -> Self {
        Self::start(port, |caller| {
            let (mut head, mut byte) = (Vec::new(), [0]);
            while !head.ends_with(b"\r\n\r\n") {
                caller.read_exact(&mut byte).ok()?;
                head.extend(byte);
            }
            head.starts_with(b"CONNECT ")
                .then(|| caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok())?
        })
    }

    pub fn set(&self, weather: Weather) {
        self.state.lock().unwrap().weather = weather;
    }

    pub fn callers(&self) -> usize {
        self.state.lock().unwrap().callers
    }

    fn start(port: u16, greet: fn(&mut TcpStream) -> Option<()>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for mut caller in listener.incoming().flatten() {
                state.lock().unwrap().callers += 1;
                let is_away = state.lock().unwrap().weather == Weather::Away;
                if !is_away
                    && greet(&mut caller).is_some()
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", port))
                {
                    carry(&caller, &server, state.clone());
                    carry(&server, &caller, state.clone());
                }
            }
        });
        relay
    }
}

fn carry(from: &TcpStream, to: &TcpStream, state: Arc<Mutex<State>>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let (mut buffer, mut silenced) = ([0; 16 * 1024], false);
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            silenced |= state.lock().unwrap().weather == Weather::Silent;
            if !silenced && to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
