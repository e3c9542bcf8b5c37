use std::collections::BTreeMap;

use super::tuner::{Graph, Tuner};
use super::*;
use crate::model::cluster::Cluster;
use crate::sim::schedule::Postcondition;
use crate::sim::site::Site;
use crate::sim::workload::PlacedCase;
use crate::testing::{CATALOG, case};

type Vector = BTreeMap<&'static str, &'static str>;

/// Outputs of NCCL 2.27.7's own search and tuner, on made-up topologies.
fn vectors() -> Vec<Vector> {
    let mut lines = include_str!("../../../../validation/tuner-vectors.csv")
        .lines()
        .map(|line| line.split(','));
    let header = lines.next().unwrap();
    let vectors: Vec<Vector> = lines.map(|cells| header.clone().zip(cells).collect()).collect();
    assert_eq!(vectors.len(), 34);
    vectors
}

/// Reads `8x48/24`.
fn graph(text: &str) -> Option<Graph> {
    let numbers: Vec<f64> =
        text.split(['x', '/']).map(|number| number.parse().ok()).collect::<Option<_>>()?;
    Some(Graph { channels: numbers[0] as usize, inside: numbers[1], net: numbers[2] })
}

fn label(candidate: &Candidate) -> String {
    format!("{}/{}", candidate.algorithm.name(), candidate.protocol.name())
}

/// The choice at each power of two where it changes, as the vectors write it.
fn choices(candidates: &[Candidate]) -> String {
    let mut chosen: Vec<(u32, String)> = (3..=34)
        .map(|power| (power, label(tuner::choose(candidates, Bytes(1 << power)).unwrap())))
        .collect();
    chosen.dedup_by(|later, earlier| later.1 == earlier.1);
    chosen.iter().map(|(power, label)| format!("2^{power}:{label}")).collect::<Vec<_>>().join(" ")
}

fn nccl(overrides: &str) -> Nccl {
    let case = case(overrides);
    let (cluster, mut allocations) = Cluster::hosting(&[&case], 0).unwrap();
    let placed = PlacedCase::new(&case, allocations.remove(0), 0);
    let mut site = Site::new(&case.setup, cluster, 0);
    let calls = [case.calling(case.op)];
    Nccl::for_calls(&calls, &placed.groups[0], &mut site, &CATALOG).unwrap().remove(0)
}

fn verify(nccl: &Nccl, schedule: &Schedule, size: Bytes) -> crate::Result<()> {
    let ranks = nccl.layout.ranks();
    let postcondition =
        Postcondition { op: nccl.op, ranks: ranks as u32, size, division: &Division::Even };
    crate::sim::schedule::verify(schedule, ranks, postcondition, 0, None)
}

#[test]
fn the_tuner_chooses_as_nccl_does_given_its_graphs() {
    for vector in vectors() {
        let system = Tuner {
            tuning: &CATALOG.nccl,
            generation: &CATALOG.nccl.generation
                [if vector["gpu"] == "h100" { "hopper" } else { "ampere" }],
            cpu: &CATALOG.nccl.cpu["intel"],
            nodes: vector["nodes"].parse().unwrap(),
            gpus: vector["gpu_indices_used"].len(),
            ranks: vector["nodes"].parse::<usize>().unwrap() * vector["gpu_indices_used"].len(),
            nic_latency: 0.0,
            is_arm: false,
            pat: true,
            channels: vector["run_channels"].parse().unwrap(),
            nvlink: true,
            balanced_tree: vector["tree_pattern"] == "balanced",
            one_ring_order: false,
            all_are_heads: false,
            ring: graph(vector["ring_graph"]).unwrap(),
            tree: graph(vector["tree_graph"]).unwrap(),
            nvls: graph(vector["nvls_graph"]),
            collnet_direct: graph(vector["collnet_direct_graph"]),
            collnet_chain: graph(vector["collnet_chain_graph"]),
        };
        let candidates = system.candidates(Op::AllReduce);
        assert_eq!(choices(&candidates), vector["all_reduce_choice_from_size"], "{vector:?}");
        let printed: Vec<&str> = vector["all_reduce_latency_us_and_algbw"].split(' ').collect();
        assert_eq!(candidates.len(), printed.len());
        for (candidate, printed) in candidates.iter().zip(printed) {
            let (latency, algbw) =
                printed.strip_prefix(&(label(candidate) + "=")).unwrap().split_once('/').unwrap();
            assert!(
                (candidate.latency_us - latency.parse::<f64>().unwrap()).abs() < 0.051,
                "{printed}"
            );
            assert!(
                (candidate.algbw_gbs - algbw.parse::<f64>().unwrap()).abs() < 0.051,
                "{printed}"
            );
        }
    }
}

