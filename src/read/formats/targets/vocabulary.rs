//! The words that tables use, in each language that is known.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use crate::model::operation::Op;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Word {
    Target,
    /// Marks a target only where nothing else does: `Vendor` may also head a column of names.
    Reference,
    /// The lowest that passes, or the lowest that was measured.
    Min,
    Measured,
    /// Marks a measurement unless another word says otherwise, as in `Expected result`.
    Result,
    Bandwidth,
    Busbw,
    Algbw,
    InPlace,
    OutOfPlace,
    Peak,
    Mean,
    Total,
    Aggregate,
    Nodes,
    OneNode,
    Gpus,
    GpusPerNode,
    Ranks,
    Hosts,
    Per,
    Times,
    Range,
    Size,
    Operation,
    Op(Op),
    /// An operation's name that has other meanings too.
    ShortOp(Op),
    Layout,
    Label,
    Note,
    Algorithm,
    /// Short for the algorithm, or for its bandwidth.
    Alg,
    AlgorithmName(&'static str),
    ProtocolName(&'static str),
    Sharp,
    Nvls,
    On,
    Off,
    /// A gap or a ratio.
    Comparison,
    /// It heads verdicts, except in `Pass/fail threshold`.
    Verdict,
    Time,
    /// A subject that is not a collective's bandwidth.
    Other,
    Hardware,
    /// Stands where a value would.
    Missing,
    /// A product or a technology.
    Name,
    Number(u8),
    At,
    Filler,
}

/// Case and accents do not matter. A `-` stands for any break or none, and a `*` for any ending.
const WORDS: &[(Word, &str)] = &[
    (
        Word::Target,
        "target targets tgt expected expect expectation threshold thresholds required requirement
        requirements minimum goal goals guaranteed guarantee promised committed contracted sla
        criterion criteria  pass-mark acceptable lower-bound lower-limit
        目标 目標 预期 預期 期望 阈值 閾值 门限 要求 合格线 达标线 验收标准 驗收標準 验收指标 承诺
        期待 閾値 しきい値 要件 合格基準 목표 기대 예상 임계 요구
        ziel ziele soll erwartet* vorgabe vorgaben schwellwert schwellenwert mindest
        cible cibles objectif objectifs attendu* seuil requis requise
        objetivo objetivos esperad* umbral requerid* alvo alvos limiar
        цель цели целев* ожида* порог* требуем* требован* норматив*",
    ),
    (
        Word::Reference,
        "vendor vendors supplier spec specs specification reference ref acceptance claimed quoted
        参考 參考 基准 基準 标准 標準 厂商 厂家 验收 驗收 規格 ベンダー 기준 참조 벤더
        referenz abnahme hersteller référence recette fournisseur referencia aceptación meta metas
        aceitação эталон* приёмк* приемк*",
    ),
    (Word::Min, "min lowest 最小 最低 최소 minimal mínimo mínima минимум минимальн*"),
    (
        Word::Measured,
        "measured measurement measurements meas actual actuals observed achieved obtained
        实测 實測 实际 實際 测量 測量 测试值 测得 実測 測定 実績 측정 실측 실제
        gemessen* messwert messwerte messung ist mesuré mesurée mesurés mesure mesures réel obtenu*
        medido medida medidos medición medição real obtenid* obtid* измер* факт*",
    ),
    (
        Word::Result,
        "result results report current 当前 本次 结果 結果 报告 報告 결과 보고서 ergebnis ergebnisse bericht résultat
        résultats rapport resultado resultados informe relatório результат* отчёт* отчет*",
    ),
    (
        Word::Bandwidth,
        "bandwidth bandwidths bw throughput performance 带宽 帶寬 頻寬 吞吐 吞吐量 性能 帯域 帯域幅
        スループット 대역폭 처리량 성능 bandbreite durchsatz bande-passante débit ancho-de-banda
        rendimiento largura-de-banda vazão пропускн* полос*",
    ),
    (
        Word::Busbw,
        "bus-bw bus-bandwidth bus 总线 總線 匯流排 バス 버스 barramento шины шина",
    ),
    (
        Word::Algbw,
        "alg-bw algo-bw alg-bandwidth algo-bandwidth algorithm-bandwidth algorithm-bw
        algorithmic-bandwidth algorithmic-bw 算法带宽 演算法頻寬 アルゴリズム帯域 アルゴリズム帯域幅
        알고리즘-대역폭 algorithmus-bandbreite bande-passante-algorithmique
        ancho-de-banda-algorítmico ancho-de-banda-del-algoritmo largura-de-banda-do-algoritmo",
    ),
    (Word::InPlace, "in-place 原地 インプレース"),
    (Word::OutOfPlace, "out-of-place oop 非原地"),
    (
        Word::Peak,
        "peak max maximum best 峰值 最大 最高 ピーク 최대 피크 spitze spitzen maximal crête pic pico
        máximo máxima пик пиков* максим*",
    ),
    (
        Word::Mean,
        "mean avg average 平均 均值 평균 mittel mittelwert durchschnitt moyen moyenne promedio media
        médio средн*",
    ),
    (
        Word::Total,
        "total totals sub-total grand-total sum overall 合计 总计 小计 汇总 总 總 合計 總計 小計 総計 総
        합계 총계 소계 총 전체 gesamt summe insgesamt totaux somme totales suma soma итог* всего общ*",
    ),
    (
        Word::Aggregate,
        "aggregate aggregated bidirectional bidir duplex combined 双向 雙向 聚合 双方向 양방향",
    ),
    (
        Word::Nodes,
        "node nodes nnodes host hosts server servers machine machines instance instances dgx
        节点 節點 机器 服务器 伺服器 主机 机 機 台 ノード サーバ サーバー ホスト 노드 서버 호스트
        knoten rechner nœud nœuds noeud noeuds serveur serveurs nodo nodos servidor servidores nó nós
        узел узл* сервер* нод ноды хост*",
    ),
    (Word::OneNode, "intra-node 机内 节点内 ノード内 einzelknoten mono-nœud"),
    (
        Word::Gpus,
        "gpu gpus ngpu ngpus npu npus accelerators cards 卡 显卡 顯卡 枚 karten гпу видеокарт*
        ускорител*",
    ),
    (Word::GpusPerNode, "ppn gpn"),
    (Word::Ranks, "rank ranks nranks world-size np processes procs tasks ntasks 进程 ランク 랭크"),
    (
        Word::Hosts,
        "host-name host-names host-list node-list node-name node-names pair pairs 主机名 节点名
        节点名称 节点列表 节点对 ホスト名 ノード名 호스트명",
    ),
    (Word::Per, "per each 每 あたり 当たり 毎 당 pro je par por на"),
    (Word::Times, "x х"),
    (Word::Range, "to or 至 到 bis"),
    (
        Word::Size,
        "size sizes message messages msg msgs payload 大小 消息 訊息 数据量 資料量 尺寸 サイズ メッセージ
        크기 사이즈 메시지 größe groesse grösse nachricht nachrichten taille tamaño mensaje tamanho
        mensagem размер* сообщени* объём объем",
    ),
    (
        Word::Operation,
        "op ops operation operations collective collectives coll primitive primitives
        操作 算子 原语 集合通信 演算 オペレーション 集団通信 연산 작업 kollektiv opération operación
        colectiva operação coletiva операци* коллектив*",
    ),
    (Word::Op(Op::AllReduce), "all-reduce 全归约 全规约"),
    (Word::Op(Op::AllGather), "all-gather 全收集"),
    (Word::Op(Op::ReduceScatter), "reduce-scatter"),
    (Word::Op(Op::AllToAll), "all-to-all all2all a2a 全交换"),
    (Word::Op(Op::AllToAllV), "all-to-all-v all2allv a2av"),
    (Word::Op(Op::SendRecv), "send-recv send-receive"),
    (Word::Op(Op::Broadcast), "bcast broadcast-perf"),
    (Word::Op(Op::Reduce), "reduce-perf"),
    (Word::Op(Op::Gather), "gather-perf"),
    (Word::Op(Op::Scatter), "scatter-perf"),
    (Word::ShortOp(Op::AllReduce), "ar"),
    (Word::ShortOp(Op::AllGather), "ag"),
    (Word::ShortOp(Op::ReduceScatter), "rs"),
    (Word::ShortOp(Op::Broadcast), "broadcast 广播"),
    (Word::ShortOp(Op::Reduce), "reduce"),
    (Word::ShortOp(Op::Gather), "gather"),
    (Word::ShortOp(Op::Scatter), "scatter"),
    (
        Word::Layout,
        "topology topo config configs configuration shape scale setup layout cluster-size job-size
        拓扑 拓撲 配置 规模 規模 構成 トポロジ トポロジー 구성 규모 토폴로지 topologie konfiguration
        topología configuración configuração escala топологи* конфигураци* масштаб",
    ),
    (
        Word::Label,
        "test tests case cases benchmark benchmarks scenario item metric unit units kind type mode
        setting settings env environment protocol proto statistic
        测试 測試 项目 项 用例 场景 指标 单位 單位 类型 参数 协议 环境变量 テスト 試験 項目 単位 指標
        테스트 항목 단위 지표 einheit metrik unité métrique prueba unidad métrica teste unidade
        тест* единиц* метрик*",
    ),
    (
        Word::Note,
        "note notes comment comments remark remarks condition conditions 备注 備註 说明 注 備考 비고
        bemerkung anmerkung hinweis remarque remarques commentaire nota notas observações примечани*",
    ),
    (Word::Alg, "alg"),
    (Word::Algorithm, "algorithm algo 算法 アルゴリズム 알고리즘 algorithmus algorithme algoritmo алгоритм"),
    (Word::AlgorithmName("Ring"), "ring"),
    (Word::AlgorithmName("Tree"), "tree"),
    (Word::AlgorithmName("PAT"), "pat"),
    (Word::AlgorithmName("NVLSTree"), "nvls-tree"),
    (Word::AlgorithmName("CollNetDirect"), "coll-net-direct"),
    (Word::AlgorithmName("CollNetChain"), "coll-net-chain"),
    (Word::ProtocolName("Simple"), "simple"),
    (Word::ProtocolName("LL"), "ll"),
    (Word::ProtocolName("LL128"), "ll128"),
    (Word::Sharp, "sharp sharpv2 sharpv3 coll-net"),
    (Word::Nvls, "nvls nvlink-sharp"),
    (
        Word::On,
        "on with enabled enable yes true 开启 启用 打开 开 有 是 使用 開啟 有効 あり 사용 활성화 켬
        mit ein aktiv aktiviert ja avec activé oui con activado sí com ativado sim вкл включ* да",
    ),
    (
        Word::Off,
        "off without disabled disable no not non false except excluding 关闭 禁用 关 无 否 不 未 不使用
        未开启 不开启 未启用 不启用 未使用 不开 未开 關閉 無 無効 なし 미사용 비활성화 끔 ohne aus deaktiviert
        nein kein nicht sans désactivé sin desactivado sem desativado não выкл выключ* отключ* без нет не",
    ),
    (
        Word::Comparison,
        "gap diff difference delta ratio status verdict met meets vs versus
        margin deviation stddev std stdev variance tolerance error shortfall efficiency utilization
        utilisation percent percentage pct attainment achievement speedup gain improvement loss
        差距 差值 差异 偏差 误差 比例 百分比 达成率 达标率 达标 是否 状态 结论 效率 利用率 提升
        差 達成率 比率 合否 차이 달성률 비율 상태 판정 효율 abweichung differenz effizienz écart statut
        efficacité diferencia estado eficiencia desviación diferença desvio отклонени* разниц* статус*
        эффективност*",
    ),
    (Word::Verdict, "pass passed passing fail failed ok 通过 判定 合格"),
(Word::Time,
        "time times latency latencies lat duration us μs usec ms msec ns sec seconds microseconds
        时间 时延 延迟 延时 耗时 延遲 微秒 毫秒 時間 遅延 レイテンシ 지연 시간 latenz zeit dauer latence
        temps durée latencia tiempo tempo задержк* врем* мкс мс",
    ),
    (
        Word::Other,
        "hpl hpcg linpack stream gemm mlperf fio ior iperf iperf3 perftest nvbandwidth ib-write-bw
        ib-read-bw ib-send-bw flops tflops gflops pflops iops tokens storage disk power temperature
        price cost date owner version driver firmware id index serial model spare iterations iters
        warmup batch chunk mtu elements theoretical theory ideal ceiling roofline hypercube
        理论 理論 日期 版本 型号 序号 编号 功耗 温度 存储 이론 theoretisch* théorique teóric* теоретич*",
    ),
    (
        Word::Hardware,
        "nic nics hca hcas link links port ports rail rails line wire speed rate pcie nvlink memory
        mem hbm hbm2 hbm2e hbm3 hbm3e ram vram cpu cpus cores switch switches uplink uplinks leaf spine
        rack racks adapter adapters network fabric nameplate 网卡 網卡 链路 端口 速率 线速 显存 内存 交换机 网络
        リンク メモリ 링크 메모리 speicher netzwerk lien mémoire réseau enlace memoria канал* памят*",
    ),
    (
        Word::Missing,
        "na nan tbd tba tbc todo pending none null nil unknown inf default auto any 待定 待测 暂无 默认
        未定 미정",
    ),
    (
        Word::Name,
        "ndr hdr edr xdr ib infini-band ro-ce ethernet efa sxm hgx nvidia amd fat-tree float half
        baseline typical nominal 基线",
    ),
    (Word::Number(1), "single one 单 單 単一 シングル 단일 один"),
    (Word::Number(2), "two dual 双 雙 两 兩"),
    (Word::Number(4), "four 四"),
    (Word::Number(8), "eight 八"),
    (Word::At, "at bei à при"),
    (
        Word::Filler,
        "the a an of in for and is are be all as by from our their we this these number num nb n
        count qty value values figure figures data buffer transfer name nccl rccl hccl perf cluster
        compute run runs tested used using uses requires needs assumes least more above approx about
        site customer pdf doc document contract 文档 合同 table job large unidirectional inter-node multi-node
        数 数量 个数 數 數量 个 张 值 値 量 的 数据 名称 集群 通信 以上 约 为 の データ 수 개수 개 대 값 치 이상
        anzahl zahl wert werte der die das von für nombre de du des d la le les en valeur número
        cantidad del el valor quantidade do da em количество кол-во число значени* способност*
        пропускания в для",
    ),
];

struct Index {
    whole: HashMap<String, Word>,
    stems: Vec<(String, Word)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index { whole: HashMap::new(), stems: Vec::new() };
    for &(word, spellings) in WORDS {
        for spelling in spellings.split_whitespace() {
            if let Some(stem) = spelling.strip_suffix('*') {
                index.stems.push((unaccented(stem), word));
                continue;
            }
            let spelling = spelling.replace('-', "");
            // A word's own spelling wins: `no` is English, though `nó` is a node.
            index.whole.entry(unaccented(&spelling)).or_insert(word);
            index.whole.insert(spelling, word);
        }
    }
    index
});

