//! Recognizes a command that Landlock would keep from doing anything.

use crate::places;
use crate::tool_settings::ToolSettings;

const UNSANDBOXED: [&str; 3] =
    ["danger-full-access", "--dangerously-bypass-approvals-and-sandbox", "--yolo"];

/// Whether a shell command gives Codex work to do inside its own sandbox. That needs mounts, which
/// Landlock denies, and Codex then exits 0 with nothing done.
pub fn needs_codex_sandbox(command: &str) -> bool {
    let is_switched_off = || {
        let settings =
            ToolSettings::read(&[places::or_in_home("CODEX_HOME", ".codex").join("config.toml")]);
        settings.path(&["sandbox_mode"]).is_some_and(|mode| mode == *UNSANDBOXED[0])
    };
    let names_mode =
        ["-s", "--sandbox", "--full-auto"].iter().any(|it| words(command).any(|word| word == *it));
    runs_codex(command)
        && !words(command).any(|it| UNSANDBOXED.contains(&it))
        && (names_mode || !is_switched_off())
}

fn runs_codex(command: &str) -> bool {
    let is_codex =
        |word: &&str| word.rsplit('/').next().and_then(|it| it.split('@').next()) == Some("codex");
    words(command).skip_while(|it| !is_codex(it)).any(|it| ["exec", "e", "review"].contains(&it))
}

fn words(command: &str) -> impl Iterator<Item = &str> {
    command.split(|it: char| it.is_whitespace() || "\"'=;|&()`".contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sandboxed_codex_is_recognized() {
        for command in [
            "codex exec --full-auto -",
            "cd a;/bin/codex e -s read-only",
            "npx @openai/codex@1 exec --sandbox=workspace-write",
        ] {
            assert!(needs_codex_sandbox(command), "{command}");
        }
        for command in [
            "codex exec --yolo",
            "codex exec -s 'danger-full-access'",
            "exec cat codex",
            "mycodex exec",
        ] {
            assert!(!needs_codex_sandbox(command), "{command}");
        }
    }
}
