//! Printing. Results go to stdout and progress to stderr. A closed pipe stops no work.

mod board;
pub mod diff;
pub mod json;
pub mod junit;
pub mod markdown;
pub mod progress;
pub mod rows;
mod sink;
mod text;

use std::fmt::Display;
use std::io::IsTerminal;

use console::style;
use indicatif::{MultiProgress, ProgressDrawTarget};
use iop_overlay::Error;

use sink::StandardStream;
pub use sink::{drain, finish};
pub use text::plain;

/// One of these is set in a job of GitHub, GitLab, Azure and TeamCity.
const CI_VARIABLES: [&str; 5] =
    ["CI", "GITHUB_ACTIONS", "GITLAB_CI", "TF_BUILD", "TEAMCITY_VERSION"];

/// A task, as a report in a file has it.
pub struct Case<'a> {
    pub task: &'a iop_integrator::Task,
    pub stage: iop_integrator::task::Stage,
    /// The end of its row.
    pub detail: String,
    /// It came as far as the command was to take it.
    pub passed: bool,
}

/// Data, byte for byte. Returns whether anyone still reads.
pub fn bytes(bytes: &[u8]) -> bool {
    StandardStream::Out.send(bytes)
}

pub fn line(text: impl Display) -> bool {
    bytes(text::inert(&format!("{text}\n")).as_bytes())
}

pub fn json(value: &impl serde::Serialize) -> bool {
    let mut json = text::InertJson(Vec::new());
    serde_json::to_writer(&mut json, value).expect("reports have only text keys");
    json.0.push(b'\n');
    bytes(&json.0)
}

/// A path for a script to use, byte for byte.
pub fn path(path: &std::path::Path) {
    bytes(&[path.as_os_str().as_encoded_bytes(), b"\n"].concat());
}

/// A command's own output: as plain text on a terminal or in a CI job, and else as it is.
pub fn foreign(output: &[u8]) -> bool {
    let in_ci = || CI_VARIABLES.iter().any(|name| std::env::var_os(name).is_some());
    match std::io::stdout().is_terminal() || in_ci() {
        true => bytes(text::inert(&plain(&String::from_utf8_lossy(output))).as_bytes()),
        false => bytes(output),
    }
}

pub fn to_stderr(text: impl Display) {
    StandardStream::Err.send(text::inert(&format!("{text}\n")).as_bytes());
}

/// For spinners and bars, which show only on a terminal.
pub fn live_lines() -> MultiProgress {
    MultiProgress::with_draw_target(match ProgressDrawTarget::stderr().is_hidden() {
        true => ProgressDrawTarget::hidden(),
        false => ProgressDrawTarget::term_like_with_hz(Box::<sink::LiveTerminal>::default(), 20),
    })
}

pub fn error(error: &Error) {
    to_stderr(format!("{} {}", style("error:").for_stderr().red().bold(), plain(&error.message)));
    if let Some(hint) = &error.hint {
        to_stderr(format!("{} {}", style("hint:").for_stderr().cyan(), plain(hint)));
    }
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
/// It waits for a slow reader, so call it with no lock held.
pub fn is_closed() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = std::io::stdout();
    !drain()
        || poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&Timespec::default()))
            == Ok(1)
}

/// The user's answer, trimmed and in lower case.
pub fn ask(question: &str) -> std::io::Result<String> {
    StandardStream::Err.send(format!("{question} ").as_bytes());
    drain();
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_lowercase())
}

/// The end of a blocker's evidence, under a line that says whose it is.
pub fn excerpt(task: &iop_integrator::Task) {
    use iop_integrator::task::BlockerKind::{Review, Selfcheck, Verify, Worker};
    const LINES: usize = 20;
    let Some(blocker) = task.blocker() else { return };
    let (id, kind, text) = (task.id(), blocker.kind, plain(&blocker.evidence));
    let lines: Vec<_> = text.trim_end().lines().collect();
    let title = match kind {
        _ if lines.is_empty() => return,
        Worker | Selfcheck | Review | Verify => format!("output of {id}'s {kind}"),
        _ => format!("{id}'s {kind} blocker"),
    };
    let rest = format!(" (its end; `iop-agent task show {id}` has the rest)");
    line(style(format!("{title}{}:", if lines.len() > LINES { &rest } else { "" })).dim());
    for text in &lines[lines.len().saturating_sub(LINES)..] {
        line(format!("    {text}").trim_end());
    }
}
