//! Tables that are given as such.

use super::*;

const ONE: &str = "all_reduce 2n 340";

#[test]
fn a_title_counts_only_for_what_it_states() {
    let table = "Nodes,AllReduce Target\n2,340";
    for (title, answer) in [
        ("HDR 200 Gb/s fabric", ONE),
        ("8 x 400Gbps RoCE, 3.2 Tb/s a node", ONE),
        ("NVLink 900GB/s, 400 Gbit/s NICs", ONE),
        ("All figures in Gb/s", "all_reduce 2n 42.5"),
        ("NDR 400Gb/s targets (MB/s)", "all_reduce 2n 0.34"),
        ("NIC rates are in Gb/s", "refused: the unit of column `AllReduce Target` is unclear"),
        ("In Gb/s\nIn MB/s", "refused: disagree"),
        ("Whatever algorithm NCCL picks", ONE),
        ("Algo team, Algiers site", ONE),
        ("Tree algorithm", "all_reduce 2n 340 NCCL_ALGO=Tree"),
        ("Algorithm bandwidth", "all_reduce 2n 340 algbw"),
        ("Fat tree, max 64 nodes, Siemens AG", ONE),
        ("Peak busbw", "all_reduce 2n 340 Peak"),
        ("A100 80GB", ONE),
        ("Tesla V100-SXM2-16GB", ONE),
        ("Nodes with 512 GB memory and 400G links", ONE),
        ("Message size 256 MB", "all_reduce 2n 256 MiB 340"),
        ("V100 32GB at 1G", "all_reduce 2n 1 GiB 340"),
        ("With SHARP enabled", "all_reduce 2n 340 sharp=true"),
        ("Latency targets", "refused: may not be a bandwidth"),
        ("Targets as % of line rate", "refused: may not be a bandwidth"),
    ] {
        assert_given(&[(&format!("{title}\n{table}"), answer)]);
    }
    assert_given(&[
        ("In Gb/s\nNodes,AllReduce Target (GB/s)\n2,340", ONE),
        ("AllToAll\nOp,Nodes,Target\nall_reduce,2,340", ONE),
        ("Size 1G\nNodes,Size,AllReduce\n2,1M,20", "all_reduce 2n 1 MiB 20"),
        ("How to reduce cost\nNodes,Target\n2,340", "refused: name an operation"),
        ("AllReduce and AllToAll\nNodes,Target\n2,340", "refused: more than one"),
        ("Nodes,AllReduce\n2,2720\nNote: all figures are in Gb/s.", "refused: the note"),
        (
            "AllReduce, 2 nodes x 8 GPUs\nSize,Target\n1M,20\n8G,340",
            "all_reduce 2x8 1 MiB 20; all_reduce 2x8 8 GiB 340",
        ),
    ]);
}

#[test]
fn a_unit_is_found_wherever_a_person_would_find_it() {
    let table = "|Nodes|AllReduce|\n|-|-|\n|2|2720|";
    assert_given(&[
        (&format!("|Key|Value|\n|-|-|\n|Unit|Gb/s|\n|Site|Oslo|\n\n{table}"), ONE),
        (&format!("In gigabits per second\n{table}"), ONE),
        (&format!("All figures are in Gb/s.\n## Hosts\n## Targets\n{table}"), "refused: line 1"),
        ("Nodes,AllReduce,Notes\n2,2720,Bob quotes Gb/s", "refused: the note"),
        ("Nodes,AllReduce (x1000 Mb/s)\n2,2720", "refused: two ways"),
    ]);
}

#[test]
fn a_contracts_headings_are_read() {
    assert_given(&[
        ("Test,Scale,Pass/Fail Threshold\nNCCL AllReduce,2 nodes,340", ONE),
        ("Test,Scale,Acceptance criteria\nAllReduce,2 nodes,busbw >= 340 GB/s", ONE),
        ("Op,Nodes,Ours,Goal\nAR,2,18 s,20", "refused: may not be a bandwidth"),
        ("Op,Nodes,Target speed\nAR,2,340", ONE),
        ("Op,Nodes,Expected,Criteria\nAR,2,340,>= 90%", "all_reduce 2n 340 ! `Criteria`"),
        ("Op,Nodes,Min,Max\nAR,2,320,350", "refused: --column \"Min=target\""),
        ("Op,Nodes,Kaarten per node,Target\nAR,2,4,340", "refused: =gpus-per-node"),
        ("Op,Nodes,Count,Target\nAR,2,262144,20", "refused: --column \"Count=size\""),
    ]);
}

