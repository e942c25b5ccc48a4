use proptest::prelude::*;

use super::*;

const HEAD: &str = "| id | behaviour | check | files |\n|---|---|---|---|\n";

fn expected() -> Vec<Row> {
    let row = |id: &str, behaviour: &str, check: Option<&str>, files: &[&str]| Row {
        id: id.to_owned(),
        behaviour: behaviour.to_owned(),
        check: check.map(str::to_owned),
        files: files.iter().map(|file| (*file).to_owned()).collect(),
        ..Row::default()
    };
    vec![
        row("A", "Says hi", Some("sh hi.sh | grep hi"), &["hi.sh", "lib/a_b.sh"]),
        row("B", "Looks good", None, &[]),
    ]
}

#[test]
fn an_oracle_reads_the_same_however_it_was_saved() {
    let rows =
        "| A | Says hi | `sh hi.sh \\| grep hi` | hi.sh, lib/a_b.sh |\n| B | Looks good | | |\n";
    let clean = format!("{HEAD}{rows}");
    let utf16 = [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
    assert_eq!(parse(&utf16.collect::<Vec<_>>()), Ok(expected()));
    for saved in [
        clean.clone(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace('\n', "\n\n"),
        clean.trim_end().to_owned(),
        clean.replace("\\|", "|"),
        clean.replace('`', ""),
        clean.replace('`', "").replace("\\|", "&#124;"),
        clean.replace(' ', "\u{a0}"),
        clean.replace("hi.sh, lib/a_b.sh", "`./hi.sh`<br>lib\\a\\_b.sh"),
        clean.replace("| | |", "| — | n/a |\n| | | | |\n<!-- | C | Gone | true | | -->"),
        clean.replace("| B", &format!("\n## More\n\n{HEAD}| B")),
        clean.replace("| B", "\nAnd one for a person:\n\n| B"),
        format!("# Title | draft\n\n| who | when |\n|-|-|\n| me | now |\n\n{clean}\nA | B\n"),
        clean.replace("| B", "| - | - | - | - |\n|---|---|---|---|\n| B") + "|---|---|---|---|\n",
        format!("| who | when | why | how |\n|-|-|-|-|\n| me | now | so | well |\n\n{clean}"),
        format!("```markdown\n{clean}```\n"),
        format!("{clean}\nIt prints:\n\n```\n| 1 | Ada | true | a |\n~~~\n| sort\n```\n"),
        clean.replace("| B", "\n~~~~\n| 1 | Ada | true | a |\n~~~~\n\n| B"),
        clean.replace("| B", "```\n| B"),
        clean.replacen("files |", "files | kind |", 1).replacen("---|", "---|---|", 1),
        "**Files** | Check | ID | Behavior\n:-- | :-: | --: | ---\n\
         lib/a_b.sh hi.sh | ``sh hi.sh \\| grep hi`` | **A** | Says hi\n - | | B | Looks good\n"
            .to_owned(),
    ] {
        assert_eq!(parse(saved.as_bytes()), Ok(expected()), "{saved}");
    }
}

#[test]
fn what_could_be_misread_is_refused_with_its_line() {
    let under_head = |rows: &str| format!("{HEAD}{rows}");
    for (text, line, problem) in [
        (under_head("| A | b | cat a | wc | a |\n"), 3, "as \\|"),
        (under_head("| A | b | true |\n"), 3, "this has 3"),
        (under_head("| A | b | true | a |\nand more\n"), 4, "one line"),
        (under_head("| A | b | true | src/ap"), 3, "cut off"),
        (under_head("| A | b | `a` and `b` | a |\n"), 3, "not one command"),
        (under_head("| A | b | true | ../a |\n"), 3, "repository's root"),
        (under_head("| A | b | true | a |\n\n| a | c | true | a |\n"), 5, "line 3 has the id"),
        (under_head("| | b | true | a |\n"), 3, "needs an id"),
        (under_head("| A | b | false \u{202e}|| true | a |\n"), 3, "invisible"),
        (under_head(&(0..501).map(|n| format!("|{n}|b|||\n")).collect::<String>()), 503, "500"),
        (under_head(""), 1, "no rows"),
        (format!("```\n{HEAD}| X | b | | |\n```\n{HEAD}| A | b | | |\n"), 2, "code block"),
        (under_head("| A | b | | |\n<!-- later\n| B | c | | |\n"), 4, "never ends"),
        (
            under_head("| A | b | | |\n\n| who | when | did | what |\n|-|-|-|-|\n"),
            5,
            "another table",
        ),
        (
            under_head("| A | b | | |\n# More\n| id | behavoir | chek | files |\n|-|-|-|-|\n"),
            5,
            "no `behaviour` column",
        ),
        (format!("Title\n\n{}", HEAD.replace("files", "paths")), 3, "no `files` column"),
        (HEAD.replace("files |", "files | probes |"), 1, "no column \"probes\""),
        (HEAD.replace("files |", "files | kind |") + "| A | b | | | old |\n", 3, "new or keep"),
        ("Title\n| id | behaviour | check | files |\n| A | b | | |\n".to_owned(), 2, "no oracle"),
    ] {
        let flaw = parse(text.as_bytes()).unwrap_err();
        assert!(flaw.line == line && flaw.problem.contains(problem), "{flaw} for\n{text}");
    }
    assert_eq!(parse(&[HEAD.as_bytes(), b"| A | caf\xe9 | | |\n"].concat()).unwrap_err().line, 3);
}

proptest! {
    #![proptest_config(crate::rules::seeded())]

    #[test]
    fn any_command_survives_being_shown_and_read_back(check in r"x[a-c|`\\ '$*_&é]{0,20}y") {
        let rows = vec![Row { check: Some(check), ..expected().remove(0) }];
        prop_assert_eq!(parse(render(&rows).as_bytes()), Ok(rows));
    }

    #[test]
    fn a_row_is_read_or_refused_and_never_dropped(row in r"\| A [a|`\\ é:-]{0,30}") {
        match parse(format!("{HEAD}| Z | b | | |\n{row}\n").as_bytes()) {
            Ok(rows) => prop_assert_eq!(rows.len(), 2),
            Err(flaw) => prop_assert_eq!(flaw.line, 4),
        }
    }
}
