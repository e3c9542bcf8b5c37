//! Keeps the lines of a file that may belong to a table, and lets a large log pass.

use std::collections::VecDeque;

use super::header::may_be_header;
use super::split::Line;
use super::vocabulary::may_say_target;

pub const MAX_LINES: usize = 100_000;
const MAX_LINE_BYTES: usize = 4000;
/// This many lines are kept from the start of a file, and from each header further on.
const MAX_STRETCH: usize = 5000;
/// How far a header may be from the word that says that it has targets, or from its title.
const MAX_DISTANCE: usize = 12;
/// A log with a word such as `expected` on every line is searched for a header only so often.
const MAX_TRIES: usize = 200_000;
const MAX_TITLE_DIGITS: usize = 20;

#[derive(Default)]
pub struct Lines {
    pub kept: Vec<Line>,
    /// Whether any line may have a word for a target.
    pub says_target: bool,
    /// The line from which tables were no longer looked for.
    pub cut_at: Option<usize>,
    /// The latest lines that were not kept.
    recent: VecDeque<Line>,
    last_number: usize,
    follows_blank: bool,
    follows_gap: bool,
    /// Lines since the last header, or since the last line that may be one of its rows.
    since_header: usize,
    /// The separator of that header, until a line lacks it.
    separator: Option<char>,
    /// How many more lines are near enough to a word for a target.
    near_target: usize,
    tries: usize,
}

impl Lines {
    pub fn push(&mut self, number: usize, text: &str, keep_all: bool) {
        if self.cut_at.is_some() {
            return;
        }
        self.follows_gap |= number > self.last_number + 1 || text.len() > MAX_LINE_BYTES;
        self.last_number = number;
        if text.len() > MAX_LINE_BYTES {
            return;
        }
        if text.trim_start().is_empty() {
            self.follows_blank = true;
            return;
        }
        if self.kept.len() >= MAX_LINES || self.tries >= MAX_TRIES {
            self.cut_at = Some(number);
            return;
        }
        let mut line = Line::default();
        if self.recent.len() > MAX_DISTANCE {
            // Reusing its text spares an allocation for each line of a log.
            line = self.recent.pop_front().unwrap_or_default();
            self.recent[0].follows_gap = true;
        }
        line.text.clear();
        line.text.push_str(text);
        line.number = number;
        line.follows_blank = std::mem::take(&mut self.follows_blank);
        line.follows_gap = std::mem::take(&mut self.follows_gap);
        // Counting digits is quicker than searching for words, and rules out most of a log.
        let is_log = self.since_header > MAX_STRETCH
            && text.bytes().filter(u8::is_ascii_digit).count() > MAX_TITLE_DIGITS;
        if !is_log && may_say_target(text) {
            self.says_target = true;
            self.near_target = MAX_DISTANCE;
        }
        self.separator = self.separator.filter(|&separator| text.contains(separator));
        if self.separator.is_none() {
            self.since_header += 1;
        }
        if self.near_target > 0 && !keep_all {
            self.near_target -= 1;
            self.tries += 1;
            if may_be_header(&line) {
                self.since_header = 0;
                self.separator = ['|', '\t', ';', ','].into_iter().find(|&c| text.contains(c));
                self.kept.extend(self.recent.drain(..));
            }
        }
        if keep_all || self.since_header <= MAX_STRETCH {
            self.kept.push(line);
        } else {
            self.recent.push_back(line);
        }
    }
}

/// A spreadsheet quotes a cell that has line breaks, and so writes one row as several lines.
pub fn with_quoted_breaks_joined(lines: Vec<Line>) -> Vec<Line> {
    const MAX_BREAKS: usize = 8;
    let opens = |line: &Line| {
        let Some((before, _)) = line.text.rsplit_once('"') else { return false };
        has_odd_quotes(line) && (before.is_empty() || before.ends_with([',', ';', '\t']))
    };
    let mut rest = VecDeque::from(lines);
    let mut joined = Vec::new();
    while let Some(mut line) = rest.pop_front() {
        if opens(&line)
            && let Some(last) = rest.iter().take(MAX_BREAKS).position(has_odd_quotes)
        {
            for more in rest.drain(..=last) {
                line.text = format!("{} {}", line.text, more.text);
            }
        }
        joined.push(line);
    }
    joined
}

fn has_odd_quotes(line: &Line) -> bool {
    line.text.matches('"').count() % 2 == 1
}
