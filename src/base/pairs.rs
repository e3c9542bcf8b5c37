//! A round-robin tournament, by which hosts are paired.

/// Rounds in which every pair meets once, and nobody is in two pairs.
pub fn pair_rounds(count: usize) -> impl Iterator<Item = Vec<[usize; 2]>> {
    // One place stays put and the others turn. With an odd count that place is empty.
    let turning = count.next_multiple_of(2) - 1;
    (0..turning).map(move |round| {
        let facing = (1..=turning / 2)
            .map(|step| [(round + step) % turning, (round + turning - step) % turning]);
        facing
            .chain((turning < count).then_some([round, turning]))
            .map(|[a, b]| [a.min(b), a.max(b)])
            .collect()
    })
}
