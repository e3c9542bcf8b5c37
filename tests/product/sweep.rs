//! What if, and what would it take.

use railcast::{Sweep, Vary};

use crate::*;

fn swept(text: &str, keys: &str) -> Sweep {
    scenario(text, "").sweep(&Vary::new(keys.split_whitespace())).unwrap()
}

#[test]
fn the_reference_sites_options() {
    let sweep = swept(SITE, "");
    let gain = |point: usize, case: usize| sweep.points[point].change_percent[case].unwrap();
    assert_within(gain(0, 3), 31.0..=47.0);
    assert_within(gain(0, 7), 90.0..=115.0);
    assert!(gain(1, 3) <= 0.0 && gain(1, 7) <= 0.0);
    for (case, target) in [(3, 491.84), (7, 76.54)] {
        assert!(sweep.points[2].results[case].ceiling_gbs < target);
    }
}

#[test]
fn the_search_finds_the_fewest_rails_for_both_targets() {
    let text = measured("healthy/reference-site", |case| {
        case.get("gpus_per_node").is_some_and(|gpus| gpus.as_integer() == Some(8))
    });
    let search = scenario(&text, "")
        .search(&Vary::default(), Some("scenarios/search/prices.toml".as_ref()))
        .unwrap();
    let least = &search.designs[search.least_in_range.unwrap()];
    assert_eq!(least.set["rails.count"], 8);
    assert!(search.designs[..7].iter().all(|design| !design.out_of_range.is_empty()));
    // Sixteen leaves of 32 uplinks, under eight spines.
    let parts = least.hardware.as_ref().unwrap();
    assert_eq!((parts.switches, parts.nics, parts.cables, parts.optics), (24, 16, 528, 1056));
    assert_eq!(parts.cost, Some(24.0 * 30000.0 + 16.0 * 1500.0 + 528.0 * 60.0 + 1056.0 * 600.0));
}

#[test]
fn points_come_in_order_and_a_bad_one_stops_no_other() {
    let sweep = swept(&site_hardware(), "rails.rate=200G,400G rails.count=0,4,8");
    let sets: Vec<String> = sweep
        .points
        .iter()
        .map(|point| format!("{} {}", point.set["rails.rate"], point.set["rails.count"]))
        .collect();
    assert_eq!(sets[..4], ["\"200G\" 0", "\"200G\" 4", "\"200G\" 8", "\"400G\" 0"]);
    assert!(sweep.points[3].error.as_ref().unwrap().contains("need NICs"));
    assert_eq!(sweep.points[5].results[0], on_site("rails.count=8"));
    let shift = &sweep.shifts[0];
    assert_eq!((shift.point, shift.from.as_str(), shift.to.as_str()), (5, "nic", "nvlink"));
    for keys in ["rails.cuont=1,2", "rails.count=x,y", "seed=1..2000 case.nodes=1..2000"] {
        assert!(scenario(SITE, "").sweep(&Vary::new(keys.split(' '))).is_err(), "{keys}");
    }
    // The first is refused as it is read, and the second only as it is run.
    for key in ["rails.count", "library.env.NCCL_ALGO"] {
        let error = scenario(SITE, "").sweep(&Vary::new([format!("{key}=x,y")])).unwrap_err();
        assert!(error.to_string().ends_with(&format!("--> --vary {key}=x")), "{error}");
    }
}

#[test]
fn the_command_line_wins_over_a_variant_and_that_over_a_case() {
    let text = site_hardware() + "set.rails.count = 1\n[[variant]]\nset.rails.count = 2";
    let ceiling = |overrides| {
        scenario(&text, overrides).sweep(&Vary::default()).unwrap().points[0].results[0].ceiling_gbs
    };
    assert_eq!((ceiling(""), ceiling("rails.count=3")), (187.5, 281.25));
}

#[test]
fn copies_share_the_cluster_and_calls_add_up_to_a_step() {
    let sweep = swept(include_str!("../../scenarios/training-step.toml"), "rails.count=4");
    let rows = &sweep.base.results;
    assert_eq!(
        rows.iter()
            .map(|row| (row.nodes, row.gpus_per_node, row.groups.unwrap()))
            .collect::<Vec<_>>(),
        [(1, 8, 32), (8, 1, 32), (32, 1, 8)]
    );
    assert_eq!(
        sweep.base.step_us,
        Some(256.0 * rows[0].time_us + 128.0 * rows[1].time_us + 8.0 * rows[2].time_us)
    );
    assert_eq!(sweep.points[0].change_percent[0], Some(0.0));
    assert!(sweep.points[0].change_percent[2].unwrap() < -45.0);
}

#[test]
fn random_failures_give_a_spread() {
    let text = "node.gpu = 'h100-sxm'\nrails.count = 8\nfabric = { switch_ports = 16, placement = 'spread' }\n[[case]]\nop = 'all_gather'\nnodes = 16";
    let links = swept(text, "fabric.links_down=0,12,999");
    assert_eq!(links.points[0].results, links.base.results);
    let spread = links.points[1].results[0].spread.clone().unwrap();
    assert!(spread.min_gbs < spread.max_gbs && spread.max_gbs < links.base.results[0].busbw_gbs);
    assert!(links.points[2].error.as_ref().unwrap().contains("has 128"));
    // Seven of eight spines carry a little less than the channels send. Four carry half of 8 x 50 GB/s.
    let spines = swept(text, "fabric.spines_down=1,4");
    assert_within(spines.points[0].change_percent[0].unwrap(), -5.0..=0.0);
    assert_within(spines.points[1].results[0].busbw_gbs, 190.0..=200.0);
}

#[test]
fn no_network_is_the_least_design_where_it_will_do() {
    let site = scenario("node.gpu = 'h100-sxm'\n[[case]]\ntarget_gbs = 100", "");
    for prices in [None, Some("scenarios/search/prices.toml".as_ref())] {
        let search = site.search(&Vary::new(["rails.count=1,0"]), prices).unwrap();
        assert_eq!((search.least_safe, &search.best_for_the_money[..]), (Some(1), &[1][..]));
        assert!(search.designs[1].hardware.as_ref().unwrap().nic_gbit_s.is_sign_positive());
    }
}
