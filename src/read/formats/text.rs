//! What terminals, launchers and tickets do to a line, and picking values out of one.

use std::borrow::Cow;
use std::str::FromStr;

use crate::read::found::Bus;

/// A regular expression that is compiled once.
macro_rules! pattern {
    ($text:literal) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).expect("it is a pattern"));
        &*PATTERN
    }};
}
pub(in crate::read) use pattern;

/// UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Without colour codes, mpirun's tags or odd spaces, wherever they are.
pub fn plain(line: &str) -> Cow<'_, str> {
    if line.is_ascii() && !line.contains('\x1b') && !line.contains("<std") {
        return line.into();
    }
    let noise = pattern!(r"\x1b\[[0-9;?]*[A-Za-z]|\[[\w@.-]+,[0-9]+\]<std(?:out|err)>:|\x{feff}");
    noise.replace_all(line, "").replace(['\u{a0}', '\u{202f}', '\u{3000}'], " ").into()
}

/// Without the quote marks, time stamps, and labels of ranks, hosts, pods and containers before it.
pub fn unlabelled(line: &str) -> &str {
    let label = pattern!(
        r"(?x) ^(?:\ *(?: >+\ ? | \[?[0-9]{4}-[0-9]{2}-[0-9]{2}[T\ ][0-9:.,]{8,}[Z0-9:+-]*\]?(?:\ |$)
        | (?:stdout|stderr)\ [FP](?:\ |$) | [0-9]+:(?:\ |$) | [a-z][a-z0-9.-]*[0-9]:(?:\ |$)
        | \[(?:pod/[\w./-]+|[a-z][\w.]*-[\w.-]+)\](?:\ |$) | [a-z][\w.-]*[-_][0-9]+\ +\|(?:\ |$) ))+"
    );
    &line[label.find(line).map_or(0, |label| label.end())..]
}

/// The file that `grep` names before a line, and the line itself.
pub fn grepped(line: &str) -> Option<(&str, &str)> {
    // Most lines of a large log are ruled out by their first word.
    let first_word = &line[..memchr::memchr(b' ', line.as_bytes()).unwrap_or(line.len())];
    first_word.contains('.').then_some(())?;
    let label = pattern!(
        r"^([\w./~+@=,-]+?\.(?:log|out|txt|err|stdout|output|o[0-9]+)(?:\.[0-9]+)?(?:\.gz)?)(?::(?:[0-9]+:)?|-(?:[0-9]+-)?(?:#| |$))"
    );
    let parts = label.captures(line)?;
    let end = parts.get_match().as_str().trim_end_matches(['#', ' ']).len();
    Some((parts.get(1)?.as_str(), &line[end..]))
}

/// Without the number that `grep -n` puts before a line of nccl-tests.
pub fn unnumbered(line: &str) -> &str {
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit());
    match rest.strip_prefix([':', '-']).filter(|_| rest.len() < line.len()) {
        Some(text) if text.starts_with('#') => text,
        _ => line,
    }
}

/// The two sides of `key : value`.
pub fn pair(line: &str) -> Option<(&str, &str)> {
    line.split_once(':').map(|(key, value)| (key.trim(), value.trim()))
}

/// The number that a text starts with.
pub fn number<T: FromStr>(text: &str) -> Option<T> {
    let text = text.trim_start();
    text[..text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len())]
        .trim_end_matches('.')
        .parse()
        .ok()
}

pub fn number_after<T: FromStr>(text: &str, key: &str) -> Option<T> {
    number(text.split_once(key)?.1)
}

/// Reads `0000:1b:00.0`, `1B:00.0`, `0000:1b:00` or `0x1b`.
pub fn bus(text: &str) -> Option<Bus> {
    let (device, _) = text.split_once('.').unwrap_or((text, ""));
    let parts: Vec<u32> = device
        .trim_start_matches("0x")
        .split(':')
        .map(|part| u32::from_str_radix(part, 16).ok())
        .collect::<Option<_>>()?;
    match parts[..] {
        [number] => Some(Bus { domain: 0, number, device: 0 }),
        [number, device] => Some(Bus { domain: 0, number, device }),
        [domain, number, device] => Some(Bus { domain, number, device }),
        _ => None,
    }
}

pub fn guid(text: &str) -> Option<u64> {
    u64::from_str_radix(&text.trim_start_matches("0x").replace(':', ""), 16).ok()
}

/// The generation of PCIe that signals at so many GT/s.
pub fn generation(speed: &str) -> Option<u8> {
    let speed: f64 = number(speed)?;
    (1..)
        .zip([2.5, 5.0, 8.0, 16.0, 32.0, 64.0])
        .find(|&(_, known)| known == speed)
        .map(|(generation, _)| generation)
}
