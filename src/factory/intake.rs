//! Reads what a person hands over. An error names the file and the line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use super::rules::oracle::{self, Flaw, Row};
use super::rules::transcript::{Reader, Said};

/// A line with a large image in it is a few megabytes.
const LONGEST_LINE: u64 = 64 * 1024 * 1024;

/// `-` is standard input.
fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot read {}: {error}", path.display())
}

pub fn flawed(path: &Path) -> impl Fn(Flaw) -> String {
    move |flaw| format!("{}, {flaw}", path.display())
}

pub fn oracle(path: &Path) -> Result<(Vec<u8>, Vec<Row>), String> {
    let (mut bytes, most) = (Vec::new(), oracle::MOST_BYTES as u64 + 1);
    open(path)
        .and_then(|file| file.take(most).read_to_end(&mut bytes))
        .map_err(unreadable(path))?;
    let rows = oracle::parse(&bytes).map_err(flawed(path))?;
    Ok((bytes, rows))
}

pub fn transcript(path: &Path) -> Result<Said, String> {
    let mut file = BufReader::with_capacity(1 << 20, open(path).map_err(unreadable(path))?);
    let (mut reader, mut line) = (Reader::default(), Vec::new());
    let refuse =
        |line, problem: &str| Err(flawed(path)(Flaw { line, problem: problem.to_owned() }));
    for number in 1.. {
        line.clear();
        let read = (&mut file).take(LONGEST_LINE).read_until(b'\n', &mut line);
        match read.map_err(unreadable(path))? as u64 {
            0 => break,
            LONGEST_LINE => return refuse(number, "it is over 64 MB; delete this line"),
            _ if number == 1 && line.contains(&0) => {
                return refuse(number, "this is not UTF-8 text; save it as UTF-8");
            }
            _ => reader.feed(&line).map_err(flawed(path))?,
        }
    }
    reader.finish().map_err(flawed(path))
}
