//! Tables amid prose, logs and other tables.

use super::*;

const REPORT: &str = "# H100 集群 NCCL 验收测试报告

本次测试使用 NDR 400Gb/s 网络，共 2 个节点，目标值来自厂商的参考文档。

## 1. 硬件

| 节点 | GPU | 网卡 | 速率 | 预期状态 |
|---|---|---|---|---|
| gpu01 | 8 x H100 80GB | mlx5_0 | 400 Gb/s | Active |

| 检查项 | 期望 | 实际 |
|---|---|---|
| GPU 数量 | 8 | 8 |

## 2. 结果

| 拓扑 | AllReduce | AllReduce 目标 | 差距 | AllToAll | AllToAll 目标 | 状态 |
|:--|--:|--:|--:|--:|--:|:-:|
| 2 节点 x 1 GPU | `47.29 GB/s` | `48.90 GB/s` | -3.3% | 24.85 GB/s | 27.25 GB/s | FAIL |
| 2 节点 x 8 GPU | **353.85** | >= 491.84 | -28% | 36.83 | 76.54 | **FAIL** |

结论：2 个节点，16 卡，未达到目标。

## 3. 参数扫描

| 配置 | AllToAll busbw | 结论 |
|---|---|---|
| 2x8 NCCL_IB_QPS_PER_CONNECTION=4 | 37.1 | 无提升 |
| 2x8 NCCL_PXN_DISABLE=1 | 30.2 | 更差 |
";

#[test]
fn a_report_gives_only_its_table_of_targets() {
    let answer = "all_reduce 2x1 48.9 measured 47.29; alltoall 2x1 27.25 measured 24.85; \
        all_reduce 2x8 491.84 measured 353.85; alltoall 2x8 76.54 measured 36.83 \
        ! no run is shown to have had ! line 26: a table is skipped";
    assert_all(false, &[(REPORT, answer)]);
    assert_given(&[(REPORT, answer)]);
}

#[test]
fn prose_is_not_a_table() {
    assert_all(
        false,
        &[
            (
                "A minimum driver applies.\nResults of the GPU bandwidth and latency test\n  0   1.32  14.99",
                "",
            ),
            (
                "Expected bandwidth per node\n#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec]\n65536 5000 390.1 389.9",
                "",
            ),
            (
                "On 2 nodes, the all_reduce target, as agreed, was missed\nby 5, 6 or 7 percent, we think, twice",
                "",
            ),
            (
                "We never got the targets that they promised last week.\nNodes,AllReduce\n2,340",
                " ! targets or measurements",
            ),
            ("Our results\nNodes,AllReduce\n2,340\nThe target is higher.", ""),
        ],
    );
}

#[test]
fn a_table_ends_where_it_ends() {
    let tables = [
        "Nodes,AllReduce Target\n2,340",
        "Nodes  AllReduce Target\n2      340",
        "|Nodes|AllReduce Target|\n|-|-|\n|2|340|",
    ];
    for table in tables {
        for after in [
            "4 nodes were down, 3 came back.",
            "Thanks, Bob",
            "  1073741824  268435456  float  sum  -1  5900.0  181.99  341.23  0  5000.0  214.75  402.65  0",
            "\nRack,Power\n4,180",
            "\n| Rack | Power |\n|---|---|\n| 4 | 180 |",
            "\n   D\\D     0      1\n     0   1.32  14.99",
        ] {
            let found = read(&format!("{table}\n{after}"), false, &[]).unwrap();
            assert_eq!(targets(&found), "all_reduce 2n 340", "{table}\n{after}");
        }
    }
    let broken = "Nodes,AllReduce Target\n2,340\nThese came later from somebody else.\n4,180";
    assert_given(&[(broken, "all_reduce 2n 340 ! line 4: this looks like a row")]);
}

#[test]
fn a_table_that_was_guessed_at_is_never_fatal() {
    let good = "\n\nNodes,AllToAll Target\n2,45";
    for (bad, cause) in [
        ("Nodes,AllReduce Target\n2,340\n4,92%", "line 3: a table is skipped: `92%`"),
        ("Nodes  AllReduce Target  AllGather Target\n2      350", "which heading"),
        ("Knooppunten,AllReduce Target\n2,340", "--column \"Knooppunten=nodes\""),
    ] {
        assert_all(false, &[(&format!("{bad}{good}"), &format!("alltoall 2n 45 ! {cause}"))]);
    }
}

#[test]
fn a_markdown_heading_governs_its_subsections() {
    let table = "|Size|Target|\n|-|-|\n|8G|2720|";
    let text = format!("## AllReduce (Gb/s)\n### 2 nodes\n{table}\n### 4 nodes\n{table}");
    assert_all(false, &[(&text, "all_reduce 2n 8 GiB 340; all_reduce 4n 8 GiB 340")]);
}

#[test]
fn a_title_does_not_reach_past_another_table() {
    let text = "## AllReduce\n|Nodes|Target|\n|-|-|\n|2|340|\n\n## AllToAll\n|A|B|C|\n|-|-|-|\n|a|b|c|\n\n\
        |Nodes|Target|\n|-|-|\n|4|45|";
    assert_all(false, &[(text, "all_reduce 2n 340; alltoall 4n 45")]);
}

#[test]
fn a_table_is_found_far_into_a_ticket() {
    let log = "step 12: loss 2.5, as expected\nstep 13 done\n".repeat(4000);
    let text = format!("{log}## Targets in Gb/s\n\nNodes,AllReduce\n2,2720\n\n{log}");
    assert_all(false, &[(&text, "all_reduce 2n 340")]);
}
