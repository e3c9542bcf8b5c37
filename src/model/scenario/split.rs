//! `NCCL_TESTS_SPLIT`: groups of a case's ranks that each make the call, all at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::library::LibrarySpec;
use crate::base::error::{Error, Result, excerpt};

pub const VARIABLES: [&str; 2] = ["NCCL_TESTS_SPLIT_MASK", "NCCL_TESTS_SPLIT"];
const MAX_GROUPS: usize = 1 << 15;

type SplitOperator = fn(usize, usize) -> Option<usize>;
const OPERATORS: [([&str; 2], SplitOperator); 4] = [
    (["and", "&"], |rank, value| Some(rank & value)),
    (["or", "|"], |rank, value| Some(rank | value)),
    (["mod", "%"], usize::checked_rem),
    (["div", "/"], usize::checked_div),
];

#[derive(Clone, Debug)]
pub struct RankSplit {
    /// Each rank's group, and its rank within that.
    pub of_rank: Arc<[(u32, u32)]>,
    pub groups: usize,
}

impl RankSplit {
    /// Copies of a group of `nodes` x `gpus`: `side_by_side` on each set of nodes, and `sets` of those.
    pub(super) fn of_copies(
        [nodes, gpus]: [usize; 2],
        side_by_side: usize,
        sets: usize,
    ) -> Result<Self> {
        let groups = side_by_side * sets;
        if groups > MAX_GROUPS {
            return Err(Error::bad_input(format!(
                "{groups} copies are past the limit of {MAX_GROUPS}"
            )));
        }
        let place = |rank: usize| {
            let node = rank / (gpus * side_by_side);
            let gpu = rank % (gpus * side_by_side);
            (
                (node / nodes * side_by_side + gpu / gpus) as u32,
                (node % nodes * gpus + gpu % gpus) as u32,
            )
        };
        Ok(Self { of_rank: (0..nodes * gpus * groups).map(place).collect(), groups })
    }

    /// Each rank is taken to be a process of its own.
    pub(super) fn read(library: &LibrarySpec, ranks: usize) -> Result<Option<Self>> {
        let set = |name: &'static str| {
            Some((name, library.env.get(name).filter(|setting| !setting.value.is_empty())?))
        };
        let Some((name, setting)) = VARIABLES.into_iter().find_map(set) else { return Ok(None) };
        let refusal = |why: String| {
            Error::bad_input(format!("`{name}={}` {why}", excerpt(&setting.value)))
                .at(&setting.origin)
        };
        let (operator, value) = parse(name, &setting.value.to_lowercase()).ok_or_else(|| {
            refusal(
                if name == VARIABLES[0] {
                    "is not a mask such as \"0x7\""
                } else {
                    "is not like \"MOD 8\", \"DIV 8\" or \"AND 0x7\""
                }
                .into(),
            )
        })?;
        let mut counts: BTreeMap<Option<usize>, (u32, u32)> = BTreeMap::new();
        let join = |rank: usize| {
            let next = counts.len() as u32;
            let (group, members) = counts.entry(operator(rank, value)).or_insert((next, 0));
            *members += 1;
            (*group, *members - 1)
        };
        let of_rank = (0..ranks).map(join).collect();
        let groups = counts.len();
        if counts.values().any(|&(_, members)| members as usize * groups != ranks) {
            return Err(refusal(format!(
                "cuts {ranks} ranks into groups of different sizes, which have no one busbw"
            )));
        } else if groups > MAX_GROUPS {
            return Err(refusal(format!("makes {groups} groups, past the limit of {MAX_GROUPS}")));
        }
        Ok(Some(Self { of_rank, groups }))
    }
}

fn parse(name: &str, text: &str) -> Option<(SplitOperator, usize)> {
    if name == VARIABLES[0] {
        return Some((
            OPERATORS[0].1,
            usize::from_str_radix(text.trim_start_matches("0x"), 16).ok()?,
        ));
    }
    let (operator, rest) = OPERATORS.iter().find_map(|(names, operator)| {
        Some((*operator, names.iter().find_map(|name| text.strip_prefix(name))?.trim()))
    })?;
    let (digits, radix) = [("0x", 16), ("0b", 2), ("", 10)]
        .iter()
        .find_map(|&(prefix, radix)| Some((rest.strip_prefix(prefix)?, radix)))?;
    let value = usize::from_str_radix(digits, radix).ok()?;
    operator(0, value).map(|_| (operator, value))
}
