//! Coloured cells that name themselves when pointed at: a map, or a matrix. Only HTML has them.

use super::html::escaped;

#[derive(Clone)]
pub struct CellGrid {
    pub caption: String,
    /// The headings of a matrix. A map has none, and its rows wrap.
    pub columns: Vec<String>,
    pub rows: Vec<(String, Vec<GridCell>)>,
}

#[derive(Clone, Default)]
pub struct GridCell {
    /// A class of the style sheet.
    pub tone: &'static str,
    pub text: String,
    pub tip: String,
}

impl GridCell {
    fn to_html(&self, tag: &str) -> String {
        match self.tone {
            "" => format!("<{tag}></{tag}>"),
            tone => format!(
                "<{tag} class=\"{tone}\" title=\"{}\">{}</{tag}>",
                escaped(&self.tip),
                escaped(&self.text)
            ),
        }
    }
}

impl CellGrid {
    pub fn to_html(&self) -> String {
        let cells = |cells: &[GridCell], tag: &str| {
            String::from_iter(cells.iter().map(|cell| cell.to_html(tag)))
        };
        let body = if self.columns.is_empty() {
            let row = |(name, own): &(String, Vec<GridCell>)| {
                format!("<div><b>{}</b><span>{}</span></div>\n", escaped(name), cells(own, "i"))
            };
            format!("<div class=\"map\">\n{}</div>", String::from_iter(self.rows.iter().map(row)))
        } else {
            let head = String::from_iter(
                self.columns.iter().map(|name| format!("<th><span>{}</span></th>", escaped(name))),
            );
            let row = |(name, own): &(String, Vec<GridCell>)| {
                format!("<tr><th>{}</th>{}</tr>\n", escaped(name), cells(own, "td"))
            };
            let rows = String::from_iter(self.rows.iter().map(row));
            format!(
                "<div class=\"table\"><table class=\"matrix\">\n<thead><tr><th></th>{head}</tr></thead>\n<tbody>\n{rows}</tbody></table></div>"
            )
        };
        format!("<p>{}</p>\n{body}\n", escaped(&self.caption))
    }
}