#[test]
fn a_column_about_something_else_is_ignored() {
    assert_given(&[
        ("Nodes,HCAs/node,AllReduce Target\n2,8,340", ONE),
        ("CPUs per node,Nodes,Spare nodes,AllReduce Target\n2,2,1,340", ONE),
        ("Nodes,Node type,GPU,GPU memory (GB),AllReduce Target\n2,p5,H100,80,340", ONE),
        ("Nodes,Link rate (Gbps),AllReduce Target\n2,400,340", ONE),
        ("Nodes,NVLink bandwidth (GB/s),AllReduce Target\n2,900,340", ONE),
        ("Nodes,Theoretical busbw,AllReduce Target,Gap,Result\n2,400,340,-3%,PASS", ONE),
        ("Op,Nodes,Bandwidth (Gb/s),Target\nAR,2,400,340", "all_reduce 2n 340 ! link's rate"),
        ("Nodes,AllReduce Target,GEMM Target\n2,340,650", "all_reduce 2n 340 ! `GEMM Target`"),
        ("Nodes,Llama Target,AllReduce Target\n2,650,340", "all_reduce 2n 340 ! `Llama Target`"),
        ("Op,Nodes,Target,Target (us)\nAR,2,340,35", "all_reduce 2n 340 ! `Target (us)`"),
        ("Op,Nodes,Target\nHPL,2,650\nAR,2,340", "all_reduce 2n 340 ! `HPL`"),
        ("Test,Nodes,Target\nAllReduce,2,340\nBurn-in,2,24", "all_reduce 2n 340 ! `Burn-in`"),
    ]);
}

#[test]
fn a_measurement_is_not_a_target() {
    let both = "all_reduce 2n 340 measured 355";
    assert_given(&[
        ("Op,Nodes,Vendor result,Expected result\nAR,2,355,340", both),
        ("Op,Nodes,Vendor,Observed,Spec\nAR,2,Acme,355,340", both),
        ("Op,Nodes,Acceptance measured,Minimum\nAR,2,355,340", both),
        ("Op,Nodes,algbw,busbw,Target\nAR,2,190,355,340", both),
        ("Nodes,AllReduce,Target\n2,355,340", both),
        ("节点,当前 AllReduce,PDF 目标\n2,355,340", both),
        (
            "Op,Nodes,Measured,Target\nAR,2,hung after 30 s,340",
            "all_reduce 2n 340 ! `hung after 30 s`",
        ),
        (
            "Op,Nodes,Peak busbw,Avg busbw,Target\nAR,2,355,90,340",
            "all_reduce 2n 340 measured 355 Peak ! `Avg busbw`",
        ),
        (
            "Op,Type,2 nodes\nAR,Target,340\nAR,Measured,355",
            "all_reduce 2n 340; all_reduce 2n measured 355",
        ),
        ("Nodes,AllReduce,AllToAll,Target\n2,355,45,340", "refused: or for several"),
    ]);
}

#[test]
fn counts_are_read_whole() {
    for (cell, shape) in [
        ("2,048 GPUs", "2048g"),
        ("1 024 GPUs", "1024g"),
        ("1.024 nodes x 8", "1024x8"),
        ("4K GPUs", "4096g"),
        ("16 GPUs (2x8)", "2x8"),
        ("2N16G", "2n16g"),
        ("2 nodes, 8 GPUs per node", "2x8"),
        ("2 nodes x 8 H100", "2x8"),
        ("2 nodes, 4x400G", "2n"),
        ("single-node", "1n"),
        ("Intra-node", "1n"),
        ("One node, 4 GPUs", "1n4g"),
        ("双机16卡", "2n16g"),
    ] {
        let table = format!("Config;AllReduce Target\n{cell};340");
        assert_given(&[(&table, &format!("all_reduce {shape} 340"))]);
    }
    assert_given(&[
        ("GPUs x Nodes,AllReduce\n8x2,340", "all_reduce 2x8 340"),
        ("Nodes,Total GPUs,AllReduce\n2,8,340", "all_reduce 2x4 340"),
        ("Nodes,GPUs,AllReduce\n2,8,300\n2,16,340", "all_reduce 2x4 300; all_reduce 2x8 340"),
        ("规模,AllReduce\n2机8卡,300\n2机16卡,340", "all_reduce 2x4 300; all_reduce 2x8 340"),
        ("Config,AllReduce\n2-4 nodes,340", "refused: not one count"),
        ("Nodes,AllReduce\n16+,340", "refused: not a count"),
        ("Config,AllReduce\n16,340", "refused: --column \"Config=nodes\""),
        ("Node,AllReduce\n1,470\n2,471\n3,469", "refused: may number its rows"),
        ("Nodes,Config,AllReduce\n2,4x8,340", "refused: disagree"),
    ]);
}

