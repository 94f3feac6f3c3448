//! What each role is told.

use iop_overlay::Result;

use crate::ledger::{Ledger, Rows};
use crate::task::{Role, Task, TaskEvent};

/// Text that replaces a role's built-in template.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Templates {
    pub worker: Option<String>,
    pub reviewer: Option<String>,
    pub resolver: Option<String>,
}

const WORKER: &str = "\
Do task {id} in {view}, and change nothing outside that directory. Committing is optional.

{prompt}

{feedback}";

const REVIEWER: &str = "\
Review change set {change_set} of task {id}. `iop-agent task diff {id}` prints it, and its files are \
in {view}. Do not edit them: an edit voids the approval. Approve it only if it does what was asked.

{prompt}";

/// An agent is given the diff, and can run nothing.
const REVIEWING_AGENT: &str = "\
Review the change below, which was made for task {id}. The files in {view} already hold it. Approve \
it only if it is correct and does what was asked.

{prompt}";

/// Ends a working agent's prompt.
pub const DESCRIBE: &str = "\n\n\
If you change files, your last message becomes the commit message of the whole task: begin it with \
a short subject line.";

const RESOLVER: &str = "\
Task {id} could not land. Once it is synced, {view} holds the present workspace with the task's \
changes merged in. Settle each conflict there so that both sides' aims are kept, leave no conflict \
marker, and put any failed check right. Change nothing outside that directory.

{prompt}

{conflicts}

{others}

{tried}

{feedback}";

impl Templates {
    /// The prompt for a person or an agent in a role, if that role has one.
    pub fn fill(
        &self,
        ledger: &Ledger,
        role: Role,
        task: &Task,
        view: &str,
    ) -> Result<Option<String>> {
        let template = match role {
            Role::Worker => self.worker.as_deref().unwrap_or(WORKER),
            Role::Reviewer => self.reviewer.as_deref().unwrap_or(REVIEWER),
            Role::Resolver => self.resolver.as_deref().unwrap_or(RESOLVER),
            _ => return Ok(None),
        };
        let history =
            (role == Role::Resolver).then(|| ledger.read(|it| ResolverBrief::read(it, task)));
        Ok(Some(fill(template, task, view, &history.transpose()?.unwrap_or_default())))
    }

    /// For a task's own `agent`, which starts in the view: the user's prompt, word for word.
    pub fn for_agent(&self, task: &Task, view: &str) -> Option<String> {
        let template = self.worker.as_deref().unwrap_or("{prompt}\n\n{feedback}");
        task.spec.prompt.as_ref().map(|_| fill(template, task, view, &ResolverBrief::default()))
    }

    pub fn for_reviewing_agent(&self, task: &Task, view: &str) -> String {
        let template = self.reviewer.as_deref().unwrap_or(REVIEWING_AGENT);
        fill(template, task, view, &ResolverBrief::default())
    }
}

/// What is new to a worker that has had the prompt.
pub fn news(task: &Task) -> String {
    let told = task.agent.unanswered().iter().cloned();
    let news: Vec<_> = feedback(task).into_iter().chain(told).collect();
    if news.is_empty() { "Go on with the task.".into() } else { news.join("\n\n") }
}

fn feedback(task: &Task) -> Option<String> {
    task.feedback.as_ref().map(|it| format!("What stopped it last time: {it}"))
}

/// A task's prompt, with all that the user has added to it.
fn asked(task: &Task) -> String {
    let told = task.agent.told.iter().map(|it| format!("The user added: {it}"));
    task.spec.prompt.iter().cloned().chain(told).collect::<Vec<_>>().join("\n\n")
}

/// What a resolver cannot learn from the view, in paragraphs.
#[derive(Default)]
struct ResolverBrief {
    /// What the tasks on the other side of the conflict were for.
    others: Vec<String>,
    /// This task's own account, and how each earlier try at landing it went.
    tried: Vec<String>,
}

impl ResolverBrief {
    fn read(rows: &Rows, task: &Task) -> Result<Self> {
        let (mut rivals, mut tried) = (Vec::new(), Vec::new());
        for entry in rows.timeline(&task.key)? {
            match entry.event {
                TaskEvent::Landed { .. } => (rivals, tried) = Default::default(),
                TaskEvent::TurnedAway(blocker) => {
                    tried.push(format!("A try at landing it gave: {}", blocker.summary));
                    rivals.retain(|it| !blocker.with.contains(it));
                    rivals.extend(blocker.with);
                }
                TaskEvent::Conversed { role: Role::Resolver, report } => {
                    tried.extend(report.answer.map(|it| format!("Its resolver then said: {it}")));
                }
                _ => {}
            }
        }
        // The feedback has the only failure, in full.
        if tried.len() == 1 {
            tried.clear();
        }
        let said = |task: &Task| {
            let message = task.agent.last_message.as_ref()?;
            Some(format!("The agent of {} ended with: {message}", task.id()))
        };
        let mut others = Vec::new();
        for id in rivals {
            let landed = rows.namesakes(&id)?.into_iter().filter(|it| it.has_landed());
            let Some(other) = landed.max_by_key(|it| it.since) else { continue };
            others.extend(match (&other.spec.prompt, other.spec.work()) {
                (Some(_), _) => {
                    Some(format!("The other side is task {id}, which was asked: {}", asked(&other)))
                }
                (_, command) => {
                    command.map(|it| format!("The other side is task {id}, which ran: {it}"))
                }
            });
            others.extend(said(&other));
        }
        Ok(Self { others, tried: said(task).into_iter().chain(tried).collect() })
    }
}

/// One pass, so that braces in a prompt stay as they are.
fn fill(template: &str, task: &Task, view: &str, brief: &ResolverBrief) -> String {
    let value = |name: &str| {
        Some(match name {
            "id" => task.id().into(),
            "view" => view.into(),
            "prompt" => asked(task),
            "others" => brief.others.join("\n\n"),
            "tried" => brief.tried.join("\n\n"),
            "kind" => task.spec.kind.clone().unwrap_or_default(),
            "paths" => task.spec.paths.join(", "),
            "change_set" => task.revision().map(|it| it.change_set.to_string()).unwrap_or_default(),
            "feedback" => feedback(task).unwrap_or_default(),
            "conflicts" => match &task.synced {
                Some(paths) => paths
                    .iter()
                    .map(|it| format!("In conflict: {it}"))
                    .collect::<Vec<_>>()
                    .join("\n"),
                _ => String::new(),
            },
            _ => return None,
        })
    };
    let fill_paragraph = |paragraph: &str| {
        let mut parts = paragraph.split('{');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            match part.split_once('}').and_then(|(name, rest)| Some((value(name)?, rest))) {
                Some((value, rest)) => text.extend([&value, rest]),
                None => text.extend(["{", part]),
            }
        }
        text
    };
    let paragraphs = template.split("\n\n").map(fill_paragraph).filter(|it| !it.is_empty());
    paragraphs.collect::<Vec<_>>().join("\n\n")
}
