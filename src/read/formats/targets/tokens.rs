//! Cuts a heading, a title or a cell into whole words, numbers and units.

use unicode_normalization::UnicodeNormalization;

use super::units::{self, Unit};
use super::vocabulary::{self, Word};
use crate::read::formats::text::pattern;

/// The longest phrase in the vocabulary, in words or in characters of Chinese, Japanese and Korean.
const MAX_PHRASE: usize = 9;

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Word(Word),
    Number(f64),
    /// In bytes.
    Size(f64),
    SizeUnit(u64),
    Unit(Unit),
    /// A unit that may be bits or bytes, or may be a link's rate.
    UnclearUnit(String),
    /// `NCCL_ALGO=Ring`.
    Setting(String, String),
    Percent,
    Slash,
    /// A product's code or a link's rate, such as `H100` or `400Gb/s`.
    Code(String),
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tokens(pub Vec<Token>);

impl Tokens {
    pub fn of(text: &str) -> Self {
        Self(phrases(&pieces(&normal(text))))
    }

    pub fn word(&self, at: usize) -> Option<Word> {
        match self.0.get(at) {
            Some(Token::Word(word)) => Some(*word),
            _ => None,
        }
    }

    pub fn has(&self, word: Word) -> bool {
        self.0.contains(&Token::Word(word))
    }

    pub fn has_any(&self, words: &[Word]) -> bool {
        words.iter().any(|&word| self.has(word))
    }

    /// Whether `second` comes right after `first`.
    pub fn has_pair(&self, first: &Token, second: Word) -> bool {
        self.0.windows(2).any(|pair| pair[0] == *first && pair[1] == Token::Word(second))
    }

    pub fn has_op(&self) -> bool {
        self.0.iter().any(|token| matches!(token, Token::Word(Word::Op(_) | Word::ShortOp(_))))
    }

    pub fn has_unit(&self) -> bool {
        self.0.iter().any(|token| matches!(token, Token::Unit(_) | Token::UnclearUnit(_)))
    }

    pub fn says_bandwidth(&self) -> bool {
        self.has_unit() || self.has_any(&[Word::Bandwidth, Word::Busbw, Word::Algbw])
    }

    pub fn size_unit(&self) -> Option<u64> {
        self.0.iter().find_map(|token| match token {
            Token::SizeUnit(bytes) => Some(*bytes),
            _ => None,
        })
    }

    /// How many of its words are not known.
    pub fn unknown(&self) -> usize {
        let mut count = 0;
        for token in &self.0 {
            match token {
                Token::Unknown(text) if text.starts_with(is_unspaced) => {
                    count += text.chars().count().div_ceil(2);
                }
                Token::Unknown(_) => count += 1,
                _ => {}
            }
        }
        count
    }
}

/// With full-width and other compatible forms made ordinary.
pub fn normal(text: &str) -> String {
    if text.is_ascii() {
        return text.into();
    }
    // A footnote's mark would turn into one more digit.
    let unmarked = pattern!(r"\p{No}").replace_all(text, "");
    let mut text: String = unmarked.nfkc().collect();
    for (foreign, known) in [
        ("/秒", "/s"),
        ("/초", "/s"),
        ("Гб/с", "Gbs"),
        ("/сек", "/s"),
        ("/с", "/s"),
        ("Гбит", "Gbit"),
        ("Мбит", "Mbit"),
        ("Гбайт", "GB"),
        ("Мбайт", "MB"),
        ("ГиБ", "GiB"),
        ("МиБ", "MiB"),
        ("ГБ", "GB"),
        ("МБ", "MB"),
        ("КБ", "KB"),
    ] {
        if text.contains(foreign) {
            text = text.replace(foreign, known);
        }
    }
    text
}

/// Chinese, Japanese and Korean put no space between a word and the next, or its particle.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}') && c.is_alphabetic()
}

enum Lexeme {
    Token(Token),
    /// In lower case, and whether it touches the piece before it.
    Letters(String, bool),
    /// Punctuation that no phrase spans.
    Break,
}

