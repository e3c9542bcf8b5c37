//! NCCL's settings do what they do on hardware, or say that they do nothing.

use railcast::ErrorKind;

use crate::*;

fn with(settings: &str, overrides: &str) -> Prediction {
    let settings: String =
        settings.split_whitespace().map(|setting| format!(" library.env.NCCL_{setting}")).collect();
    on_site(&(overrides.to_owned() + &settings))
}

fn channels(result: &Prediction) -> usize {
    result.explain.as_ref().unwrap().channels
}

#[test]
fn some_settings_even_the_rails_out_and_others_do_not() {
    let blocks = |settings| blocks_by_rail(&with(settings, "case.op=alltoall"));
    for even in ["PXN_DISABLE=1", "NCHANNELS_PER_NET_PEER=16", "PXN_DISABLE=1 CROSS_NIC=0"] {
        assert_eq!(blocks(even), [16; 4], "{even}");
    }
    for skewed in [
        "P2P_PXN_LEVEL=0",
        "P2P_PXN_LEVEL=1",
        "NCHANNELS_PER_NET_PEER=4",
        "NCHANNELS_PER_NET_PEER=8",
    ] {
        assert_eq!(blocks(skewed), [24, 8, 24, 8], "{skewed}");
    }
    assert_eq!(
        blocks_by_rail(&on_site("case.op=alltoall rails.near_gpu=[0,4] rails.count=2")),
        [40, 24]
    );
    assert_eq!(blocks_by_rail(&on("a100-sxm", "case.op=alltoall rails.count=4")), [16; 4]);
}

#[test]
fn sending_through_the_cpu_is_slower_than_relaying() {
    let [relayed, direct] =
        ["", "P2P_PXN_LEVEL=0"].map(|setting| with(setting, "case.op=alltoall").busbw_gbs);
    assert!(direct < 0.9 * relayed, "{direct} against {relayed}");
}

#[test]
fn algorithms_and_protocols_can_be_narrowed() {
    let choice = |settings, overrides| {
        let result = with(settings, overrides);
        format!("{} {}", result.algorithm, result.protocol)
    };
    assert_eq!(choice("", ""), "NVLSTree Simple");
    assert_eq!(choice("NVLS_ENABLE=0", ""), "Tree Simple");
    assert_eq!(choice("ALGO=^nvlstree,TREE", ""), "Ring Simple");
    assert_eq!(choice("ALGO=ring;allreduce:tree PROTO=LL128", ""), "Tree LL128");
    assert_eq!(choice("ALGO=allreduce:tree PROTO=^simple,ll128", "case.op=all_gather"), "Ring LL");
    assert_eq!(choice("ALGO=tree", "case.algorithm=ring"), "Ring Simple");
    assert_eq!(
        scenario(&(site_hardware() + "algorithm = 'tree'"), "library.env.NCCL_ALGO=Ring")
            .predict()
            .unwrap()
            .results[0]
            .algorithm,
        "Ring"
    );
    let error = scenario(&site_hardware(), "library.env.NCCL_ALGO=Tree case.op=all_gather")
        .predict()
        .unwrap_err();
    assert!(error.message().contains("cannot run all_gather by `Tree`"), "{error}");
}

#[test]
fn flags_cost_their_share_of_the_wire() {
    let [simple, ll128] = ["PROTO=simple", "PROTO=ll128"].map(|setting| {
        let result = with(setting, "case.algorithm=ring");
        assert_eq!(result.bottleneck.kind, "nic");
        result.time_us * result.bottleneck.utilization
    });
    assert_within(simple / ll128, 0.93..=0.94);
}

#[test]
fn a_channel_limit_drops_nics() {
    let limited = with("MAX_NCHANNELS=2 NVLS_ENABLE=0", "");
    assert_eq!(limited.explain.unwrap().rail_bytes.iter().filter(|&&bytes| bytes > 0).count(), 2);
    assert_eq!(channels(&with("MIN_CTAS=24", "case.algorithm=ring")), 24);
    assert_eq!(channels(&with("NVLS_NCHANNELS=4", "")), 4);
    assert_eq!(channels(&with("MAX_P2P_NCHANNELS=2", "case.op=alltoall")), 2);
    assert_eq!(channels(&on_site("case.size=8")), 1);
}

#[test]
fn slower_transports_are_slower() {
    let usual = on_site("").busbw_gbs;
    assert!(with("NET_GDR_LEVEL=LOC", "").busbw_gbs < 0.85 * usual);
    assert_eq!(with("NET_GDR_LEVEL=0", "").time_us, on_site("rails.gdr=false").time_us);
    assert!(with("IB_DISABLE=1", "").busbw_gbs < 0.1 * usual);
    assert!(with("P2P_DISABLE=1", "case.nodes=1").busbw_gbs < 0.1 * usual);
    let by_nics = with("P2P_DISABLE=1 SHM_DISABLE=1", "case.nodes=1");
    assert!(by_nics.explain.unwrap().rail_bytes.iter().sum::<u64>() > 0);
    assert_within(with("IB_HCA=^rail2,rail3", "").busbw_gbs / usual, 0.49..=0.51);
    assert!(
        with("BUFFSIZE=65536", "case.algorithm=ring").busbw_gbs
            < 0.5 * on_site("case.algorithm=ring").busbw_gbs
    );
}

#[test]
fn what_is_not_modelled_is_noted() {
    let usual = on_site("");
    assert_eq!(usual.notes, [""; 0]);
    for (overrides, note) in [
        ("library.env.NCCL_COLLNET_ENABLE=1", "CollNet needs SHARP"),
        ("library.env.NCCL_ALGO=CollNetChain", "CollNet needs SHARP"),
        ("library.env.NCCL_IB_TC=106", "NCCL_IB_TC has no effect"),
        ("library.env.NCCL_PXN_DISABEL=1", "did you mean NCCL_PXN_DISABLE?"),
    ] {
        let result = on_site(overrides);
        assert_eq!(result.time_us, usual.time_us);
        assert!(result.notes.iter().any(|text| text.contains(note)), "{:?}", result.notes);
    }
}

#[test]
fn a_setting_with_a_wrong_value_is_refused() {
    for setting in
        ["PXN_DISABLE=maybe", "ALGO=rign", "BUFFSIZE=12", "NET_GDR_LEVEL=far", "MAX_NCHANNELS=-3"]
    {
        let error = scenario(SITE, &format!("library.env.NCCL_{setting}")).predict().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BadInput);
        assert!(error.to_string().contains(setting), "{error}");
    }
}
