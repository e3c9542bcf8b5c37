//! Random valid scenarios, across every topology, transport, library, fault and job. `SCENARIOS` asks for more.

use std::panic::catch_unwind;

use rayon::prelude::*;

use crate::*;

/// One of some words, between which `|` stands. An empty one leaves the default.
fn any(dice: &mut Dice, choices: &str) -> String {
    dice.pick(&choices.split('|').collect::<Vec<_>>()).trim().into()
}

/// Nothing, but once in `times`.
fn rarely(dice: &mut Dice, times: usize, choices: &str) -> String {
    if dice.below(times) == 0 { any(dice, choices) } else { String::new() }
}

fn hardware(dice: &mut Dice, nodes: usize) -> String {
    let gpus: toml::Table = include_str!("../../models/gpus.toml").parse().unwrap();
    let gpu = dice.pick(&gpus["gpu"].as_table().unwrap().keys().collect::<Vec<_>>());
    let link = any(
        dice,
        "ib|ib fabric.sharp=true|roce|roce fabric.design=roce|roce fabric.design=spectrum-x|\
         roce fabric.design=ultra-ethernet|roce fabric.design=mrc|roce fabric.congestion_control=hpcc|\
         roce fabric.design=ultra-ethernet fabric.congestion_control=rccc|\
         roce fabric.transport=selective-repeat fabric.congestion_control=swift|efa|slingshot|ub|tcp",
    );
    let odd = format!(
        "node.nvlink_domain_nodes=2|node.interconnect=pcie|node.acs=true|rails.gdr=false|rails.ports=2|\
         node_group=[{{nodes=[{}],set={{'rails.rate'='100G'}}}}]",
        dice.below(nodes)
    );
    format!(
        "node.gpu={gpu} rails.rate={} rails.link={link} {}",
        any(dice, "25G|200G|800G"),
        rarely(dice, 3, &odd)
    )
}

fn fabric(dice: &mut Dice, nodes: usize) -> String {
    let cables: Vec<String> =
        (0..nodes).map(|node| format!("['node{node}','s{}'],", node % 2)).collect();
    let topology = format!(
        "rail-optimized|rail-optimized fabric.switch_ports=4|rail-only fabric.switch_ports=4|\
         rail-optimized fabric.switch_ports=8 fabric.oversubscription=3 fabric.tiers=3|\
         tor fabric.switch_ports=16|dual-plane fabric.switch_ports=8|single-switch|\
         tor fabric.planes=4|dragonfly|dragonfly fabric.leaf_downlinks=8 fabric.group_switches=4|tor fabric.sites={{links=2,distance='100m'}}|\
         graph fabric.links=[{}['s0','top'],['s1','top']]",
        cables.concat()
    );
    format!(
        "fabric.topology={} fabric.placement={} fabric.routing={}",
        any(dice, &topology),
        any(dice, "packed|spread|random"),
        any(dice, "adaptive|ecmp|ecmp fabric.polarized=true|static|flowlet|spray|ugal")
    )
}

fn library(dice: &mut Dice) -> String {
    let (name, algorithms) = dice.pick(&[
        ("nccl", "ring|tree|nvls|nvlstree|collnetchain|collnetdirect|pat"),
        ("nccl library.env.NCCL_COLLNET_ENABLE=1", "nvls|collnetchain|collnetdirect"),
        ("rccl", "ring|tree"),
        ("hccl", "mesh|nhr|halving-doubling|concurrent"),
        ("textbook", "ring|tree|halving-doubling|butterfly|parameter-server|direct"),
    ]);
    let settings = match name {
        "hccl" | "textbook" => "host_costs=false|message=256K|jitter=5us|env.NCCL_TESTS_SPLIT=%2",
        _ => {
            "version=2.18|version=2.30|env.NCCL_PROTO=LL|env.NCCL_PXN_DISABLE=1|env.NCCL_CROSS_NIC=0|\
             env.NCCL_IB_QPS_PER_CONNECTION=4|env.NCCL_MAX_NCHANNELS=3|env.NCCL_TESTS_SPLIT=%2"
        }
    };
    let chosen =
        [("case.algorithm=", rarely(dice, 3, algorithms)), ("library.", rarely(dice, 2, settings))];
    let chosen = chosen.iter().filter(|own| !own.1.is_empty());
    chosen.fold(format!("library.name={name}"), |all, (key, value)| format!("{all} {key}{value}"))
}

