//! NCCL's releases, RCCL, transports, and groups that run at once.

use railcast::Engine::{Flow, Slice};

use crate::*;

#[test]
fn every_release_has_a_plan_and_one_outside_takes_the_nearest() {
    let with = |version: &str| on_site(&format!("library.version={version}"));
    for minor in 18..=30 {
        let result = with(&format!("2.{minor}"));
        assert!(result.busbw_gbs > 180.0 && result.notes.is_empty(), "2.{minor}: {result:?}");
    }
    for (version, nearest) in [("2.12.7", "2.18"), ("2.31.2", "2.30"), ("3.0", "2.30")] {
        assert_eq!(with(version).time_us, with(nearest).time_us);
        assert!(with(version).notes[0].contains(&format!("modelled as {nearest}")));
    }
}

#[test]
fn releases_differ_as_nccl_does() {
    let pat = "case.op=all_gather case.nodes=64 case.size=4M";
    let [before, after] = ["2.22", "2.23"]
        .map(|version| by(Flow, HOSTS, &format!("{pat} library.version={version}")));
    assert_eq!((before.algorithm.as_str(), after.algorithm.as_str()), ("Ring", "PAT"));
    assert!(after.time_us < before.time_us);
    assert_eq!(by(Flow, HOSTS, &format!("{pat} case.env.NCCL_PAT_ENABLE=0")).algorithm, "Ring");
    // From 2.29 a peer gets four channels at 400G, next to each other, which ends the skew on the rails.
    let sendrecv = |version: &str| {
        on("h100-sxm", &format!("case.op=sendrecv library.version={version}")).busbw_gbs
    };
    assert_within(sendrecv("2.29") / sendrecv("2.27"), 1.7..=2.0);
    assert_eq!(blocks_by_rail(&on_site("case.op=alltoall library.version=2.30")), [16; 4]);
    let nvls_gather = |version: &str| {
        try_by(
            Flow,
            &site_hardware(),
            &format!(
                "case.nodes=1 case.op=all_gather case.algorithm=nvls library.version={version}"
            ),
        )
    };
    assert!(nvls_gather("2.19").is_err() && nvls_gather("2.20").is_ok());
}

#[test]
fn rccl_fills_a_mesh_and_a_part_of_it_has_fewer_links() {
    let busbw =
        |gpus: u32| on("mi300x", &format!("case.nodes=1 case.gpus_per_node={gpus}")).busbw_gbs;
    assert_within(busbw(8), 300.0..=345.0);
    assert_within(busbw(2) / busbw(8) * 7.0, 0.9..=1.1);
    assert_within(on("mi300x", "rails.link=roce").busbw_gbs, 340.0..=400.0);
    assert!(
        on("mi300x", "library.name=nccl")
            .notes
            .iter()
            .any(|note| note.contains("normally runs rccl"))
    );
}

#[test]
fn efas_plugin_sets_defaults_that_the_user_can_undo() {
    let time = |setting: &str| {
        on("h100-sxm", &format!("rails.link=efa case.op=alltoall {setting}")).time_us
    };
    assert_eq!(time(""), time("case.env.NCCL_P2P_NET_CHUNKSIZE=524288"));
    assert!(time("case.env.NCCL_P2P_NET_CHUNKSIZE=131072") > 1.05 * time(""));
}

#[test]
fn split_groups_run_at_once_and_share_the_nics() {
    let split =
        |setting: &str| on("h100-sxm", &format!("case.nodes=4 case.env.NCCL_TESTS_{setting}"));
    let alone = on("h100-sxm", "case.nodes=4 case.gpus_per_node=1");
    for setting in ["SPLIT=MOD8", "SPLIT=&0x7", "SPLIT_MASK=7"] {
        assert_eq!(
            (split(setting).groups, split(setting).time_us, split(setting).ceiling_gbs),
            (Some(8), alone.time_us, 50.0)
        );
    }
    assert_eq!(split("SPLIT=DIV8").busbw_gbs, on("h100-sxm", "case.nodes=1").busbw_gbs);
    assert_within(
        split("SPLIT=MOD8 rails.count=4 node.tree=[[[0,1],[2,3]],[[4,5],[6,7]]]").busbw_gbs
            / alone.busbw_gbs,
        0.49..=0.51,
    );
    assert_eq!(split("SPLIT=DIV1").busbw_gbs, 0.0);
    assert!(
        complaint(&site_hardware(), "case.env.NCCL_TESTS_SPLIT=MOD3").contains("different sizes")
    );
    assert!(complaint(&site_hardware(), "case.env.NCCL_TESTS_SPLIT=MOD0").contains("is not like"));
    for library in ["nccl", "hccl", "textbook"] {
        by(
            Slice,
            &site_hardware(),
            &format!("library.name={library} case.size=3M case.env.NCCL_TESTS_SPLIT=AND5"),
        );
    }
}
