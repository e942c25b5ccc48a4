//! A session's terminal: its programs' PTYs, one scrollback across them, and the relay to a viewer.

mod cast;
mod lives;
mod mirror;
mod modes;
mod offsets;
mod pty;
mod queries;
mod relay;
mod screen;
mod scrollback;
mod timing;
mod viewer;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::process::{Child, Command};
use crate::protocol::terminal::{self, Frame, Recording};
use crate::rules::mask::{Secrets, StreamMask};
pub use cast::asciicast;
pub use lives::Lives;
pub use mirror::Mirror;
pub use modes::Modes;
use offsets::OffsetFile;
use pty::Pty;
pub use pty::Size;
use relay::Relay;
pub use screen::Screen;

const TERM: &str = "xterm-256color";
const READ_BYTES: usize = 64 * 1024;
/// Keys that no program has taken. More than this is dropped.
pub const TYPEAHEAD_BYTES: usize = 4 * 1024 * 1024;
/// How long a program's last output is awaited, since a grandchild may hold its terminal open.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub struct Terminal {
    relay: RefCell<Relay>,
    offsets: RefCell<OffsetFile>,
    secrets: Rc<RefCell<Secrets>>,
    pty: RefCell<Option<Rc<Pty>>>,
    size: Cell<Size>,
    typeahead: RefCell<VecDeque<u8>>,
    last_output: Cell<Instant>,
    touched: Cell<bool>,
    typed: Notify,
    has_frames: Notify,
    has_room: Notify,
    printed: Notify,
    recording_wanted: Notify,
}

/// A program on the terminal. Its output is relayed until this is dropped.
pub struct Program {
    pub child: Child,
    terminal: Rc<Terminal>,
    pty: Rc<Pty>,
    pump: tokio::task::JoinHandle<()>,
}

impl Terminal {
    /// `offset_file` keeps offsets rising across restarts.
    pub fn new(offset_file: PathBuf, secrets: Rc<RefCell<Secrets>>) -> Rc<Self> {
        let (offsets, start) = OffsetFile::open(offset_file);
        Rc::new(Self {
            relay: RefCell::new(Relay::new(start)),
            offsets: RefCell::new(offsets),
            secrets,
            pty: RefCell::default(),
            size: Cell::default(),
            typeahead: RefCell::default(),
            last_output: Cell::new(Instant::now()),
            touched: Cell::new(false),
            typed: Notify::new(),
            has_frames: Notify::new(),
            has_room: Notify::new(),
            printed: Notify::new(),
            recording_wanted: Notify::new(),
        })
    }

    pub fn start(self: &Rc<Self>, command: Command) -> io::Result<Program> {
        let (pty, tty) = Pty::open(self.size.get())?;
        let child = command.env("TERM", TERM).terminal(tty)?.spawn()?;
        let pty = Rc::new(pty);
        self.pty.replace(Some(pty.clone()));
        self.last_output.set(Instant::now());
        let (terminal, pumped) = (self.clone(), pty.clone());
        let pump = tokio::task::spawn_local(async move {
            tokio::select! {
                () = terminal.pump_output(&pumped) => {}
                () = terminal.pump_input(&pumped) => {}
            }
        });
        Ok(Program { child, terminal: self.clone(), pty, pump })
    }

    pub fn obey(&self, command: terminal::Command) {
        use terminal::Command::*;
        match command {
            Input { data } => {
                self.touched.set(true);
                return self.type_keys(&data.0);
            }
            Resize { cols, rows } => return self.resize(Size::new(cols, rows)),
            Record {} => return self.recording_wanted.notify_one(),
            flow => self.relay.borrow_mut().obey(flow, Instant::now()),
        }
        self.has_frames.notify_one();
        self.has_room.notify_one();
    }

    /// Completes once there may be a new frame to take.
    pub async fn has_frames(&self) {
        self.has_frames.notified().await;
    }

