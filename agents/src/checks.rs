//! Letting an agent run a task's checks, and no other command, without asking.
//!
//! Agents' permission rules match simple commands. So a check that is more than a chain of those is
//! put in a file, and the command that runs this file is allowed.

use std::fs;
use std::path::Path;

use iop_base::{Context, Result};

#[derive(Debug, Default)]
pub struct AllowedChecks {
    /// What the agent is told to run.
    lines: Vec<String>,
}

/// No shell and no permission rule gives these characters a meaning.
fn is_plain(command: &str) -> bool {
    command.chars().all(|it| it.is_alphanumeric() || " -_./=:+@%".contains(it))
}

impl AllowedChecks {
    pub fn write(scripts: &[String], files: &Path) -> Result<Self> {
        let mut lines = Vec::new();
        for (at, script) in scripts.iter().map(|it| it.trim()).enumerate() {
            let is_simple = |part: &str| {
                is_plain(part) && part.split_whitespace().next().is_some_and(|it| !it.contains('='))
            };
            let line = if script.split("&&").all(is_simple) {
                script.into()
            } else {
                let file = files.join(format!("check-{}.sh", at + 1));
                fs::write(&file, format!("{script}\n")).at("write", &file)?;
                format!("sh {}", shlex::try_quote(&file.to_string_lossy())?)
            };
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
        Ok(Self { lines })
    }

    /// The simple commands that it may run, also with further arguments.
    pub fn commands(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().flat_map(|line| line.split("&&")).map(str::trim)
    }

    /// Whether a shell line runs nothing else.
    pub fn allows(&self, line: &str) -> bool {
        line.split("&&").map(str::trim).all(|part| {
            let part = part.strip_suffix(" 2>&1").unwrap_or(part);
            let mut rests = self.commands().filter_map(|it| part.strip_prefix(it));
            rests.any(|rest| rest.is_empty() || rest.starts_with(' ') && is_plain(rest))
        })
    }

    /// A paragraph for the end of a prompt.
    pub fn note(&self) -> String {
        let list: String = self.lines.iter().map(|line| format!("\n    {line}")).collect();
        match list.as_str() {
            "" => list,
            _ => format!("\n\nYour work must pass these checks, which you may run:\n{list}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_checks_are_allowed() {
        let files = tempfile::tempdir().unwrap();
        let scripts = ["cargo fmt && cargo test".into(), "for a in b; do\nrm $a\ndone".into()];
        let checks = AllowedChecks::write(&scripts, files.path()).unwrap();
        let file = files.path().join("check-2.sh");
        assert_eq!(fs::read_to_string(&file).unwrap().trim(), scripts[1]);
        for line in [&scripts[0], "cargo test --lib a 2>&1", &format!("sh {}", file.display())] {
            assert!(checks.allows(line), "{line}");
        }
        for line in ["", "cargo", "cargo tests", "rm b", "sh x"] {
            assert!(!checks.allows(line), "{line}");
        }
        for glue in [";", " ;", " &", " && ", " || ", " |", "\n", " >", " $(", " `", " <("] {
            assert!(!checks.allows(&format!("cargo test{glue}rm b")), "{glue}");
        }
    }
}
