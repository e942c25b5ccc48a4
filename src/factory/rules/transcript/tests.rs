use serde_json::{Value, json};

use super::*;

fn user(content: Value) -> Value {
    json!({ "type": "user", "message": { "role": "user", "content": content } })
}

fn read(text: &str) -> Result<Said, Flaw> {
    let mut reader = Reader::default();
    text.split('\n').try_for_each(|line| reader.feed(line.as_bytes()))?;
    reader.finish()
}

#[test]
fn all_that_the_person_said_is_kept_once_and_nothing_else_is() {
    let with = |name: &str, value: Value, mut line: Value| {
        line[name] = value;
        line
    };
    let queue = |operation: &str, content: &str| json!({ "type": "queue-operation", "operation": operation, "content": content });
    let queued = |prompt: Value, mode: &str| json!({ "type": "attachment", "attachment": { "type": "queued_command", "prompt": prompt, "commandMode": mode } });
    let first = with("uuid", json!("u1"), user(json!("one<system-reminder>x</system-reminder>")));
    let result = user(json!([{ "type": "tool_result", "content": "x HALF" }]));
    let said_to_a_tool = |start: &str, words: &str| {
        let content = format!("{start} the user said:\n{words}");
        user(json!([{ "type": "tool_result", "content": content }]))
    };
    let lines = [
        json!({ "type": "summary", "message": 7 }),
        first.clone(),
        first,
        json!({ "type": "assistant", "message": { "content": [{ "type": "text", "text": "x" }] } }),
        queue("enqueue", "two"),
        result.clone(),
        queue("remove", "two"),
        queued(json!("two"), "prompt"),
        queued(json!("x"), "task-notification"),
        queued(json!([{ "type": "text", "text": "three" }, { "type": "image" }]), "prompt"),
        with("isMeta", json!(true), user(json!("x"))),
        with("isSidechain", json!(true), user(json!("x"))),
        with("isCompactSummary", json!(true), user(json!("x"))),
        with("toolUseResult", json!({ "answers": { "Which?": "four" } }), result),
        user(json!([{ "type": "text", "text": "Base directory for this skill: x" }])),
        user(json!([{ "type": "text", "text": "[Request interrupted by user]" }])),
        user(json!("<command-name>/clear</command-name><command-args></command-args>")),
        user(json!("<command-name>/fix</command-name> <command-args>five</command-args>")),
        user(json!("<local-command-stdout>x</local-command-stdout>")),
        user(json!("<pasted_content id=\"1\">six <b></pasted_content id=\"1\">")),
        said_to_a_tool("The user doesn't want to proceed with this tool use. So,", "not so"),
        said_to_a_tool("log.txt:3:", "x"),
        queue("enqueue", "x"),
        queue("popAll", "x"),
        queue("enqueue", "seven"),
    ];
    let file = lines.map(|line| line.to_string()).join("\r\n\r\n").replace("HALF", "\\ud83d");

    let said = read(&format!("\u{feff}{file}")).unwrap().messages;

    let expected = "one|two|three\n[an image]|(Which?) four|/fix five|six <b>|not so|seven";
    assert_eq!(said.join("|"), expected);
}

#[test]
fn a_cut_is_borne_only_at_the_end_and_only_in_the_agents_words() {
    let (whole, agents) = (user(json!("Fix it")).to_string(), r#"{"type":"assistant","mess"#);
    assert_eq!(read(&format!("{whole}\n{agents}\n")).unwrap().cut_at, Some(2));
    for (text, line) in [
        (format!("{whole}\n{agents}\n{whole}"), 2),
        (format!("{whole}\n{}", &whole[..whole.len() - 5]), 2),
        (format!("{whole}\n\nplain words"), 3),
        (format!("{whole}\n[]"), 2),
        (format!("{whole}\n{}", user(json!(7))), 2),
        (format!("{whole}\n{}", user(json!("x".repeat(MOST_SAID)))), 2),
        (String::new(), 1),
    ] {
        assert_eq!(read(&text).unwrap_err().line, line, "{text:.200}");
    }
}
