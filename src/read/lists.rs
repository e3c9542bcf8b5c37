//! Grouping, counting and ordering lists.

use std::collections::BTreeMap;

/// Each distinct text with how often it comes, in the order in which they first do.
pub fn tally(texts: impl IntoIterator<Item = String>) -> String {
    let counted = grouped(texts.into_iter().map(|text| (text, ())));
    counted
        .iter()
        .map(|(text, all)| format!("{} x {text}", all.len()))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Values by their keys, in the order in which the keys first come.
pub fn grouped<K: Ord + Clone, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut places = BTreeMap::new();
    let mut groups = Vec::new();
    for (key, value) in pairs {
        let place = *places.entry(key.clone()).or_insert(groups.len());
        if place == groups.len() {
            groups.push((key, Vec::new()));
        }
        groups[place].1.push(value);
    }
    groups
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

/// Orders `mlx5_2` before `mlx5_10`.
pub fn natural(name: &str) -> Vec<(usize, String)> {
    let pieces = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    pieces
        .map(|piece| {
            (
                if piece[0].is_ascii_digit() { piece.len() } else { 0 },
                String::from_utf8_lossy(piece).into(),
            )
        })
        .collect()
}

/// The value that comes most often; of equals, the greatest.
pub fn usual<T: Ord + Clone>(values: impl IntoIterator<Item = T>) -> Option<T> {
    grouped(values.into_iter().map(|value| (value, ())))
        .into_iter()
        .map(|(value, all)| (all.len(), value))
        .max()
        .map(|(_, value)| value)
}