fn pieces(text: &str) -> Vec<Lexeme> {
    let mut pieces = Vec::new();
    let mut rest = text;
    let mut touches = false;
    while let Some(first) = rest.chars().next() {
        let length = if first.is_ascii_digit() {
            number(rest, &mut pieces)
        } else if first.is_alphabetic() {
            letters(rest, touches, &mut pieces)
        } else {
            let is_between_numbers = matches!(pieces.last(), Some(Lexeme::Token(Token::Number(_))))
                || rest[first.len_utf8()..].trim_start().starts_with(|c: char| c.is_ascii_digit());
            match first {
                '%' => pieces.push(Lexeme::Token(Token::Percent)),
                '/' => pieces.push(Lexeme::Token(Token::Slash)),
                '@' => pieces.push(Lexeme::Token(Token::Word(Word::At))),
                '×' | '✕' => pieces.push(Lexeme::Token(Token::Word(Word::Times))),
                '*' if is_between_numbers => pieces.push(Lexeme::Token(Token::Word(Word::Times))),
                ',' | ';' | '(' | ')' | '+' | '&' | '、' => pieces.push(Lexeme::Break),
                _ => {}
            }
            first.len_utf8()
        };
        touches = first.is_alphanumeric();
        rest = &rest[length..];
    }
    pieces
}

/// Takes a number, with its unit if it has one, and gives the length that it took.
fn number(text: &str, pieces: &mut Vec<Lexeme>) -> usize {
    let mut push = |token| pieces.push(Lexeme::Token(token));
    // `2N`, `2Nx8` and `2N16G` count nodes and GPUs.
    if let Some(parts) = pattern!(r"(?i-u)^(\d+)n(?:\b|(x)|(\d+)g\b)").captures(text) {
        push(Token::Number(parts[1].parse().unwrap_or(0.0)));
        push(Token::Word(Word::Nodes));
        if parts.get(2).is_some() {
            push(Token::Word(Word::Times));
        } else if let Some(gpus) = parts.get(3) {
            push(Token::Number(gpus.as_str().parse().unwrap_or(0.0)));
            push(Token::Word(Word::Gpus));
        }
        return parts[0].len();
    }
    let grouped = pattern!(r"^([1-9][0-9]{0,2}(?:[,.' ][0-9]{3})+)(?:$|[^0-9])");
    let grouped = grouped.captures(text).map(|parts| &text[..parts[1].len()]);
    // Before a unit, only a comma groups digits: `1.125 GiB` is a fraction and `8 256M` two things.
    let has_unit = |digits: &str| units::size(text[digits.len()..].trim_start()).is_some();
    let grouped = grouped.filter(|digits| digits.contains(',') || !has_unit(digits));
    let plain = pattern!(r"^[0-9]+(?:[.,][0-9]+)?").find(text).map_or("", |found| found.as_str());
    let digits = grouped.unwrap_or(plain);
    let value = match grouped {
        Some(digits) => digits.replace([',', '.', '\'', ' '], ""),
        None => plain.replace(',', "."),
    };
    let value: f64 = value.parse().unwrap_or(0.0);
    let after = text[digits.len()..].strip_prefix(' ').unwrap_or(&text[digits.len()..]);
    let start = text.len() - after.len();
    if let Some((_, length)) = units::rate(after) {
        let whole = text[..start + length].to_owned();
        // In `Table 3 Gb/s` or `2026 Gb/s` the number need not belong to the unit.
        let is_label = (value < 10.0 && value.fract() == 0.0) || (2000.0..2100.0).contains(&value);
        // And `1000 Mb/s` may be a unit itself.
        let is_scale = value == 1000.0;
        let is_apart = start > digits.len();
        push(if (is_label && is_apart) || is_scale {
            Token::UnclearUnit(whole)
        } else {
            Token::Code(whole)
        });
        return start + length;
    }
    if let Some((bytes, length)) = units::size(after) {
        push(Token::Size(value * bytes as f64));
        return start + length;
    }
    push(Token::Number(value));
    digits.len()
}