#[test]
fn operations_are_whole_words() {
    assert_given(&[
        (
            "Nodes,AR,AG,RS\n2,340,330,320",
            "all_reduce 2n 340; all_gather 2n 330; reduce_scatter 2n 320",
        ),
        ("Nodes,all2all_target,BcastTarget\n2,45,90", "alltoall 2n 45; broadcast 2n 90"),
        ("Op,Nodes,Target\nalltoallv_perf,2,40\nReduce,2,90", "alltoallv 2n 40; reduce 2n 90"),
        ("Nodes,AllToAll Target (AR on)\n2,45", "alltoall 2n 45"),
        ("Nodes,op,AllReduce Target\n2,sum,340", ONE),
        ("Nodes,Reduced Target\n2,340", "refused: name an operation"),
        ("Nodes,AllGather/ReduceScatter Target\n2,340", "refused: more than one"),
    ]);
}

#[test]
fn settings_and_hosts_belong_to_their_targets() {
    let sharp = "all_reduce 4n 470 sharp=true; all_reduce 4n 180 sharp=false";
    assert_given(&[
        ("Nodes,AllReduce with SHARP,AllReduce w/o SHARP\n4,470,180", sharp),
        ("Op,Nodes,SHARP,Target\nAR,4,yes,470\nAR,4,no,180", sharp),
        ("Op,Nodes,Target (SHARP),Target\nAR,4,470,180", sharp),
        ("Op,Nodes,Target\nAllReduce (SHARP),4,470\nAllReduce (no SHARP),4,180", sharp),
        ("Nodes,AllReduce Target,\n,SHARP on,SHARP off\n4,470,180", sharp),
        (
            "Op,Nodes,Algorithm,Protocol,NCCL_CROSS_NIC,Target\nAR,2,Ring,LL128,1,190\nAR,2,auto,-,,340",
            "all_reduce 2n 190 NCCL_ALGO=Ring NCCL_CROSS_NIC=1 NCCL_PROTO=LL128; all_reduce 2n 340",
        ),
        ("Hosts;AllReduce\ngpu01, gpu07;340", "all_reduce 2n 340 gpu01 gpu07"),
        ("Nodes,Nodelist,AllReduce\n2,n[09-10],340", "all_reduce 2n 340 n09 n10"),
        ("Hosts,AllReduce\ngpu01-gpu04,340", "refused: one name or a range"),
        ("GPU,Nodes,AllReduce\nH100,2,340\nB200,2,680", "refused: --column \"GPU=ignore\""),
        ("Nodes,AllReduce Target H100,AllReduce Target B200\n2,340,680", "refused: second target"),
    ]);
}

#[test]
fn units_come_from_the_heading_its_second_row_or_the_cell() {
    let sized = "all_reduce 2n 256 MiB 340";
    assert_given(&[
        ("op,nodes,size_mb,target_gbps\nAR,2,256,2720", sized),
        ("op,nodes,msgSizeKiB,targetGBps\nAR,2,262144,340", sized),
        ("op,nodes,bytes,target_mb_s\nAR,2,268435456,340000", sized),
        ("Op,Nodes,Size,Target\n,,[MiB],[Gbit/s]\nAR,2,256,2720", sized),
        ("| Nodes | AllReduce |\n|--|--|\n| | Gb/s |\n| 2 | 2720 |", ONE),
        ("Nodes,AllReduce\n(count),(MB/s)\n2,340000", ONE),
        ("Nodes,\"AllReduce\n(Gb/s)\"\n2,2720", ONE),
        ("Nodes,AllReduce (GB/s)\n2,2 720 Gb/s", ONE),
        ("Nodes,Size,AllReduce\n2,8,340", "refused: --column \"Size=size GiB\""),
        ("Nodes,Size,AllReduce\n2,1M-8G,340", "refused: not one size"),
        ("Nodes,AllReduce (GBPS)\n2,340", "refused: two ways"),
        ("Nodes,AllReduce (Gb/s),AllToAll\n2,2720,360", "refused: not in GB/s"),
        ("Nodes;AllReduce (Gb/s)\n2;2.720", "refused: decimals or thousands"),
        ("Nodes,AllReduce Target per node\n2,340", "refused: a sum"),
    ]);
}

