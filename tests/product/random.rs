//! Random valid scenarios, across every topology, library and fault. `SCENARIOS` asks for more.

use rayon::prelude::*;

use crate::*;

fn draw(dice: &mut Dice) -> String {
    let (gpus, nodes, rails) = (1 + dice.below(8), 1 + dice.below(4), 1 + dice.below(8));
    let gpu = dice.pick(&[
        "h100-sxm",
        "b200",
        "a100-sxm",
        "gh200",
        "v100-sxm",
        "l40s",
        "mi300x",
        "gb200 node.nvlink_domain_nodes=2",
        "ascend-910b",
        "mlu370-x8",
    ]);
    let cables: Vec<String> =
        (0..4).map(|node| format!("['node{node}','s{}']", node % 2)).collect();
    let graph = format!("graph fabric.links=[{},['s0','top'],['s1','top']]", cables.join(","));
    let topology = dice.pick(&[
        "rail-optimized",
        "rail-optimized fabric.placement=spread",
        "rail-only",
        "tor fabric.placement=random fabric.switch_ports=16",
        "dual-plane fabric.switch_ports=8",
        "single-switch",
        &graph,
    ]);
    let ops = [
        "all_reduce",
        "all_gather",
        "reduce_scatter",
        "broadcast",
        "reduce",
        "alltoall",
        "sendrecv",
        "gather",
        "scatter",
        "alltoallv",
        "incast",
        "permutation",
        "shift",
    ];
    let library = dice.pick(&[
        "nccl",
        "nccl library.version=2.18",
        "nccl library.version=2.30",
        "rccl",
        "hccl",
        "textbook",
    ]);
    let (node, rail) = (dice.below(nodes), dice.below(rails));
    let fault = dice.pick(&[
        format!("'tcp-fallback',node={node}"),
        "'gdr-off'".into(),
        "'acs',at='50us'".into(),
        format!("'wrong-nic',rail={rail}"),
        format!("'pcie-degraded',node={node}"),
        "'nvls-off'".into(),
        format!("'straggler',node={node},delay='1ms'"),
        format!("'rail-down',node={node},rail={rail}"),
        format!("'slow-rail',rail={rail},rate='10G',at='20us'"),
        format!("'link-down',node={node},rail={rail},rate='20G'"),
    ]);
    let trouble = dice.pick(&[
        String::new(),
        format!("fault=[{{kind={fault}}}]"),
        format!("fault=[{{kind={fault}}}] fabric.links_down=5%"),
    ]);
    format!(
        "node.gpu={gpu} node.gpus={gpus} rails.count={rails} rails.rate={} rails.link={} fabric.topology={topology} fabric.routing={} \
         library.name={library} case.op={} case.nodes={nodes} case.size={} {trouble}",
        dice.pick(&["25G", "200G", "800G"]),
        dice.pick(&["ib", "roce", "efa", "slingshot", "tcp"]),
        dice.pick(&["adaptive", "ecmp", "static", "flowlet", "spray"]),
        dice.pick(&ops),
        dice.below(1000) << dice.below(24),
    )
}

#[test]
fn no_scenario_gives_a_panic_a_nan_or_a_result_above_its_ceiling() {
    let wanted: usize = std::env::var("SCENARIOS").map_or(600, |count| count.parse().unwrap());
    // Some draws are rightly refused, as when a fault cuts the only way; each is drawn again.
    let draws = |seed: usize| {
        let mut dice = Dice((seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let is_valid = |keys: &String| match std::panic::catch_unwind(|| {
            try_by(Engine::Flow, "[[case]]", keys)
        })
        .expect(keys)
        {
            Ok(rows) => {
                let row = &rows[0];
                let is_ordered = 0.0 <= row.low_gbs
                    && row.low_gbs <= row.busbw_gbs
                    && row.busbw_gbs <= row.high_gbs * (1.0 + 1e-9)
                    && row.high_gbs <= row.ceiling_gbs;
                assert!(
                    is_ordered && row.time_us > 0.0 && (row.time_us + row.ceiling_gbs).is_finite(),
                    "{keys}"
                );
                true
            }
            Err(error) => {
                assert_ne!(error.kind(), railcast::ErrorKind::Failed, "{keys}: {error}");
                false
            }
        };
        1 + std::iter::repeat_with(|| draw(&mut dice))
            .take(50)
            .position(|keys| is_valid(&keys))
            .unwrap()
    };
    let drawn: usize = (0..wanted).into_par_iter().map(draws).sum();
    println!("{wanted} valid scenarios of {drawn}");
    assert!(2 * drawn < 3 * wanted);
}
