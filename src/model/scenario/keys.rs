//! Every key of the scenario format.

/// The keys of one table.
pub struct TableKeys {
    pub table: &'static str,
    pub known: &'static [&'static str],
}

pub const TOP: TableKeys = TableKeys {
    table: "",
    known: &[
        "format",
        "name",
        "source",
        "node",
        "rails",
        "nic",
        "node_group",
        "fabric",
        "library",
        "case",
        "fault",
        "variant",
    ],
};

pub const SOURCE: TableKeys = TableKeys {
    table: "source",
    known: &[
        "url",
        "note",
        "fabric",
        "health",
        "cause",
        "assumed",
        "imported",
        "read",
        "plausible",
        "unused_ports",
        "leaves",
        "racks",
    ],
};

pub const NODE: TableKeys = TableKeys {
    table: "node",
    known: &[
        "machine",
        "gpu",
        "gpus",
        "interconnect",
        "nvlinks",
        "nvlink_domain_nodes",
        "platform",
        "cpu",
        "pcie",
        "socket_rate",
        "tree",
        "links",
        "acs",
    ],
};

pub const RAILS: TableKeys = TableKeys {
    table: "rails",
    known: &["count", "rate", "link", "near_gpu", "gdr", "ports", "pcie"],
};

pub const BRANCH: TableKeys = TableKeys { table: "node.tree", known: &["holds", "pcie"] };

pub const NIC: TableKeys =
    TableKeys { table: "nic", known: &["name", "rate", "link", "near_gpu", "ports", "pcie"] };

pub const NODE_GROUP: TableKeys = TableKeys { table: "node_group", known: &["nodes", "set"] };

pub const FABRIC: TableKeys = TableKeys {
    table: "fabric",
    known: &[
        "nodes",
        "hosts",
        "design",
        "topology",
        "planes",
        "sites",
        "groups",
        "group_switches",
        "global_links",
        "cable",
        "tiers",
        "switch_ports",
        "oversubscription",
        "leaf_uplinks",
        "leaf_downlinks",
        "spine_oversubscription",
        "spine_uplinks",
        "spines",
        "uplink_rate",
        "links",
        "placement",
        "routing",
        "polarized",
        "mtu",
        "link_delay",
        "switch_delay",
        "sharp",
        "transport",
        "flow_control",
        "classes",
        "virtual_lanes",
        "ack_class",
        "ack_every",
        "header",
        "send_window",
        "first_timeout",
        "trimming",
        "queue_limit",
        "path_choice",
        "paths",
        "across_planes",
        "weighted_routing",
        "ugal_bias",
        "notice",
        "reroute",
        "bit_error_rate",
        "link_retry",
        "congestion_control",
        "switch",
        "nic",
        "buffer",
        "cell",
        "buffer_alpha",
        "xoff",
        "headroom",
        "lossless_priorities",
        "pause_reaction",
        "credit",
        "watchdog",
        "flowlet_gap",
        "xmit_wait_tick",
        "timeout",
        "retries",
        "reorder_limit",
        "loss",
        "nic_drain",
        "nic_buffer",
        "ecn_min",
        "ecn_max",
        "ecn_probability",
        "ecn_on",
        "ecn_last_hop",
        "cnp_gap",
        "dcqcn_gain",
        "dcqcn_alpha_period",
        "dcqcn_cut_gap",
        "dcqcn_first_rate",
        "dcqcn_rate_timer",
        "dcqcn_byte_counter",
        "dcqcn_recovery_steps",
        "dcqcn_additive",
        "dcqcn_hyper",
        "dcqcn_min_rate",
        "dcqcn_always_clamp",
        "dcqcn_least_kept",
        "rtt_threshold",
        "rtt_longest",
        "rtt_step",
        "largest_window",
        "rccc_grant",
        "rccc_share",
        "hpcc_utilization",
        "hpcc_stages",
        "hpcc_additive",
        "hpcc_telemetry",
        "swift_base_target",
        "swift_additive",
        "swift_beta",
        "swift_largest_cut",
        "swift_least_window",
        "sharp_streams",
        "sharp_trees",
        "sharp_payload",
        "sharp_quota",
        "sharp_threshold",
        "sharp_efficiency",
        "links_down",
        "spines_down",
    ],
};

pub const CABLE: TableKeys = TableKeys {
    table: "fabric.links",
    known: &["from", "to", "count", "rate", "delay", "distance", "buffer", "ecn_min", "ecn_max"],
};

pub const SITES: TableKeys = TableKeys {
    table: "fabric.sites",
    known: &["count", "links", "rate", "delay", "distance", "buffer", "ecn_min", "ecn_max"],
};

pub const CLASS: TableKeys = TableKeys { table: "fabric.classes", known: &["name", "weight"] };

pub const FAULT: TableKeys = TableKeys {
    table: "fault",
    known: &[
        "kind",
        "node",
        "rail",
        "rate",
        "at",
        "switch",
        "from",
        "to",
        "links",
        "gpu",
        "pcie",
        "slowdown",
        "delay",
        "until",
        "plane",
        "per_day",
        "bit_error_rate",
    ],
};

pub const VARIANT: TableKeys = TableKeys { table: "variant", known: &["name", "set"] };

pub const FLOW: TableKeys =
    TableKeys { table: "case.flows", known: &["from", "to", "size", "start"] };

pub const REPEAT: TableKeys = TableKeys { table: "case.repeats", known: &["log", "measured_us"] };

pub const ERROR: TableKeys =
    TableKeys { table: "case.error", known: &["host", "adapter", "text", "place", "local"] };

pub const HOST_GROUP: TableKeys = TableKeys { table: "source.leaves", known: &["name", "hosts"] };

pub const LIBRARY: TableKeys = TableKeys {
    table: "library",
    known: &[
        "name",
        "version",
        "net_plugin",
        "env",
        "tried",
        "host_costs",
        "startup",
        "jitter",
        "message",
        "merge_rate",
        "merge_cache",
        "merge_cache_rate",
        "merge_width",
        "split",
        "engine",
    ],
};

pub const CASE: TableKeys = TableKeys {
    table: "case",
    known: &[
        "op",
        "nodes",
        "hosts",
        "gpus_per_node",
        "use_gpus",
        "gpus_per_thread",
        "cuda_graphs",
        "buffers",
        "size",
        "sizes",
        "algorithm",
        "env",
        "set",
        "target_gbs",
        "measured_gbs",
        "measured_us",
        "statistic",
        "health",
        "note",
        "failed",
        "together",
        "background",
        "class",
        "round",
        "flows",
        "shift",
        "dtype",
        "redop",
        "matrix",
        "skew",
        "rows",
        "splits",
        "receive_splits",
        "servers",
        "calls",
        "copies",
        "shortcuts",
        "logs",
        "tables",
        "read",
        "plausible",
        "repeats",
        "caveats",
        "unusable",
        "error",
        "faults",
    ],
};

pub const TABLES: [&TableKeys; 6] = [&CASE, &NODE, &RAILS, &FABRIC, &LIBRARY, &SOURCE];
