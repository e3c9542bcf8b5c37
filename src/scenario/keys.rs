//! Every key of the scenario format.

/// The keys of one table.
pub struct Keys {
    pub table: &'static str,
    pub known: &'static [&'static str],
    /// Part of the format, but not modelled by this version.
    pub unsupported: &'static [&'static str],
}

pub const TOP: Keys = Keys {
    table: "",
    known: &["format", "name", "source", "node", "rails", "fabric", "library", "case"],
    unsupported: &["nic", "fault", "variant"],
};

pub const SOURCE: Keys = Keys {
    table: "source",
    known: &["url", "note", "fabric", "health", "cause", "assumed"],
    unsupported: &[],
};

pub const NODE: Keys = Keys {
    table: "node",
    known: &["gpu", "gpus", "interconnect", "nvlink_domain_nodes"],
    unsupported: &[],
};

pub const RAILS: Keys =
    Keys { table: "rails", known: &["count", "rate", "link", "near_gpu", "gdr"], unsupported: &[] };

pub const FABRIC: Keys = Keys {
    table: "fabric",
    known: &[
        "nodes",
        "topology",
        "tiers",
        "switch_ports",
        "oversubscription",
        "placement",
        "routing",
        "mtu",
        "link_delay",
        "switch_delay",
        "sharp",
    ],
    unsupported: &["leaf_uplinks", "flow_control", "congestion_control"],
};

pub const LIBRARY: Keys =
    Keys { table: "library", known: &["name", "version", "net_plugin", "env"], unsupported: &[] };

pub const CASE: Keys = Keys {
    table: "case",
    known: &[
        "op",
        "nodes",
        "hosts",
        "gpus_per_node",
        "use_gpus",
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
    ],
    unsupported: &["together"],
};

pub const TABLES: [&Keys; 6] = [&NODE, &RAILS, &FABRIC, &LIBRARY, &CASE, &SOURCE];