fn unaccented(text: &str) -> String {
    text.nfd().filter(|c| !('\u{300}'..='\u{36f}').contains(c)).nfc().collect()
}

/// The meaning of a word or phrase, given in lower case and with no breaks.
pub fn whole(text: &str) -> Option<Word> {
    let word = INDEX.whole.get(text);
    if word.is_some() || text.is_ascii() {
        return word.copied();
    }
    INDEX.whole.get(&unaccented(text)).copied()
}

/// The meaning of an inflected word, or of the two halves of a compound such as `Zielbandbreite`.
pub fn derived(text: &str) -> Option<Vec<Word>> {
    for (at, _) in text.char_indices().skip(3) {
        let (first, second) = text.split_at(at);
        if (second.len() > 2 || second == "bw")
            && let Some(first) = whole(first)
            && let Some(second) = whole(second)
        {
            return Some(vec![first, second]);
        }
    }
    let text = unaccented(text);
    let stem = INDEX.stems.iter().find(|(stem, _)| text.starts_with(stem))?;
    Some(vec![stem.1])
}

/// A quick test that passes every line with a word for a target, and few others.
pub fn may_say_target(line: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let mut forms = vec!["[Ａ-ｚ]".to_owned()];
        for (word, spellings) in WORDS {
            if !matches!(word, Word::Target | Word::Reference) {
                continue;
            }
            for spelling in spellings.split_whitespace() {
                let form = spelling.trim_end_matches('*').replace('-', "[ _-]?");
                if !form.is_ascii() {
                    forms.push(format!("(?i:{form})"));
                } else if form.len() > 4 {
                    forms.push(format!("(?i-u:{form})"));
                } else {
                    forms.push(format!(r"(?i-u:(?:\b|_){form}(?:\b|_|wert|band))"));
                }
            }
        }
        Regex::new(&forms.join("|")).expect("it is a pattern")
    });
    PATTERN.is_match(line)
}