fn faults(dice: &mut Dice, nodes: usize, rails: usize) -> String {
    let fault = |dice: &mut Dice| {
        let (node, rail) = (dice.below(nodes), dice.below(rails));
        let at = rarely(dice, 3, ",at='20us'|,at='3ms'");
        let flap = rarely(dice, 2, ",at='20us',until='2ms'|,at='1us',until='3s',per_day=9");
        let kinds = format!(
            "'tcp-fallback',node={node}{at}|'gdr-off'{at}|'acs',node={node}{at}|'nvls-off'|\
             'wrong-nic',rail={rail}{at}|'pcie-degraded',node={node}{at}|\
             'straggler',node={node},delay='1ms'|'straggler',gpu=0,slowdown=5{at}|\
             'rail-down',node={node},rail={rail}{at}|'slow-rail',rail={rail},rate='10G'{at}|\
             'link-down',node={node},rail={rail},rate='20G'{at}|'link-down',switch='spine0'{at}|\
             'link-down',from='leaf0',to='spine0'{flap}|'port-down',node={node},rail={rail},plane=0{flap}|\
             'bit-errors',from='leaf0',to='spine0',bit_error_rate=1e-7"
        );
        format!("{{kind={}}},", any(dice, &kinds))
    };
    let listed: String = (0..dice.below(3)).map(|_| fault(dice)).collect();
    format!("fault=[{listed}] {}", rarely(dice, 5, "fabric.links_down=5%|fabric.spines_down=20%"))
}

/// Most are small, so that there can be many.
fn draw(dice: &mut Dice) -> (Engine, String) {
    let (most_nodes, most_gpus) = dice.pick(&[(4, 8), (4, 8), (3, 4), (20, 2)]);
    let (nodes, gpus, rails) =
        (1 + dice.below(most_nodes), 1 + dice.below(most_gpus), 1 + dice.below(8));
    let (engine, doublings) = match dice.below(10) {
        0 => (Engine::Packet, 12),
        1 => (Engine::Slice, 12),
        _ => (Engine::Flow, 24),
    };
    let ops = "all_reduce|all_reduce|all_gather|reduce_scatter|broadcast|reduce|alltoall|alltoallv|\
               alltoallv case.skew=0.7|sendrecv|gather|scatter|incast|permutation|shift";
    let keys = [
        format!("node.gpus={gpus} rails.count={rails} case.nodes={nodes}"),
        hardware(dice, nodes),
        fabric(dice, nodes),
        library(dice),
        faults(dice, nodes, rails),
        format!("case.op={}", any(dice, ops)),
        format!("case.size={}", dice.below(1000) << dice.below(doublings)),
        rarely(dice, 6, "case.shortcuts=sample"),
    ];
    (engine, keys.join(" "))
}

/// A small training job, on any hardware, fabric and library, with faults.
fn draw_job(dice: &mut Dice) -> String {
    let (nodes, rails) = (dice.pick(&[1, 2, 4]), 1 + dice.below(8));
    let experts = "job.model.experts=8 job.model.topk=2 job.model.expert_ffn=512 job.ep=";
    let experts = rarely(
        dice,
        2,
        &format!("{experts}2|{experts}4 job.imbalance=1.5|{experts}2 job.dispatcher=deepep"),
    );
    let pipeline = "|job.pp=2|job.pp=2 job.vp=2|job.pp=2 job.schedule=dualpipe";
    let keys = [
        format!("node.gpus=4 rails.count={rails} job.gpus={}", 4 * nodes),
        hardware(dice, nodes),
        format!("node.gpu={}", any(dice, "v100-sxm|a100-sxm|h100-sxm|h800-sxm|b200|gb200|mi300x")),
        fabric(dice, nodes),
        faults(dice, nodes, rails),
        format!("job.seq={} job.global_batch=64 job.tp={}", 128 << dice.below(6), any(dice, "1|2")),
        any(dice, pipeline),
        experts,
        format!("job.sharding={}", any(dice, "ddp|zero1|zero2_fsdp|zero3|hsdp")),
        format!("job.recompute={}", any(dice, "none|selective|half|full")),
        format!("job.overlap={}", any(dice, "[]|['dp']|['tp','cp','pp','dp','ep']")),
        rarely(dice, 4, "job.cp=2|job.order=tp-cp-pp-dp|job.eager=true|library.name=textbook"),
    ];
    keys.join(" ")
}

