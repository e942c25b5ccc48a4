//! `attach`, on a terminal and in a pipe.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, PtyPair, PtySize, native_pty_system};

use super::*;
use crate::rig::{assert_has, signal, wait_for, wait_until};

const FULL_SCREEN: &str =
    r"printf '\033[?1049h\033[?25l\033[?1002;1006;2004h\033[?1h\033=\033[31mDrawn'";

/// A person's terminal, with `attach` running on it.
struct Seat {
    child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    screen: Arc<Mutex<vt100::Parser>>,
    pty: PtyPair,
    settings: String,
}

impl Seat {
    fn attach(world: &World, args: &[&str]) -> Self {
        let size = PtySize { rows: 24, cols: 100, ..PtySize::default() };
        let pty = native_pty_system().openpty(size).unwrap();
        let settings = format!("{:?}", pty.master.get_termios().unwrap());
        let model = world.command(&[]);
        let mut command = CommandBuilder::new(model.get_program());
        command.env_clear();
        model.get_envs().for_each(|(name, value)| command.env(name, value.unwrap()));
        command.cwd(&world.repo);
        command.args([&["attach"], args].concat());

        let screen = vt100::Parser::new(24.try_into().unwrap(), 100.try_into().unwrap(), 0);
        let screen = Arc::new(Mutex::new(screen));
        let (mut output, drawn) = (pty.master.try_clone_reader().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                drawn.lock().unwrap().process(&buffer[..count]);
            }
        });
        let child = pty.slave.spawn_command(command).unwrap();
        Self { child, keyboard: pty.master.take_writer().unwrap(), screen, pty, settings }
    }

    fn text(&self) -> String {
        self.screen.lock().unwrap().screen().contents()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(text, || self.text().contains(text));
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for the exit, checks that the terminal is as it was, and returns the code.
    #[track_caller]
    fn finish(&mut self) -> u32 {
        let code = wait_for("the exit", || self.child.try_wait().unwrap()).exit_code();
        assert_eq!(format!("{:?}", self.pty.master.get_termios().unwrap()), self.settings);
        // Its echo comes after all that was written.
        self.press("typed afterwards");
        self.wait_for("typed afterwards");
        let (parser, fresh) = (self.screen.lock().unwrap(), vt100::Parser::default());
        let (screen, fresh) = (parser.screen(), fresh.screen());
        assert!(!screen.alternate_screen() && !screen.hide_cursor());
        assert_eq!(screen.input_mode_formatted(), fresh.input_mode_formatted());
        assert_eq!(screen.attributes_formatted(), fresh.attributes_formatted());
        code
    }
}

impl Drop for Seat {
    #[expect(clippy::print_stderr, reason = "the test harness shows it for a failing test")]
    fn drop(&mut self) {
        if std::thread::panicking() && !self.screen.is_poisoned() {
            eprintln!("--- the screen:\n{}", self.text());
        }
    }
}

#[test]
fn the_terminal_is_restored_on_every_way_out() {
    let stage = Stage::new(&format!("{FULL_SCREEN}; read _"));
    let _pod = stage.pod();
    let seated = |args: &[&str]| {
        let seat = Seat::attach(&stage.world, args);
        seat.wait_for("Drawn");
        seat
    };
    // The last two are how a terminal spells the key once a program has asked it to.
    for key in ["\x1d", "\x1b[93;5u", "\x1b[27;5;93~"] {
        let mut seat = seated(&[]);
        seat.press(key);
        assert_eq!(seat.finish(), 0);
        assert_has(seat.text(), "Attached to the shell session of do-the-thing. Ctrl-] detaches.");
        assert_has(seat.text(), format!("conveyor-agent attach {}", stage.session).as_str());
    }
    for number in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT] {
        let mut seat = seated(&[]);
        signal(seat.child.process_id().unwrap() as i32, number);
        assert_eq!(seat.finish(), 128 + number as u32);
    }

    let (mut impatient, mut bored, mut patient) =
        (seated(&["--reconnect-for", "1ms"]), seated(&[]), seated(&[]));
    let stage = stage.restart_board(|_| {
        assert_eq!(impatient.finish(), 1);
        assert_has(impatient.text(), "the board was lost");
        bored.wait_for("trying again");
        bored.press("\x1d");
        assert_eq!(bored.finish(), 0);
        patient.wait_for("trying again");
        patient.press("\r");
    });
    assert_eq!(patient.finish(), 0);
    assert_has(patient.text(), "The session has ended.");
    let mut reader = Seat::attach(&stage.world, &["do-the-thing"]);
    assert_eq!(reader.finish(), 0);
    assert_has(reader.text(), "Drawn");
}

#[test]
fn an_agents_last_full_screen_can_be_read_after_it_has_left_it() {
    let world = World::new();
    world.set("GH_TOKEN", "ghp_firsthalfsecondhalf");
    // Drawn for more rows and columns than the reader has, with a secret in two pieces.
    let paint = r"printf '\033[?1049h\033[2;14Hsecondhalf\033[2;1Hghp_firsthalf'
                  printf '\033[30;1HAbove\033[38;110HCorner\033[?1049lGoodbye\n'; touch mine";
    world.build(paint).json(0);

    let mut reader = Seat::attach(&world, &["do-the-thing"]);

    assert_eq!(reader.finish(), 0);
    ["Goodbye", "Above", "Corner", "*****"].iter().for_each(|word| assert_has(reader.text(), word));
    assert!(!reader.text().contains("secondhalf"));
}

