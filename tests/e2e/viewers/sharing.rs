//! Several viewers of one live terminal.

use super::*;

fn peak_kib(process: &Process) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn only_a_persons_token_opens_a_terminal_and_only_of_a_session_that_there_is() {
    let stage = Stage::new("");
    let own_token = &stage.launch.env[2].1;
    let cases = [
        ("wrong", &*stage.session, 401),
        (own_token, &stage.session, 401),
        (PROJECT_TOKEN, "s0", 404),
    ];
    block_on(async {
        for (token, session, code) in cases {
            let http = http(&stage.board, token);
            let refusal = Viewer::connect(&http, session, PATIENCE).await.err().unwrap();
            assert!(refusal.error.starts_with(&code.to_string()), "{refusal}");
            let route = format!("/terminals/{session}.cast");
            assert_eq!(http.send(Method::GET, &route, &[], vec![]).await.unwrap_err().code, code);
        }
    });
}

#[test]
fn a_size_and_keys_from_before_the_pod_reach_it_in_order_with_no_viewer() {
    let stage = Stage::new("read keys; echo $keys $(stty size) >$SHARED/got");
    let keys: String = (0..600).map(|number| format!("{number},")).collect();
    block_on(async {
        let viewer = stage.connect().await;
        viewer.send(Command::Resize { cols: 91, rows: 17 }).await;
        for key in keys.bytes().chain([b'\n']) {
            viewer.send(Command::Input { data: Bytes(vec![key]) }).await;
        }
    });
    let _pod = stage.pod();
    assert_eq!(stage.world.wait_for_shared("got"), format!("{keys} 17 91"));
}

#[test]
fn those_who_keep_up_get_every_byte_beside_one_who_has_stalled() {
    // In bursts that the readers ask for, so that they keep up however loaded the machine is.
    let stage =
        Stage::new("stty -echo; for n in $(seq 7); do printf $n.; read _; seq 100000; done");
    let _pod = stage.pod();
    let expected: String = (1..=7).map(|burst| format!("{burst}.{}", numbers(100_000))).collect();
    block_on(async {
        let mut all = [stage.watch(0).await, stage.watch(0).await, stage.watch(0).await];
        let [first, second, stalled] = &mut all;
        stalled.until_text("1.").await;
        for burst in 1..=7 {
            let prompt = format!("{burst}.");
            tokio::join!(first.until_text(&prompt), second.until_text(&prompt));
            second.type_keys("\n").await;
        }
        let (one, other) = tokio::join!(first.until_over(), second.until_over());
        assert_eq!((first.gaps, second.gaps), (0, 0));
        assert!(one == expected && other == expected);

        assert!(stalled.until_over().await.ends_with("100000\r\n"));
        assert_eq!((stalled.gaps, stalled.repaints), (1, 1));
        assert!(stalled.screen.screen().contents().trim_end().ends_with("99999\n100000"));
    });
}

#[test]
fn two_hundred_megabytes_past_a_stalled_viewer_block_nothing_and_leave_a_gap() {
    let stage = Stage::new(
        "trap 'printf interrupted; read _' INT; printf '>'; read _
        head -c 200000000 /dev/zero; (echo >$SHARED/flooded; exec yes)",
    );
    let pod = stage.pod();
    block_on(async {
        let mut stalled = stage.watch(0).await;
        stalled.until_text(">").await;
        let before = [peak_kib(&stage.board.process), peak_kib(&pod)];
        stalled.type_keys("\n").await;
        stage.shared("flooded").await;
        stalled.type_keys("\x03").await;
        stalled.until_text("interrupted").await;
        stalled.until(|this| this.screen.screen().contents().ends_with("interrupted")).await;
        assert!(stalled.gaps > 0 && stalled.offset > 200_000_000);
        assert!(peak_kib(&stage.board.process) - before[0] < 32 * 1024);
        assert!(peak_kib(&pod) - before[1] < 32 * 1024);
    });
}

