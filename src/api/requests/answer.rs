//! A command's answer, in whichever forms are asked for.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::guard::{Guard, ending};
use super::{Outputs, VERDICT_FAILED};
use crate::api::files::write::{OutputKind, write_whole};
use crate::base::error::Result;
use crate::base::progress::{Progress, check_in};
use crate::write::{self, Page, Render};

/// [`Render`] for a type that is not known until the arguments are.
trait Shown: Send + Sync {
    fn text(&self) -> String;
    fn json(&self) -> String;
    fn csv(&self) -> String;
    fn rows(&self) -> Vec<u8>;
    fn page(&self) -> Page;
}

impl<T: Render + Send + Sync> Shown for T {
    fn text(&self) -> String {
        self.to_text()
    }

    fn json(&self) -> String {
        self.to_json()
    }

    fn csv(&self) -> String {
        self.to_csv()
    }

    fn rows(&self) -> Vec<u8> {
        write::rows(self)
    }

    fn page(&self) -> Page {
        Render::page(self)
    }
}

#[derive(serde::Serialize)]
struct Plain {
    text: String,
}

impl Render for Plain {
    fn to_text(&self) -> String {
        self.text.clone()
    }
}

/// Who follows the making of a page, and may cancel it.
type Follower<'a> = Option<&'a Arc<dyn Progress>>;
type MakePage = Box<dyn Fn(Follower) -> Result<Page> + Send + Sync>;

/// What a command found.
pub struct Answer {
    shown: Box<dyn Shown>,
    /// Makes its page, where that takes more work than the answer did.
    pub(super) fuller_page: Option<MakePage>,
    page: OnceLock<Page>,
    pub(super) command: String,
    pub(super) scenario: Option<String>,
    /// Further files, and what goes into them.
    pub(super) files: Vec<(PathBuf, Vec<u8>)>,
    /// What the command reads and writes.
    pub(super) guard: Guard,
    /// What the model left out or took for granted.
    pub notes: Vec<String>,
    /// The exit status.
    pub status: u8,
}

impl Answer {
    /// One that reads and writes no file.
    pub fn new(answer: impl Render + Send + Sync + 'static) -> Self {
        Self {
            notes: answer.notes(),
            shown: Box::new(answer),
            fuller_page: None,
            page: OnceLock::new(),
            command: String::new(),
            scenario: None,
            files: Vec::new(),
            guard: Guard::default(),
            status: 0,
        }
    }

    /// Text that is its own answer.
    pub fn plain(text: String) -> Self {
        Self::new(Plain { text })
    }

    pub(super) fn failing_if(self, fails: bool) -> Self {
        Self { status: if fails { VERDICT_FAILED } else { 0 }, ..self }
    }

    /// What goes to standard output.
    pub(crate) fn printed(&self, as_json: bool) -> String {
        if as_json { self.shown.json() } else { self.shown.text() }
    }

    fn page(&self, progress: Follower) -> Result<&Page> {
        if let Some(page) = self.page.get() {
            return Ok(page);
        }
        let page = match &self.fuller_page {
            Some(make) => make(progress)?,
            None => self.shown.page(),
        };
        Ok(self.page.get_or_init(|| page))
    }

    /// In one form: `txt`, `json`, `csv`, `html`, `md`, `svg` or `png`; or `rows` or `fragment`, for a notebook.
    pub fn render(&self, form: &str, progress: Follower) -> Result<Vec<u8>> {
        let with_inputs = || -> Result<Page> {
            let mut page = self.page(progress)?.clone();
            page.add_inputs(&self.command, self.scenario.as_deref());
            Ok(page)
        };
        Ok(match form.to_lowercase().as_str() {
            "txt" => self.shown.text().into(),
            "json" => self.shown.json().into(),
            "rows" => self.shown.rows(),
            "csv" => self.shown.csv().into(),
            "html" => with_inputs()?.to_html().into(),
            "md" => with_inputs()?.to_markdown().into(),
            "fragment" => self.page(progress)?.to_html_fragment().into(),
            "svg" => self.page(progress)?.to_svg()?.into(),
            "png" => self.page(progress)?.to_png()?,
            other => {
                return Err(crate::base::error::unknown(
                    "kind of file",
                    other,
                    ["txt", "json", "csv", "html", "md", "svg", "png"],
                ));
            }
        })
    }

    /// Writes it whole or not at all, in the form that the file's ending names. It replaces only an
    /// empty file, or one of that form that railcast wrote; or, with `force`, any file but an input.
    pub fn save(&self, path: &Path, force: bool, progress: Follower) -> Result<()> {
        let form = ending(path);
        let kind = match form.as_str() {
            "csv" => OutputKind::Csv,
            "html" => OutputKind::Html,
            "md" => OutputKind::Markdown,
            "svg" => OutputKind::Svg,
            "png" => OutputKind::Png,
            "json" => OutputKind::Json,
            _ => OutputKind::Text,
        };
        // Plain text bears no mark, but nothing is lost by writing the same again.
        let is_same = kind == OutputKind::Text
            && path.is_file()
            && std::fs::read(path).is_ok_and(|earlier| Ok(earlier) == self.render(&form, progress));
        self.guard.check_output(path, kind, force || is_same)?;
        write_whole(path, &self.render(&form, progress)?)
    }

    /// Writes no file until all have been made.
    pub(super) fn write_files(&mut self, outputs: &Outputs, progress: Follower) -> Result<()> {
        let Outputs { csv, html, markdown, plot, .. } = outputs;
        let mut files = std::mem::take(&mut self.files);
        let plot_form = plot.as_deref().map(ending).unwrap_or_default();
        for (path, form) in [(csv, "csv"), (html, "html"), (markdown, "md"), (plot, &plot_form)] {
            if let Some(path) = path {
                files.push((path.clone(), self.render(form, progress)?));
            }
        }
        check_in(progress.map(Arc::as_ref))?;
        // A long run leaves time for a file to appear.
        for (path, kind) in &self.guard.outputs {
            self.guard.check_output(path, *kind, self.guard.force)?;
        }
        files.iter().try_for_each(|(path, bytes)| write_whole(path, bytes))
    }
}

#[test]
fn a_fuller_page_is_made_once_for_all_its_forms() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let mut answer = Answer::plain("text".into());
    answer.fuller_page = Some(Box::new(|_| {
        MADE.fetch_add(1, Relaxed);
        Ok(Render::page(&Plain { text: "fuller".into() }))
    }));
    for form in ["html", "md", "fragment", "md"] {
        let text = String::from_utf8(answer.render(form, None).unwrap()).unwrap();
        assert!(text.contains("fuller"));
        assert_eq!(text.matches("To repeat this").count(), usize::from(form != "fragment"));
    }
    assert_eq!(MADE.load(Relaxed), 1);
}