    /// The next frame for the viewer. With no viewer, there never is one.
    pub fn take_frame(&self) -> Option<Frame> {
        self.relay.borrow_mut().next_frame()
    }

    /// Completes once a program has printed since the last call.
    pub async fn printed(&self) {
        self.printed.notified().await;
    }

    pub fn last_output(&self) -> Instant {
        self.last_output.get()
    }

    /// Whether a person has pressed a key since this was last asked.
    pub fn take_typed(&self) -> bool {
        self.touched.take()
    }

    /// What a person would see now, as plain text.
    pub fn screen_text(&self) -> String {
        self.relay.borrow_mut().scrollback.screen().text()
    }

    /// Shows whole lines of the daemon's own, for an agent that has no screen.
    pub fn print(&self, lines: &str) {
        self.append(self.secrets.borrow().mask(lines).replace('\n', "\r\n").as_bytes());
    }

    /// For a program that has ended. A full-screen one would take its last screen with it, so that
    /// is printed as lines, which any viewer can read at any size.
    pub fn keep_last_screen(&self) {
        let lines = self.relay.borrow_mut().scrollback.screen().take_alternate();
        if let Some(lines) = lines {
            // Masked again, since a secret that was painted in pieces is whole here.
            self.print(&lines);
        }
    }

    pub fn recording(&self) -> Recording {
        self.relay.borrow_mut().scrollback.recording()
    }

    /// Completes once the board has asked for the recording.
    pub async fn recording_wanted(&self) {
        self.recording_wanted.notified().await;
    }

    fn resize(&self, size: Size) {
        self.size.set(size);
        self.relay.borrow_mut().scrollback.resize(size);
        if let Some(pty) = self.pty.borrow().as_ref() {
            pty.resize(size);
        }
    }

    fn type_keys(&self, keys: &[u8]) {
        let mut typeahead = self.typeahead.borrow_mut();
        if typeahead.len() + keys.len() > TYPEAHEAD_BYTES {
            return tracing::warn!("terminal input dropped: the program is not reading");
        }
        typeahead.extend(keys);
        self.typed.notify_waiters();
    }

    /// Keys go to the latest program, not to what an earlier one left running.
    async fn pump_input(&self, pty: &Rc<Pty>) {
        while self.pty.borrow().as_ref().is_some_and(|latest| Rc::ptr_eq(latest, pty)) {
            let keys: Vec<u8> = self.typeahead.take().into();
            if keys.is_empty() {
                self.typed.notified().await;
            } else if pty.write_all(&keys).await.is_err() {
                break;
            }
        }
        std::future::pending().await
    }

    async fn pump_output(&self, pty: &Pty) {
        let (mut mask, mut buffer) = (StreamMask::default(), Vec::with_capacity(READ_BYTES));
        loop {
            let hold = self.relay.borrow_mut().hold_until(READ_BYTES, Instant::now());
            if let Some(until) = hold {
                let _ = tokio::time::timeout_at(until.into(), self.has_room.notified()).await;
                continue;
            }
            if !pty.read(&mut buffer).await {
                return self.append(&mask.finish());
            }
            self.append(&mask.push(&self.secrets.borrow(), &buffer));
            // A flood must not starve the link, or Ctrl-C would never arrive.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn append(&self, bytes: &[u8]) {
        let (mut relay, now) = (self.relay.borrow_mut(), Instant::now());
        relay.append(bytes, now);
        self.offsets.borrow_mut().cover(relay.scrollback.end());
        self.last_output.set(now);
        self.has_frames.notify_one();
        self.printed.notify_one();
    }
}

impl Program {
    pub async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.pty.write_all(bytes).await
    }

    /// Waits for the rest of the output of a program that has ended.
    pub async fn drain(&mut self) {
        if !self.pump.is_finished() {
            let _ = tokio::time::timeout(LAST_WORDS, &mut self.pump).await;
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.pump.abort();
        self.terminal.pty.borrow_mut().take_if(|current| Rc::ptr_eq(current, &self.pty));
    }
}
