//! The kinds of file that railcast writes, each known by its content. Every release's files must
//! stay recognised, and `tests/cases/written` holds examples. In doubt a file is the user's.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use serde_json::Value;

use crate::ask::acceptance::RETEST_MARK;
use crate::ask::baseline::FROZEN_MARK;

/// Only a CSV or JSON file is ever longer, and those are known by their start.
const MAX_READ: u64 = 64 << 20;
const LETTER_ENDING: &str = "Worked out by railcast";
const THRESHOLDS: &str = "# Thresholds by railcast for ";
const NHC_CHECKS: [&str; 3] =
    ["* || check_nccl_allreduce ", "* || check_rccl_allreduce ", "* || check_ib_bw_"];

/// For each answer, columns that its CSV has and nobody else's would.
const CSV_COLUMNS: [&str; 10] = [
    "group,op,ranks,members,size_bytes,count,time_us",
    "name,runs,mean_percent,bias_percent,in_range_percent",
    "host,status,reasons,logs,cause",
    "fault,where,caught,loss_percent",
    "from_bytes,to_bytes,change_percent,since,expected_percent",
    "case,size_bytes,busbw_gbs,ceiling_gbs,ceiling_reason,bottleneck.kind",
    "name,peak_percent,curve_percent,left_out",
    "name,meaning,unit,prior,looks_faulty",
    "cause,where,probability,gain_percent,tied_with",
    "variant,out_of_range,worst_percent,mean_percent",
];
/// One of these is at the top of each answer's JSON.
const JSON_KEYS: &str = "range_basis false_reject parameters nvlink_domain_nodes causes designs \
                         base differences median models runs commands drain exposed_s terms";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    Csv,
    Html,
    Markdown,
    Svg,
    Png,
    Json,
    Text,
    Letter,
    Junit,
    Thresholds,
    SuperBench,
    SuperBenchRules,
    Nhc,
    MinBw,
    Profile,
    Frozen,
    Retest,
    Timeline,
}

impl OutputKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Csv => "a CSV file of results",
            Self::Html => "an HTML page",
            Self::Markdown => "a Markdown page",
            Self::Svg | Self::Png => "a plot",
            Self::Json => "a JSON answer",
            Self::Text => "the same text",
            Self::Letter => "a letter",
            Self::Junit => "a JUnit file",
            Self::Thresholds => "a table of thresholds",
            Self::SuperBench => "a SuperBench baseline",
            Self::SuperBenchRules => "a file of SuperBench rules",
            Self::Nhc => "a file of node health checks",
            Self::MinBw => "a list of nccl-tests commands",
            Self::Profile => "a profile",
            Self::Frozen => "a file of frozen thresholds",
            Self::Timeline => "a timeline of a step",
            Self::Retest => "a scenario of runs to repeat",
        }
    }

    /// Whether railcast wrote a file as this kind.
    pub fn is_in(self, path: &Path) -> bool {
        let mut bytes = Vec::new();
        if File::open(path).and_then(|file| file.take(MAX_READ).read_to_end(&mut bytes)).is_err() {
            return false;
        }
        let text = &*String::from_utf8_lossy(&bytes);
        let first_line = text.lines().next().unwrap_or_default();
        match self {
            Self::Csv => is_csv(first_line),
            Self::Html => is_html(text) && !is_letter(text),
            Self::Markdown => is_markdown(text),
            Self::Svg => is_svg(text),
            Self::Png => is_png(&bytes).unwrap_or(false),
            Self::Json => is_json(text),
            // Plain text bears no mark.
            Self::Text => false,
            Self::Letter => is_letter(text),
            Self::Junit => is_junit(text),
            Self::Thresholds => is_table_of_thresholds(first_line),
            Self::SuperBench => is_superbench(text),
            Self::SuperBenchRules => is_superbench_rules(text),
            Self::Nhc => is_list_of(text, &NHC_CHECKS) && text.contains("\n* || "),
            Self::MinBw => is_list_of(text, &["env NCCL_TESTS_MIN_BW=", "mpirun -np "]),
            Self::Frozen => text.starts_with(FROZEN_MARK),
            Self::Timeline => text.starts_with(r#"{"otherData":{"writer":"railcast"},"#),
            Self::Retest => text.starts_with(RETEST_MARK),
            Self::Profile => text.starts_with("# Written by `railcast calibrate`"),
        }
    }
}

fn is_csv(header: &str) -> bool {
    let columns: Vec<&str> = header.split(',').collect();
    let has_all = |wanted: &&str| wanted.split(',').all(|name| columns.contains(&name));
    let is_side = |name: &&str| matches!(name.split('.').next(), Some("first" | "second"));
    let is_of_differences =
        columns.len() > 1 && columns[0] == "key" && columns[1..].iter().all(is_side);
    CSV_COLUMNS.iter().any(has_all)
        || is_of_differences
        || header == "name,rate_gbit_s,link,near_gpu"
}

