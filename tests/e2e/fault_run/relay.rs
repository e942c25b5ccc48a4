//! A TCP relay between pods and the board, whose connections can be cut or left hanging.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

struct Pair {
    ends: [TcpStream; 2],
    stalled: AtomicBool,
}

pub struct Relay {
    pub url: String,
    pairs: Arc<Mutex<Vec<Arc<Pair>>>>,
}

impl Relay {
    pub fn to(board: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            pairs: Arc::default(),
        };
        let (board, pairs) = (board.to_owned(), relay.pairs.clone());
        std::thread::spawn(move || {
            for pod in listener.incoming().flatten() {
                let Ok(board) = TcpStream::connect(&board) else { continue };
                let pair = Arc::new(Pair { ends: [pod, board], stalled: AtomicBool::new(false) });
                let mut pairs = pairs.lock().unwrap();
                pairs.retain(|pair| Arc::strong_count(pair) > 1);
                pairs.push(pair.clone());
                for (from, pair) in [pair.clone(), pair].into_iter().enumerate() {
                    std::thread::spawn(move || pair.copy(from));
                }
            }
        });
        relay
    }

    pub fn cut(&self) {
        self.pairs.lock().unwrap().iter().for_each(|pair| pair.close());
    }

    /// The open connections swallow all that is sent on them from here on.
    pub fn stall(&self) {
        self.pairs
            .lock()
            .unwrap()
            .iter()
            .for_each(|pair| pair.stalled.store(true, Ordering::Relaxed));
    }
}

impl Pair {
    fn copy(&self, from: usize) {
        let (mut source, mut sink, mut buffer) =
            (&self.ends[from], &self.ends[1 - from], [0; 16 * 1024]);
        let _ = sink.set_nodelay(true);
        while let Ok(count @ 1..) = source.read(&mut buffer) {
            if !self.stalled.load(Ordering::Relaxed) && sink.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        self.close();
    }

    fn close(&self) {
        self.ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
    }
}
