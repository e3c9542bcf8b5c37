//! What tables, pages and plots show.

use super::shell;
use crate::command::text;

/// What a command prints, about two nodes of four rails.
fn printed(more_toml: &str, line: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.toml"), crate::site_hardware() + more_toml).unwrap();
    let ended = shell(folder.path(), line);
    assert!(ended.status.success(), "{}", text(&ended.stderr));
    text(&ended.stdout).into()
}

fn texts(svg: &str) -> Vec<&str> {
    svg.split("</text>").filter_map(|piece| Some(piece.rsplit_once('>')?.1.trim())).collect()
}

const VARIANTS: &str = "target_gbs = 400\n[[variant]]\nname = 'A'\nset.rails.link = 'roce'
                        [[variant]]\nname = 'B'\nset.rails.link = 'ib'";

#[test]
fn every_point_and_design_has_a_name_of_its_own() {
    let keys = "--vary rails.count=4,8 --vary case.size=1M..2M";
    let all = printed(VARIANTS, &format!("railcast sweep a.toml {keys} --html p; cat p"));
    assert!(all.contains("  B, rails.count=8, case.size=2M\n"), "{all}");
    assert!(all.contains("<thead><tr><th>setting</th>"), "a phone shows only the first columns");
    for name in ["A, 4", "A, 8", "B, 4", "B, 8", "variant, rails.count", "2 MiB"] {
        assert!(texts(&all).contains(&name), "{name}");
    }
    let designs = printed(VARIANTS, "railcast search a.toml --variant A --vary rails.count=4,8");
    assert!(designs.contains("in range is A, rails.link=roce, rails.count=8"), "{designs}");
}

#[test]
fn a_sweep_takes_its_cases_from_a_table() {
    let csv = printed(
        "",
        "printf 'op,nodes,size,target\\nbroadcast,2,1G,30\\n' > t.csv
         railcast sweep a.toml --targets t.csv --vary rails.count=1,2 --csv c > /dev/null; cat c",
    );
    assert_eq!(csv.matches(",broadcast,").count(), 2, "{csv}");
}

#[test]
fn a_curve_reaches_the_size_that_was_judged() {
    let svg = printed(
        "target_gbs = 300",
        "railcast check a.toml --set case.size=8G --plot p.svg > /dev/null; cat p.svg",
    );
    let places = |pattern: &str| -> Vec<u32> {
        let found = regex::Regex::new(pattern).unwrap();
        found.captures_iter(&svg).map(|parts| parts[1].parse().unwrap()).collect()
    };
    let curve_ends = places(r##"<polyline[^>]*#0072B2[^>]* (\d+),\d+ "/>"##);
    assert_eq!(curve_ends[0], places(r#"<circle cx="(\d+)""#)[0]);
}

#[test]
fn each_paused_port_has_a_row() {
    let svg = printed(
        "",
        "railcast predict a.toml --engine packet --history 5us --plot p.svg --set rails.link=roce \
         --set fabric.placement=packed --set fabric.congestion_control=none --set fabric.xoff=50K \
         --set case.op=incast --set case.nodes=9 --set case.gpus_per_node=1 --set case.size=512K \
         > /dev/null; cat p.svg",
    );
    for node in 1..9 {
        assert!(texts(&svg).contains(&&*format!("node{node}.rail0 to leaf0")), "{node}");
    }
}

#[test]
fn clusters_that_differ_are_never_called_alike() {
    let keys = |first: &str, second: &str| -> Vec<String> {
        let open = |more: &str| {
            crate::scenario(&format!("node.gpu = 'h100-sxm'\nrails.count = 4\n{more}"), "")
        };
        let found = open(first).differences(&open(second)).unwrap();
        found.differences.into_iter().map(|own| own.key).collect()
    };
    let (gdr_off, group) =
        ("fault = [{ kind = 'gdr-off' }]", "node_group = [{ nodes = [0], set.node.acs = true }]");
    for (first, second, key) in [
        ("", "node.acs = true", "node.acs"),
        ("", "rails.gdr = false", "rails.gdr"),
        ("", "rails.pcie = 'gen4 x8'", "pcie_links"),
        ("", "fabric.placement = 'spread'", "fabric.placement"),
        ("", "fabric.retries = 2", "fabric.transport"),
        ("", "library.env.NCCL_ALGO = 'Ring'", "library.env"),
        (gdr_off, "fault = [{ kind = 'acs' }]", "fault.kind"),
        (gdr_off, "fault = [{ kind = 'gdr-off', node = 0 }]", "fault"),
        (group, "node_group = [{ nodes = [0], set.rails.gdr = false }]", "node_group"),
    ] {
        assert_eq!(keys(first, second), [key]);
        assert!(keys(second, second).is_empty());
    }
}

#[test]
fn differences_are_in_plain_figures() {
    let more = "echo 'node.gpu = \"h100-sxm\"
                rails.count = 4
                fabric = { nodes = 32, oversubscription = 2 }' > b.toml";
    let shown = printed("", &format!("{more}; railcast describe a.toml b.toml"));
    assert!(shown.contains("B  1.524\n") && shown.contains("A  [0, 1, 4, 5]\n"), "{shown}");
}
