//! Cuts a line into cells.

use super::tokens::normal;
use crate::read::formats::text::pattern;

const BARS: [char; 4] = ['│', '┃', '║', '｜'];

/// A line of text that is not blank, or a sheet's row.
#[derive(Clone, Debug, Default)]
pub struct Line {
    pub number: usize,
    pub text: String,
    /// A sheet's own.
    pub cells: Option<Vec<String>>,
    pub follows_blank: bool,
    /// Whether lines before it were passed over, such as those of a log.
    pub follows_gap: bool,
}

/// What parts a table's cells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Separator {
    Sheet,
    Bars { has_border: bool },
    Character(char),
    Spaces,
}

impl Line {
    /// The separators that a header on this line may have, likeliest first.
    pub fn separators(&self) -> Vec<Separator> {
        if self.cells.is_some() {
            return vec![Separator::Sheet];
        }
        let text = self.text.replace(BARS, "|");
        if text.contains('|') {
            return vec![Separator::Bars { has_border: text.trim_start().starts_with('|') }];
        }
        let mut separators = Vec::new();
        for character in ['\t', ';', ',', '；', '，'] {
            if text.contains(character) {
                separators.push(Separator::Character(character));
            }
        }
        let is_sentence = text.trim_end().ends_with(['.', '。', ':', '：', '?', '!']);
        if !is_sentence && (separators.is_empty() || text.trim().contains("  ")) {
            separators.push(Separator::Spaces);
        }
        separators
    }

    /// `width` is the header's, if this is one of its rows.
    pub fn cells(&self, separator: Separator, width: Option<usize>) -> Vec<String> {
        let cells = match separator {
            Separator::Sheet => self.cells.clone().unwrap_or_default(),
            Separator::Bars { has_border } => by_bars(&self.text, has_border, width),
            Separator::Character(character) => by_character(&self.text, character, width),
            Separator::Spaces => by_spaces(&normal(&self.text), width),
        };
        cells.iter().map(|cell| tidy(cell)).collect()
    }

    /// Whether it is only drawn, as `|---|---|` and `+====+` are.
    pub fn is_rule(&self) -> bool {
        pattern!(r"^[\s|:+,;=_~\-\x{2500}-\x{257f}｜]*$").is_match(&self.text)
    }

    /// Whether nccl-tests printed it. Its comments look like Markdown's headings.
    pub fn is_log(&self) -> bool {
        let form = pattern!(
            r"(?x) ^\s* (?: [0-9]+ \s+ [0-9]+ \s+ (?:b?float|half|double|u?int|f8|fp8)\w* \s
            | \# \s* (?: $ | nThread | Using\ devices | Rank\ + [0-9] | Out\ of\ bounds | Avg\ bus\ bandwidth
              | Collective\ test | size\ +count | \(B\) | out-of-place | [nr]ccl-tests\ version ) )"
        );
        form.is_match(&self.text)
    }
}

/// Without Markdown's and HTML's marks. A cell that is wholly struck out keeps them.
pub fn tidy(cell: &str) -> String {
    let mut cell = normal(cell);
    if cell.contains(['<', '~', '*', '_', '`', '\\', '&']) {
        let unstruck = pattern!(r"~~[^~]*~~|<(?:s|del)>.*?</(?:s|del)>").replace_all(&cell, "");
        if unstruck.trim().is_empty() {
            return format!("~~{}~~", cell.trim().trim_matches('~'));
        }
        let marks =
            pattern!(r"<sup>.*?</sup>|</?(?:br|b|i|em|strong|span|font|code)\b[^>]*>|&nbsp;");
        cell = marks.replace_all(&unstruck, " ").replace("**", "").replace(['`', '\\'], "");
        cell = cell.replace("&gt;", ">").replace("&lt;", "<");
    }
    let words: Vec<&str> = cell.split_whitespace().collect();
    words.join(" ").trim_matches(['*', '_', '"', ' ']).into()
}

fn by_bars(text: &str, has_border: bool, width: Option<usize>) -> Vec<String> {
    let mut text = text.trim().replace("\\|", "/").replace(BARS, "|");
    // Jira doubles every bar of a header.
    if text.starts_with("||") && !text.replace("||", "").contains('|') {
        text = text.replace("||", "|");
    }
    let mut cells: Vec<String> = text.split('|').map(String::from).collect();
    let is_too_wide = width.is_some_and(|width| cells.len() == width + 2);
    if text.starts_with('|') && (has_border || is_too_wide) {
        cells.remove(0);
    }
    if text.ends_with('|') {
        cells.pop();
    }
    cells
}

fn by_character(text: &str, character: char, width: Option<usize>) -> Vec<String> {
    let cells = separated(text, character);
    // Typed with a Chinese or Japanese keyboard, some separators are full-width and some not.
    if !text.is_ascii() && (!character.is_ascii() || width.is_some_and(|width| cells.len() < width))
    {
        let narrow = normal(&character.to_string()).chars().next().unwrap_or(',');
        return separated(&normal(text), narrow);
    }
    cells
}

fn separated(text: &str, character: char) -> Vec<String> {
    if !text.contains('"') || !character.is_ascii() {
        return text.split(character).map(String::from).collect();
    }
    // The `csv` crate takes a quote for one only at the very start of a cell.
    let text =
        text.trim_start_matches(' ').replace(&format!("{character} \""), &format!("{character}\""));
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(character as u8).has_headers(false);
    match builder.from_reader(text.as_bytes()).records().next() {
        Some(Ok(record)) => record.iter().map(String::from).collect(),
        _ => Vec::new(),
    }
}

/// A copy from a PDF keeps single spaces only, so there the words that belong together are joined again.
fn by_spaces(text: &str, width: Option<usize>) -> Vec<String> {
    let wide: Vec<String> = pattern!(r"\s{2,}|\t").split(text.trim()).map(String::from).collect();
    let is_whole = match width {
        Some(width) => wide.len() == width,
        None => wide.len() > 1,
    };
    if is_whole {
        return wide;
    }
    let has_op_column = pattern!(r"(?i)(?:^|\s)(?:op|operation|collective)\s").is_match(text);
    let form = if width.is_some() {
        pattern!(
            r"(?ix) \d+\ *(?:nodes?|gpus?)?\ *[x×*]\ *\d+(?:\ *(?:gpus?|nodes?))?
            | (?:\d+|single)\ (?:nodes?|gpus?)\b | all\ (?:reduce|gather|to\ all) | reduce\ scatter
            | (?:[≥>~]=?\ )? \S+ (?:\ +(?:±\ ?\S+|[kmgt]i?b(?:it)?(?:/s|ps)?\b|\([^)]*\)))*"
        )
    } else if has_op_column {
        pattern!(
            r"(?ix) gpus?\ per\ node | (?:message|msg)\ size
            | \S+ (?:\ +(?:busbw|algbw|[kmgt]i?b(?:it)?(?:/s|ps)?\b|\([^)]*\)))*"
        )
    } else {
        pattern!(
            r"(?ix) gpus?\ per\ node | (?:message|msg)\ size\ \([^)]*\) | (?:message|msg)\ size
            | (?:nodes|gpus|topology|config)\b | size(?:\ \([^)]*\))? | \d+\ (?:nodes?|gpus?)\b
            | \S+ (?:\ +(?:target|expected|measured|busbw|algbw|[kmgt]i?b(?:it)?(?:/s|ps)?\b|\([^)]*\)))*"
        )
    };
    form.find_iter(text).map(|cell| cell.as_str().into()).collect()
}