#[test]
fn a_figure_may_be_decorated_but_not_a_share_or_a_range() {
    for cell in
        ["340±5", "340 +/- 2%", "340 GB/s ± 5", "≥ 340", "**340**", "340¹", "３４０", "~~360~~ 340"]
    {
        assert_given(&[(&format!("Nodes,AllReduce Target\n2,{cell}"), ONE)]);
    }
    assert_given(&[
        ("Nodes,AllReduce Target\n2,≥ 90 %", "refused: percentage"),
        ("Nodes,AllReduce Target\n2,92% of line rate", "refused: percentage"),
        ("Nodes,AllReduce Target (%)\n2,92", "refused: not a target for a collective's bandwidth"),
        ("Nodes,AllReduce Target\n2,330-350", "refused: not a bandwidth"),
        ("Nodes,AllReduce Target\n2,-340", "refused: not a bandwidth"),
        ("Nodes,AllReduce Target\n2,35 us", "refused: not a bandwidth"),
    ]);
}

#[test]
fn a_missing_target_is_named_and_a_total_is_not_a_row() {
    for cell in ["NaN", "n/a", "TBD", "-", "#DIV/0!", "0", "待定", "~~180~~"] {
        let table = format!("Nodes,AllReduce Target\n2,340\n4,{cell}");
        assert_given(&[(&table, &format!("{ONE} ! is `{cell}`"))]);
    }
    assert_given(&[
        (
            "Nodes,AllReduce Target\n4,\n2,340",
            "all_reduce 2n 340 ! line 2: the figure for all_reduce",
        ),
        ("Nodes,AllReduce Target\n2,340\nTotal,340", ONE),
        ("Op,Nodes,Target\nAR,2,340\nGrand total,2,340", ONE),
        ("Op,Nodes,Target\nAR,2,340\nAverage,,340", ONE),
        ("节点数，ＡｌｌＲｅｄｕｃｅ　目标（ＧＢ／ｓ）\n２，３４０．０\n合计，３４０", ONE),
        ("Op,Nodes,Target\nAR,2,340\n,,340", "refused: the row has figures, but"),
    ]);
}

#[test]
fn an_empty_cell_repeats_the_one_above() {
    let two = "all_reduce 2n 340; all_reduce 4n 180";
    assert_given(&[
        ("| Op | Nodes | Target |\n|-|-|-|\n| AR | 2 | 340 |\n| | 4 | 180 |", two),
        ("Op | Nodes | Target\n--|--|--\nAR | 2 | 340\n | 4 | 180", two),
        ("||Op||Nodes||Target||\n|AR|2|340|\n||4|180|", two),
        ("Op\tNodes\tTarget\nAR\t2\t340\n\t4\t180", two),
        ("Op,Nodes,Target\nAR,2,340\nA2A,,45", "all_reduce 2n 340; alltoall 2n 45"),
        ("Op,Nodes,Size,Target\nAR,2,1M,20\nA2A,2,,45", "refused: may repeat"),
        ("Op,Nodes,Unit,Target\nAR,2,Gb/s,2720\nA2A,2,,360", "refused: may repeat"),
    ]);
}

#[test]
fn a_table_may_run_sideways() {
    let two = "all_reduce 2n 340; all_reduce 4n 180";
    assert_given(&[
        ("Nodes,2,4\nAllReduce,340,180", two),
        ("Op,AR,AR\nNodes,2,4\nTarget (Gb/s),2720,1440", two),
        ("| | 2 nodes | 4 nodes |\n|-|-|-|\n| AllReduce | 340 | 180 |", two),
        ("Op,2x8,32 GPUs\nAR,340,180", "all_reduce 2x8 340; all_reduce 32g 180"),
        ("AllReduce\nNodes,1M,8G\n2,20,340", "all_reduce 2n 1 MiB 20; all_reduce 2n 8 GiB 340"),
        ("Op,Nodes,1M,8G\nAR,2,20,340", "all_reduce 2n 1 MiB 20; all_reduce 2n 8 GiB 340"),
    ]);
}

