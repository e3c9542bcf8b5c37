//! What a heading, a cell or a title says of the figures that it governs.

use std::collections::BTreeMap;

use super::tokens::{Token, Tokens};
use super::units::Unit;
use super::vocabulary::Word;
use crate::base::error::excerpt;
use crate::base::units::Bytes;
use crate::model::operation::Op;
use crate::model::scenario::{MAX_SIZE, Statistic};
use crate::read::formats::text::pattern;

const MAX_COUNT: f64 = 1e7;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Said<T> {
    #[default]
    Nothing,
    Is(T),
    /// With the cause. It is a fault only if a figure comes to depend on it.
    Unclear(String),
}

impl<T: Copy + PartialEq> Said<T> {
    pub fn value(&self) -> Option<T> {
        if let Self::Is(value) = self { Some(*value) } else { None }
    }

    pub fn is_nothing(&self) -> bool {
        *self == Self::Nothing
    }

    /// Takes `other` if nothing is said yet. With a `conflict`, the two must also agree.
    pub fn merge(&mut self, other: &Self, conflict: Option<&str>) {
        if self.is_nothing() {
            *self = other.clone();
        } else if let Some(cause) = conflict
            && self.value().is_some()
            && !other.is_nothing()
            && self != other
        {
            *self = Self::Unclear(cause.into());
        }
    }

    /// Makes whatever is said unclear.
    pub fn mark_unclear(&mut self, cause: &str) {
        if !self.is_nothing() {
            *self = Self::Unclear(cause.into());
        }
    }

