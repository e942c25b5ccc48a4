//! The person's terminal, or the pipes that stand in for it.

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal, Write, stderr, stdin, stdout};
use std::time::Duration;

use rustix::termios::{self, OptionalActions, QueueSelector, Termios};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Stdout};
use tokio::sync::{Mutex, mpsc};

use super::detach::DetachKey;
use crate::protocol::terminal::Command;
use crate::rules::text;
use crate::terminal::{Modes, Screen, Size};

/// How long the last keys may take to leave.
const LAST_KEYS: Duration = Duration::from_secs(1);
/// How long a slow terminal may take to catch up and be restored.
const CATCHING_UP: Duration = Duration::from_secs(10);
/// Undoes what [`Modes`] does not follow: margins (with the cursor kept in place), insertion, the
/// pen, a link, the character set, the keypad, held painting, spelled-out keys and the cursor's shape.
const PLAIN: &[u8] =
    b"\x1b7\x1b[r\x1b8\x1b[4l\x1b[m\x1b]8;;\x1b\\\x1b(B\x0f\x1b>\x1b[?2026l\x1b[<99u\x1b[>4m\x1b[0 q";

pub struct Console {
    /// How the keyboard was set, if there is one.
    cooked: Option<Termios>,
    /// Written on another thread, so that a stalled reader stops no key or signal.
    output: Mutex<Stdout>,
    modes: RefCell<Modes>,
    /// Of a replay, which would otherwise vanish with the alternate screen as soon as it is drawn.
    picture: RefCell<Option<Screen>>,
    has_shown: Cell<bool>,
    has_gap: Cell<bool>,
}

impl Console {
    pub fn take(is_replay: bool) -> io::Result<Self> {
        let cooked = termios::tcgetattr(stdin()).ok();
        if let Some(mut raw) = cooked.clone() {
            raw.make_raw();
            termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        }
        let output = Mutex::new(tokio::io::stdout());
        let picture = termios::tcgetwinsize(stdout()).ok().filter(|_| is_replay).map(|size| {
            let mut screen = Screen::default();
            if size.ws_col > 0 {
                screen.resize(Size::new(size.ws_col, size.ws_row));
            }
            screen
        });
        let (modes, has_shown, has_gap) = Default::default();
        Ok(Self { cooked, output, modes, picture: RefCell::new(picture), has_shown, has_gap })
    }

    pub fn has_keyboard(&self) -> bool {
        self.cooked.is_some()
    }

    /// One who only reads does not resize the program for those who type.
    pub fn size(&self) -> Option<Command> {
        let size = termios::tcgetwinsize(stdin()).ok().filter(|s| s.ws_col > 0 && s.ws_row > 0)?;
        Some(Command::Resize { cols: size.ws_col, rows: size.ws_row })
    }

    pub fn say(&self, words: &str) {
        let newline = if self.has_keyboard() { "\r\n" } else { "\n" };
        let before = if self.has_shown.get() && stderr().is_terminal() { newline } else { "" };
        let _ = write!(stderr(), "{before}{}{newline}", text::printable(words));
    }

    /// It is told at the end, since the repaint that follows a gap would wipe the words.
    pub fn mark_gap(&self) {
        self.has_gap.set(true);
    }

    pub async fn show(&self, bytes: &[u8]) -> io::Result<()> {
        self.modes.borrow_mut().feed(bytes);
        self.picture.borrow_mut().iter_mut().for_each(|picture| picture.play(bytes));
        self.has_shown.set(true);
        let mut output = self.output.lock().await;
        output.write_all(bytes).await?;
        output.flush().await
    }

    /// Passes keys on until the person detaches. The end of a pipe detaches no one.
    pub async fn read_keys(&self, detach: DetachKey, typed: mpsc::Sender<Vec<u8>>) {
        let (mut input, mut buffer) = (tokio::io::stdin(), vec![0; 4096]);
        while let Ok(count @ 1..) = input.read(&mut buffer).await {
            let keys = &buffer[..count];
            if !self.has_keyboard() {
                let _ = typed.send(keys.to_vec()).await;
                continue;
            }
            let end = detach.find(keys);
            // Never waits for room, or the detach key could not be heard.
            let _ = typed.try_send(keys[..end.unwrap_or(count)].to_vec());
            if end.is_some() {
                break;
            }
        }
        if !self.has_keyboard() {
            return std::future::pending().await;
        }
        // The stream ends by itself once it has sent the last keys.
        drop(typed);
        tokio::time::sleep(LAST_KEYS).await;
    }

    pub async fn restore(self) {
        if self.has_shown.get() && stdout().is_terminal() {
            let modes = self.modes.take();
            let picture = self.picture.take().filter(|_| modes.is_alternate());
            let text = picture.map(|mut picture| picture.text()).unwrap_or_default();
            let text = (text + "\n").replace('\n', "\r\n");
            // The first byte cancels a sequence that was cut off.
            let undo = [b"\x18", &modes.undo()[..], PLAIN, text.as_bytes()].concat();
            let _ = tokio::time::timeout(CATCHING_UP, self.show(&undo)).await;
        }
        if self.has_gap.get() {
            self.say("Some output was skipped.");
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some(cooked) = &self.cooked {
            // Keys and mouse reports that were meant for the session must not reach the shell.
            let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, cooked);
        }
    }
}
