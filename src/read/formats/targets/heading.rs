//! The one role that a heading gives its column.

use super::facts::{Facts, Said};
use super::tokens::{Token, Tokens, normal};
use super::units;
use super::vocabulary::Word;
use crate::read::formats::text::pattern;

/// With more unknown words than this, a cell is prose.
const MAX_UNKNOWN_WORDS: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Op,
    /// Nodes and GPUs in one cell.
    Shape {
        gpus_first: bool,
    },
    Nodes,
    GpusPerNode,
    Gpus,
    TotalGpus,
    Hosts,
    /// With the bytes in its unit, where the heading gives one.
    Size(Option<u64>),
    /// Words about its row: a test's name, a metric, a unit or an algorithm.
    Label,
    /// Free text, which counts only where a whole cell is understood.
    Note,
    Sharp,
    /// One of the library's variables.
    Setting(String),
    /// The place of its case in the scenario, as `baseline` writes it.
    Case,
    Figure,
    /// It is about something else.
    Ignored,
    Unknown,
    /// The table is refused for this cause, and this role would settle it.
    Ambiguous(&'static str, &'static str),
}

impl Role {
    pub fn is_count(&self) -> bool {
        matches!(self, Self::Nodes | Self::GpusPerNode | Self::Gpus | Self::TotalGpus)
    }

    /// Whether its cells say which case a row is.
    pub fn is_key(&self) -> bool {
        self.is_count()
            || matches!(
                self,
                Self::Op | Self::Shape { .. } | Self::Hosts | Self::Size(_) | Self::Label
            )
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub heading: String,
    pub tokens: Tokens,
    pub role: Role,
    /// What holds for all of its figures.
    pub facts: Facts,
    /// What holds for a figure of which neither its heading nor its row says so.
    pub fallback: Facts,
    /// Whether the user gave its role.
    pub is_stated: bool,
}

impl Column {
    pub fn new(heading: &str) -> Self {
        let tokens = Tokens::of(heading);
        let mut facts = Facts::of(&tokens, heading);
        let role = role(heading, &tokens, &facts);
        if facts.unit.is_nothing() && tokens.size_unit().is_some() && !heading.contains("GB") {
            facts.unit = Said::Unclear("its heading has a unit of size, not of bandwidth".into());
        }
        Self {
            heading: heading.into(),
            tokens,
            role,
            facts,
            fallback: Facts::default(),
            is_stated: false,
        }
    }

    pub fn is_figure(&self) -> bool {
        self.role == Role::Figure
    }

    pub fn is_target(&self) -> bool {
        self.is_figure() && self.facts.is_target == Said::Is(true)
    }

