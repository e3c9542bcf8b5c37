//! An answer as a list of blocks, and those as plain text and as Markdown.

use super::chart::Chart;
use super::grid::CellGrid;
use super::paragraph;
use super::table::Table;
use crate::base::error::printable;

/// Every text in it is plain: each format escapes what it must.
#[derive(Clone)]
pub struct Page {
    pub(super) title: String,
    pub(super) blocks: Vec<Block>,
}

#[derive(Clone)]
pub enum Block {
    Heading(String),
    /// The conclusion.
    Lead(String),
    Text(String),
    List(Vec<String>),
    Table(Table),
    Code(String),
    Chart(Chart),
    Grid(CellGrid),
}

impl Page {
    pub(super) fn new(name: &Option<String>, usual: &str) -> Self {
        Self { title: name.clone().unwrap_or(usual.into()), blocks: Vec::new() }
    }

    pub(super) fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub(super) fn lead(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Lead(text.into()));
    }

    pub(super) fn text(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Text(text.into()));
    }

    pub(super) fn list(&mut self, items: impl IntoIterator<Item = String>) {
        self.blocks.extend(
            Some(items.into_iter().collect::<Vec<_>>())
                .filter(|items| !items.is_empty())
                .map(Block::List),
        );
    }

    pub(super) fn table(&mut self, table: Table) {
        if table.rows.len() > 1 {
            self.blocks.push(Block::Table(table));
        }
    }

    pub(super) fn code(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Code(text.into()));
    }

    pub(super) fn add_charts(&mut self, charts: impl IntoIterator<Item = Chart>) {
        self.blocks.extend(charts.into_iter().map(Block::Chart));
    }

    pub(super) fn add_grids(&mut self, grids: impl IntoIterator<Item = CellGrid>) {
        self.blocks.extend(grids.into_iter().map(Block::Grid));
    }

    pub(crate) fn charts(&self) -> Vec<&Chart> {
        self.blocks
            .iter()
            .filter_map(|block| if let Block::Chart(chart) = block { Some(chart) } else { None })
            .collect()
    }

    /// Ends it with what it takes to get the same answer again.
    pub(crate) fn add_inputs(&mut self, command: &str, scenario: Option<&str>) {
        const LONGEST: usize = 1 << 16;
        self.heading("To repeat this");
        self.text(format!("With railcast {}:", env!("CARGO_PKG_VERSION")));
        self.code(command);
        if let Some(text) = scenario.filter(|text| text.len() <= LONGEST) {
            self.text("The scenario:");
            self.code(text);
        }
    }

    /// Its blocks, but for the pictures, with an empty line between each two.
    fn joined(&self, title: String, write: impl Fn(&Block) -> String) -> String {
        let shown =
            self.blocks.iter().filter(|block| !matches!(block, Block::Chart(_) | Block::Grid(_)));
        [title].into_iter().chain(shown.map(write)).collect::<Vec<_>>().join("\n")
    }

    pub(super) fn to_text(&self) -> String {
        self.joined(paragraph(&self.title, ""), |block| match block {
            Block::Heading(text) | Block::Lead(text) | Block::Text(text) => paragraph(text, ""),
            Block::List(items) => items.iter().map(|item| paragraph(item, "- ")).collect(),
            Block::Table(table) => table.render(""),
            Block::Code(text) => indented(text),
            Block::Chart(_) | Block::Grid(_) => String::new(),
        })
    }

    pub(crate) fn to_markdown(&self) -> String {
        let row = |cells: &Vec<String>| {
            format!(
                "| {} |\n",
                cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | ")
            )
        };
        self.joined(format!("# {}\n", escaped(&self.title)), |block| match block {
            Block::Heading(text) => format!("## {}\n", escaped(text)),
            Block::Lead(text) => format!("**{}**\n", escaped(text.trim())),
            Block::Text(text) => escaped(text) + "\n",
            Block::List(items) => {
                items.iter().map(|item| format!("- {}\n", escaped(item))).collect()
            }
            Block::Table(table) => {
                let table = table.for_page();
                let rule: String = table
                    .right_aligned
                    .iter()
                    .map(|&right| if right { "--:|" } else { "---|" })
                    .collect();
                format!("{}|{rule}\n", row(&table.rows[0]))
                    + &table.rows[1..].iter().map(row).collect::<String>()
            }
            Block::Code(text) => {
                // No run of backticks in the text can close a longer fence.
                let fence = "`"
                    .repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
                format!(
                    "{fence}\n{}{fence}\n",
                    text.lines().map(|line| printable(line) + "\n").collect::<String>()
                )
            }
            Block::Chart(_) | Block::Grid(_) => String::new(),
        })
    }
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {}\n", printable(line))).collect()
}

/// Text that Markdown shows as it is.
fn escaped(text: &str) -> String {
    let (letters, mut out): (Vec<char>, _) = (printable(text).chars().collect(), String::new());
    let is_word = |place: usize| letters.get(place).is_some_and(|c| c.is_alphanumeric());
    let opens_list = |place: usize| {
        let is_bullet = place == 0 && "-+".contains(letters[0]);
        let is_number = place > 0
            && ".)".contains(letters[place])
            && letters[..place].iter().all(char::is_ascii_digit);
        (is_bullet || is_number) && letters.get(place + 1) == Some(&' ')
    };
    for (place, &c) in letters.iter().enumerate() {
        match c {
            '<' => out += "&lt;",
            '>' => out += "&gt;",
            '&' => out += "&amp;",
            // At the start, these would open a list.
            '-' | '+' | '.' | ')' if opens_list(place) => out.extend(['\\', c]),
            '_' if is_word(place.wrapping_sub(1)) && is_word(place + 1) => out.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}

#[test]
fn markdown_opens_no_list_for_a_name() {
    let shown = ["- a - b", "12. a", "1.5 a", "-3.0%"].map(escaped);
    assert_eq!(shown, [r"\- a - b", r"12\. a", "1.5 a", "-3.0%"]);
}
