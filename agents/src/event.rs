//! What any agent can report while it works.

use std::fmt;
use std::ops::Add;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq)]
pub enum AgentEvent {
    /// The id under which the agent keeps this conversation.
    Identified(String),
    Said(String),
    /// It used a tool on a path, a command or a query.
    Acted(Action, String),
    /// What a command printed, or why a tool failed.
    Saw(String),
    /// The whole conversation's usage so far.
    Used(Usage),
    /// The model refused it, and it will try again by itself.
    Waiting(RateLimit),
    /// A line that is none of these, such as an event of a newer version.
    Other(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Read,
    Edit,
    Search,
    Run,
    Fetch,
    Use,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "reading",
            Self::Edit => "editing",
            Self::Search => "searching for",
            Self::Run => "running",
            Self::Fetch => "fetching",
            Self::Use => "using",
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Read and written, with cached ones.
    pub tokens: u64,
    /// In dollars, where the agent reports it.
    pub cost: Option<f64>,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let cost = [self.cost, other.cost].into_iter().flatten().reduce(f64::add);
        Self { tokens: self.tokens.saturating_add(other.tokens), cost }
    }
}

impl Usage {
    /// What was added since `earlier`.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(earlier.tokens),
            cost: self.cost.map(|cost| (cost - earlier.cost.unwrap_or(0.0)).max(0.0)),
        }
    }

    /// Takes in a total that an agent reports. One that is lower than `self` was counted afresh.
    pub(crate) fn then_total(self, total: Self) -> Self {
        let restarted = match total.cost {
            Some(_) => total.cost < self.cost,
            None => total.tokens < self.tokens,
        };
        if restarted { self + total } else { total }
    }
}

/// The model cannot be had for now: a rate limit, an overload, or a network that is down.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateLimit {
    pub message: String,
    /// When it ends, if the agent says.
    pub until: Option<SystemTime>,
}

impl RateLimit {
    /// Its end by the user's clock, with the day if that is not today.
    pub fn local_end(&self) -> Option<String> {
        let now = jiff::ZonedDateTime::now();
        let end =
            jiff::Timestamp::try_from(self.until?).ok()?.to_zoned_datetime(now.time_zone().clone());
        Some(end.strftime(if end.date() == now.date() { "%T" } else { "%b %d %R" }).to_string())
    }
}

impl AgentEvent {
    /// A few words for a live display, if this event changes them.
    pub fn activity(&self) -> Option<String> {
        match self {
            Self::Acted(action, target) => Some(format!("{action} {}", one_line(target, 80))),
            Self::Said(text) => Some(one_line(text, 80)),
            _ => None,
        }
    }

    /// Lines for a log. Each is indented, so that none passes for the log's own.
    pub fn log(&self) -> String {
        const SHOWN: usize = 20;
        let (mark, text) = match self {
            Self::Identified(id) => ("  ", format!("conversation {id}")),
            Self::Said(text) => ("  > ", text.trim().into()),
            Self::Acted(action, target) => ("  ", format!("{action} {target}")),
            Self::Saw(output) => {
                let lines: Vec<_> = output.trim_end().lines().map(|it| cut(it, 400)).collect();
                let (left_out, shown) = lines.split_at(lines.len().saturating_sub(SHOWN));
                let gap = (!left_out.is_empty()).then(|| format!("({} lines)\n", left_out.len()));
                ("    | ", gap.unwrap_or_default() + &shown.join("\n"))
            }
            Self::Used(_) => return String::new(),
            Self::Waiting(limit) => ("  ", format!("waiting: {}", limit.message)),
            Self::Other(line) => ("  # ", cut(line, 2000)),
        };
        text.lines().map(|line| format!("{mark}{}\n", line.replace(is_steering, " "))).collect()
    }
}

fn is_steering(it: char) -> bool {
    it.is_control() && it != '\t'
}

/// The first line of some text, cut to `most` characters, with nothing that steers a terminal.
pub fn one_line(text: &str, most: usize) -> String {
    cut(text.trim().lines().next().unwrap_or_default(), most).replace(char::is_control, " ")
}

fn cut(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
