//! Lists of hosts as Slurm writes them: `n[01-04,9],login`.

use crate::base::error::{Error, Result, excerpt};

const LONGEST_NAME: usize = 255;

/// Refuses a list of more than `most`.
pub fn expand_hosts(list: &str, most: usize) -> Result<Vec<String>> {
    let refusal = || {
        Error::bad_input(format!(
            "`{}` is not a list of hosts such as n[01-04,9], or is past the limit of {most}",
            excerpt(list)
        ))
    };
    let mut hosts = Vec::new();
    let mut in_brackets = false;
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
        let width = first.len();
        let first = first.parse::<u32>().ok()?;
        let last = last.parse::<u32>().ok()?;
        (width <= 16 && numbers.len() + (last.checked_sub(first)? as usize) < most).then_some(())?;
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

/// What two names of one host share: tools differ in letter case, and in whether they print the domain.
pub fn short_host(name: &str) -> String {
    let is_address = name.chars().all(|c| c.is_ascii_digit() || c == '.');
    let short = if is_address { name } else { name.split('.').next().unwrap_or(name) };
    short.to_lowercase()
}

/// Hosts in Slurm's short form, such as `n[01-04,07],login`.
pub fn compress_hosts(hosts: &[String]) -> String {
    // By the text before the number, and by the number's width: the numbers in rising order.
    let mut families: Vec<((&str, usize), Vec<u64>)> = Vec::new();
    for host in hosts {
        let stem = host.trim_end_matches(|c: char| c.is_ascii_digit());
        let (family, number) = match host[stem.len()..].parse::<u64>() {
            Ok(number) => ((stem, host.len() - stem.len()), Some(number)),
            Err(_) => ((host.as_str(), 0), None),
        };
        match families.iter_mut().rev().take(64).find(|known| known.0 == family) {
            Some((_, numbers)) => numbers.extend(number),
            None => families.push((family, Vec::from_iter(number))),
        }
    }
    let written = |((stem, width), mut numbers): ((&str, usize), Vec<u64>)| {
        numbers.sort_unstable();
        let range = |run: &[u64]| match run {
            [first, .., last] => format!("{first:0width$}-{last:0width$}"),
            _ => format!("{:0width$}", run[0]),
        };
        let ranges: Vec<String> = numbers.chunk_by(|a, b| b - a <= 1).map(range).collect();
        if numbers.len() > 1 {
            format!("{stem}[{}]", ranges.join(","))
        } else {
            format!("{stem}{}", ranges.concat())
        }
    };
    families.into_iter().map(written).collect::<Vec<_>>().join(",")
}

/// A run's hosts and files in a few words; empty if it has neither.
pub fn whereabouts(hosts: &[String], files: &[String]) -> String {
    const MAX_SPELT_OUT: usize = 4;
    const MAX_FILES: usize = 3;
    let hosts = if hosts.len() <= MAX_SPELT_OUT { hosts.join(", ") } else { compress_hosts(hosts) };
    let mut named = files[..files.len().min(MAX_FILES)]
        .iter()
        .map(|file| excerpt(file))
        .collect::<Vec<_>>()
        .join(", ");
    if files.len() > MAX_FILES {
        named += &format!(" and {} more", files.len() - MAX_FILES);
    }
    let parts = [excerpt(&hosts), named];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
}
