//! What the lines around a table say of it. They count only where its columns say nothing.

use super::cells::is_figure;
use super::facts::{Facts, Said, is_algorithm_name};
use super::find::FoundTable;
use super::heading::{Column, Role};
use super::split::{Line, Separator, tidy};
use super::tokens::{Token, Tokens};
use super::units::Unit;
use super::vocabulary::Word;
use crate::base::error::excerpt;
use crate::base::units::Bytes;
use crate::read::formats::text::pattern;

/// What is further above a header is about something else, unless it is a Markdown heading.
const MAX_TITLE_LINES: usize = 8;
const MAX_NOTE_LINES: usize = 3;
/// With more unknown words than this, a line is prose.
const MAX_CAPTION_WORDS: usize = 5;
/// From here on bandwidth hardly changes, so a size that may not be the table's is passed over.
pub const LARGE_SIZE: Bytes = Bytes::mib(1024);

#[derive(Clone, Debug, Default)]
pub struct Title {
    pub facts: Facts,
    /// A caption that makes the figures something other than bandwidths.
    pub other_subject: Option<String>,
    pub is_empty: bool,
    /// Whether its nearest line says `Targets` itself, which a report's `Acceptance` does not.
    pub is_firm: bool,
    /// What may hold for the tables after it too, because it was not said of one operation.
    general: Facts,
}

/// The title of each table. `name` is their sheet's.
pub fn titles(lines: &[Line], tables: &[FoundTable], name: Option<&str>) -> Vec<Title> {
    let mut titles: Vec<Title> = Vec::new();
    let mut outline = Outline::default();
    let mut free = 0;
    for (at, table) in tables.iter().enumerate() {
        outline.read(&lines[free..table.start]);
        let mut texts = above(&lines[free..table.start], at > 0);
        let mut title = match titles.last() {
            // A header that is repeated on a new page stays under its title.
            Some(before) if lines[free..table.start].iter().all(is_page_break) => before.clone(),
            before => {
                let is_empty = texts.is_empty() && name.is_none();
                if matches!(table.separator, Separator::Bars { .. }) {
                    texts.extend(outline.headings.iter().rev().map(|(_, text)| text.clone()));
                }
                texts.extend(name.map(String::from));
                let mut title = Title { is_empty, ..Title::of(&texts) };
                if let Some(before) = before {
                    title.facts.mark_unclear_by(
                        &before.general,
                        "the title of an earlier table gives another",
                    );
                    title.general = title.general.or(&before.general);
                }
                title
            }
        };
        if let Some((facts, cause)) = &outline.convention {
            title.facts.mark_unclear_by(facts, cause);
        }
        let next = tables.get(at + 1).map(|next| next.start);
        let after = &lines[table.end..next.unwrap_or(lines.len())];
        for line in after.iter().take(MAX_NOTE_LINES).take_while(|line| is_text(line)) {
            let is_next_title = next.is_some() && after.len() <= MAX_TITLE_LINES;
            if line.text.trim_start().starts_with('#') || (is_next_title && !is_footnote(line)) {
                break;
            }
            let text = tidy(&line.text);
            let cause = format!("the note `{}` may give another", excerpt(&text));
            title.facts.mark_unclear_by(&Facts::of(&Tokens::of(&text), &text), &cause);
        }
        titles.push(title);
        free = table.end;
    }
    titles
}

/// What the text so far says of all that follows.
#[derive(Default)]
struct Outline {
    /// The Markdown headings that are open, each with its level.
    headings: Vec<(usize, String)>,
    is_in_code: bool,
    /// The latest line such as `All figures are in Gb/s`, however far above, and why it matters.
    convention: Option<(Facts, String)>,
}

impl Outline {
    fn read(&mut self, lines: &[Line]) {
        for line in lines {
            let text = line.text.trim_start();
            let level = text.len() - text.trim_start_matches('#').len();
            if text.starts_with("```") {
                self.is_in_code = !self.is_in_code;
            } else if level > 0 && !self.is_in_code && !line.is_log() {
                self.headings.retain(|(above, _)| *above < level);
                self.headings.push((level, tidy(text)));
} else if pattern!(r"(?i)(?:\b(?:are|is|all|given|figures|values) in|\bunits?|单位|単位)\W{0,4}[为是]? ?[gmt]i?b").is_match(text) {
let tokens = Tokens::of(text);
if !tokens.has(Word::Hardware) && !tokens.has_op() {
let cause = format!("line {} may give another", line.number);
self.convention = Some((Facts::of(&tokens, text), cause));
}
}
        }
    }
}

