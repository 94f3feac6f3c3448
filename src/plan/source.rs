//! A file's text, places in it, and errors that point at them.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use iop_overlay::path::{as_bytes, printable};
use iop_overlay::{Error, Result};

pub const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct PlanFile {
    name: String,
    /// With every line end as `\n`, so that no carriage return reaches a command.
    pub text: String,
}

impl PlanFile {
    /// `bytes` is what reading `path` gave. `None` if the file does not exist.
    pub fn optional(
        path: &Path,
        workspace: &Path,
        bytes: io::Result<Vec<u8>>,
    ) -> Result<Option<Self>> {
        let absent =
            |e: &io::Error| matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
        match bytes {
            // A dangling link is a settings file that was meant to apply.
            Err(error) if absent(&error) && (!path.is_symlink() || path.exists()) => Ok(None),
            bytes => Self::decode(path, workspace, bytes).map(Some),
        }
    }

    pub fn decode(path: &Path, workspace: &Path, bytes: io::Result<Vec<u8>>) -> Result<Self> {
        let short = path.strip_prefix(workspace).ok().filter(|rest| *rest != Path::new(""));
        let name = printable(as_bytes(short.unwrap_or(path)));
        let bytes = bytes.map_err(|error| {
            Error::usage(format!("cannot read {name}: {error}"))
                .hint("check the path and its permissions; `iop-agent init` writes an iop.toml")
        })?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            let cause = format!("{name} is larger than {} MiB", MAX_FILE_BYTES >> 20);
            return Err(Error::usage(cause).hint("split the plan into several files"));
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        let source = Self { name, text: text.replace("\r\n", "\n").replace('\r', "\n") };
        match source.text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
            Some(offset) => Err(source
                .at(offset)
                .error("this line holds a NUL or is not UTF-8", "save the file as UTF-8 text")),
            None => Ok(source),
        }
    }

    pub fn at(&self, offset: usize) -> FilePosition<'_> {
        FilePosition { source: self, offset }
    }
}

/// Reads one byte more than the limit at most, whatever kind of file it is.
pub fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A byte offset in a file. Its line is counted only for an error.
#[derive(Clone, Copy)]
pub struct FilePosition<'a> {
    pub source: &'a PlanFile,
    pub offset: usize,
}

impl FilePosition<'_> {
    pub fn error(self, cause: impl Display, hint: impl Display) -> Error {
        self.locate(Error::usage(cause).hint(hint))
    }

    pub fn locate(self, error: Error) -> Error {
        Error { message: format!("{self}: {}", error.message), ..error }
    }
}

impl Display for FilePosition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let before = self.source.text.bytes().take(self.offset);
        write!(f, "{}:{}", self.source.name, before.filter(|&byte| byte == b'\n').count() + 1)
    }
}

/// A word from a file, with where it stood.
#[derive(Clone)]
pub struct LocatedText<'a> {
    pub text: String,
    pub place: FilePosition<'a>,
}

pub fn texts(words: &[LocatedText]) -> Vec<String> {
    words.iter().map(|word| word.text.clone()).collect()
}

/// A user's text for a message: quoted, short, and safe on a terminal.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The choice that `word` is most likely a slip for.
pub fn nearest<'c>(word: &str, choices: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    let word = word.to_lowercase();
    let slips = word.len().div_ceil(4).min(3);
    choices
        .into_iter()
        .filter(|choice| choice.len().abs_diff(word.len()) <= slips)
        .map(|choice| (strsim::osa_distance(&word, &choice.to_lowercase()), choice))
        .filter(|&(distance, _)| distance <= slips)
        .min()
        .map(|(_, choice)| choice)
}

/// A hint that names the nearest choice, if one is near.
pub fn suggest<'c>(
    word: &str,
    choices: impl IntoIterator<Item = &'c str>,
    otherwise: impl Display,
) -> String {
    match nearest(word, choices) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None => otherwise.to_string(),
    }
}
