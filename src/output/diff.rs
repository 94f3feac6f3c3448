//! Patches and their statistics, in colour on a terminal.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, IsTerminal, Write};

use bstr::ByteSlice;
use console::style;
use iop_integrator::patch::{FileChange, Patch, Totals, file_changes};
use iop_overlay::{Contents, Error, Operation, Result, Scope};
use serde::{Serialize, Serializer};

use super::sink::{self, StandardStream};
use super::{rows, text};

/// Into a pipe, a patch that `git apply` takes. On a terminal, one to read.
pub fn patch(scope: &Scope, operations: &[Operation], contents: &dyn Contents) -> Result<()> {
    let terminal = io::stdout().is_terminal();
    let mut patch = Patch::new(scope, operations, contents);
    patch.binary = !terminal;
    sink::stream(|out| {
        if !terminal && !console::colors_enabled() {
            return patch.write_to(out);
        }
        let mut in_hunk = false;
        patch.write_to(&mut ByLine::new(|line| writeln!(out, "{}", coloured(line, &mut in_hunk))))
    })
}

/// Calls a function on each whole line that is written, with its line feed.
struct ByLine<F>(Vec<u8>, F);

impl<F: FnMut(&[u8]) -> io::Result<()>> ByLine<F> {
    fn new(each: F) -> Self {
        Self(Vec::new(), each)
    }
}

impl<F: FnMut(&[u8]) -> io::Result<()>> Write for ByLine<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = bytes.lines_with_terminator().next().unwrap_or_default();
        self.0.extend(piece);
        if piece.ends_with(b"\n") {
            self.1(&self.0)?;
            self.0.clear();
        }
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Control characters are shown, not dropped: a reviewer must see all that would land.
fn coloured(line: &[u8], in_hunk: &mut bool) -> impl fmt::Display + use<> {
    let line = line.lines().next().unwrap_or_default();
    let visible = |it: char| {
        if it.is_control() && it != '\t' { it.escape_debug().to_string() } else { it.into() }
    };
    *in_hunk = (*in_hunk || line.starts_with(b"@@")) && !line.starts_with(b"diff ");
    let styled = style(line.chars().map(visible).collect::<String>());
    match line.first() {
        _ if !*in_hunk => styled.bold(),
        Some(b'@') => styled.cyan(),
        Some(b'+') => styled.green(),
        Some(b'-') => styled.red(),
        _ => styled,
    }
}

pub fn stat(operations: &[Operation], contents: &dyn Contents) -> Result<()> {
    let changes = file_changes(operations, contents)?;
    let name = |change: &FileChange| match change.renamed_from {
        Some((deletion, _)) => format!("{} -> {}", deletion.at, change.operation.at),
        None => change.operation.at.to_string(),
    };
    let width = changes.iter().map(|it| name(it).chars().count()).max().unwrap_or(0).min(70);
    let row = |change: &FileChange| {
        let totals = Totals::of_file(change, contents)?;
        let added = style(format!("+{}", totals.added)).green();
        let removed = style(format!("-{}", totals.removed)).red();
        let row = format!("  {:7} {:width$}  {added} {removed}\n", change.verb(), name(change));
        StandardStream::Out.send(text::inert(&row).as_bytes());
        Ok(totals)
    };
    let all = rows::totals(changes.iter().map(row).sum::<Result<_>>()?);
    StandardStream::Out.send(format!("{all}\n").as_bytes());
    Ok(())
}

/// Prints a JSON object with one more key, `patch`, whose text is made as it is written.
pub fn json(report: &serde_json::Value, patch: Option<Patch>) -> Result<()> {
    #[derive(Serialize)]
    struct DiffReport<'r, 'p> {
        #[serde(flatten)]
        report: &'r serde_json::Value,
        patch: &'r Option<PatchText<'p>>,
    }
    let patch = patch.map(|patch| PatchText { patch, failure: RefCell::default() });
    sink::stream(|out| {
        serde_json::to_writer(text::InertJson(&mut *out), &DiffReport { report, patch: &patch })?;
        Ok(writeln!(out)?)
    })
}

struct PatchText<'a> {
    patch: Patch<'a>,
    /// A formatter may only fail when its writer does, so the patch's own failure waits here.
    failure: RefCell<Option<Error>>,
}

impl fmt::Display for PatchText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut written = Ok(());
        let made = self.patch.write_to(&mut ByLine::new(|line| {
            written = f.write_str(&line.to_str_lossy());
            written.map_err(io::Error::other)
        }));
        self.failure.replace(made.err());
        written
    }
}

impl Serialize for PatchText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let done = serializer.collect_str(self)?;
        self.failure.take().map_or(Ok(done), |error| Err(serde::ser::Error::custom(error)))
    }
}
