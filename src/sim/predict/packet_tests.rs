use super::*;
use crate::base::random::Random;
use crate::sim::bind::FabricModel;
use crate::sim::engine::packet::PacketSettings;
use crate::testing::{CATALOG, case};

#[test]
fn any_cut_into_partitions_gives_the_run_of_the_whole() {
    let mut random = Random::new(21);
    let mut pick = |choices: &[&'static str]| choices[random.below(choices.len())];
    let profile = Profile::shipped();
    let model = Model { engine: Engine::Packet, ports: true, ..Model::new(&CATALOG, &profile) };
    let mut congested = 0;
    for _ in 0..40 {
        let keys = [
            "node.gpus=1 rails.count=1 case.nodes=16 fabric.leaf_downlinks=4",
            pick(&[
                "fabric.leaf_uplinks=1",
                "fabric.leaf_uplinks=4",
                "fabric.leaf_uplinks=2 fabric.links_down=1",
            ]),
            pick(&[
                "rails.link=ib",
                "rails.link=ib fabric.routing=static fabric.credit=64K",
                "rails.link=roce",
                "rails.link=roce fabric.xoff=20K fabric.congestion_control=none",
                "rails.link=roce fabric.routing=flowlet fabric.nic_drain=300G",
                "rails.link=roce fabric.design=ultra-ethernet",
                "rails.link=roce fabric.design=ultra-ethernet fabric.congestion_control=rccc",
                "rails.link=roce fabric.loss=0.001",
            ]),
            pick(&[
                "case.op=incast",
                "case.op=permutation",
                "case.op=alltoall",
                "case.op=all_reduce",
                "case.op=all_gather",
            ]),
            pick(&["case.size=512K", "case.size=2M"]),
        ]
        .join(" ");
        let case = case(&keys);
        let simulation = Simulation::new(&[&case], &CATALOG, 1).unwrap();
        let planned = simulation.plan_whole(simulation.workload(&case.sizes));
        let [whole, halves, leaves] = [None, Some(8), Some(4)].map(|nics_in_a_partition| {
            let binder = simulation.binder(&planned, FabricModel::Packets, model);
            let settings =
                PacketSettings { nics_in_a_partition, ..simulation.packet_settings(model) };
            let (outcome, report) = simulation.by_packets(&planned, &binder, settings).unwrap();
            (outcome.stream_finishes, report.counters, report.ports)
        });
        assert!(whole == halves && whole == leaves, "{keys}: {:?} {:?}", whole.1, leaves.1);
        congested += usize::from(whole.1.xmit_wait_us > 0.0 || whole.1.ecn_marks > 0);
    }
    assert!(congested > 10, "{congested}");
}