#[test]
fn ctrl_c_and_the_detach_key_are_heard_in_a_flood() {
    let stage = Stage::new("trap 'echo >$SHARED/interrupted' INT; yes first; yes second");
    let _pod = stage.pod();
    let mut seat = Seat::attach(&stage.world, &[]);
    seat.wait_for("first");
    seat.press("\x03");
    stage.world.wait_for_shared("interrupted");
    seat.press("\x1d");
    assert_eq!(seat.finish(), 0);
}

#[test]
fn a_reader_that_leaves_is_no_error_and_output_that_cannot_be_written_is_one() {
    let stage = Stage::new("yes");
    let _pod = stage.pod();
    let binary = stage.world.command(&[]).get_program().to_owned();
    stage.world.install("conveyor-agent", binary);
    let script = "(conveyor-agent attach; echo $? >$SHARED/code) | head -c 1 >/dev/null
        cat $SHARED/code; conveyor-agent attach 2>&1 >/dev/full || echo $?";
    let said = stage.world.sh_in(&stage.world.repo, script);
    assert!(said.starts_with("0\nconveyor-agent: cannot write") && said.ends_with("\n1"), "{said}");
}

#[test]
fn keys_and_sizes_reach_a_shell_that_was_opened_beside_an_agent() {
    let world = World::new();
    world.set("SHELL", "/bin/sh");
    let board = Served::start(&world);
    let launch = board.new_card(&world, "building");
    let _pod = launch.start_pod(&world, "pod", &World::pause("agent"));
    world.wait_for_shared("agent");
    let shell =
        block_on(api(&board, "openTerminal", json!({ "card": launch.card, "mode": "shell" })));

    let refused = world.finish(&["attach"]);
    assert_eq!(refused.code, Some(2));
    assert_has(&refused.stderr, &format!("{}  the shell session", shell["id"].as_str().unwrap()));
    assert_has(&refused.stderr, "the builder session");

    let mut seat = Seat::attach(
        &world,
        &[&format!("{}/cards/do-the-thing", board.url), "--detach-key", "ctrl-q"],
    );
    seat.wait_for("Ctrl-Q detaches");
    seat.press("stty size\r");
    seat.wait_for("24 100");
    seat.press("until stty size | grep '20 70'; do sleep 0.02; done; (echo re''sized; exec cat)\r");
    seat.pty.master.resize(PtySize { rows: 20, cols: 70, ..PtySize::default() }).unwrap();
    seat.wait_for("resized");
    seat.press("\x03");
    seat.wait_for("^C");
    seat.press("echo '\x1d' >$SHARED/last\r\x11never\r");
    assert_eq!(seat.finish(), 0);
    assert_eq!(world.wait_for_shared("last"), "\x1d");
}

#[test]
fn in_a_pipe_it_passes_every_byte_once_through_a_restart_of_the_board() {
    let stage = Stage::new(&format!(
        "stty -echo; echo ready; read line; echo \"got $line\"; {}; echo after; read _; seq 100000",
        World::pause("away")
    ));
    let _pod = stage.pod();
    let attach = stage.world.start(&["attach", &stage.session]);
    let sees = |text: &str| attach.find_on_stdout(text, |line| line.contains(text).then_some(()));
    sees("ready");
    attach.write_line("a\x1db");
    sees("got");
    let _stage = stage.restart_board(|world| world.release("away"));
    sees("after");
    attach.write_line("");
    let ended = attach.finish();
    assert_eq!(ended.code, Some(0));
    assert!(ended.stdout + "\n" == format!("ready\r\ngot a\x1db\r\nafter\r\n{}", numbers(100_000)));
}

#[test]
fn a_local_run_is_joined_from_another_process_and_read_once_it_has_gone() {
    let world = World::new();
    let run = world
        .start_build("echo >$SHARED/up; echo name?; read name; echo $name >file; echo hello $name");
    world.wait_for_shared("up");
    let mut seat = Seat::attach(&world, &[]);
    seat.wait_for("name?");
    seat.press("Ada\r");
    run.finish().json(0);
    assert_eq!(seat.finish(), 0);
    assert_has(seat.text(), "hello Ada");

    let read = world.finish(&["attach", "do-the-thing"]);
    assert_eq!((read.code, &*read.stdout), (Some(0), "name?\r\nAda\r\nhello Ada\r"));
    assert_has(world.finish(&["attach", "do-the-thing", "--cast"]).stdout, r"hello Ada\r\n");
}

#[test]
fn a_local_run_that_is_killed_ends_the_attachment() {
    let world = World::new();
    let run = world.start_build(&format!("{FULL_SCREEN}; {}", World::pause("up")));
    world.wait_for_shared("up");
    let mut seat = Seat::attach(&world, &[]);
    seat.wait_for("Drawn");
    drop(run);
    assert_eq!(seat.finish(), 0);
}

#[test]
fn what_cannot_be_attached_to_is_refused_with_the_fix() {
    let world = World::new();
    world.json(&["card", "new", "Do the thing"]);
    let cases: [(&[&str], &str); 5] = [
        (&[], "no session is live"),
        (&["do-the-thing"], "start it first"),
        (&["../nothing", "--cast"], "no session or card"),
        (&["--detach-key", "q"], "such as ctrl-]"),
        (&["--detach-key", "ctrl-["], "Escape"),
    ];
    for (args, words) in cases {
        let refused = world.finish(&[&["attach"], args].concat());
        assert_eq!((refused.code, &*refused.stdout), (Some(2), ""));
        assert_has(refused.stderr, words);
    }
}