/// Takes a unit, a setting or a word, and gives the length that it took.
fn letters(text: &str, touches: bool, pieces: &mut Vec<Lexeme>) -> usize {
    if let Some((token, length)) = symbol(text) {
        pieces.push(Lexeme::Token(token));
        return length;
    }
    let mut end = 0;
    let mut last = ' ';
    for (at, c) in text.char_indices() {
        // `AllReduce8G` has three words, and `H100` one.
        let ends_known_word =
            c.is_ascii_digit() && at > 3 && vocabulary::whole(&text[..at].to_lowercase()).is_some();
        let is_boundary = !c.is_alphanumeric()
            || is_unspaced(c)
            || is_unspaced(last)
            || (last.is_lowercase() && c.is_uppercase())
            || ends_known_word;
        if at > 0 && is_boundary {
            break;
        }
        end = at + c.len_utf8();
        last = c;
    }
    pieces.push(Lexeme::Letters(text[..end].to_lowercase(), touches));
    end
}

fn symbol(text: &str) -> Option<(Token, usize)> {
    let setting = pattern!(r"^([NR]CCL_[A-Z0-9_]+) ?= ?([!-~&&[^;|()]]*[[:alnum:]])");
    if let Some(parts) = setting.captures(text) {
        let value = parts[2].trim_start_matches(['"', '\'']);
        return Some((Token::Setting(parts[1].into(), value.into()), parts[0].len()));
    }
    if let Some((unit, length)) = units::rate(text) {
        let unclear = Token::UnclearUnit(text[..length].into());
        return Some((unit.map_or(unclear, Token::Unit), length));
    }
    if let Some((bytes, length)) = units::size(text)
        && length > 1
        && !text[length..].starts_with(char::is_alphabetic)
    {
        return Some((Token::SizeUnit(bytes), length));
    }
    if let Some(bits) = pattern!(r"^(?:(?i:bits)\b|比特)").find(text) {
        return Some((Token::UnclearUnit(bits.as_str().into()), bits.len()));
    }
    if pattern!(r"^(?:[xXх][0-9]|x[A-Z])").is_match(text) {
        return Some((Token::Word(Word::Times), text.chars().next()?.len_utf8()));
    }
    match text.get(..3).map(str::to_lowercase).as_deref() {
        Some("w/o") => Some((Token::Word(Word::Off), 3)),
        Some("w/ ") => Some((Token::Word(Word::On), 3)),
        Some("n/a") => Some((Token::Word(Word::Missing), 3)),
        _ => None,
    }
}

/// The longest known phrase that some pieces start with, and how many of them it takes.
fn phrase(pieces: &[Lexeme]) -> Option<(Word, usize)> {
    let mut joined = String::new();
    let mut is_spaced = false;
    let mut longest = None;
    for (at, piece) in pieces.iter().take(MAX_PHRASE).enumerate() {
        let Lexeme::Letters(letters, touches) = piece else { break };
        joined.push_str(letters);
        is_spaced |= at > 0 && !touches;
        // Two short words may spell a third by chance.
        if (!is_spaced || joined.len() > 4)
            && let Some(word) = vocabulary::whole(&joined)
        {
            longest = Some((word, at + 1));
        }
    }
    longest
}

fn phrases(pieces: &[Lexeme]) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut at = 0;
    while at < pieces.len() {
        if let Some((word, length)) = phrase(&pieces[at..]) {
            match word {
                Word::Filler => {}
                Word::Number(count) => tokens.push(Token::Number(count.into())),
                _ => tokens.push(Token::Word(word)),
            }
            at += length;
            continue;
        }
        match &pieces[at] {
            Lexeme::Token(token) => tokens.push(token.clone()),
            Lexeme::Letters(letters, touches) => push_unlisted(letters, *touches, &mut tokens),
            Lexeme::Break => {}
        }
        at += 1;
    }
    tokens
}

fn push_unlisted(letters: &str, touches: bool, tokens: &mut Vec<Token>) {
    if letters.contains(|c: char| c.is_ascii_digit()) {
        tokens.push(Token::Code(letters.into()));
    } else if let Some(words) = vocabulary::derived(letters) {
        tokens.extend(words.into_iter().filter(|&word| word != Word::Filler).map(Token::Word));
    } else if touches && let Some(Token::Unknown(before)) = tokens.last_mut() {
        before.push_str(letters);
    } else {
        tokens.push(Token::Unknown(letters.into()));
    }
}
