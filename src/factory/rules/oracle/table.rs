//! Markdown tables, as editors save them and people type them.

pub struct Line<'a> {
    /// Counted from 1.
    pub number: usize,
    pub text: &'a str,
    pub in_code_block: bool,
}

pub struct Table<'a> {
    pub header: Line<'a>,
    pub body: Vec<Line<'a>>,
    /// The line of what may be one more row, or may head another table that is as wide.
    pub doubt: Option<usize>,
}

/// Every table in the text. So that no row is lost, a table goes on past blank lines, comments and
/// lines of dashes, unless what follows `is_header` or has another width.
pub fn find(text: &str, is_header: impl Fn(&str) -> bool) -> Vec<Table<'_>> {
    let (mut tables, mut is_open, mut last) = (Vec::<Table>::new(), false, 0);
    let mut lines = mark_code_blocks(without_comments(text)).into_iter().peekable();
    while let Some(line) = lines.next() {
        let width = |line: &Line| cells(line.text, false).len();
        let is_as_wide = tables.last().is_some_and(|table| width(&table.header) == width(&line));
        // Code that looks like a row is none, unless its table is in a code block too.
        let is_code =
            line.in_code_block && tables.last().is_some_and(|table| !table.header.in_code_block);
        let is_next = last + 1 == line.number;
        let goes_on = is_open && !is_code && (is_next || is_as_wide);
        let rule = lines.next_if(|next| line.text.contains('|') && is_rule(next.text));
        last = rule.as_ref().unwrap_or(&line).number;
        let begins = if goes_on { is_header(line.text) } else { rule.is_some() };
        if begins {
            is_open = true;
            tables.push(Table { header: line, body: Vec::new(), doubt: None });
        } else if let Some(table) = tables.last_mut().filter(|_| !is_rule(line.text)) {
            let starts_block = !line.text.contains('|') && line.text.starts_with(['#', '`', '~']);
            is_open = !is_code && (line.text.starts_with('|') || (goes_on && !starts_block));
            table.doubt = table.doubt.or((rule.is_some() && !is_next).then_some(line.number));
            table.body.extend(is_open.then_some(line));
        }
    }
    tables
}

/// The line of a comment that hides all the rest.
pub fn open_comment(text: &str) -> Option<usize> {
    let lines: Vec<_> = text.split('\n').map(str::trim).collect();
    let closed = lines.iter().rposition(|line| line.contains("-->")).map_or(0, |index| index + 1);
    lines[closed..].iter().position(|line| line.starts_with("<!--")).map(|at| closed + at + 1)
}

/// The lines that hold something, trimmed.
fn without_comments(text: &str) -> Vec<Line<'_>> {
    let mut in_comment = false;
    let visible = |(index, text): (usize, &'_ str)| {
        let hidden = in_comment || text.starts_with("<!--");
        in_comment = hidden && !text.contains("-->");
        (!hidden && !text.is_empty()).then_some(index)
    };
    let lines: Vec<_> = text.split('\n').map(str::trim).collect();
    let shown = lines.iter().copied().enumerate().filter_map(visible);
    shown
        .map(|index| Line { number: index + 1, text: lines[index], in_code_block: false })
        .collect()
}

/// A fence that is never closed makes no block, or a stray one would hide all the rows after it.
fn mark_code_blocks(mut lines: Vec<Line<'_>>) -> Vec<Line<'_>> {
    let mut open: Option<(usize, &str)> = None;
    for at in 0..lines.len() {
        let Some((fence, rest)) = split_fence(lines[at].text) else { continue };
        match open {
            None => open = Some((at, fence)),
            Some((start, opening)) if fence.starts_with(opening) && rest.is_empty() => {
                lines[start..=at].iter_mut().for_each(|line| line.in_code_block = true);
                open = None;
            }
            Some(_) => {}
        }
    }
    lines
}

/// The backticks or tildes with which a line opens or closes a code block, and what follows them.
fn split_fence(line: &str) -> Option<(&str, &str)> {
    let mark = ['`', '~'].into_iter().find(|mark| line.starts_with(*mark))?;
    let (fence, rest) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    (fence.len() >= 3 && !rest.contains('`')).then_some((fence, rest))
}

/// The line under a header.
fn is_rule(line: &str) -> bool {
    let is_dashes = |cell: &String| {
        let dashes = cell.trim_matches(':');
        !dashes.is_empty() && dashes.chars().all(|c| matches!(c, '-' | '–' | '—'))
    };
    line.contains('|') && cells(line, false).iter().all(is_dashes)
}

/// A line's cells, trimmed, with `\|` read as `|`. With `spare_code`, a pipe inside a code span
/// does not end a cell.
pub fn cells(line: &str, spare_code: bool) -> Vec<String> {
    let (mut cells, mut cell) = (Vec::new(), String::new());
    let (mut rest, mut fence) = (line.strip_prefix('|').unwrap_or(line), 0);
    while let Some(next) = rest.chars().next() {
        let ticks = rest.len() - rest.trim_start_matches('`').len();
        let taken = match next {
            '\\' if rest.starts_with("\\|") => {
                cell.push('|');
                2
            }
            '|' if fence == 0 || !spare_code => {
                cells.push(std::mem::take(&mut cell));
                1
            }
            '`' => {
                fence = match fence {
                    0 => ticks,
                    open if open == ticks => 0,
                    open => open,
                };
                cell += &rest[..ticks];
                ticks
            }
            other => {
                cell.push(if other == '\u{a0}' { ' ' } else { other });
                other.len_utf8()
            }
        };
        rest = &rest[taken..];
    }
    cells.extend(Some(cell).filter(|last| !last.is_empty()));
    cells.iter().map(|cell| cell.trim().to_owned()).collect()
}

/// What is inside, if all of `cell` is one code span.
pub fn code_span(cell: &str) -> Option<&str> {
    let fence = &cell[..cell.len() - cell.trim_start_matches('`').len()];
    let inside = cell.strip_prefix(fence)?.strip_suffix(fence)?;
    (!fence.is_empty() && !inside.contains(fence)).then(|| inside.trim())
}

/// One line of a table that shows each text as it is.
pub fn line<S: AsRef<str>>(cells: impl IntoIterator<Item = S>) -> String {
    let cell = |text: S| format!(" {} |", text.as_ref().replace('|', "\\|").replace('\n', " "));
    format!("|{}\n", cells.into_iter().map(cell).collect::<String>())
}

/// A header with its rule.
pub fn head(names: &[&str]) -> String {
    format!("{}|{}\n", line(names), "---|".repeat(names.len()))
}

/// `text` as a code span.
pub fn code(text: &str) -> String {
    match "`".repeat(longest_ticks(text) + 1) {
        _ if text.is_empty() => String::new(),
        fence if fence.len() == 1 => format!("`{text}`"),
        fence => format!("{fence} {text} {fence}"),
    }
}

/// `text` as a code block.
pub fn block(text: &str) -> String {
    let fence = "`".repeat(longest_ticks(text).max(2) + 1);
    format!("{fence}\n{text}\n{fence}")
}

fn longest_ticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}
