//! A page as one HTML file that needs nothing else.

use quick_xml::escape::escape;

use super::page::{Block, Page};
use super::plot;
use super::table::Table;
use crate::base::error::printable;

const STYLE: &str = include_str!("page.css");
/// Words that are coloured where they fill a cell.
const TONES: [(&str, &[&str]); 3] = [
    ("bad", &["impossible", "slow", "failed", "inconsistent", "unstable", "fails", "fail"]),
    ("doubtful", &["unlikely", "undecided", "mismatch", "missed", "suspect"]),
    ("good", &["healthy", "safe", "met", "passes", "caught"]),
];

pub(super) fn escaped(text: &str) -> String {
    escape(printable(text)).into_owned()
}

impl Page {
    pub(crate) fn to_html(&self) -> String {
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>{}</title>\n</head>\n<body>\n{}</body>\n</html>\n",
            escaped(&self.title),
            self.to_html_fragment()
        )
    }

    /// For another page to hold. Its style reaches nothing outside it.
    pub(crate) fn to_html_fragment(&self) -> String {
        let element = |block: &Block| match block {
            Block::Heading(text) => format!("<h2>{}</h2>\n", escaped(text)),
            Block::Lead(text) => format!("<p class=\"lead\">{}</p>\n", escaped(text)),
            Block::Text(text) => format!("<p>{}</p>\n", escaped(text)),
            Block::List(items) => format!(
                "<ul>\n{}</ul>\n",
                items
                    .iter()
                    .map(|item| format!("<li>{}</li>\n", escaped(item)))
                    .collect::<String>()
            ),
            Block::Table(own) => table(&own.for_page()),
            Block::Code(text) => {
                format!("<pre>{}</pre>\n", text.lines().map(escaped).collect::<Vec<_>>().join("\n"))
            }
            Block::Grid(grid) => grid.to_html(),
            Block::Chart(chart) => format!(
                "<figure aria-label=\"{}\">{}</figure>\n",
                escaped(chart.title()),
                plot::svg(&[chart])
            ),
        };
        let is_chart = |block: &Block| matches!(block, Block::Chart(_));
        let group = |blocks: &[Block]| {
            let inner: String = blocks.iter().map(element).collect();
            if is_chart(&blocks[0]) {
                format!("<div class=\"charts\">\n{inner}</div>\n")
            } else {
                inner
            }
        };
        let body: String =
            self.blocks.chunk_by(|a, b| is_chart(a) == is_chart(b)).map(group).collect();
        format!(
            "<div class=\"railcast\">\n<style>\n{STYLE}</style>\n<h1>{}</h1>\n{body}</div>\n",
            escaped(&self.title)
        )
    }
}

fn table(table: &Table) -> String {
    let row = |cells: &Vec<String>, tag: &str| {
        let cell = |(text, &right): (&String, &bool)| {
            let tone = TONES
                .iter()
                .find(|(_, words)| tag == "td" && words.contains(&text.as_str()))
                .map(|tone| tone.0);
            let class = tone.or(right.then_some("figure")).or((text.len() > 24).then_some("words"));
            format!(
                "<{tag}{}>{}</{tag}>",
                class.map_or(String::new(), |class| format!(" class=\"{class}\"")),
                escaped(text)
            )
        };
        format!(
            "<tr>{}</tr>\n",
            cells.iter().zip(&table.right_aligned).map(cell).collect::<String>()
        )
    };
    let body: String = table.rows[1..].iter().map(|cells| row(cells, "td")).collect();
    format!(
        "<div class=\"table\"><table>\n<thead>{}</thead>\n<tbody>\n{body}</tbody></table></div>\n",
        row(&table.rows[0], "th")
    )
}