fn is_page_break(line: &Line) -> bool {
    let form = pattern!(r"(?i)^\W*(?:(?:page )?[0-9]+(?: ?(?:of|/) ?[0-9]+)?|continued)\W*$");
    line.is_rule() || form.is_match(&line.text)
}

fn is_footnote(line: &Line) -> bool {
    let text = line.text.trim_start();
    let is_marked = text.starts_with(['*', '†', '※', '¹']) && !text.starts_with("**");
    is_marked || Tokens::of(text).word(0) == Some(Word::Note)
}

/// Whether a line is words, and not part of a log or of another table.
fn is_text(line: &Line) -> bool {
    let numbers = line.text.split([' ', '\t', ',', ';']).filter(|word| is_figure(word)).count();
    let is_drawn = line.text.matches('|').count() > 1 && line.text.trim_start().starts_with('|');
    !line.is_log() && !is_drawn && numbers < 4 && !line.text.trim_start().starts_with("```")
}

/// The text right above a header, nearest first.
fn above(lines: &[Line], follows_table: bool) -> Vec<String> {
    let mut texts = Vec::new();
    for (at, line) in lines.iter().enumerate().rev() {
        let opens_code = at + 1 == lines.len() && line.text.trim_start().starts_with("```");
        if line.is_rule() || opens_code {
            continue;
        }
        // A row such as `| Unit | Gb/s |` is part of a title, and may lie among other such rows.
        if let [key, value] = &line.cells(Separator::Bars { has_border: true }, None)[..]
            && line.text.trim_start().starts_with('|')
        {
            if matches!(Column::new(key).role, Role::Label | Role::Op | Role::Size(None))
                && texts.len() < MAX_TITLE_LINES
            {
                texts.push(format!("{key} {value}"));
            }
            continue;
        }
        let is_earlier_note = follows_table && at < MAX_NOTE_LINES && is_footnote(line);
        if texts.len() == MAX_TITLE_LINES || !is_text(line) || is_earlier_note {
            break;
        }
        texts.push(tidy(line.text.trim_end_matches([',', ';', ' ', '\t'])));
        if line.follows_gap || line.text.trim_start().starts_with("##") {
            break;
        }
    }
    texts
}

impl Title {
    /// From its lines, nearest first.
    fn of(texts: &[String]) -> Self {
        let mut title = Self::default();
        for (at, text) in texts.iter().enumerate() {
            let tokens = Tokens::of(text);
            let is_sentence = text.ends_with(['.', '。', '!', '?']) && tokens.unknown() > 1;
            let is_caption =
                text.starts_with('#') || (tokens.unknown() <= MAX_CAPTION_WORDS && !is_sentence);
            let mut facts = line_facts(&tokens, text, is_caption);
            facts.is_target =
                says_target(&tokens, text, is_caption || (at == 0 && text.ends_with(':')));
            title.is_firm |= at == 0 && tokens.has(Word::Target);
            if facts.op.is_nothing() {
                title.general = title.general.or(&facts);
            }
            let is_share = tokens.0.iter().enumerate().any(|(at, token)| {
                *token == Token::Percent
                    && !matches!(tokens.0.get(at.wrapping_sub(1)), Some(Token::Number(_)))
            });
            let is_other = is_share || (tokens.has(Word::Time) && tokens.unknown() <= 1);
            if is_caption && is_other && !tokens.says_bandwidth() && title.facts.unit.is_nothing() {
                title.other_subject = Some(excerpt(text));
            }
            // A section's own operation and kind stand, whatever list the document's title has.
            if !title.facts.op.is_nothing() && facts.op.value().is_none() {
                facts.op = Said::Nothing;
            }
            if !title.facts.is_target.is_nothing() {
                facts.is_target = Said::Nothing;
            }
            title.facts = title.facts.and(&facts, "the lines above the table disagree");
        }
        title
    }
}

