//! The commands that an agent's processes run. Each makes one request of its session's daemon.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};

use serde_json::Value;

use super::print;
use super::surface::{self, Surface};
use crate::process::{self, Env};
use crate::protocol::local::{Address, Knock, Reply, Request};
use crate::protocol::{self, Refusal, limits, vars};

pub fn address(env: &Env) -> Result<Address, Refusal> {
    env.get(vars::SESSION_SOCKET).and_then(Address::parse).ok_or_else(|| {
        Refusal::invalid(
            "this works only inside a session: in an agent that conveyor-agent started",
        )
    })
}

pub fn ask(address: &Address, request: Request) -> Reply {
    let knock = format!("{}\n", protocol::encode(&Knock { key: address.key.clone(), request }));
    if knock.len() > limits::KNOCK {
        return Err(Refusal::too_large(format!("a request holds {} bytes at most", limits::KNOCK)));
    }
    let exchange = || {
        let (mut stream, mut line) = (process::socket::connect(&address.name)?, String::new());
        stream.write_all(knock.as_bytes())?;
        BufReader::new(stream).read_line(&mut line)?;
        io::Result::Ok(serde_json::from_str(&line)?)
    };
    exchange().unwrap_or_else(|error| {
        Err(Refusal::unreachable(format!("the session has ended: {error}")))
    })
}

/// Standard input as text, refusing more than any request could hold.
pub fn read_stdin() -> Result<String, Refusal> {
    let text = io::read_to_string(io::Read::take(io::stdin(), limits::KNOCK as u64 + 1));
    match text.map_err(|error| Refusal::invalid(format!("cannot read standard input: {error}")))? {
        text if text.len() > limits::KNOCK => {
            Err(Refusal::too_large("standard input is over 16 MB"))
        }
        text => Ok(text),
    }
}

fn parse(json: &str) -> Reply {
    serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(|error| {
        Refusal::invalid(format!(
            "the arguments are not JSON ({error}); give one object, in quotes"
        ))
    })
}

pub fn tool(env: &Env, name: &str, arguments: Option<&str>) -> u8 {
    let call = || {
        let arguments = match arguments {
            Some("-") => parse(&read_stdin()?)?,
            given => parse(given.unwrap_or("{}"))?,
        };
        if surface::is_in_session(env) {
            return ask(&address(env)?, Request::CallTool { name: name.to_owned(), arguments });
        }
        let own = async { Ok(Surface::new(env, None).call(name, arguments).await) };
        super::in_runtime(env, own).map_err(Refusal::internal)?
    };
    call().map(|result| print::json(&result)).map_err(print::note).is_err().into()
}

/// Exit 2 blocks a tool call, so a guard that can't reach the daemon fails closed. For any other
/// hook it would send the agent back to work.
pub fn hook(env: &Env) -> u8 {
    let payload = read_stdin().and_then(|text| parse(&text));
    let guards =
        payload.as_ref().map_or(true, |payload| payload["hook_event_name"] == "PreToolUse");
    match payload.and_then(|payload| ask(&address(env)?, Request::Hook(payload))) {
        Ok(Value::Null) => {}
        Ok(answer) => print::json(&answer),
        Err(refusal) => {
            print::note(refusal);
            return if guards { 2 } else { 1 };
        }
    }
    0
}

/// Git's credential helper protocol. Saying nothing means that there is no credential.
pub fn git_credential(env: &Env, action: Option<&OsString>) -> u8 {
    let asked = read_stdin().unwrap_or_default();
    let field =
        |name: &str| asked.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let origin = format!("{}://{}", field("protocol="), field("host="));
    let request = match action.and_then(|action| action.to_str()) {
        Some("get") => Request::GitCredential { origin },
        Some("erase") => Request::GitCredentialRejected { origin },
        _ => return 0,
    };
    if let Ok(Value::String(token)) = address(env).and_then(|address| ask(&address, request)) {
        print::line(format!("username=x-access-token\npassword={}", token.replace('\n', "")));
    }
    0
}