    /// Whether its heading has words that may change what it means.
    pub fn is_ambiguous(&self) -> bool {
        !self.is_stated && (self.tokens.unknown() > 0 || self.tokens.has(Word::Hardware))
    }
}

fn role(heading: &str, tokens: &Tokens, facts: &Facts) -> Role {
    let heading = normal(heading);
    if heading.eq_ignore_ascii_case("railcast case") {
        return Role::Case;
    }
    if pattern!(r"^[NR]CCL_[A-Z0-9_]+$").is_match(&heading) && !tokens.has(Word::Other) {
        return Role::Setting(heading);
    }
    if tokens.unknown() > MAX_UNKNOWN_WORDS {
        return Role::Unknown;
    }
    if tokens.has(Word::Note) {
        return Role::Note;
    }
    if is_about_something_else(&heading, tokens) {
        return Role::Ignored;
    }
    // `Target nodes` counts nodes, but `Target, 2 nodes` and `Target per node` are figures.
    let says_kind = tokens.has_any(&[Word::Target, Word::Measured, Word::Reference, Word::Result]);
    let is_per = tokens.has(Word::Per) || tokens.0.contains(&Token::Slash);
    let is_per_node = tokens.has_any(&[Word::Gpus, Word::Ranks]) && tokens.has(Word::Nodes);
    let has_case = facts.has_shape() || !facts.size.is_nothing();
    let is_figure = tokens.says_bandwidth()
        || (tokens.has_op() && (says_kind || has_case || !tokens.has(Word::Size)))
        || (says_kind && (has_case || (is_per && !is_per_node)));
    if !is_figure {
        // `单机卡数` is the GPUs of a single node.
        if is_per_node && facts.nodes == Said::Is(1) && facts.gpus.is_nothing() {
            return Role::GpusPerNode;
        }
        if !has_case && let Some(role) = key_role(tokens, &heading, says_kind) {
            return role;
        }
    }
    if is_figure || says_kind || has_case || tokens.has(Word::Min) {
        return figure_role(tokens);
    }
    condition_role(tokens, facts)
}

fn is_about_something_else(heading: &str, tokens: &Tokens) -> bool {
    // In `Target at 90% (GB/s)` the figures are still bandwidths.
    let is_share = tokens.0.iter().enumerate().any(|(at, token)| {
        let has_number = matches!(tokens.0.get(at.wrapping_sub(1)), Some(Token::Number(_)));
        *token == Token::Percent && !(has_number && tokens.has_unit())
    });
    let names_collective = tokens.has_op() || tokens.has_any(&[Word::Busbw, Word::Algbw]);
    // `Target speed` is a collective's, where `Target link speed` is not.
    let hardware = tokens.0.iter().filter(|token| **token == Token::Word(Word::Hardware)).count();
    let is_general = pattern!("(?i)speed|rate|network|fabric|网络|速率").is_match(heading);
    let is_target = tokens.has(Word::Target);
    let is_own = names_collective || (is_target && is_general && hardware == 1);
    is_share
        || tokens.has_any(&[Word::Comparison, Word::Time, Word::Other])
        || (tokens.has(Word::Verdict) && !is_target)
        || (hardware > 0 && !is_own)
}

fn key_role(tokens: &Tokens, heading: &str, says_kind: bool) -> Option<Role> {
    let place = |words: &[Word]| {
        (0..tokens.0.len()).find(|&at| tokens.word(at).is_some_and(|word| words.contains(&word)))
    };
    let nodes = place(&[Word::Nodes]);
    let gpus = place(&[Word::Gpus, Word::Ranks]);
    let is_per = tokens.has(Word::Per) || tokens.has_pair(&Token::Slash, Word::Nodes);
    if tokens.has(Word::Size) || (tokens.size_unit().is_some() && !says_kind) {
        return Some(size_role(tokens, heading, nodes.or(gpus).is_some(), is_per));
    }
    if tokens.has(Word::Hosts) {
        return Some(Role::Hosts);
    }
    if tokens.has(Word::GpusPerNode) {
        return Some(Role::GpusPerNode);
    }
    let role = match (nodes, gpus) {
        (Some(_), Some(_)) if is_per && !tokens.has(Word::Times) => Role::GpusPerNode,
        (Some(nodes), Some(gpus)) => Role::Shape { gpus_first: gpus < nodes },
        (Some(_), None) | (None, Some(_)) if is_per && tokens.unknown() > 0 => {
            Role::Ambiguous("may count the GPUs of each node", "gpus-per-node")
        }
        (Some(_), None) | (None, Some(_)) if is_per => Role::Ignored,
        (Some(_), None) => Role::Nodes,
        (None, Some(_)) if tokens.has_any(&[Word::Total, Word::Ranks]) => Role::TotalGpus,
        (None, Some(_)) => Role::Gpus,
        (None, None) if tokens.has(Word::Operation) => Role::Op,
        (None, None) if tokens.has(Word::Layout) => Role::Shape { gpus_first: false },
        (None, None) => return None,
    };
    Some(role)
}

fn size_role(tokens: &Tokens, heading: &str, names_gpus: bool, is_per: bool) -> Role {
    if tokens.has(Word::Min) {
        Role::Ignored
    } else if names_gpus && is_per {
        Role::Ambiguous("gives a part of each message, but nccl-tests' size is the whole", "size")
    } else if names_gpus && tokens.size_unit().is_none() {
        // `Size (GPUs)`.
        Role::Ambiguous("may be the size of a job or of a message", "gpus")
    } else if names_gpus {
        Role::Ignored
    } else if pattern!(r"\(B\)|\[B\]").is_match(heading) {
        Role::Size(Some(1))
    } else if let Some(parts) = pattern!(r"[(\[]([KMG])[)\]]").captures(heading) {
        Role::Size(units::size(&parts[1]).map(|(bytes, _)| bytes))
    } else {
        Role::Size(tokens.size_unit())
    }
}

fn figure_role(tokens: &Tokens) -> Role {
    let mut is_sum = tokens.has_any(&[Word::Aggregate, Word::Total]);
    for per in [Token::Word(Word::Per), Token::Slash] {
        is_sum |= tokens.has_pair(&per, Word::Nodes) || tokens.has_pair(&per, Word::Hardware);
    }
    is_sum |= tokens.has_pair(&Token::Word(Word::Nodes), Word::Per);
    let is_target = tokens.has(Word::Target);
    if is_target && tokens.has(Word::Measured) {
        // `Measured / Target` is a ratio, or two figures in a cell.
        Role::Ignored
    } else if is_target && is_sum {
        Role::Ambiguous("is a sum over links or directions, which busbw is not", "target busbw")
    } else if is_sum || (tokens.has(Word::Min) && tokens.has(Word::Measured)) {
        Role::Ignored
    } else {
        Role::Figure
    }
}

/// For a heading that names neither a figure nor a count.
fn condition_role(tokens: &Tokens, facts: &Facts) -> Role {
    let is_switched = tokens.has_any(&[Word::On, Word::Off]);
    if tokens.has(Word::Sharp) && !is_switched {
        Role::Sharp
    } else if tokens.0 == [Token::Word(Word::Nvls)] {
        Role::Setting("NCCL_NVLS_ENABLE".into())
    } else if tokens.has_any(&[Word::Label, Word::Algorithm, Word::Alg]) {
        Role::Label
    } else if !facts.is_empty() && tokens.unknown() == 0 {
        // `Ring`, `SHARP off` or `Peak`, above figures.
        Role::Figure
    } else {
        Role::Unknown
    }
}
