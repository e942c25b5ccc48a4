//! What a viewer who never left would see.

use super::Size;
use super::modes::Modes;

/// A picture larger than this would not fit in a message.
const PICTURE_BYTES: usize = 700_000;
/// Cancels a sequence that was cut off, and undoes all that a gap may have left set. A full reset
/// would also wipe the lines that the viewer has scrolled by.
const RESET: &[u8] = b"\x18\x1b[?47l\x1b[?1049l\x1b[?1;6;1000;1002;1003;1004;1005;1006;2004;2026l\
    \x1b[?7;25h\x1b[4l\x1b[r\x1b[m\x1b(B\x0f\x1b[H\x1b[J";
/// Unlike 1049, this mode shows the alternate screen without clearing it.
const SHOW_ALTERNATE: &[u8] = b"\x18\x1b[?47h";

#[derive(Default)]
pub struct Screen {
    /// Made on first use, which most sessions never come to.
    model: Option<Box<vt100::Parser>>,
    modes: Modes,
    size: Size,
}

impl Screen {
    pub fn play(&mut self, bytes: &[u8]) {
        self.modes.feed(bytes);
        self.model().process(bytes);
    }

    /// For bytes that a whole scrollback of output follows. On the main screen they have scrolled
    /// away, so a flood skips the model. On the alternate one they may have drawn what stays.
    pub fn skim(&mut self, bytes: &[u8]) {
        let was_alternate = self.modes.is_alternate();
        self.modes.feed(bytes);
        if was_alternate || self.modes.is_alternate() {
            self.model().process(bytes);
        } else {
            let modes = [&self.modes.restore(), self.modes.unfinished()].concat();
            self.model().process(&modes);
        }
    }

    pub fn clear(&mut self) {
        *self = Self { size: self.size, ..Self::default() };
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Draws the old picture on a new model, so that no wide character is ever cut in half.
    pub fn resize(&mut self, size: Size) {
        let shown = self.model.is_some().then(|| self.repaint());
        let old = self.model.take();
        self.size = size;
        let Some((shown, mut old)) = shown.zip(old) else { return };
        // A program that has just left the alternate screen is yet to have it kept.
        old.process(SHOW_ALTERNATE);
        let alternate = old.screen().contents_formatted();
        self.model().process(&[SHOW_ALTERNATE, alternate.as_ref(), &shown].concat());
    }

    /// Bytes that bring any terminal to this screen and its modes.
    pub fn repaint(&mut self) -> Vec<u8> {
        let picture = self.model().screen().state_formatted();
        let picture = if picture.len() > PICTURE_BYTES { &[] } else { picture.as_bytes() };
        [RESET, &self.modes.restore()[..], picture, self.modes.unfinished()].concat()
    }

    /// Text that leaves the alternate screen and shows what was last on it as ordinary lines, once.
    pub fn take_alternate(&mut self) -> Option<String> {
        let undo = self.modes.undo();
        let model = self.model();
        model.process(SHOW_ALTERNATE);
        let (text, painted) =
            (model.screen().contents(), model.screen().contents_formatted_basic());
        model.process(b"\x1b[2J\x1b[?47l");
        if text.trim().is_empty() {
            return None;
        }
        let mut lines: Vec<_> = painted.trim_end().lines().map(str::trim_end).collect();
        lines.dedup_by(|line, above| line.is_empty() && above.is_empty());
        Some(format!("\x18{}\x1b[m\n{}\x1b[m\n", String::from_utf8_lossy(&undo), lines.join("\n")))
    }

    pub fn text(&mut self) -> String {
        self.model().screen().contents().trim().to_owned()
    }

    fn model(&mut self) -> &mut vt100::Parser {
        let Size { cols, rows } = self.size;
        self.model.get_or_insert_with(|| Box::new(vt100::Parser::new(rows, cols, 0)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn output() -> impl Strategy<Value = String> {
        let sequence = r"\x1b(\[[0-9]?(;[0-9])?[@A-MPSTXdmr]|\[\?(1049|6|7)[hl]|[78Mc])";
        let part = prop_oneof![sequence, "[a界é\u{301}\t\x08\r\n]{0,12}"];
        prop::collection::vec(part, 0..20).prop_map(|parts| parts.concat())
    }

    #[test]
    fn a_last_screen_outlasts_a_resize() {
        let mut screen = Screen::default();
        screen.play(b"before\x1b[?1049hfarewell\x1b[?1049l");
        screen.resize(Size::new(50, 10));
        assert_eq!(screen.text(), "before");
        assert!(screen.take_alternate().unwrap().contains("farewell"));
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn no_output_or_size_upsets_the_model(steps in prop::collection::vec((output(), 0..12u16, 0..6u16), 1..5)) {
            let mut screen = Screen::default();
            for (output, cols, rows) in steps {
                screen.resize(Size::new(cols, rows));
                screen.play(output.as_bytes());
            }
            screen.play(b"\x1bcok");
            prop_assert_eq!(screen.text(), "ok");
        }
    }
}