#[test]
fn a_late_viewer_of_the_alternate_screen_sees_what_one_who_never_left_does() {
    let script = r#"stty -echo; printf '\033[?1049h\033[?2004h\033[?25l\033[?1002l\033[?1000h\033[HHeader'
        read _; printf '\033[3;1H%d' $(seq 220000); echo >$SHARED/drawn; read _"#;
    // With a viewer the board has the screen, and with none it has to get it from the pod.
    for is_watched in [true, false] {
        let stage = Stage::new(script);
        let _pod = stage.pod();
        block_on(async {
            let mut early = stage.watch(0).await;
            early.until_text("Header").await;
            if !is_watched {
                early.viewer.send(Command::Unwatch {}).await;
            }
            early.type_keys("\n").await;
            if is_watched {
                early.until_text("220000").await;
            }
            stage.shared("drawn").await;
            for _ in 0..2 {
                let mut late = stage.watch(0).await;
                late.until(|this| this.screen.screen().contents().contains("220000")).await;
                let screen = late.screen.screen();
                assert!(
                    screen.alternate_screen() && screen.bracketed_paste() && screen.hide_cursor()
                );
                assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::PressRelease);
                assert_eq!(screen.contents().trim_end(), "Header\n\n220000");
            }
        });
    }
}

#[test]
fn a_viewer_goes_on_from_its_offset_after_its_own_absence_and_after_the_boards() {
    let script = format!(
        "printf one.; {}; printf two.; {}; printf three.; {}",
        World::pause("a"),
        World::pause("b"),
        World::pause("c")
    );
    let stage = Stage::new(&script);
    let _pod = stage.pod();
    let read = |stage: &Stage, offset, end: &str| {
        block_on(async {
            let mut watcher = stage.watch(offset).await;
            assert_eq!(watcher.until_text(end).await, end);
            assert_eq!((watcher.gaps, watcher.repaints), (0, 0));
        })
    };
    read(&stage, 0, "one.");
    stage.world.release("a");
    stage.world.wait_for_shared("b");
    read(&stage, 4, "two.");
    let stage = stage.restart_board(|world| world.release("b"));
    read(&stage, 8, "three.");
    read(&stage, 0, "one.two.three.");
}

#[test]
fn a_viewer_stays_through_a_restart_of_the_pod_here_or_on_a_new_machine() {
    let stage =
        Stage::new("echo >>$SHARED/lives; printf 'life %s.' $(wc -l <$SHARED/lives); read _");
    block_on(async {
        let mut watcher = stage.watch(0).await;
        for (life, machine) in [(1, "pod"), (2, "pod"), (3, "elsewhere")] {
            let _pod = Process::start(&mut stage.launch.pod(&stage.world, machine));
            watcher.until_text(&format!("life {life}.")).await;
        }
        assert_eq!(watcher.output, b"life 1.life 2.life 3.");
    });
}

#[test]
fn a_viewer_that_claims_to_be_far_ahead_is_served_and_so_are_the_others() {
    let stage = Stage::new("stty -echo; printf '>'; while read line; do printf $line; done");
    let _pod = stage.pod();
    block_on(async {
        let mut honest = stage.watch(0).await;
        honest.until_text(">").await;
        let mut ahead = stage.watch(u64::MAX).await;
        ahead.offset = 0;
        ahead.viewer.send(Command::Seen { offset: u64::MAX }).await;
        ahead.type_keys("hello\n").await;
        assert_eq!(ahead.until_text("hello").await, ">hello");
        honest.until_text("hello").await;
    });
}

#[test]
fn a_question_to_the_terminal_reaches_those_who_are_there_and_no_one_later() {
    let stage = Stage::new(
        r"stty -echo; printf '\033[ca'; echo >$SHARED/asked; read _; printf '\033[6nb'; read _",
    );
    let _pod = stage.pod();
    block_on(async {
        stage.shared("asked").await;
        let mut there = stage.watch(0).await;
        there.until_text("a").await;
        there.type_keys("\n").await;
        assert!(there.until_text("b").await.ends_with("a\x1b[6nb"));
        assert_eq!(stage.watch(0).await.until_text("b").await.replace('\0', ""), "ab");
    });
}

#[test]
fn a_pod_that_moves_while_no_one_watches_is_not_spliced_into_its_predecessor() {
    let stage = Stage::new("cat $SHARED/words; echo >$SHARED/$(cat $SHARED/words); read _");
    let live = |words: &str, offset| {
        stage.world.write(stage.world.shared.join("words"), words);
        let _pod = Process::start(&mut stage.launch.pod(&stage.world, words));
        stage.world.wait_for_shared(words);
        block_on(async { stage.watch(offset).await.until_text("!").await })
    };
    assert_eq!(live("short!", 0), "short!");
    assert_eq!(live("rather-longer!", 6), "rather-longer!");
}
