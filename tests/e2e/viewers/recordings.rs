//! A terminal that is read after its session has ended, or as an asciicast.

use super::*;
use crate::rig::assert_has;

struct Cast {
    header: Value,
    events: Vec<(f64, char, String)>,
}

impl Cast {
    /// Exports one, and holds it to the format.
    fn of(world: &World, name: &str) -> Self {
        let printed = world.finish(&["attach", name, "--cast"]);
        assert_eq!(printed.code, Some(0), "{}", printed.stderr);
        let mut lines = printed.stdout.lines();
        let header: Value = serde_json::from_str(lines.next().unwrap()).unwrap();
        assert_eq!(header["version"], 2);
        assert!(["width", "height", "timestamp"].iter().all(|field| header[field].is_u64()));
        let events: Vec<(f64, char, String)> =
            lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(events.is_sorted_by_key(|event| event.0));
        assert!(events.iter().all(|event| event.0 >= 0.0 && "or".contains(event.1)));
        Self { header, events }
    }

    fn text(&self) -> String {
        self.events.iter().filter(|event| event.1 == 'o').map(|event| &*event.2).collect()
    }
}

#[test]
fn characters_that_come_a_byte_at_a_time_are_exact_live_in_replay_and_in_the_cast() {
    let text = "é界😀";
    let octal: Vec<_> = text.bytes().map(|byte| format!("{byte:o}")).collect();
    let script = format!(
        r#"stty -echo; for b in {}; do printf "\\$b"; read _; sleep 0.02; done"#,
        octal.join(" ")
    );
    let stage = Stage::new(&script);
    let _pod = stage.pod();
    block_on(async {
        let mut live = stage.watch(0).await;
        for count in 1..=text.len() {
            live.until(|this| this.output.len() == count).await;
            live.type_keys("\n").await;
        }
        assert_eq!(live.until_over().await, text);
        assert_eq!(stage.watch(0).await.until_over().await, text);
        assert_eq!(stage.watch(2).await.until_over().await, "界😀");
        assert_eq!(stage.watch(500).await.until_over().await, "");
    });
    let events = Cast::of(&stage.world, &stage.session).events;
    assert_eq!(events.iter().map(|event| &event.2).collect::<Vec<_>>(), ["é", "界", "😀"]);
}

#[test]
fn a_cast_has_the_pods_own_times_and_sizes_though_no_one_watched() {
    let stage = Stage::new(&format!(
        "stty -echo; printf a; echo >$SHARED/up; read _; printf b; {}; sleep 0.5; printf c",
        World::pause("live")
    ));
    let pod = stage.pod();
    stage.world.wait_for_shared("up");
    crate::rig::wait_until("the first byte", || {
        Cast::of(&stage.world, "do-the-thing").text() == "a"
    });
    block_on(async {
        let viewer = stage.connect().await;
        viewer.send(Command::Resize { cols: 50, rows: 9 }).await;
        viewer.send(Command::Input { data: Bytes("\n".into()) }).await;
        stage.shared("live").await;
    });
    crate::rig::wait_until("the second", || Cast::of(&stage.world, "do-the-thing").text() == "ab");
    stage.world.release("live");
    pod.finish();

    let Cast { header, events } = Cast::of(&stage.world, "do-the-thing");
    assert_eq!((&header["width"], &header["height"]), (&json!(120), &json!(40)));
    let kinds: String = events.iter().map(|(_, kind, text)| format!("{kind}:{text} ")).collect();
    assert!(kinds.starts_with("o:a r:50x9 o:b o:c"), "{kinds}");
    assert!(events[3].0 > events[2].0);
}

#[test]
fn a_token_printed_across_two_writes_is_in_no_stream_replay_cast_chat_or_file() {
    let stage = Stage::new(
        r#"stty -echo; printf 'it is ghp_firsthalf'; read _; printf secondhalf.
        conveyor-agent tool post_to_chat '{"message":"say ghp_firsthalfsecondhalf"}' >/dev/null 2>&1"#,
    );
    let mut pod = stage.launch.pod(&stage.world, "pod");
    let pod = Process::start(pod.env("GH_TOKEN", "ghp_firsthalfsecondhalf"));
    let masked = "it is ***********************.";
    block_on(async {
        let mut live = stage.watch(0).await;
        live.until_text("it is ").await;
        live.type_keys("\n").await;
        assert_eq!(live.until_over().await, masked);
        assert_eq!(stage.watch(0).await.until_over().await, masked);
    });
    assert_eq!(Cast::of(&stage.world, &stage.session).text(), masked);
    assert_has(stage.world.chat(&stage.launch.card), "say ***");
    assert!(!(pod.finish().stderr + &stage.board.process.stderr()).contains("secondhalf"));
    stage.world.sh_in(&stage.world.root, "! grep -r secondhalf board pod.state");
}

#[test]
fn what_the_board_saw_of_a_pod_that_was_killed_is_kept() {
    let stage = Stage::new("printf 'last words'; read _");
    let pod = stage.pod();
    block_on(async {
        let mut watcher = stage.watch(0).await;
        watcher.until_text("last words").await;
        drop(pod);
        api(&stage.board, "release", json!({ "session": stage.session })).await;
        watcher.until_over().await;
    });
    let stage = stage.restart_board(|_| {});
    assert_eq!(Cast::of(&stage.world, &stage.session).text(), "last words");
}

#[test]
fn an_overflowed_terminal_ends_on_the_right_screen_when_it_is_read_later() {
    let stage =
        Stage::new(r#"printf '\033[?1049h\033[HHeader'; printf '\033[3;1H界%d' $(seq 100000)"#);
    stage.pod().finish();
    let expected = "Header\n\n界100000";
    let mut reader = block_on(async {
        let mut reader = stage.watch(0).await;
        reader.until_over().await;
        reader
    });
    assert_eq!(reader.screen.screen().contents().trim_end(), expected);
    assert_has(stage.world.finish(&["attach", &stage.session]).stderr, "Some output was skipped.");
    let text = Cast::of(&stage.world, &stage.session).text();
    assert!(!text.contains(char::REPLACEMENT_CHARACTER));
    reader.screen.process(format!("\x1bc{text}").as_bytes());
    assert_eq!(reader.screen.screen().contents().trim_end(), expected);
}

#[test]
fn a_restarted_session_is_read_back_with_its_earlier_processes() {
    let stage = Stage::new(
        "echo >>$SHARED/lives; life=$(wc -l <$SHARED/lives); echo life $life
         [ $life = 3 ] || read _",
    );
    let words = || {
        let mut screen = vt100::Parser::default();
        screen.process(Cast::of(&stage.world, &stage.session).text().as_bytes());
        screen.screen().contents().split_whitespace().collect::<String>()
    };
    for (machine, so_far) in [("elsewhere", "life1"), ("pod", "life1life2")] {
        let pod = Process::start(&mut stage.launch.pod(&stage.world, machine));
        crate::rig::wait_until(so_far, || words() == so_far);
        pod.signal(libc::SIGTERM);
        pod.finish();
    }
    stage.pod().finish();

    assert_eq!(words(), "life1life2life3");
    let read = stage.world.finish(&["attach", &stage.session]).stdout;
    assert!(["life 1", "life 2", "life 3"].iter().all(|life| read.contains(life)), "{read:?}");
}
