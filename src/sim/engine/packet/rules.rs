//! What both ends of every queue pair have agreed on.

use crate::base::units::{Bytes, Picos};
use crate::model::scenario::{AcrossPlanes, FabricSpec, PathChoice, Recovery, Routing, Rule};

pub struct Rules {
    pub recovery: Recovery,
    pub congestion: Option<Rule>,
    pub mtu: Bytes,
    /// How many real packets one stands for.
    pub train: u32,
    pub header: Bytes,
    pub write_header: Bytes,
    pub ack_every: Bytes,
    /// In packets.
    pub send_window: usize,
    /// How many packets a receiver places ahead of a missing one.
    pub reorder_limit: u32,
    /// Whether a packet that comes early shows that those before it are lost.
    pub is_in_order: bool,
    /// How entropy values are picked, and how many there are, if they vary.
    pub spraying: Option<(PathChoice, usize)>,
    /// How many rates a sender keeps.
    pub rates: usize,
    pub cnp_gap: Option<Picos>,
    pub has_grants: bool,
    pub has_telemetry: bool,
}

impl Rules {
    pub fn of(spec: &FabricSpec) -> Self {
        let transport = &spec.transport;
        let congestion = transport.rule();
        let is_paced = matches!(congestion, Some(Rule::Dcqcn(_) | Rule::Rtt(_)));
        let has_rate_for_each_plane = is_paced && transport.across_planes == AcrossPlanes::Adaptive;
        Self {
            recovery: transport.recovery,
            congestion,
            mtu: spec.mtu,
            train: spec.train,
            header: transport.header,
            write_header: transport.write_header,
            ack_every: transport.ack_every,
            send_window: spec.send_window().map_or(usize::MAX, |packets| packets as usize),
            reorder_limit: match transport.recovery {
                Recovery::GoBackN if spec.reorders() => transport.reorder_limit as u32,
                Recovery::GoBackN => 0,
                _ => u32::MAX,
            },
            is_in_order: !spec.reorders(),
            spraying: (spec.routing == Routing::Spray)
                .then_some((transport.path_choice, transport.paths)),
            rates: if has_rate_for_each_plane { spec.planes } else { 1 },
            cnp_gap: transport.congestion.as_ref().and_then(|congestion| congestion.cnp_gap),
            has_grants: matches!(congestion, Some(Rule::Rccc(_))),
            has_telemetry: matches!(congestion, Some(Rule::Hpcc(_))),
        }
    }
}