#[test]
fn the_search_finds_the_graphs_and_channels_that_nccl_does() {
    let list = |digits: &str| digits.chars().map(String::from).collect::<Vec<_>>().join(",");
    for vector in vectors() {
        let nccl = nccl(&format!(
            "node.gpu={}-sxm rails.rate={}G rails.near_gpu=[{}] case.nodes={} case.use_gpus=[{}] \
             fabric.sharp=true case.env.NCCL_COLLNET_ENABLE={}",
            vector["gpu"],
            vector["nic_gbps"],
            list(vector["gpus_with_a_nic"]),
            vector["nodes"],
            list(vector["gpu_indices_used"]),
            vector["collnet"],
        ));
        let graphs = nccl.layout.graphs(0);
        assert_eq!(Some(graphs.ring), graph(vector["ring_graph"]), "{vector:?}");
        assert_eq!(Some(graphs.tree), graph(vector["tree_graph"]), "{vector:?}");
        assert_eq!(
            (nccl.nvls.channels > 0).then_some(graphs.nvls),
            graph(vector["nvls_graph"]),
            "{vector:?}"
        );
        if vector["gpu"] == "h100" {
            assert_eq!(
                choices(&nccl.candidates),
                vector["all_reduce_choice_from_size"],
                "{vector:?}"
            );
        }
        assert_eq!(graphs.chains.is_balanced, vector["tree_pattern"] == "balanced", "{vector:?}");
        assert_eq!(nccl.channels.len().to_string(), vector["run_channels"], "{vector:?}");
        assert_eq!(
            nccl.message_channels.per_peer.to_string(),
            vector["p2p_channels_per_peer"],
            "{vector:?}"
        );
    }
}

#[test]
fn rings_start_beside_their_nic_and_cross_only_to_gain_rate() {
    let order =
        |ring: &search::ChannelPath| ring.order.iter().map(usize::to_string).collect::<String>();
    let four_rails = nccl("rails.near_gpu=[0,1,4,5]").layout.graphs(0).rings.clone();
    assert_eq!(
        four_rails[..4].iter().map(order).collect::<Vec<_>>(),
        ["07654321", "10765432", "43210765", "54321076"]
    );
    assert!(four_rails.iter().all(|ring| ring.nics[0] == ring.nics[1]));
    assert!(nccl("").layout.graphs(0).rings.iter().all(|ring| ring.nics[0] != ring.nics[1]));
    assert_eq!(
        nccl("case.env.NCCL_CROSS_NIC=0").layout.graphs(0).ring,
        Graph { channels: 8, inside: 45.0, net: 45.0 }
    );
}

#[test]
fn paired_rings_keep_every_hop_on_its_rail() {
    for stream in nccl("case.nodes=4 case.algorithm=ring").plan(Bytes::mib(1024)).streams {
        let Stage::Ring(ring) = &stream.stages[0] else { panic!("not a ring") };
        assert!(
            ring.hops
                .iter()
                .all(|hop| !matches!(hop.via, Via::Net(route) if route.out.nic != route.into.nic))
        );
    }
}

#[test]
fn a_small_mesh_uses_all_its_links() {
    let graph = nccl("node.gpu=a100-sxm node.gpus=4 node.interconnect=mesh case.nodes=1")
        .layout
        .graphs(0)
        .ring;
    assert_eq!(graph.channels as f64 * graph.inside, 12.0 * 20.0);
}

#[test]
fn no_node_has_more_than_four_neighbours_in_the_two_trees() {
    for nodes in 2..=200 {
        let mut neighbours = vec![0; nodes];
        for (node, second) in (0..nodes).flat_map(|node| [(node, false), (node, true)]) {
            if let Some((parent, _)) = tree::parent(node, nodes, second) {
                neighbours[node] += 1;
                neighbours[parent] += 1;
            }
        }
        assert_eq!(neighbours.iter().sum::<usize>(), 4 * (nodes - 1));
        assert_eq!(neighbours.into_iter().max(), Some(nodes.min(4)));
    }
}

#[test]
fn nvls_gathers_and_scatters_correctly() {
    for op in ["all_gather", "reduce_scatter"] {
        let nccl = nccl(&format!("case.nodes=1 case.op={op} case.algorithm=nvls"));
        let plan = nccl.plan(Bytes::mib(8));
        assert_eq!(plan.algorithm, Algorithm::Nvls);
        verify(&nccl, &plan, Bytes::mib(8)).unwrap();
    }
}

#[test]
fn the_checker_catches_a_spoilt_schedule() {
    let size = Bytes::mib(4);
    let spoilt = |algorithm: &str, spoil: &dyn Fn(&mut Schedule)| {
        let nccl = nccl(&format!("case.algorithm={algorithm}"));
        let mut schedule = nccl.plan(size);
        verify(&nccl, &schedule, size).unwrap();
        spoil(&mut schedule);
        verify(&nccl, &schedule, size).unwrap_err().message().to_owned()
    };
    let hops = |spoil: fn(&mut Vec<crate::sim::schedule::Hop>)| {
        move |schedule: &mut Schedule| match &mut schedule.streams[0].stages[0] {
            Stage::Pipeline(hops) => spoil(hops),
            _ => panic!("not a pipeline"),
        }
    };
    assert!(spoilt("ring", &|schedule| drop(schedule.streams.pop())).contains("bytes, not"));
    assert!(spoilt("tree", &hops(|hops| drop(hops.pop()))).contains("wrong value"));
    assert!(spoilt("tree", &hops(|hops| hops[5].after.clear())).contains("wrong value"));
    assert!(spoilt("nvlstree", &hops(|hops| hops.push(hops[0].clone()))).contains("wrong value"));
    let no_room = |schedule: &mut Schedule| match &mut schedule.streams[0].stages[0] {
        Stage::Ring(ring) => ring.hops.iter_mut().for_each(|hop| hop.window = 1),
        _ => panic!("not a ring"),
    };
    assert!(spoilt("ring", &no_room).starts_with("wrong schedule"));
}
