//! Reads a role file: Markdown, under YAML front matter.

use serde::Deserialize;

use super::{rights, text};
use crate::protocol::subagents::Profile;
use crate::protocol::{AgentKind, Role};

const FENCE: &str = "---";

#[derive(Debug, PartialEq)]
pub struct RoleFile {
    pub description: Option<String>,
    pub read_only: bool,
    pub profile: Profile,
}

/// A misspelt key is an error, and not a role that may write.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    model: Option<String>,
    agent: Option<String>,
    command: Option<String>,
    tools: Option<Names>,
    #[serde(alias = "read_only", alias = "readonly")]
    read_only: bool,
    instructions: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`tools` is a list of names, such as [Read, Grep]")]
enum Names {
    Listed(Vec<String>),
    InLine(String),
}

/// `name` is the file's, without its ending.
pub fn parse(name: &str, bytes: &[u8]) -> Result<RoleFile, String> {
    let (text, _, garbled) = encoding_rs::UTF_8.decode(bytes);
    if garbled || text.contains('\0') {
        return Err("it is not UTF-8 text; save it as that".to_owned());
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (yaml, body) = split(&text)?;
    let front: Option<FrontMatter> = serde_saphyr::from_str(&yaml)
        .map_err(|error| format!("its front matter is wrong: {}", error.without_snippet()))?;
    let front = front.unwrap_or_default();
    let given =
        |value: Option<String>| value.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());

    if let Some(other) = given(front.name).filter(|it| it.to_lowercase() != name.to_lowercase()) {
        return Err(format!(
            "its `name` is {other:?}, and its file's is {name:?}; make them agree"
        ));
    }
    let command = given(front.command);
    let agent = given(front.agent).map(|kind| kind.parse()).transpose();
    let agent = agent.map_err(|fix| format!("its `agent` is unknown; {fix}"))?;
    if let (Some(kind @ (AgentKind::Claude | AgentKind::ClaudeHeadless)), Some(_)) =
        (agent, &command)
    {
        return Err(format!("the {kind} agent takes no `command`; remove one of the two"));
    }
    let instructions: Vec<_> =
        [front.instructions, Some(body)].into_iter().flat_map(given).collect();
    let profile = Profile {
        model: given(front.model).filter(|model| !model.eq_ignore_ascii_case("inherit")),
        agent: agent.or(command.as_ref().map(|_| AgentKind::Command)),
        command,
        tools: front.tools.map(tool_names).transpose()?,
        instructions: given(Some(instructions.join("\n\n"))),
    };
    let description = given(front.description).map(|it| text::one_line(&it, 300));
    Ok(RoleFile { description, read_only: front.read_only, profile })
}

/// The front matter, on the lines where the file has it and with its keys in lower case, and the rest.
fn split(text: &str) -> Result<(String, String), String> {
    let mut lines = text.lines();
    let mut yaml = String::new();
    let first = lines.by_ref().inspect(|_| yaml.push('\n')).find(|line| !line.trim().is_empty());
    if first.map(str::trim) != Some(FENCE) {
        return Err(format!("it has no front matter; begin it with two lines of {FENCE}"));
    }
    while let Some(line) = lines.next() {
        if line.trim_end() == FENCE {
            return Ok((yaml, lines.collect::<Vec<_>>().join("\n")));
        }
        let is_key = |key: &str| key.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c));
        yaml += &match line.split_once(':').filter(|(key, _)| is_key(key)) {
            Some((key, value)) => format!("{}:{value}\n", key.to_lowercase()),
            None => format!("{line}\n"),
        };
    }
    Err(format!("its front matter never ends; close it with a line of {FENCE}"))
}

fn tool_names(names: Names) -> Result<Vec<String>, String> {
    let line = match names {
        Names::Listed(names) => names.join(","),
        Names::InLine(line) => line,
    };
    let check = |name: &str| match rights::ours(name) {
        Some(tool) if rights::has_tool(Role::Subagent, tool) => Ok(tool.as_str().to_owned()),
        Some(_) => Err(format!("no subagent has {name}; take it out of `tools`")),
        None if name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) => {
            Ok(name.to_owned())
        }
        None => Err(format!("{name:?} in `tools` is not a tool's name; list whole tools")),
    };
    line.split([',', ' ', '\n']).filter(|name| !name.is_empty()).map(check).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "---\nmodel: 4.10\ntools: [Read, get_task]\nread-only: true\n---\nLook.\n\n---\nOnly.\n";

    #[test]
    fn a_role_reads_the_same_however_it_was_saved() {
        let clean = parse("scout", CLEAN.as_bytes()).unwrap();
        assert!(clean.read_only);
        assert_eq!(clean.profile.model.as_deref(), Some("4.10"));
        assert_eq!(clean.profile.tools.as_deref().unwrap(), ["Read", "get_task"]);
        assert_eq!(clean.profile.instructions.as_deref(), Some("Look.\n\n---\nOnly."));
        let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            format!("\u{feff}\n\n{CLEAN}").replace('\n', "\r\n").into_bytes(),
            CLEAN.replace("read-only: true", "Read_Only: Yes  \nname: Scout").into_bytes(),
            CLEAN.replace("[Read, get_task]", "Read, mcp__conveyor__get_task").into_bytes(),
            utf16,
        ] {
            assert_eq!(parse("scout", &saved).as_ref(), Ok(&clean));
        }
        assert!(!parse("scout", b"---\n---").unwrap().read_only);
    }

    #[test]
    fn a_doubtful_role_is_refused_with_its_cause() {
        for (from, to, cause) in [
            ("read-only", "read-onyl", "line 4"),
            ("read-only: true", "read-only: maybe", "line 4"),
            ("read-only: true", "read-only:", "line 4"),
            ("model: 4.10", "Read-Only: false", "duplicate"),
            ("model: 4.10", "agent: emacs", "use one of: claude"),
            ("model: 4.10", "agent: claude\ncommand: mine", "takes no `command`"),
            ("model: 4.10", "name: other", "make them agree"),
            ("get_task", "create_pull_request", "no subagent has"),
            ("get_task", "'Bash(git:*)'", "list whole tools"),
            ("---\nmodel", "model", "no front matter"),
            ("---\nLook.\n\n---", "", "never ends"),
        ] {
            let error = parse("scout", CLEAN.replace(from, to).as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{to}: {error}");
        }
    }
}
