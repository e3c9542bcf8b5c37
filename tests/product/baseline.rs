//! Thresholds, and their exports.

use railcast::Export;

use crate::*;

#[test]
fn the_reference_site_passes_its_baseline_and_three_rails_do_not() {
    let baseline = scenario(SITE, "").baseline(0.05).unwrap();
    assert!(baseline.results.iter().all(|row| row.passes == Some(true)));
    let three = scenario(SITE, "rails.count=3").predict().unwrap().results;
    for case in [3, 7] {
        assert!(three[case].busbw_gbs < baseline.results[case].threshold_gbs);
    }
    let checked = scenario(SITE, "").check().unwrap().results;
    assert!(
        checked
            .iter()
            .zip(&baseline.results)
            .all(|(a, b)| a.threshold_gbs == Some(b.threshold_gbs))
    );
}

#[test]
fn a_fault_is_no_baseline_and_fewer_false_alarms_lower_it() {
    let threshold = |overrides, rate| {
        scenario(SITE, overrides).baseline(rate).unwrap().results[3].threshold_gbs
    };
    assert_eq!(
        threshold("fault=[{kind='gdr-off'}] fabric.links_down=50%", 0.05),
        threshold("", 0.05)
    );
    assert!(threshold("", 0.001) < threshold("", 0.05));
    assert!(scenario(SITE, "").baseline(5.0).is_err());
}

fn read_back(text: &str) -> (Vec<railcast::Checked>, Vec<railcast::Threshold>) {
    let (folder, baseline) =
        (tempfile::tempdir().unwrap(), scenario(text, "").baseline(0.05).unwrap());
    let [site, table] = ["site.toml", "table.csv"].map(|name| folder.path().join(name));
    std::fs::write(&site, text).unwrap();
    std::fs::write(&table, baseline.export(&Export::Targets).unwrap()).unwrap();
    let mut options = Options::default();
    options.targets = vec![table];
    let mut checked = Scenario::from_files(&[site], options).unwrap().check().unwrap().results;
    checked.retain(|row| row.expected.is_some());
    (checked, baseline.results)
}

#[test]
fn check_reads_the_table_back() {
    let (checked, thresholds) = read_back(
        &(site_hardware()
            + "[[case]]\nop = 'alltoall'\nnodes = 2\nsizes = ['1G', '4G']\nstatistic = 'mean'"),
    );
    assert_eq!(checked.len(), 2);
    for (row, own) in checked.iter().zip(&thresholds) {
        assert_within(row.target_gbs.unwrap() / own.threshold_gbs, 0.9999..=1.0);
        assert_eq!(row.expected.as_ref().unwrap().statistic, own.statistic);
    }
}

#[test]
fn cases_of_one_shape_each_get_their_own_threshold_back() {
    let text = site_hardware()
        + "target_gbs = 999\n[[case]]\nnodes = 2\nsize = '16G'\nset.rails.count = 2\n[[case]]\nnodes = 2\nsize = '16G'\nalgorithm = 'ring'";
    let (targets, thresholds) = read_back(&text);
    assert_eq!(targets.len(), 3);
    targets.iter().zip(thresholds).for_each(|(row, own)| {
        assert_within(row.target_gbs.unwrap() / own.threshold_gbs, 0.9999..=1.0)
    });
}

#[test]
fn each_export_applies_the_margin_once() {
    let baseline = scenario(&site_hardware(), "case.nodes=1").baseline(0.05).unwrap();
    let row = &baseline.results[0];
    let after = |form: Export, lead: &str| -> f64 {
        let text = baseline.export(&form).unwrap();
        text.split(lead).nth(1).unwrap().split([' ', '"', '\n']).next().unwrap().parse().unwrap()
    };
    let expected = after(
        Export::SuperBench(Some("default".into())),
        "\"nccl-bw:default/allreduce_17179869184_busbw\": ",
    );
    for floor in [
        after(Export::Nhc, "* || check_nccl_allreduce "),
        0.9 * after(Export::MinBw, "NCCL_TESTS_MIN_BW="),
        expected * (1.0 + after(Export::SuperBenchRules(None), "lambda x:x<")),
    ] {
        assert_within(floor / row.threshold_gbs, 0.9999..=1.00001);
    }
    let two_nodes = scenario(SITE, "").baseline(0.05).unwrap();
    assert!(two_nodes.export(&Export::Nhc).unwrap_err().message().contains("one whole node"));
    assert_eq!(two_nodes.export(&Export::SuperBench(None)).unwrap().matches("_0_0:").count(), 8);
}

#[test]
fn peers_show_a_loss_that_the_model_cannot() {
    let run = |node: usize| {
        format!(
            "[[case]]\nhosts = ['n{node}']\nmeasured_gbs = {}\n",
            if node == 5 { 450.0 } else { 479.0 + node as f64 / 4.0 }
        )
    };
    let baseline =
        scenario(&format!("node.gpu = 'h100-sxm'\n{}", (0..16).map(run).collect::<String>()), "")
            .baseline(0.05)
            .unwrap();
    assert!(baseline.results.iter().all(|row| row.passes == Some(true)));
    assert_eq!(baseline.peers[0].outliers.iter().map(|own| own.case).collect::<Vec<_>>(), [5]);
}

#[test]
fn runs_on_named_hosts_are_alike_only_if_they_do_the_same() {
    let like_case = |first: &str, second: &str| {
        let text = format!(
            "node = {{ gpu = 'h100-sxm', gpus = 2 }}\nnic = [{{ name = 'a' }}, {{ name = 'b' }}]\n\
             [[case]]\nhosts = ['n0']\n{first}\n[[case]]\nhosts = ['n1']\n{second}"
        );
        scenario(&text, "").baseline(0.05).unwrap().results[1].like_case
    };
    assert_eq!(like_case("", ""), 0);
    assert_eq!(like_case("env.NCCL_IB_HCA = 'a'", "env.NCCL_IB_HCA = 'b'"), 0);
    assert_eq!(like_case("env.NCCL_IB_HCA = 'a'", "env.NCCL_IB_HCA = 'a,b'"), 1);
    for other in ["statistic = 'mean'", "dtype = 'half'", "redop = 'max'", "together = 'step'"] {
        assert_eq!(like_case("", other), 1, "{other}");
    }
}
