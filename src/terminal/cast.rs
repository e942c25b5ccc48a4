//! A recording as an asciicast, version 2.

use serde_json::{Value, json};

use super::Size;
use crate::protocol::terminal::{Mark, Recording};

pub fn asciicast(recording: &Recording) -> String {
    let Recording { start, data, marks, screen } = recording;
    let Size { cols, rows } = Size::default();
    let unknown = [Mark { index: 0, at: 0, cols: cols.get(), rows: rows.get() }];
    let marks = if marks.is_empty() { &unknown } else { &marks[..] };
    // A player makes a screen of whatever size it is told.
    let sane = |mark: &Mark| {
        let Size { cols, rows } = Size::new(mark.cols, mark.rows);
        Mark { cols: cols.get(), rows: rows.get(), ..*mark }
    };
    let marks: Vec<_> = marks.iter().map(sane).collect();
    let (first, mut before) = (marks[0], marks[0]);
    let mut lines = vec![json!({
        "version": 2,
        "width": first.cols,
        "height": first.rows,
        "timestamp": first.at / 1000,
        "env": { "TERM": super::TERM },
    })];

    // A scrollback that has overflowed may begin inside a character.
    let torn = data.0.iter().take(3).take_while(|byte| *start > 0 && *byte & 0xc0 == 0x80).count();
    let (mut from, mut seconds) = (torn, 0.0_f64);
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    for (number, mark) in marks.iter().enumerate() {
        // The clock may have been set back.
        seconds = seconds.max(mark.at.saturating_sub(first.at) as f64 / 1000.0);
        if (mark.cols, mark.rows) != (before.cols, before.rows) {
            lines.push(json!([seconds, "r", format!("{}x{}", mark.cols, mark.rows)]));
        }
        let next = marks.get(number + 1);
        let to = next.map_or(usize::MAX, |next| next.index as usize).clamp(from, data.0.len());
        // Room for a replacement character for every byte, those held from the last mark too.
        let mut text = String::with_capacity(3 * (to - from + 4));
        let _ = decoder.decode_to_string(&data.0[from..to], &mut text, next.is_none());
        if !text.is_empty() {
            lines.push(json!([seconds, "o", text]));
        }
        (from, before) = (to, *mark);
    }
    lines.extend(
        screen.iter().map(|screen| json!([seconds, "o", String::from_utf8_lossy(&screen.0)])),
    );
    lines.iter().map(Value::to_string).map(|line| line + "\n").collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::terminal::Bytes;

    #[test]
    fn a_size_that_no_player_could_afford_is_held_down() {
        let marks = vec![Mark { index: 0, at: 0, cols: u16::MAX, rows: 0 }];
        let header: Value =
            asciicast(&Recording { marks, ..Recording::default() }).parse().unwrap();
        assert_eq!((&header["width"], &header["height"]), (&json!(1000), &json!(2)));
    }

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn whatever_the_marks_say_the_text_is_whole_and_time_runs_forward(
            data in prop::collection::vec(any::<u8>(), 0..40),
            marks in prop::collection::vec((0..50u64, 0..5000u64, 2..4u16), 0..12),
        ) {
            let marks = marks.into_iter().map(|(index, at, cols)| Mark { index, at, cols, rows: 9 });
            let (marks, whole) = (marks.collect(), String::from_utf8_lossy(&data).into_owned());
            let cast = asciicast(&Recording { start: 0, data: Bytes(data), marks, screen: None });
            let events = cast.lines().skip(1).map(|line| serde_json::from_str(line).unwrap());
            let events: Vec<(f64, char, String)> = events.collect();
            prop_assert!(events.is_sorted_by_key(|event| event.0));
            let text = events.into_iter().filter(|event| event.1 == 'o').map(|event| event.2);
            prop_assert_eq!(text.collect::<String>(), whole);
        }
    }
}