    fn add(&mut self, value: T, text: &str) {
        if self.is_nothing() {
            *self = Self::Is(value);
        } else if self.value() != Some(value) {
            *self = Self::Unclear(format!("`{}` gives more than one", excerpt(text)));
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub is_target: Said<bool>,
    pub op: Said<Op>,
    pub nodes: Said<usize>,
    pub gpus_per_node: Said<usize>,
    /// A count that does not say whether it is for each node.
    pub gpus: Said<usize>,
    pub total_gpus: Said<usize>,
    pub size: Said<Bytes>,
    pub unit: Said<Unit>,
    pub is_algbw: Said<bool>,
    pub in_place: Said<bool>,
    pub statistic: Said<Statistic>,
    pub sharp: Said<bool>,
    pub env: BTreeMap<String, String>,
}

impl Facts {
    /// `text` is what the tokens came from.
    pub fn of(tokens: &Tokens, text: &str) -> Self {
        let mut facts = Self::default();
        for (at, token) in tokens.0.iter().enumerate() {
            match token {
                Token::Word(word) => facts.add_word(*word, tokens, at, text),
                Token::Unit(unit) => facts.unit.add(*unit, text),
                Token::UnclearUnit(unit) => {
                    facts.unit = Said::Unclear(format!("`{unit}` can be read in two ways"));
                }
                Token::Size(bytes) if is_message_size(tokens, at) => {
                    facts.size.add(Bytes(*bytes as u64), text);
                }
                Token::Setting(name, value) => facts.set(name, value),
                _ => {}
            }
        }
        facts.add_counts(tokens, text);
        facts
    }

    /// With what it leaves unsaid taken from `other`.
    pub fn or(&self, other: &Self) -> Self {
        self.merged(other, None)
    }

    /// With what `other` says too. Where they differ, the fact is unclear for that `cause`.
    pub fn and(&self, other: &Self, cause: &str) -> Self {
        self.merged(other, Some(cause))
    }

    fn merged(&self, other: &Self, conflict: Option<&str>) -> Self {
        let mut both = self.clone();
        both.is_target.merge(&other.is_target, conflict);
        both.op.merge(&other.op, conflict);
        both.nodes.merge(&other.nodes, conflict);
        both.gpus_per_node.merge(&other.gpus_per_node, conflict);
        both.gpus.merge(&other.gpus, conflict);
        both.total_gpus.merge(&other.total_gpus, conflict);
        both.size.merge(&other.size, conflict);
        both.unit.merge(&other.unit, conflict);
        both.is_algbw.merge(&other.is_algbw, conflict);
        both.in_place.merge(&other.in_place, conflict);
        both.statistic.merge(&other.statistic, conflict);
        both.sharp.merge(&other.sharp, conflict);
        for (name, value) in &other.env {
            both.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        both
    }

    /// Where it gives no unit or metric, one from `other` that is not the default makes it unclear.
    pub fn mark_unclear_by(&mut self, other: &Self, cause: &str) {
        if other.unit.value().is_some_and(|unit| unit != Unit::DEFAULT) {
            self.unit.merge(&Said::Unclear(cause.into()), None);
        }
        if other.is_algbw == Said::Is(true) {
            self.is_algbw.merge(&Said::Unclear(cause.into()), None);
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_shape(&self) -> bool {
        !(self.nodes.is_nothing() && self.gpus.is_nothing() && self.total_gpus.is_nothing())
    }

    pub fn without_shape(&self) -> Self {
        Self {
            nodes: Said::Nothing,
            gpus_per_node: Said::Nothing,
            gpus: Said::Nothing,
            total_gpus: Said::Nothing,
            ..self.clone()
        }
    }

    /// Only what tells one case from another.
    pub fn case(&self) -> Self {
        Self {
            is_target: Said::Nothing,
            unit: Said::Nothing,
            is_algbw: Said::Nothing,
            in_place: Said::Nothing,
            statistic: Said::Nothing,
            ..self.clone()
        }
    }

    fn set(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
    }

    /// `Ring/Tree` allows both, as a list does in NCCL.
    fn allow(&mut self, name: &str, choice: &str) {
        let list = self.env.entry(name.into()).or_default();
        if !list.is_empty() {
            list.push(',');
        }
        list.push_str(choice);
    }

    fn add_word(&mut self, word: Word, tokens: &Tokens, at: usize, text: &str) {
        match word {
            // `AR on` is adaptive routing.
            Word::ShortOp(Op::AllReduce) if switch(tokens, at).is_some() => {}
            Word::Op(op) | Word::ShortOp(op) => self.op.add(op, text),
            Word::Target => self.is_target.add(true, text),
            Word::Measured => self.is_target.add(false, text),
            Word::Busbw => self.is_algbw.add(false, text),
            Word::Algbw => self.is_algbw.add(true, text),
            // `Target (alg)` is algbw, but `Ring algorithm` is not.
            Word::Alg if tokens.0.iter().all(|token| !is_algorithm_name(token)) => {
                self.is_algbw.add(true, text);
            }
            Word::InPlace => self.in_place.add(true, text),
            Word::OutOfPlace => self.in_place.add(false, text),
            Word::Peak => self.statistic.add(Statistic::Peak, text),
            Word::Mean => self.statistic.add(Statistic::Mean, text),
            Word::OneNode => self.nodes.add(1, text),
            Word::Sharp => self.sharp.add(switch(tokens, at).unwrap_or(true), text),
            Word::Nvls => match switch(tokens, at) {
                Some(is_on) => self.set("NCCL_NVLS_ENABLE", if is_on { "1" } else { "0" }),
                None => self.allow("NCCL_ALGO", "NVLS"),
            },
            Word::AlgorithmName(name) if switch(tokens, at) != Some(false) => {
                self.allow("NCCL_ALGO", name);
            }
            Word::ProtocolName(name) if switch(tokens, at) != Some(false) => {
                self.allow("NCCL_PROTO", name);
            }
            _ => {}
        }
    }

    /// Reads `2 nodes x 4 GPUs`, `2x4`, `4 x 2 nodes`, `16 GPUs`, `8 x H100` and the like.
    fn add_counts(&mut self, tokens: &Tokens, text: &str) {
        let terms = terms(tokens);
        let mut at = 0;
        while at < terms.len() {
            let term = terms[at];
            let next = terms.get(at + 1).filter(|_| term.is_multiplied);
            match (term.of, next.map(|next| (next.count, next.of))) {
                (None | Some(Word::Gpus | Word::GpusPerNode), Some((nodes, Some(Word::Nodes)))) => {
                    self.nodes.add(nodes, text);
                    self.gpus_per_node.add(term.count, text);
                }
                (
                    None | Some(Word::Nodes),
                    Some((gpus, None | Some(Word::Gpus | Word::GpusPerNode | Word::Ranks))),
                ) => {
                    self.nodes.add(term.count, text);
                    self.gpus_per_node.add(gpus, text);
                }
                (Some(Word::Gpus), Some((nodes, None))) => {
                    self.nodes.add(nodes, text);
                    self.gpus_per_node.add(term.count, text);
                }
                (_, Some(_)) => {}
                (Some(Word::Nodes), _) => self.nodes.add(term.count, text),
                (Some(Word::Gpus), _) => self.gpus.add(term.count, text),
                (Some(Word::GpusPerNode), _) => self.gpus_per_node.add(term.count, text),
                (Some(Word::Ranks), _) => self.total_gpus.add(term.count, text),
                _ => {}
            }
            at += if next.is_some() { 2 } else { 1 };
        }
        if self.has_shape() && is_range(tokens, text) {
            self.nodes = Said::Unclear(format!("`{}` is not one count", excerpt(text)));
        }
    }
}

/// A count and what it counts.
#[derive(Clone, Copy)]
struct Quantity {
    count: usize,
    of: Option<Word>,
    /// Whether `x` and another count follow.
    is_multiplied: bool,
}

pub fn count(value: f64) -> Option<usize> {
    (value.fract() == 0.0 && (1.0..MAX_COUNT).contains(&value)).then_some(value as usize)
}

fn count_at(tokens: &Tokens, at: usize) -> Option<usize> {
    match tokens.0.get(at)? {
        Token::Number(value) => count(*value),
        // `1K GPUs`.
        Token::Size(value) if tokens.word(at + 1) == Some(Word::Gpus) => count(*value),
        _ => None,
    }
}

pub fn is_algorithm_name(token: &Token) -> bool {
    matches!(token, Token::Word(Word::AlgorithmName(_) | Word::Nvls))
}

fn is_gpu_model(token: Option<&Token>) -> bool {
    let form = pattern!(r"^(?:[abhvl]|g[bh]|mi)[0-9]{2,3}[a-z]?$");
    matches!(token, Some(Token::Code(code)) if form.is_match(code))
}

fn terms(tokens: &Tokens) -> Vec<Quantity> {
    let mut terms = Vec::new();
    for at in 0..tokens.0.len() {
        let Some(count) = count_at(tokens, at) else { continue };
        let mut next = at + 1;
        // `8 x H100` and `2 x DGX` are one term.
        if tokens.word(next) == Some(Word::Times) && count_at(tokens, next + 1).is_none() {
            next += 1;
        }
        let mut of = None;
        while is_gpu_model(tokens.0.get(next)) || tokens.word(next) == Some(Word::Name) {
            if is_gpu_model(tokens.0.get(next)) {
                of = Some(Word::Gpus);
            }
            next += 1;
        }
        if let Some(word @ (Word::Nodes | Word::Gpus | Word::Ranks | Word::Hardware)) =
            tokens.word(next)
        {
            of = Some(word);
            next += 1;
        }
        let is_per = tokens.word(next) == Some(Word::Per)
            || (tokens.0.get(next) == Some(&Token::Slash)
                && tokens.word(next + 1) == Some(Word::Nodes));
        let is_total = tokens.word(next) == Some(Word::Total)
            || tokens.word(at.wrapping_sub(1)) == Some(Word::Total);
        if is_per && matches!(of, Some(Word::Gpus | Word::Ranks)) {
            of = Some(Word::GpusPerNode);
        } else if is_total && of == Some(Word::Gpus) {
            of = Some(Word::Ranks);
        }
        let is_multiplied =
            tokens.word(next) == Some(Word::Times) && count_at(tokens, next + 1).is_some();
        terms.push(Quantity { count, of, is_multiplied });
    }
    terms
}

/// Whether it has `2-4 nodes`, `2 to 4 nodes`, `16+ nodes` or `> 8 GPUs`.
fn is_range(tokens: &Tokens, text: &str) -> bool {
    for at in 1..tokens.0.len() {
        let is_counted = count_at(tokens, at).is_some()
            && matches!(tokens.word(at + 1), Some(Word::Nodes | Word::Gpus));
        if is_counted && tokens.word(at - 1) == Some(Word::Range) {
            return true;
        }
    }
    let form = pattern!(
        r"(?:^|[^\w.])[0-9]+(?:[-–~/][0-9]|, ?[0-9]{1,2}\b| [-–~] [0-9]|\+)|[<>≤≥]=? ?[0-9]"
    );
    form.is_match(text)
}

/// Whether the word at `at` is turned on or off by the one beside it. `off` beats `on`, which is
/// also a preposition.
fn switch(tokens: &Tokens, at: usize) -> Option<bool> {
    let before = tokens.word(at.wrapping_sub(1));
    let after = tokens.word(at + 1);
    // In `NVLS off, SHARP on`, the `off` belongs to NVLS.
    let is_taken = matches!(tokens.word(at.wrapping_sub(2)), Some(Word::Nvls | Word::Sharp));
    let before = before.filter(|_| !is_taken || !matches!(after, Some(Word::On | Word::Off)));
    // In `with SHARP, without NVLS`, so does the `without`.
    let is_taken = matches!(tokens.word(at + 2), Some(Word::Nvls | Word::Sharp));
    let after = after.filter(|_| !is_taken || !matches!(before, Some(Word::On | Word::Off)));
    if before == Some(Word::Off) || after == Some(Word::Off) {
        return Some(false);
    }
    if tokens.0.get(at + 1) == Some(&Token::Number(0.0)) {
        return Some(false);
    }
    (before == Some(Word::On) || after == Some(Word::On)).then_some(true)
}

/// A link's `400G` is no power of two, and the `32GB` beside `V100` is its memory.
fn is_message_size(tokens: &Tokens, at: usize) -> bool {
    let Token::Size(bytes) = tokens.0[at] else { return false };
    if bytes < 1.0 || bytes > MAX_SIZE.as_f64() || tokens.word(at + 1) == Some(Word::Gpus) {
        return false;
    }
    let beside = [at.wrapping_sub(1), at + 1];
    if beside.iter().any(|&at| tokens.word(at) == Some(Word::Size)) {
        return true;
    }
    let is_of_hardware = |&at: &usize| {
        let is_product = matches!(tokens.0.get(at), Some(Token::Code(_)))
            || matches!(tokens.word(at), Some(Word::Name | Word::Gpus));
        tokens.word(at) == Some(Word::Hardware) || (is_product && bytes >= 16e9)
    };
    let is_after_at = tokens.word(at.wrapping_sub(1)) == Some(Word::At);
    (bytes as u64).is_power_of_two() && (is_after_at || !beside.iter().any(is_of_hardware))
}