fn is_table_of_thresholds(header: &str) -> bool {
    let Some(rest) = header.strip_prefix("op,nodes,GPUs per node,size,railcast case,") else {
        return false;
    };
    rest.split(',').all(|name| name.starts_with("target ") && name.ends_with("busbw (GB/s)"))
}

/// A user's page may hold railcast's fragment, but then it has a head or an ending of its own.
fn is_html(text: &str) -> bool {
    let Some((head, _)) = text.split_once("<body>\n<div class=\"railcast\">\n") else {
        return false;
    };
    head.starts_with("<!doctype html>\n")
        && head.contains("default-src 'none'; style-src 'unsafe-inline'")
        && text.ends_with("</div>\n</body>\n</html>\n")
}

/// A ticket may quote a page, but then it starts or ends otherwise.
fn is_markdown(text: &str) -> bool {
    let Some((_, rest)) = text.rsplit_once("\n## To repeat this\n\nWith railcast ") else {
        return false;
    };
    text.starts_with("# ") && rest.ends_with("```\n")
}

fn is_letter(text: &str) -> bool {
    let body =
        if is_html(text) { text.trim_end_matches("</div>\n</body>\n</html>\n") } else { text };
    // As plain text, the sentence may be wrapped anywhere.
    let paragraph = body.trim_end().rsplit("\n\n").next().unwrap_or_default();
    let words = paragraph.split_whitespace().collect::<Vec<_>>().join(" ");
    let Some((_, rest)) = words.rsplit_once(LETTER_ENDING) else { return false };
    !rest.contains(". ") && !rest.contains("> <")
}

fn is_json(text: &str) -> bool {
    let has = |key: &str| text.contains(&format!("\n  \"{key}\": "));
    text.starts_with("{\n  \"format\": 1,\n") && JSON_KEYS.split_whitespace().any(has)
}

fn is_junit(text: &str) -> bool {
    let cases = text.matches("<testcase ").count();
    text.starts_with("<?xml ")
        && cases > 0
        && cases == text.matches("<testcase classname=\"railcast").count()
}

/// The form leaves no room for a mark. But people round their figures, and SuperBench's own
/// baselines hold other metrics too.
fn is_superbench(text: &str) -> bool {
    let Ok(Value::Object(metrics)) = serde_json::from_str(text) else { return false };
    let is_ours = |(name, value): (&String, &Value)| {
        (name.starts_with("nccl-bw") || name.starts_with("rccl-bw"))
            && name.ends_with("_busbw")
            && value.is_f64()
    };
    metrics.iter().all(is_ours)
        && metrics.values().any(|value| value.to_string().len() > 12)
        && text == format!("{:#}\n", Value::Object(metrics))
}

fn is_superbench_rules(text: &str) -> bool {
    let Some(rules) = text.strip_prefix("version: v0.12\nsuperbench:\n  rules:\n") else {
        return false;
    };
    let is_ours = |line: &str| line.starts_with("    railcast_case_") || line.starts_with("      ");
    !rules.is_empty() && rules.lines().all(is_ours)
}

/// Thresholds whose lines, but for comments, each start in one of some ways.
fn is_list_of(text: &str, starts: &[&str]) -> bool {
    text.starts_with(THRESHOLDS)
        && text
            .lines()
            .all(|line| line.starts_with('#') || starts.iter().any(|start| line.starts_with(start)))
}

/// A white sheet, and then the first chart's title in its corner.
fn is_svg(text: &str) -> bool {
    let [sheet, background, title] = text.lines().take(3).collect::<Vec<_>>()[..] else {
        return false;
    };
    sheet.starts_with("<svg width=\"")
        && background.starts_with("<rect x=\"0\" y=\"0\" ")
        && background.ends_with("opacity=\"1\" fill=\"#FFFFFF\" stroke=\"none\"/>")
        && title.starts_with("<text x=\"12\" y=\"8\" dy=\"0.76em\" text-anchor=\"start\"")
}

/// The same in pixels, one or two charts wide. Other programs nearly all add chunks of their own.
fn is_png(bytes: &[u8]) -> Option<bool> {
    const TITLE_ROWS: std::ops::Range<usize> = 3..28;
    const MARGIN: usize = 10;
    let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info().ok()?;
    let info = reader.info();
    let is_plain = bytes.get(37..41)? == b"IDAT"
        && info.color_type == png::ColorType::Rgb
        && info.bit_depth == png::BitDepth::Eight;
    if !is_plain || ![640, 1280].contains(&info.width) || info.height % 420 != 0 {
        return Some(false);
    }
    let mut has_title = false;
    for y in 0..TITLE_ROWS.end {
        let row = reader.next_row().ok()??;
        for (x, pixel) in row.data().chunks(3).enumerate() {
            let is_grey = pixel[0] == pixel[1] && pixel[1] == pixel[2];
            let is_margin = x < MARGIN || !TITLE_ROWS.contains(&y);
            if !is_grey || (is_margin && pixel[0] != u8::MAX) {
                return Some(false);
            }
            has_title |= x < 2 * MARGIN && pixel[0] < 160;
        }
    }
    Some(has_title)
}