fn says_target(tokens: &Tokens, text: &str, is_caption: bool) -> Said<bool> {
    let is_target = tokens.has_any(&[Word::Target, Word::Reference]) && !tokens.has(Word::Other);
    let is_expected_result = tokens.has_pair(&Token::Word(Word::Target), Word::Result);
    let is_measured =
        tokens.has(Word::Measured) || (tokens.has(Word::Result) && !is_expected_result);
    if is_target && (is_measured || !is_caption) {
        Said::Unclear(format!("`{}` does not say which they are", excerpt(text)))
    } else if is_target {
        Said::Is(true)
    } else if is_measured && is_caption {
        Said::Is(false)
    } else {
        Said::Nothing
    }
}

/// Only what one line says beyond doubt. What it may say is marked unclear.
fn line_facts(tokens: &Tokens, text: &str, is_caption: bool) -> Facts {
    let is_understood = tokens.unknown() == 0;
    let mut clear = tokens.clone();
    for (at, token) in tokens.0.iter().enumerate() {
        let beside = [tokens.word(at.wrapping_sub(1)), tokens.word(at + 1)];
        let is_beside = |words: &[Word]| beside.iter().flatten().any(|word| words.contains(word));
        let is_meant = match token {
            Token::Word(Word::ShortOp(_)) => {
                is_understood || is_beside(&[Word::Busbw, Word::Algbw])
            }
            Token::Word(Word::Peak | Word::Mean) => {
                // `Targets, max 64 nodes` has no statistic.
                let has_count =
                    matches!(tokens.0.get(at + 1), Some(Token::Number(_) | Token::Size(_)));
                let is_of_figures = is_beside(&[Word::Bandwidth, Word::Busbw, Word::Algbw])
                    || beside[1] == Some(Word::Target);
                is_caption && is_of_figures && !has_count
            }
            Token::Word(Word::Alg) => false,
            Token::Word(Word::Nvls) if is_beside(&[Word::On, Word::Off]) => is_caption,
            Token::Word(Word::ProtocolName(_)) => is_caption && is_beside(&[Word::Label]),
            Token::Setting(..) => is_caption,
            _ if is_algorithm_name(token) => is_caption && is_beside(&[Word::Algorithm]),
            _ => true,
        };
        if !is_meant {
            clear.0[at] = Token::Word(Word::Filler);
        }
    }
    let mut facts = Facts::of(&clear, text);
    let cause = format!("`{}` may be about something else", excerpt(text));
    let is_denied = tokens.has(Word::Off) && !tokens.has_any(&[Word::Sharp, Word::Nvls]);
    let is_ambiguous = !is_caption || is_denied;
    if facts.unit != Said::Is(Unit::DEFAULT) && (is_ambiguous || tokens.has(Word::Hardware)) {
        facts.unit.mark_unclear(&cause);
    }
    if facts.is_algbw == Said::Is(true) && is_ambiguous {
        facts.is_algbw.mark_unclear(&cause);
    }
    if facts.in_place != Said::Is(true) || is_ambiguous {
        facts.in_place = Said::Nothing;
    }
    if is_denied {
        facts.op.mark_unclear(&cause);
    }
    if !is_caption || !(is_understood || tokens.has_any(&[Word::On, Word::Off])) {
        facts.sharp = Said::Nothing;
    }
    // `64 GPUs` or `16 nodes` may be the whole cluster, where `2 x 8` is a test's shape.
    if !is_caption || !(is_understood || tokens.has_op() || tokens.has(Word::Times)) {
        facts = facts.without_shape();
    }
    if !is_caption || !states_size(tokens) || facts.size.value().is_none() {
        let is_large =
            |token: &Token| matches!(token, Token::Size(bytes) if *bytes >= LARGE_SIZE.as_f64());
        if tokens.0.iter().any(is_large) {
            facts.size = Said::Nothing;
        } else {
            facts.size.mark_unclear(&cause);
        }
    }
    facts
}

/// Whether a size stands beside a word that makes it a message's.
fn states_size(tokens: &Tokens) -> bool {
    for (at, token) in tokens.0.iter().enumerate() {
        let Token::Size(bytes) = token else { continue };
        let before = tokens.word(at.wrapping_sub(1));
        let after = tokens.word(at + 1);
        if matches!(before, Some(Word::Size | Word::At | Word::Op(_))) || after == Some(Word::Size)
        {
            return true;
        }
        // No GPU has so little memory.
        if tokens.unknown() == 0 && *bytes < 16e9 {
            return true;
        }
    }
    false
}
