//! Who passes which blocks to whom at each step, among the members of one plain_ranks.
//!
//! Each pattern is written for the way in, which reduces. Run backwards, with every send turned round,
//! it copies out again: reduce_scatter becomes all_gather.

use crate::sim::schedule::OnArrival;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Ring,
    /// All pairs in one step.
    Mesh,
    /// Peers at distances 1, 2, 4..., for any number of members. NCCL's PAT has the same steps.
    Nhr,
    /// Members past a power of two first hand all they have to another. With `whole`, that is their
    /// neighbour and they get no block of their own, which suits only all_reduce.
    Halving {
        whole: bool,
    },
    /// All that a member has, at every step. It needs no way back.
    Butterfly,
    /// Each member's block to member 0.
    Root,
    /// From the first `workers` members, block j to member `first + j`.
    Servers {
        workers: usize,
        first: usize,
        count: usize,
    },
}

/// `count` blocks, `stride` apart, counted round the pattern's width.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub first: usize,
    pub count: usize,
    pub stride: usize,
}

impl Span {
    fn one(block: usize) -> Self {
        Self { first: block, count: 1, stride: 1 }
    }

    /// The blocks below `width` that leave the same remainder as `block`.
    fn like(block: usize, stride: usize, width: usize) -> Self {
        Self { first: block % stride, count: (width - block % stride).div_ceil(stride), stride }
    }

    pub fn blocks(self, width: usize) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |index| (self.first + index * self.stride) % width)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub peer: usize,
    pub sends: bool,
    pub span: Span,
    pub on_arrival: OnArrival,
    /// How many blocks the receiver reduces at once, and how many of those are arriving.
    pub sum_of: [usize; 2],
}

fn send(peer: usize, span: Span) -> Move {
    Move { peer, sends: true, span, on_arrival: OnArrival::Reduce, sum_of: [2, 1] }
}

fn receive(peer: usize, span: Span) -> Move {
    Move { sends: false, ..send(peer, span) }
}

fn copied(step: Move) -> Move {
    Move { on_arrival: OnArrival::Replace, ..step }
}

/// How members are cut down to a power of two.
struct Remainder {
    kept: usize,
    extra: usize,
    neighbours: bool,
}

impl Remainder {
    fn new(members: usize, neighbours: bool) -> Self {
        let kept = 1 << members.ilog2();
        Self { kept, extra: members - kept, neighbours }
    }

    fn member(&self, place: usize) -> usize {
        if self.neighbours { place + place.min(self.extra) } else { place }
    }

    /// A member's place among those that are kept, if it is one; and the one it folds with, if any.
    fn role(&self, me: usize) -> (Option<usize>, Option<usize>) {
        match self.neighbours {
            true if me < 2 * self.extra => (me.is_multiple_of(2).then_some(me / 2), Some(me ^ 1)),
            true => (Some(me - self.extra), None),
            false => (
                (me < self.kept).then_some(me),
                (me % self.kept < self.extra).then_some(me ^ self.kept),
            ),
        }
    }
}

impl Pattern {
    /// How many blocks it cuts the data into.
    pub fn width(self, members: usize) -> usize {
        match self {
            Self::Halving { whole: true } => 1 << members.ilog2(),
            Self::Butterfly => 1,
            Self::Servers { count, .. } => count,
            _ => members,
        }
    }

    pub fn steps(self, members: usize) -> usize {
        let halvings = members.ilog2() as usize;
        let extra_steps = usize::from(!members.is_power_of_two());
        match self {
            Self::Ring => members - 1,
            Self::Mesh | Self::Root | Self::Servers { .. } => 1,
            Self::Nhr | Self::Halving { whole: true } => halvings + extra_steps,
            Self::Halving { whole: false } | Self::Butterfly => halvings + 2 * extra_steps,
        }
    }

    /// What one member sends and receives at a step.
    pub fn moves(self, members: usize, me: usize, step: usize) -> Vec<Move> {
        let back = |places: usize| (me + members - places % members) % members;
        let others = |count: usize| (0..count).filter(move |&peer| peer != me);
        match self {
            Self::Ring => vec![
                send((me + 1) % members, Span::one(back(step + 1))),
                receive(back(1), Span::one(back(step + 2))),
            ],
            Self::Mesh => {
                let both = others(members)
                    .flat_map(|peer| [send(peer, Span::one(peer)), receive(peer, Span::one(me))]);
                both.map(|step| Move { sum_of: [members, members - 1], ..step }).collect()
            }
            Self::Nhr => {
                let distance = 1 << step;
                let count = (members - 1 + distance) / (2 * distance);
                let stride = members - 2 * distance % members;
                let ending_at = |first: usize| Span { first, count, stride };
                vec![
                    send(back(distance), ending_at(back(distance))),
                    receive((me + distance) % members, ending_at(me)),
                ]
            }
            Self::Halving { whole } => {
                self.with_remainder(Remainder::new(members, whole), me, step)
            }
            Self::Butterfly => self.with_remainder(Remainder::new(members, true), me, step),
            Self::Root if me == 0 => {
                others(members).map(|peer| copied(receive(peer, Span::one(peer)))).collect()
            }
            Self::Root => vec![copied(send(0, Span::one(me)))],
            Self::Servers { workers, first, count } => {
                let pushes = (0..count)
                    .filter(|&server| me < workers && first + server != me)
                    .map(|server| send(first + server, Span::one(server)));
                let serves = (first..first + count).contains(&me);
                let taken = others(if serves { workers } else { 0 })
                    .map(|worker| receive(worker, Span::one(me - first)));
                pushes
                    .chain(taken)
                    .map(|step| Move {
                        sum_of: [workers, workers - usize::from(first < workers)],
                        ..step
                    })
                    .collect()
            }
        }
    }

    fn with_remainder(self, remainder: Remainder, me: usize, step: usize) -> Vec<Move> {
        let width = self.width(remainder.kept + remainder.extra);
        let (place, mate) = remainder.role(me);
        let all = Span::like(0, 1, width);
        let bit = match step.checked_sub(remainder.extra.min(1)) {
            None => {
                return Vec::from_iter(mate.map(|mate| {
                    if place.is_some() { receive(mate, all) } else { send(mate, all) }
                }));
            }
            Some(halvings) => 1 << halvings,
        };
        match (place, mate) {
            (Some(place), _) if bit < remainder.kept => {
                let half = |place: usize| {
                    if self == Self::Butterfly { all } else { Span::like(place, 2 * bit, width) }
                };
                let peer = remainder.member(place ^ bit);
                vec![send(peer, half(place ^ bit)), receive(peer, half(place))]
            }
            (Some(_), Some(mate)) if bit == remainder.kept => {
                vec![copied(send(mate, Span::one(mate % width)))]
            }
            (None, Some(mate)) if bit == remainder.kept => {
                vec![copied(receive(mate, Span::one(me % width)))]
            }
            _ => Vec::new(),
        }
    }
}