fn judge_job(keys: &str) -> Result<bool, String> {
    const JOB: &str =
        "job.model = { layers = 8, hidden = 1024, ffn = 4096, heads = 16, vocab = 32000 }";
    let step = match catch_unwind(|| Scenario::from_text(JOB, options(keys))?.step())
        .or(Err("a panic"))?
    {
        Ok(step) => step,
        Err(error) if error.kind() == railcast::ErrorKind::Failed => return Err(error.to_string()),
        Err(_) => return Ok(false),
    };
    let rising = [0.0, step.low_s, step.step_s, step.high_s, f64::MAX];
    match rising.is_sorted() && step.compute_s <= step.step_s * (1.0 + 1e-9) {
        true => Ok(true),
        false => Err(format!("{rising:?} with {} s of compute", step.compute_s)),
    }
}

/// Whether it was valid, or else what is wrong with its result.
fn judge(engine: Engine, keys: &str) -> Result<bool, String> {
    let predict = || {
        let mut options = options(keys);
        (options.engine, options.seeds, options.explain) = (engine, Some(1), true);
        Scenario::from_text("[[case]]", options)?.predict()
    };
    let row = match catch_unwind(predict).or(Err("a panic"))? {
        Ok(mut report) => report.results.remove(0),
        Err(error) if error.kind() == railcast::ErrorKind::Failed => return Err(error.to_string()),
        Err(_) => return Ok(false),
    };
    let mut links = row.explain.iter().flat_map(|own| &own.links);
    if let Some(link) =
        links.find(|own| own.line_gbs.is_some_and(|line| own.rate_gbs > 1.001 * line))
    {
        return Err(format!("{link:?} beats its line rate"));
    }
    let rising = [0.0, row.low_gbs, row.busbw_gbs / (1.0 + 1e-9), row.high_gbs, row.ceiling_gbs];
    match rising.is_sorted() && row.time_us > 0.0 && (row.time_us + row.ceiling_gbs).is_finite() {
        true => Ok(true),
        false => Err(format!("{rising:?} in {} us", row.time_us)),
    }
}

#[test]
fn no_scenario_gives_a_panic_a_nan_or_a_result_above_its_ceiling() {
    let wanted: usize = std::env::var("SCENARIOS").map_or(600, |count| count.parse().unwrap());
    // Some draws are rightly refused, as when a fault cuts the only way; each is drawn again.
    let draws = |seed: usize| {
        let mut dice = Dice((seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let verdicts = std::iter::repeat_with(|| {
            if seed.is_multiple_of(10) {
                let keys = draw_job(&mut dice);
                return judge_job(&keys).inspect_err(|fault| println!("{fault}: {keys}"));
            }
            let (engine, keys) = draw(&mut dice);
            judge(engine, &keys).inspect_err(|fault| println!("{fault}: {engine:?} {keys}"))
        });
        (1..50).zip(verdicts).find(|own| own.1 != Ok(false)).unwrap()
    };
    let all: Vec<(usize, _)> = (0..wanted).into_par_iter().map(draws).collect();
    let drawn: usize = all.iter().map(|own| own.0).sum();
    println!("{wanted} valid scenarios of {drawn}");
    assert_eq!(all.iter().filter(|own| own.1.is_err()).count(), 0);
    assert!(drawn < 2 * wanted);
}

#[test]
fn a_congested_sample_keeps_to_line_rates_and_a_cut_off_plane_is_not_sampled() {
    for keys in [
        "node.gpus=1 rails.count=8 case.nodes=12 node.gpu=rtx-3090 rails.rate=25G rails.link=ub fabric.switch_ports=4 \
         fabric.routing=static library.env.NCCL_TESTS_SPLIT=%2 fabric.spines_down=20% case.op=shift case.size=25067520 \
         fault=[{kind='straggler',node=11,delay='1ms'},{kind='bit-errors',from='leaf0',to='spine0',bit_error_rate=1e-7}]",
        "node.gpus=2 rails.count=1 case.nodes=14 node.gpu=h800-sxm rails.rate=25G rails.link=roce node.nvlink_domain_nodes=2 \
         fabric.transport=selective-repeat fabric.congestion_control=swift fabric.topology=tor fabric.planes=4 \
         fabric.placement=spread fabric.routing=spray library.name=textbook fault=[{kind='link-down',switch='spine0'}] \
         fabric.links_down=5% case.op=alltoall case.size=215040 case.shortcuts=sample",
    ] {
        assert_eq!(judge(Engine::Flow, keys), Ok(true), "{keys}");
    }
}
