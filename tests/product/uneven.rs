//! Uneven collectives, data types and operators.

use railcast::Engine::Flow;

use crate::*;

const FOUR: &str = "library.name=textbook library.host_costs=false case.nodes=4";

#[test]
fn each_mistake_in_a_list_has_its_own_error() {
    for (overrides, cause) in [
        (
            "case.op=all_gather case.splits=[1,2,3]",
            "has 3 entries, but needs one for each of 4 ranks",
        ),
        (
            "case.op=reduce_scatter case.splits=[1,2,3,0] case.rows=7",
            "adds up to 6, but `case.rows` is 7",
        ),
        (
            "case.op=alltoallv case.splits=[] case.rows=10",
            "is 10, which does not divide among 4 ranks",
        ),
        (
            "case.op=alltoallv case.splits=[1,2,3,4] case.receive_splits=[1,2,3,4]",
            "rank 0 sends 2 rows to rank 1, which expects 1",
        ),
        ("case.op=alltoallv case.matrix=[[1,2],[3,4]]", "has 2 lists"),
        ("case.op=alltoallv case.skew=2", "from 0 to 1"),
        ("case.op=all_gather case.splits=[0,0,0,0]", "no rows"),
        ("case.op=all_reduce case.splits=[1,1,1,1]", "is not for all_reduce"),
    ] {
        let message = complaint(HOSTS, &format!("{FOUR} {overrides}"));
        assert!(message.contains(cause), "{message}");
    }
    let agreed = "case.op=alltoallv case.splits=[1,2,3,4] case.receive_splits=[[1,1,1,1],[2,2,2,2],[3,3,3,3],[4,4,4,4]]";
    assert!(by(Flow, HOSTS, &format!("{FOUR} {agreed}")).busbw_gbs > 0.0);
}

#[test]
fn the_busiest_row_or_column_sets_the_time_of_a_matrix() {
    let matrix =
        "case.op=alltoallv case.matrix=[[0,'1GB',0,0],[0,'5GB',0,0],[0,'2GB',0,'1GB'],[0,0,0,0]]";
    let result = by(Flow, HOSTS, &format!("{FOUR} {matrix}"));
    assert_eq!(result.size_bytes, 8_000_000_000);
    assert_within(result.time_us / (3e9 / 50e3), 1.0..=1.01);
    assert!(
        result.ceiling_reason.starts_with("node 1 must receive 2.79 GiB"),
        "{}",
        result.ceiling_reason
    );
    assert_within(
        by(Flow, HOSTS, &format!("case.nodes=4 {matrix}")).busbw_gbs / result.busbw_gbs,
        0.2..=1.0,
    );
}

#[test]
fn no_skew_is_alltoall_and_a_full_one_sends_nothing_to_itself() {
    let time = |overrides: &str| by(Flow, HOSTS, &format!("{FOUR} {overrides}")).time_us;
    assert_eq!(time("case.op=alltoallv case.skew=0"), time("case.op=alltoall"));
    assert_within(time("case.op=alltoallv case.skew=1") / time("case.op=alltoall"), 1.33..=1.34);
    assert_eq!(
        on_site("case.op=alltoallv case.skew=0").time_us,
        on_site("case.op=alltoall").time_us
    );
}

#[test]
fn on_a_mesh_the_largest_part_sets_the_time() {
    let time = |splits: &str| {
        on("ascend-910b", &format!("case.nodes=1 case.gpus_per_node=4 case.op=reduce_scatter library.host_costs=false case.splits={splits}")).time_us
    };
    assert_within(time("[5,1,0,2]") / time("[]"), 2.499..=2.501);
}

#[test]
fn avg_costs_a_pass_where_the_library_lacks_it_and_nvls_where_it_has_it() {
    let time = |redop: &str| {
        on(
            "ascend-910b",
            &format!("case.nodes=1 library.merge_rate=1000GB/s case.size=1GB case.redop={redop}"),
        )
        .time_us
    };
    assert_within(time("avg") - time("sum"), 1999.0..=2010.0);
    for (setting, algorithm) in [
        ("redop=sum", "NVLS"),
        ("redop=avg", "Ring"),
        ("redop=max", "Ring"),
        ("dtype=int8", "Ring"),
        ("dtype=bf16", "NVLS"),
    ] {
        assert_eq!(
            on_site(&format!("case.nodes=1 case.{setting}")).algorithm,
            algorithm,
            "{setting}"
        );
    }
    let sweep = railcast::SizeSweep::new("13", "13", 2).unwrap();
    assert_eq!(
        scenario(&site_hardware(), "case.dtype=double").predict_sizes(&sweep).unwrap().results[0]
            .size_bytes,
        8
    );
}
