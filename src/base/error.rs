//! The one error type: what kind of trouble, where in the input, and why.

use std::fmt;

/// The most characters of the user's input that one message quotes.
const QUOTE_LIMIT: usize = 200;

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What kind of trouble an [`Error`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is wrong, or past a stated limit.
    BadInput,
    /// The input is valid, but asks for something that this version does not model.
    Unsupported,
    /// The input was accepted and the run itself failed.
    Failed,
    /// [`Progress::is_cancelled`](crate::Progress::is_cancelled) asked the run to stop.
    Cancelled,
}

/// Why a request could not be answered. Its `Display` form is written for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    place: Option<String>,
}

impl Error {
    pub(crate) fn bad_input(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::BadInput, message: message.into(), place: None }
    }

    pub(crate) fn unsupported(what: impl fmt::Display) -> Self {
        let message = format!("{what} is unsupported in this version");
        Self { kind: ErrorKind::Unsupported, message, place: None }
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Failed, message: message.into(), place: None }
    }

    pub(crate) fn cancelled() -> Self {
        Self { kind: ErrorKind::Cancelled, message: "the run was cancelled".into(), place: None }
    }

    /// Points the error at its input, unless something more exact already has.
    pub(crate) fn at(mut self, place: &impl fmt::Display) -> Self {
        self.place.get_or_insert_with(|| place.to_string());
        self
    }

    /// Whether it names a key that the scenario format lacks.
    pub(crate) fn is_unknown_key(&self) -> bool {
        self.message.starts_with("unknown key") || self.message.starts_with("unknown [")
    }

    /// What kind of trouble this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause, without the place in the input.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.place.iter().try_for_each(|place| write!(f, "\n  --> {place}"))
    }
}

impl std::error::Error for Error {}

/// The user's text with nothing in it that a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { ' ' } else { c })
        .collect()
}

/// The user's text, cut to a length that suits a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(QUOTE_LIMIT) {
        None => printable(text),
        Some(_) => printable(&text.chars().take(QUOTE_LIMIT - 3).collect::<String>()) + "...",
    }
}

/// The known name closest to a mistyped one, if any is close.
pub(crate) fn nearest<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed = excerpt(typed).to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let edits = strsim::normalized_damerau_levenshtein(&typed, &name);
        // `h200` is more likely short for `h200-sxm` than a slip for `gh200`.
        let is_first_word = name.split(['-', '_']).next() == Some(&typed);
        (edits + strsim::jaro_winkler(&typed, &name)) / 2.0 + f64::from(is_first_word)
    };
    let scored = known.into_iter().map(|name| (likeness(name), name));
    let best = scored.reduce(|best, next| if next.0 >= best.0 { next } else { best });
    best.filter(|&(score, _)| score > 0.6).map(|(_, name)| name)
}

/// An error for a name that is not among the known ones, with the nearest suggested.
pub(crate) fn unknown<'a>(
    what: &str,
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    let known: Vec<&str> = known.into_iter().collect();
    let hint = nearest(typed, known.iter().copied())
        .map_or(String::new(), |name| format!("; did you mean `{name}`?"));
    let typed = excerpt(typed);
    Error::bad_input(format!("unknown {what} `{typed}`{hint} (known: {})", known.join(", ")))
}

/// A name with its letter case and punctuation dropped, so that `AllReduce` is `all_reduce`.
pub(crate) fn folded(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Looks a typed name up in a list, whatever its letter case and punctuation.
pub(crate) fn choose<T: Copy>(what: &str, typed: &str, choices: &[(&str, T)]) -> Result<T> {
    let wanted = folded(typed);
    let found = choices.iter().find(|(name, _)| folded(name) == wanted);
    found.map(|&(_, value)| value).ok_or_else(|| unknown(what, typed, choices.iter().map(|c| c.0)))
}

/// The name under which [`choose`] finds a value.
pub(crate) fn name_of<T: PartialEq>(value: T, choices: &[(&'static str, T)]) -> &'static str {
    choices.iter().find(|choice| choice.1 == value).expect("every value is listed").0
}
