//! The `tag` commands.

use super::client::Client;
use super::settings::Settings;
use super::{Error, args, print};
use crate::protocol::Tag;
use crate::protocol::api::{ListTags, SetTag};
use crate::rules::text;

pub async fn run(command: args::Tag, settings: Settings, json: bool) -> Result<u8, Error> {
    let (board, _) = Client::for_checkout(&settings).await?;
    match command {
        args::Tag::Set { name, overview, files } => {
            let files = Some(files).filter(|files| !files.is_empty());
            let tag = board.ask(SetTag { name, overview, files }).await?;
            if json { print::json(&tag) } else { show(&tag) }
        }
        args::Tag::List => {
            let tags = board.ask(ListTags {}).await?;
            if json { print::json(&tags) } else { tags.iter().for_each(show) }
        }
    }
    Ok(0)
}

fn show(Tag { name, overview, files }: &Tag) {
    let row = format!("{name}  {}  {}", text::one_line(overview, 80), files.join(" "));
    print::line(row.trim_end());
}
