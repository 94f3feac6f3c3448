//! Stands in for a coding agent, by replaying what the real one printed.
//!
//! `scripts/real-agents --record` makes the recordings, and describes their form.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::project::Project;

pub const AGENTS: [&str; 4] = ["claude", "codex", "opencode", "gemini"];

const RECORDINGS: [&str; 4] = [
    include_str!("../../agents/tests/streams/claude.txt"),
    include_str!("../../agents/tests/streams/codex.txt"),
    include_str!("../../agents/tests/streams/opencode.txt"),
    include_str!("../../agents/tests/streams/gemini.txt"),
];

const PLAYER: &str = r#"#!/bin/sh
[ "$1" = --version ] && exec echo 1.0.0
n=1
while [ -e "$ROOT/turns/$IOP_TASK.$n.given" ]; do n=$((n + 1)); done
turn=$ROOT/turns/$IOP_TASK.$n
echo "$*" >"$turn.given"
[ "$1" = --acp ] || cat >>"$turn.given"
while read -r mark line <&3; do
    case $line in *TOKEN*)
        token=$(sed -n 's/.*review token is \([0-9a-f]*\).*/\1/p' "$turn.given")
        line=$(printf '%s\n' "$line" | sed "s/TOKEN/$token/g") ;;
    esac
    case $mark in
    '<') read -r line && printf '%s\n' "$line" >>"$turn.given" ;;
    '>') printf '%s\n' "$line" ;;
    '!') printf '%s\n' "$line" >&2 ;;
    '$') sh -e "$turn.sh" </dev/null >&2 ;;
    '=') exit "$line" ;;
    esac
done 3<"$turn"
"#;

pub struct FakeAgent {
    /// Its table, for a plan.
    pub table: String,
    recording: String,
    turns: PathBuf,
}

impl FakeAgent {
    /// Puts one of [`AGENTS`] on the project's `PATH`.
    pub fn install(project: &mut Project, name: &str) -> Self {
        let (bin, turns) = (project.root.join("agents"), project.root.join("turns"));
        for dir in [&bin, &turns] {
            fs::create_dir_all(dir).unwrap();
        }
        fs::write(bin.join(name), PLAYER).unwrap();
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
        let path = project.sh("printf %s \"$PATH\"");
        project.env.push(("PATH".into(), format!("{}:{path}", bin.display())));
        let recording = RECORDINGS[AGENTS.iter().position(|it| *it == name).unwrap()];
        let recording = recording.replace("WORKSPACE", project.workspace.to_str().unwrap());
        let table = match name {
            "gemini" => "{ acp = 'gemini --acp' }".into(),
            _ => format!("{{ use = '{name}' }}"),
        };
        Self { table, recording, turns }
    }

    /// Adds a turn to a task's, whatever role takes it. `script` runs in the view, just before the
    /// stream's last line. `mend` continues the conversation of `edit`.
    pub fn turn(&self, task: &str, stream: &str, script: &str) {
        let (title, skip) = match stream {
            "mend" => ("edit-worker".into(), 1),
            "reject" => ("review-reviewer".into(), 0),
            "approve" => ("review-reviewer".into(), 1),
            _ => (format!("{stream}-worker"), 0),
        };
        let text = format!("\n{}", self.recording);
        let turn = text.split("\n# ").filter(|it| it.starts_with(&title)).nth(skip).unwrap();
        let (before, last) = turn.split_at(turn.rfind("\n> ").unwrap());
        let file = |number: u32| self.turns.join(format!("{task}.{number}"));
        let file = (1..).map(file).find(|it| !it.exists()).unwrap();
        fs::write(file.with_added_extension("sh"), script).unwrap();
        fs::write(file, format!("{before}\n${last}\n")).unwrap();
    }

    /// The arguments and the input of a task's turn, counted from 1. Empty if it never began.
    pub fn given(&self, task: &str, turn: u32) -> String {
        fs::read_to_string(self.turns.join(format!("{task}.{turn}.given"))).unwrap_or_default()
    }
}
