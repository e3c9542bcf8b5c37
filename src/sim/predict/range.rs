//! The range of a prediction, from the errors that the fit made on runs like it.

use super::caveats::joined_by;
use crate::base::units::Bytes;
use crate::model::catalog::Interconnect;
use crate::model::profile::{Band, BandKind, LinkClass, OpClass, Profile, SizeClass};
use crate::model::scenario::{Case, LinkKind};

/// The sizes at which the small, the middle and the large band hold exactly, on up to eight GPUs.
const ANCHORS: [Bytes; 3] = [Bytes::kib(64), Bytes::mib(4), Bytes::mib(512)];
/// A job is wholly unfamiliar when it is this many times the largest that was measured.
const UNFAMILIAR_SCALE: f64 = 8.0;

/// The kinds of band that a call lies between, each with its weight. The weights add up to 1.
pub fn kinds_of(case: &Case, size: Bytes) -> [(BandKind, f64); 3] {
    let is_alone = case.nodes <= case.setup.node.nvlink_domain_nodes;
    let link = match case.setup.rails.link_kind() {
        _ if is_alone && case.setup.node.interconnect == Interconnect::NvSwitch => {
            LinkClass::NvSwitch
        }
        _ if is_alone => LinkClass::Direct,
        _ if !case.setup.rails.link.rdma => LinkClass::Tcp,
        LinkKind::InfiniBand => LinkClass::InfiniBand,
        _ => LinkClass::Ethernet,
    };
    let op = if case.op.is_point_to_point() { OpClass::Messages } else { OpClass::Collective };
    // More GPUs need a larger call before bandwidth decides its time.
    let stretch = (case.group_size() as f64 / 8.0).max(1.0).sqrt();
    let [small, middle, large] = ANCHORS.map(Bytes::as_f64);
    let progress = |from: f64, to: f64| (size.as_f64() / from).log(to / from).clamp(0.0, 1.0);
    let past_small = progress(small, middle * stretch);
    let past_middle = progress(middle * stretch, large * stretch);
    [
        (SizeClass::Small, 1.0 - past_small),
        (SizeClass::Middle, past_small - past_middle),
        (SizeClass::Large, past_middle),
    ]
    .map(|(size, weight)| (BandKind { link, op, size }, weight))
}

/// The kind of band that weighs most.
pub fn kind_of(case: &Case, size: Bytes) -> BandKind {
    let kinds = kinds_of(case, size).into_iter();
    kinds.max_by(|a, b| a.1.total_cmp(&b.1)).expect("there are three").0
}

/// Of a case's generation of GPU, its link and its scale: how many the profile has not seen.
pub fn unfamiliarity(profile: &Profile, case: &Case) -> f64 {
    let own_links = joined_by(case);
    let own_network = own_links.split('+').skip(1).find(|link| *link != "domain");
    let mut knows_family = false;
    let mut most_nodes = 0;
    for (key, &nodes) in profile.validated_nodes.iter().chain(&profile.calibrated_nodes) {
        let mut words = key.split(' ');
        knows_family |= words.next() == Some(&case.setup.node.gpu.family);
        let mut links = words.next().unwrap_or_default().split('+');
        if links.any(|link| Some(link) == own_network.or(own_links.split('+').next())) {
            most_nodes = most_nodes.max(nodes);
        }
    }
    let of_link_or_scale = match most_nodes {
        0 => 1.0,
        most => (case.nodes as f64 / most as f64).log(UNFAMILIAR_SCALE).clamp(0.0, 1.0),
    };
    f64::from(!knows_family) + of_link_or_scale
}

/// The ends of a call's range, over its prediction.
pub fn band_of(profile: &Profile, case: &Case, size: Bytes) -> Band {
    let kinds = kinds_of(case, size);
    let widening = unfamiliarity(profile, case).sqrt();
    // Independent errors add as squares, in logarithms.
    [(0, -1.0), (1, 1.0)].map(|(end, sign): (usize, f64)| {
        let usual: f64 =
            kinds.iter().map(|&(kind, weight)| weight * profile.band(kind)[end].ln()).sum();
        (sign * usual.hypot(widening * profile.unfamiliar_band()[end].ln())).exp()
    })
}
