//! Lists of hosts as Slurm writes them: `n[01-04,9],login`.

use crate::error::{Error, Result, excerpt};

const LONGEST_NAME: usize = 255;

/// Refuses a list of more than `most`.
pub fn expand_hosts(list: &str, most: usize) -> Result<Vec<String>> {
    let refusal = || {
        Error::bad_input(format!(
            "`{}` is not a list of hosts such as n[01-04,9], or is past the limit of {most}",
            excerpt(list)
        ))
    };
    let (mut hosts, mut in_brackets) = (Vec::new(), false);
    let ends_a_name = |c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    };
    for mut rest in list.split(ends_a_name).map(str::trim).filter(|name| !name.is_empty()) {
        let mut names = vec![String::new()];
        while let Some((before, after)) = rest.split_once('[') {
            let (ranges, tail) = after.split_once(']').ok_or_else(refusal)?;
            let numbers = numbers(ranges, most / names.len())
                .filter(|_| names[0].len() + before.len() < LONGEST_NAME)
                .ok_or_else(refusal)?;
            names = names
                .iter()
                .flat_map(|name| {
                    numbers.iter().map(move |number| format!("{name}{before}{number}"))
                })
                .collect();
            rest = tail;
        }
        if hosts.len() + names.len() > most || rest.len() > LONGEST_NAME {
            return Err(refusal());
        }
        hosts.extend(names.into_iter().map(|name| name + rest));
    }
    Ok(hosts)
}

/// Each keeps the width of its range's first.
fn numbers(ranges: &str, most: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, first, last) =
            (first.len(), first.parse::<u32>().ok()?, last.parse::<u32>().ok()?);
        (width <= 16 && numbers.len() + (last.checked_sub(first)? as usize) < most).then_some(())?;
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}
