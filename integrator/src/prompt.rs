//! What each role is told.

use crate::task::{Role, Task};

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

const RESOLVER: &str = "\
Task {id} could not land. Once it is synced, {view} holds the present workspace with the task's \
changes merged in. Settle each conflict there so that both sides' aims are kept, leave no conflict \
marker, and put any failed check right. Change nothing outside that directory.

{conflicts}

{feedback}

{prompt}";

impl Templates {
    /// The prompt for a person or an agent in a role, if that role has one.
    pub fn fill(&self, role: Role, task: &Task, view: &str) -> Option<String> {
        let template = match role {
            Role::Worker => self.worker.as_deref().unwrap_or(WORKER),
            Role::Reviewer => self.reviewer.as_deref().unwrap_or(REVIEWER),
            Role::Resolver => self.resolver.as_deref().unwrap_or(RESOLVER),
            _ => return None,
        };
        Some(fill(template, task, view))
    }

    /// For a task's own `agent`, which starts in the view: the user's prompt, word for word.
    pub fn for_agent(&self, task: &Task, view: &str) -> Option<String> {
        let prompt = task.spec.prompt.as_ref()?;
        Some(match (&self.worker, &task.feedback) {
            (Some(template), _) => fill(template, task, view),
            (None, Some(_)) => fill("{prompt}\n\n{feedback}", task, view),
            (None, None) => prompt.clone(),
        })
    }
}

/// One pass, so that braces in a prompt stay as they are.
fn fill(template: &str, task: &Task, view: &str) -> String {
    let value = |name: &str| {
        Some(match name {
            "id" => task.id().into(),
            "view" => view.into(),
            "prompt" => task.spec.prompt.clone().unwrap_or_default(),
            "kind" => task.spec.kind.clone().unwrap_or_default(),
            "paths" => task.spec.paths.join(", "),
            "change_set" => task.revision().map(|it| it.change_set.to_string()).unwrap_or_default(),
            "feedback" => (task.feedback.as_ref())
                .map(|it| format!("What stopped it last time: {it}"))
                .unwrap_or_default(),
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
