//! A command's answer, in whichever forms are asked for.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::arguments::Outputs;
use crate::api::write_whole;
use crate::error::{Error, Result};
use crate::report::{self, Page, Render};

/// [`Render`] for a type that is not known until the arguments are.
trait Shown: Send + Sync {
    fn text(&self) -> String;
    fn json(&self) -> String;
    fn rows(&self) -> Vec<serde_json::Map<String, Value>>;
    fn page(&self) -> Page;
}

impl<T: Render + Send + Sync> Shown for T {
    fn text(&self) -> String {
        self.to_text()
    }

    fn json(&self) -> String {
        self.to_json()
    }

    fn rows(&self) -> Vec<serde_json::Map<String, Value>> {
        report::rows(self)
    }

    fn page(&self) -> Page {
        Render::page(self)
    }
}

/// Text that is its own answer.
#[derive(serde::Serialize)]
pub struct Plain {
    pub text: String,
}

impl Render for Plain {
    fn to_text(&self) -> String {
        self.text.clone()
    }
}

/// What a command found.
pub struct Answer {
    shown: Box<dyn Shown>,
    /// Makes its page, where that takes more work than the answer did.
    pub(super) fuller_page: Option<Box<dyn Fn() -> Result<Page> + Send + Sync>>,
    pub(super) command: String,
    pub(super) scenario: Option<String>,
    pub(super) outputs: Outputs,
    /// Further files, and what goes into them.
    pub(super) files: Vec<(PathBuf, Vec<u8>)>,
    /// What the model left out or took for granted.
    pub notes: Vec<String>,
    /// The exit status.
    pub status: u8,
}

impl Answer {
    pub(super) fn new(answer: impl Render + Send + Sync + 'static, outputs: &Outputs) -> Self {
        Self {
            notes: answer.notes(),
            shown: Box::new(answer),
            fuller_page: None,
            command: String::new(),
            scenario: None,
            outputs: outputs.clone(),
            files: Vec::new(),
            status: 0,
        }
    }

    pub(super) fn plain(text: String) -> Self {
        Self::new(Plain { text }, &Outputs::default())
    }

    /// What goes to standard output.
    pub(super) fn printed(&self) -> String {
        if self.outputs.json { self.shown.json() } else { self.shown.text() }
    }

    fn page(&self) -> Result<Page> {
        self.fuller_page.as_ref().map_or_else(|| Ok(self.shown.page()), |make| make())
    }

    /// In one form: `txt`, `json`, `csv`, `html`, `md`, `svg` or `png`; or `rows` or `fragment`, for a notebook.
    pub fn render(&self, form: &str) -> Result<Vec<u8>> {
        let with_inputs = || {
            let mut page = self.page()?;
            page.add_inputs(&self.command, self.scenario.as_deref());
            Ok(page)
        };
        Ok(match form.to_lowercase().as_str() {
            "txt" => self.shown.text().into(),
            "json" => self.shown.json().into(),
            "rows" => Value::from(self.shown.rows()).to_string().into(),
            "csv" => report::csv(&self.shown.rows()).into(),
            "html" => with_inputs()?.to_html().into(),
            "md" => with_inputs()?.to_markdown().into(),
            "fragment" => self.page()?.to_html_fragment().into(),
            "svg" => self.page()?.to_svg()?.into(),
            "png" => self.page()?.to_png()?,
            other => {
                return Err(crate::error::unknown(
                    "kind of file",
                    other,
                    ["txt", "json", "csv", "html", "md", "svg", "png"],
                ));
            }
        })
    }

    /// Writes it whole or not at all, in the form that the file's ending names.
    pub fn save(&self, path: &Path) -> Result<()> {
        write_whole(path, &self.render(&ending(path))?)
    }

    /// Writes no file until all have been made.
    pub(super) fn write_files(&mut self) -> Result<()> {
        let (Outputs { csv, html, markdown, plot, .. }, mut files) =
            (self.outputs.clone(), std::mem::take(&mut self.files));
        let plot_form = plot.as_deref().map(ending).unwrap_or_default();
        for (path, form) in [(csv, "csv"), (html, "html"), (markdown, "md"), (plot, &plot_form)] {
            files.extend(path.map(|path| Ok((path, self.render(form)?))).transpose()?);
        }
        files.iter().try_for_each(|(path, bytes)| write_whole(path, bytes))
    }
}

fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Refuses, before any work is done, outputs that could not be written or would replace an input.
pub(super) fn check_outputs<'a>(
    outputs: &'a Outputs,
    more: &[&'a Option<PathBuf>],
    inputs: &[&Path],
) -> Result<()> {
    if let Some(plot) =
        outputs.plot.as_ref().filter(|plot| !["svg", "png"].contains(&ending(plot).as_str()))
    {
        return Err(Error::bad_input(format!(
            "the plot {} must end in .svg or .png",
            plot.display()
        )));
    }
    let all = [&outputs.csv, &outputs.html, &outputs.markdown, &outputs.plot];
    let paths: Vec<&PathBuf> = all.iter().chain(more).copied().flatten().collect();
    for (place, path) in paths.iter().enumerate() {
        let is_input = path.is_file()
            && inputs.iter().any(|input| input.canonicalize().ok() == path.canonicalize().ok());
        let why = match path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            _ if is_input => "it is one of the inputs",
            _ if path.is_file() && crate::api::holds_scenario(path) => "it holds a scenario",
            _ if paths[..place].contains(path) => "two outputs have that name",
            _ if path.is_dir() => "it is a folder",
            Some(folder) if !folder.is_dir() => "its folder does not exist",
            _ => continue,
        };
        return Err(Error::bad_input(format!("cannot write {}: {why}", path.display())));
    }
    Ok(())
}
