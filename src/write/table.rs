//! A table of fixed-width columns.

use unicode_width::UnicodeWidthStr;

use super::{WIDTH, filled};
use crate::base::error::printable;

/// A last column of words is wrapped to no less than this.
const MIN_WORDS: usize = 16;
const GAP: &str = "  ";

#[derive(Clone)]
pub struct Table {
    pub(super) right_aligned: Vec<bool>,
    /// The headings first.
    pub(super) rows: Vec<Vec<String>>,
    ends_with_names: bool,
}

impl Table {
    /// A heading that starts with `>` is for a column of numbers.
    pub fn new(headings: &[&str]) -> Self {
        assert!(headings.iter().all(|heading| !heading.is_empty()), "every column has a heading");
        Self {
            right_aligned: headings.iter().map(|heading| heading.starts_with('>')).collect(),
            rows: vec![
                headings.iter().map(|heading| heading.trim_start_matches('>').into()).collect(),
            ],
            ends_with_names: false,
        }
    }

    /// Its last column names the row. Text has it last, where it can wrap, and a page first, where a phone shows it.
    pub fn ending_with_names(headings: &[&str]) -> Self {
        Self { ends_with_names: true, ..Self::new(headings) }
    }

    /// With its columns in the order of a page.
    pub fn for_page(&self) -> Self {
        let count = self.right_aligned.len();
        let first = count - usize::from(self.ends_with_names);
        self.with_columns((first..count).chain(0..first))
    }

    /// Without the columns in which no row has anything to say.
    pub fn without_blank_columns(&self) -> Self {
        let is_filled = |&column: &usize| {
            self.rows[1..].iter().any(|row| !["", "-"].contains(&row[column].as_str()))
        };
        self.with_columns(
            (0..self.right_aligned.len()).filter(|column| *column == 0 || is_filled(column)),
        )
    }

    fn with_columns(&self, columns: impl Iterator<Item = usize> + Clone) -> Self {
        let cells = |row: &Vec<String>| columns.clone().map(|own| row[own].clone()).collect();
        Self {
            right_aligned: columns.clone().map(|own| self.right_aligned[own]).collect(),
            rows: self.rows.iter().map(cells).collect(),
            ends_with_names: false,
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell)).collect());
    }

    /// Columns for which there is no room go on in a table below, beside the first again.
    pub fn render(&self, indent: &str) -> String {
        let count = self.right_aligned.len();
        let widths: Vec<usize> = (0..count)
            .map(|column| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0))
            .collect();
        let ends_with_words = !self.right_aligned[count - 1];
        let mut used = indent.len();
        let fits = |&column: &usize| {
            let can_wrap = ends_with_words && column + 1 == count;
            used += if can_wrap { widths[column].min(MIN_WORDS) } else { widths[column] };
            used += if column > 0 { GAP.len() } else { 0 };
            used <= WIDTH
        };
        let fitting = (0..count).take_while(fits).count();
        if self.ends_with_names && fitting < count && count > 2 {
            return self.render_in_two(&widths, indent);
        }
        if (2..count).contains(&fitting) {
            let mut rest = self.with_columns([0].into_iter().chain(fitting..count));
            rest.rows.retain(|row| row[1..].iter().any(|cell| !cell.is_empty()));
            return self.with_columns(0..fitting).render(indent) + "\n" + &rest.render(indent);
        }
        let line = |row: &Vec<String>| {
            let pad = |(column, cell): (usize, &String)| {
                let room = " ".repeat(widths[column] - cell.width());
                if self.right_aligned[column] { room + cell } else { format!("{cell}{room}") }
            };
            let cells: Vec<String> = row.iter().enumerate().map(pad).collect();
            let whole = format!("{indent}{}", cells.join(GAP).trim_end());
            match cells.split_last().filter(|_| whole.width() > WIDTH && fitting == count) {
                Some((words, rest)) => {
                    // A path that is cut cannot be copied, so a long word may overrun the line.
                    filled(words.trim(), &format!("{indent}{}{GAP}", rest.join(GAP)), false)
                }
                None => whole + "\n",
            }
        };
        self.rows.iter().map(line).collect()
    }

    /// Both parts end with the names, since no other column tells the rows apart.
    fn render_in_two(&self, widths: &[usize], indent: &str) -> String {
        let names = widths.len() - 1;
        let mut used = indent.len() + widths[names].min(WIDTH / 3);
        let fits = |&column: &usize| {
            used += widths[column] + GAP.len();
            used <= WIDTH
        };
        let fitting = (0..names - 1).take_while(fits).count().max(1);
        let parts = [0..fitting, fitting..names].map(|columns| {
            let mut part = self.with_columns(columns.chain([names]));
            part.ends_with_names = true;
            part.rows.retain(|row| row[..row.len() - 1].iter().any(|cell| !cell.is_empty()));
            part.render(indent)
        });
        parts.join("\n")
    }
}

/// A figure with two decimals, or a dash where there is none.
pub fn figure(value: impl Into<Option<f64>>) -> String {
    value.into().map_or("-".into(), |value| format!("{value:.2}"))
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// A change in percent, with its sign. One that rounds to nothing is `+0.0%`, never `-0.0%`.
pub fn signed(percent: f64) -> String {
    format!("{percent:+.1}%").replace("-0.0%", "+0.0%")
}

pub fn range(low: f64, high: f64) -> String {
    let decimals = if high >= 100.0 {
        0
    } else if high >= 10.0 {
        1
    } else {
        2
    };
    format!("{low:.decimals$}-{high:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(headings: &[&str], cells: &[&str]) -> Vec<String> {
        let mut table = Table::new(headings);
        table.row(cells.iter().map(|&cell| cell.into()));
        table
            .render("")
            .lines()
            .map(|line| line.replace(['a', 'b'], "").replace(' ', "."))
            .collect()
    }

    #[test]
    fn what_is_too_wide_goes_below_and_is_never_cut_to_letters() {
        let [wide, wider] = ["a".repeat(94), "b".repeat(120)];
        let lines = rendered(&["n", &wide, ">loss"], &["1", &wide, "19%"]);
        assert_eq!(lines, ["n..", "1..", "", "n..loss", "1...19%"]);
        assert_eq!(rendered(&[&wider, "why"], &[&wider, "no room"]), ["..why", "..no.room"]);
    }

    #[test]
    fn both_parts_of_a_wide_table_name_their_rows() {
        let wide = "a".repeat(90);
        let mut table = Table::ending_with_names(&[&wide, ">loss", "setting"]);
        table.row([wide.clone(), "19%".into(), "RoCE".into()]);
        let text = table.render("").replace(&wide, "a");
        let words = Vec::from_iter(text.split_whitespace());
        assert_eq!(words, ["a", "setting", "a", "RoCE", "loss", "setting", "19%", "RoCE"]);
    }

    #[test]
    fn words_wrap_below_themselves_after_wide_letters() {
        let lines = rendered(&["n", "why"], &["集群", &format!("{} end", "a".repeat(93))]);
        assert_eq!(lines[1..], ["集群..", "......end"]);
    }
}
