//! `attach`: a session's terminal in the person's own.

mod choice;
mod console;
mod detach;
mod stream;

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::client::Client;
use super::settings::{self, Settings};
use super::{Error, print};
use crate::connection::{Endpoint, Http, Method};
use crate::process::StopSignals;
use crate::protocol::{Place, terminal};
use choice::Choice;
use console::Console;
use detach::DetachKey;

/// Reads of the keyboard that wait for a connection.
const TYPEAHEAD: usize = 1024;

#[derive(clap::Args)]
pub struct Args {
    /// A session's id, or a card's id, slug or URL [default: the only live session]
    session: Option<String>,
    /// Print the terminal as an asciicast
    #[arg(long)]
    cast: bool,
    /// The key that leaves the session running, such as ctrl-q
    #[arg(long, value_name = "KEY", default_value = "ctrl-]")]
    detach_key: DetachKey,
    /// How long to try to get a lost board back
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = settings::duration)]
    reconnect_for: Duration,
}

enum Ending {
    Detached,
    SessionOver,
    Unwritten(io::Error),
    Lost(Error),
    Signal(i32),
}

pub async fn run(args: Args, settings: Settings) -> Result<u8, Error> {
    let route = Route::new(&settings).await?;
    let choice = choice::choose(&route.open().await?, args.session.as_deref()).await?;
    if args.cast {
        print::bytes(&route.cast(&choice).await?);
        return Ok(0);
    }
    // Caught before the terminal is changed, so that none can end us with it left so.
    let (mut signals, mut quit) = (StopSignals::catch()?, signal(SignalKind::quit())?);
    let resized = signal(SignalKind::window_change())?;
    let console = Console::take(!choice.session.live)?;
    if console.has_keyboard() && choice.session.live {
        console.say(&format!("Attached to {choice}. {} detaches.", args.detach_key));
    }
    let (typed, keys) = mpsc::channel(TYPEAHEAD);
    let stream = stream::Stream::new(&console, keys, resized);
    let ending = tokio::select! {
        ending = stream.follow(&route, &choice, args.reconnect_for) => ending,
        () = console.read_keys(args.detach_key, typed) => Ending::Detached,
        number = signals.next() => Ending::Signal(number),
        _ = quit.recv() => Ending::Signal(libc::SIGQUIT),
    };
    console.restore().await;
    let (words, code) = match ending {
        Ending::Detached => {
            (format!("Detached. To return: conveyor-agent attach {}", choice.session.id), 0)
        }
        Ending::SessionOver => ("The session has ended.".to_owned(), 0),
        Ending::Lost(error) => (format!("conveyor-agent: the board was lost: {error}"), 1),
        Ending::Unwritten(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
        Ending::Unwritten(error) => {
            (format!("conveyor-agent: cannot write the output: {error}"), 1)
        }
        Ending::Signal(number) => return Ok(128 + number as u8),
    };
    print::note(words);
    Ok(code)
}

/// The way to the board that has a session. It is found afresh for each connection, since the
/// board of a local run goes when the run does, and the embedded one then has the recording.
struct Route<'a> {
    settings: &'a Settings,
    project: String,
}

impl<'a> Route<'a> {
    async fn new(settings: &'a Settings) -> Result<Self, Error> {
        let project = match settings.board {
            Some(_) => String::new(),
            None => settings.site(Place::Local, Path::new("")).project_key().await?,
        };
        Ok(Self { settings, project })
    }

    async fn open(&self) -> Result<Client, Error> {
        Client::open(self.settings, async || Ok(self.project.clone())).await
    }

    async fn find(&self, choice: &Choice) -> Result<Http, Error> {
        let client = self.open().await?.for_card(&choice.card.id, self.settings)?;
        match client {
            Client::Remote(http) => Ok(http),
            Client::Embedded(ref board) => Ok(Http {
                endpoint: Rc::new(Endpoint::new(&client.url().await?, &self.settings.env)?),
                token: board.project_token().clone(),
            }),
        }
    }

    async fn cast(&self, choice: &Choice) -> Result<Vec<u8>, Error> {
        let route = format!("{}/{}.cast", terminal::CASTS, choice.session.id);
        Ok(self.find(choice).await?.send(Method::GET, &route, &[], Vec::new()).await?)
    }
}
