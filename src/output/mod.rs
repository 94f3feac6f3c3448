//! Printing. Results go to stdout and progress to stderr. A closed pipe stops no work.

pub mod diff;
pub mod json;
pub mod junit;
pub mod markdown;
pub mod progress;
pub mod rows;

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use console::style;
use iop_overlay::Error;

/// A task, as a report in a file has it.
pub struct Case<'a> {
    pub task: &'a iop_integrator::Task,
    pub stage: iop_integrator::task::Stage,
    /// The end of its row.
    pub detail: String,
    /// It came as far as the command was to take it.
    pub passed: bool,
}

/// Returns whether anyone still reads.
pub fn bytes(bytes: &[u8]) -> bool {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).is_ok()
}

pub fn line(text: impl Display) -> bool {
    bytes(format!("{text}\n").as_bytes())
}

pub fn json(value: &impl serde::Serialize) -> bool {
    line(serde_json::to_string(value).expect("reports have only text keys"))
}

/// A path for a script to use, byte for byte.
pub fn path(path: &std::path::Path) {
    bytes(&[path.as_os_str().as_encoded_bytes(), b"\n"].concat());
}

/// A command's own output: as it is into a pipe, and as plain text on a terminal.
pub fn foreign(output: &[u8]) -> bool {
    match std::io::stdout().is_terminal() {
        true => bytes(plain(&String::from_utf8_lossy(output)).as_bytes()),
        false => bytes(output),
    }
}

pub fn to_stderr(text: impl Display) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn error(error: &Error) {
    to_stderr(format!("{} {}", style("error:").for_stderr().red().bold(), plain(&error.message)));
    if let Some(hint) = &error.hint {
        to_stderr(format!("{} {}", style("hint:").for_stderr().cyan(), plain(hint)));
    }
}

/// Text that cannot steer a terminal.
pub fn plain(text: &str) -> String {
    let is_harmless = |it: &char| !it.is_control() || matches!(it, '\n' | '\t');
    console::strip_ansi_codes(text).chars().filter(is_harmless).collect()
}

/// `1 file`, `1,200 files`
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// A labelled line of a card. Further lines of the value are indented under its first.
pub fn field(label: &str, value: impl Display) {
    let value = plain(&value.to_string());
    if !value.trim().is_empty() {
        let value = value.trim_end().replace('\n', &format!("\n{:14}", ""));
        line(format!("{} {value}", style(format!("{label:13}")).dim()));
    }
}

/// One item a line, and at most 200.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let mut lines: Vec<_> = items.by_ref().take(200).map(|it| it.to_string()).collect();
    if let more @ 1.. = items.count() {
        lines.push(format!("and {more} more, which --json lists"));
    }
    lines.join("\n")
}

/// Whether the reader of stdout has gone, for a command that would otherwise go on for ever.
pub fn is_closed() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = std::io::stdout();
    poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

/// The user's answer, trimmed and in lower case.
pub fn ask(question: &str) -> std::io::Result<String> {
    write!(std::io::stderr(), "{question} ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_lowercase())
}
