//! The `[regenerate]` table that `init` writes.

use std::path::Path;

/// Each command adds what the manifest asks for, and keeps the versions that are locked.
const COMMANDS: &[(&str, &str)] = &[
    ("Cargo.lock", "cargo metadata --format-version 1 >/dev/null"),
    ("package-lock.json", "npm install --package-lock-only --ignore-scripts"),
    ("pnpm-lock.yaml", "pnpm install --lockfile-only --no-frozen-lockfile"),
    ("yarn.lock", "YARN_ENABLE_IMMUTABLE_INSTALLS=false yarn install"),
    ("bun.lock", "bun install --lockfile-only"),
    ("deno.lock", "deno install"),
    ("uv.lock", "uv lock"),
    ("poetry.lock", "poetry lock"),
    ("pdm.lock", "pdm lock --update-reuse"),
    ("go.sum", "go mod tidy"),
    ("Gemfile.lock", "bundle lock"),
    ("mix.lock", "mix deps.get"),
];

/// The table for the lockfiles at the workspace's root and one directory down. Without any, an
/// example in comments.
pub fn regenerate_table(workspace: &Path) -> String {
    let names = workspace.read_dir().into_iter().flatten().flatten();
    let names = names.filter_map(|it| it.file_name().into_string().ok());
    // Such a name needs no quoting in TOML, in a glob or in a shell.
    let is_plain = |name: &String| {
        name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
            && !matches!(&name[..], "node_modules" | "vendor" | "target")
    };
    let mut dirs: Vec<_> = names.filter(is_plain).chain([String::new()]).collect();
    dirs.sort();
    let mut lines = String::new();
    for (dir, (name, command)) in
        dirs.iter().flat_map(|dir| COMMANDS.iter().map(move |it| (dir, it)))
    {
        match workspace.join(dir).join(name).is_file() {
            true if dir.is_empty() => lines += &format!("\n\"{name}\" = \"{command}\""),
            true => lines += &format!("\n\"{dir}/{name}\" = \"cd {dir} && {command}\""),
            false => {}
        }
    }
    match lines.is_empty() {
        true => "# [regenerate]\n# \"uv.lock\" = \"uv lock\"".into(),
        false => format!("[regenerate]{lines}"),
    }
}
