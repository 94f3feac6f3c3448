//! The `iop.toml` that `init` writes.

use std::fs;
use std::path::Path;

use super::installers::{npm_script, setup_lines};

const TEXT: &str = include_str!("starter.toml");

/// A commented `iop.toml`, with a verify command that fits the project if one can be told.
pub fn starter(workspace: &Path) -> String {
    let line = match verify_command(workspace) {
        Some(command) => format!("verify = \"{command}\""),
        None => "# No test command was found. Until you set one, changes land unverified.\n\
                 # verify = \"make test\""
            .into(),
    };
    let agent = iop_agents::installed().first().map_or("claude".into(), ToString::to_string);
    TEXT.replace("AGENT", &agent)
        .replace("# VERIFY", &line)
        .replace("# SETUP", &setup_lines(workspace))
        .replace("# REGENERATE", &super::lockfiles::regenerate_table(workspace))
}

/// The project's own way to test itself, told from the files at its root.
fn verify_command(workspace: &Path) -> Option<String> {
    let has = |name: &str| workspace.join(name).exists();
    let any = |names: &[&str]| names.iter().any(|name| has(name));
    let read = |name: &str| fs::read_to_string(workspace.join(name)).unwrap_or_default();
    if has("Cargo.toml") {
        let all = read("Cargo.toml").lines().any(|line| line.trim().starts_with("[workspace"));
        return Some(if all { "cargo test --workspace" } else { "cargo test" }.into());
    }
    let target = |name: &&str| {
        let defines = |line: &str| {
            line.split_once(':').is_some_and(|(targets, rest)| {
                !rest.starts_with('=') && targets.split(' ').any(|target| target == *name)
            })
        };
        MAKEFILES.iter().any(|file| read(file).lines().any(defines))
    };
    let command = match () {
        () if has("go.mod") => "go test ./...",
        () if let Some(script) = test_script(workspace) => {
            let (command, separator) = match () {
                () if has("pnpm-lock.yaml") => ("pnpm test", ""),
                () if has("yarn.lock") => ("yarn test", ""),
                () if any(&["bun.lock", "bun.lockb"]) => ("bun run test", ""),
                () => ("npm test", " --"),
            };
            // Jest's own choice is in `TMPDIR`, which is new in each candidate.
            let is_plain_jest = script.split(' ').next() == Some("jest")
                && !script.contains(['&', '|', ';'])
                && !script.contains("cache");
            if is_plain_jest && has("node_modules") {
                return Some(format!(
                    "{command}{separator} --cacheDirectory=node_modules/.cache/jest"
                ));
            }
            command
        }
        () if any(&["deno.json", "deno.jsonc"]) => "deno test",
        () if has("uv.lock") => "uv run pytest",
        () if has("poetry.lock") => "poetry run pytest",
        () if has("manage.py") && !any(PYTEST) => "python3 manage.py test",
        () if any(PYTEST) || any(&["pyproject.toml", "setup.py"]) => {
            match has(".venv/bin/python") {
                true => ".venv/bin/python -m pytest",
                false => "python3 -m pytest",
            }
        }
        () if has("mvnw") => "./mvnw -B test",
        () if has("pom.xml") => "mvn -B test",
        () if has("gradlew") => "./gradlew test",
        () if any(&["build.gradle", "build.gradle.kts"]) => "gradle test",
        () if has("mix.exs") => "mix test",
        () if has("Package.swift") => "swift test",
        () if has("build.zig") => "zig build test",
        () if has(".rspec") => "bundle exec rspec",
        () => match ["test", "check"].into_iter().find(target) {
            Some(name) => return Some(format!("make {name}")),
            None if has("CMakeLists.txt") => {
                "cmake -B build && cmake --build build && ctest --test-dir build --output-on-failure"
            }
            None if has("meson.build") => "meson setup --reconfigure build && meson test -C build",
            None if any(MAKEFILES) => "make",
            None => return None,
        },
    };
    Some(command.into())
}

const MAKEFILES: &[&str] = &["GNUmakefile", "makefile", "Makefile"];
const PYTEST: &[&str] = &["pytest.ini", "conftest.py"];

/// The script that `npm init` writes only fails, and would block every task.
fn test_script(workspace: &Path) -> Option<String> {
    npm_script(workspace, "test").filter(|script| !script.contains("no test specified"))
}