#[test]
fn a_section_governs_its_rows() {
    let two = "all_reduce 2n 340; alltoall 2n 45";
    assert_given(&[
        ("Nodes,Target\nAllReduce,\n2,340\n\nAllToAll (Gb/s),\n2,360", two),
        ("|Nodes|Target|\n|-|-|\n|**AllReduce**||\n|2|340|\n|**All-to-All**||\n|2|45|", two),
        ("Nodes,Target,Owner\nAllReduce\n2,340,Al\nAllToAll,,Bo\n2,45,Al", two),
        ("Nodes  Target\nAllReduce\n2      340\nAllToAll\n2      45", two),
        ("Op,Target\n2 nodes\nAR,340\n4 nodes\nAR,180", "all_reduce 2n 340; all_reduce 4n 180"),
        (
            "Nodes,Target\nAllReduce\nSHARP on\n4,470\nSHARP off\n4,180\nAllToAll\n4,45",
            "all_reduce 4n 470 sharp=true; all_reduce 4n 180 sharp=false; alltoall 4n 45",
        ),
        ("Nodes,Target\nAllReduce\n2,340\nLlama\n4,650", "all_reduce 2n 340 ! `Llama`"),
        ("Nodes,AllReduce\n2,340\nLatency (us)\n2,35", "all_reduce 2n 340 ! `Latency (us)`"),
    ]);
}

#[test]
fn common_headings_are_known_in_nine_languages() {
    for (header, total) in [
        ("Operation;Nodes;GPUs per node;Message size;Measured bandwidth;Target", "Total"),
        ("集合通信操作;节点数;每节点GPU数;消息大小;实测带宽;目标带宽", "总计"),
        ("操作;ノード数;ノードあたりのGPU数;メッセージサイズ;実測帯域幅;目標値", "合計"),
        ("연산;노드 수;노드당 GPU 수;메시지 크기;측정 대역폭;목표값", "합계"),
        ("Operation;Knotenanzahl;GPUs pro Knoten;Nachrichtengröße;Istwert;Zielbandbreite", "Summe"),
        ("Opération;Nombre de nœuds;GPU par nœud;Taille;Débit mesuré (Go/s);Objectif", "Total"),
        ("Operación;Nodos;GPU por nodo;Tamaño;Ancho de banda medido;Objetivo", "Total"),
        ("Operação;Nós;GPUs por nó;Tamanho;Largura de banda medida;Meta", "Total"),
        ("Операция;Число узлов;GPU на узел;Размер сообщения;Измерено, ГБ/с;Цель", "Итого"),
    ] {
        let table = format!("{header}\nAllReduce;2;4;8G;330,5;340\n{total};;;;330,5;340");
        assert_all(false, &[(&table, "all_reduce 2x4 8 GiB 340 measured 330.5")]);
    }
}

#[test]
fn the_user_may_state_each_role() {
    let dutch = "Knooppunten,Grootte,Doel\n2,8,2720";
    let sized = "all_reduce 2n 8 GiB 340";
    let plain = "Nodes,AllReduce Target\n2,340";
    let cases: [(&str, &[&str], &str); 9] = [
        (dutch, &[], "refused: --column \"1=nodes\""),
        ("Knooppunten,AllReduce\n2,340", &[], "refused: --column \"Knooppunten=nodes\""),
        (dutch, &["knooppunten=nodes", "Grootte=size GiB", "Doel=target all_reduce Gb/s"], sized),
        (dutch, &["1=nodes", "3=target AR Gbps 8G"], sized),
        (
            "GPU,Nodes,AllReduce\nH100,2,340\nB200,2,680",
            &["GPU=ignore"],
            "all_reduce 2n 340; all_reduce 2n 680",
        ),
        (
            "Nodes,BW (Gb/s)\n2,2720",
            &["2=target AR NCCL_ALGO=Ring"],
            "all_reduce 2n 340 NCCL_ALGO=Ring",
        ),
        (plain, &["Nodes=knots"], "refused: The roles are"),
        (plain, &["Qty=nodes"], "refused: the headings are `Nodes`, `AllReduce Target`"),
        (plain, &["7=nodes"], "refused: no table has such a column"),
    ];
    for (table, columns, answer) in cases {
        assert_eq!(fault(table, true, columns, answer), None);
    }
}

#[test]
fn the_reading_gives_every_columns_role() {
    let table =
        "Acceptance\nNodes,NICs,Size (MB),AllReduce Target (Gb/s)\n2,8,256,2720\nTotal,,,2720";
    assert_eq!(
        read(table, true, &[]).unwrap().table_readings,
        ["file, line 2: `Nodes` is the number of nodes; `Size (MB)` is the message size in MiB; \
        `AllReduce Target (Gb/s)` is a target for all_reduce (busbw in Gb/s, at 256 MiB, on 2 nodes); \
        ignored: `NICs`; line 4 is a total, and is skipped."]
    );
}
