//! The `setup` and `setup_inputs` that `init` writes.

use std::path::Path;

/// A package manager, known by a file at the project's root.
struct Installer {
    sign: &'static str,
    /// It must leave the lockfile alone: a `setup` that changes source blocks the task.
    command: &'static str,
    inputs: &'static [&'static str],
}

const fn installer(
    sign: &'static str,
    command: &'static str,
    inputs: &'static [&'static str],
) -> Installer {
    Installer { sign, command, inputs }
}

const YARN: &[&str] = &["**/package.json", "yarn.lock", ".yarnrc*", ".yarn", "patches"];

/// For each language, the first that fits is used.
const INSTALLERS: &[&[Installer]] = &[
    &[installer("Cargo.lock", "cargo fetch", &["**/Cargo.toml", "Cargo.lock"])],
    &[installer("go.mod", "go mod download", &["**/go.mod", "**/go.sum", "go.work"])],
    &[
        installer(
            "pnpm-lock.yaml",
            "CI=1 pnpm install --frozen-lockfile",
            &["**/package.json", "pnpm-*.yaml", ".npmrc", "patches"],
        ),
        installer(".yarnrc.yml", "yarn install --immutable", YARN),
        installer("yarn.lock", "yarn install --frozen-lockfile", YARN),
        installer(
            "package-lock.json",
            "npm ci --prefer-offline --no-audit",
            &["**/package.json", "package-lock.json", ".npmrc", "patches"],
        ),
    ],
    &[
        installer(
            "uv.lock",
            "uv sync --locked",
            &["**/pyproject.toml", "uv.lock", "uv.toml", ".python-version"],
        ),
        installer(
            "poetry.lock",
            "poetry install --no-interaction",
            &["**/pyproject.toml", "poetry.lock", "poetry.toml"],
        ),
    ],
    &[installer("Gemfile.lock", "bundle install", &["Gemfile", "Gemfile.lock", "**/*.gemspec"])],
];

/// The lines that install the project's dependencies, or an example as a comment.
pub fn setup_lines(workspace: &Path) -> String {
    let fits = |it: &&Installer| workspace.join(it.sign).exists();
    let found = Vec::from_iter(INSTALLERS.iter().filter_map(|language| language.iter().find(fits)));
    if found.is_empty() {
        return "# setup = \"./install-deps\"\n# setup_inputs = [\"deps.txt\"]".into();
    }
    let command = Vec::from_iter(found.iter().map(|it| it.command)).join(" && ");
    // Such a script may read any source, so no list of inputs would be safe.
    let builds = |name: &&str| npm_script(workspace, name).is_some_and(|it| !is_harmless(&it));
    if ["preinstall", "install", "postinstall", "prepare"].iter().any(builds) {
        return format!("setup = {command:?}");
    }
    let mut inputs = Vec::from_iter(found.iter().flat_map(|it| it.inputs));
    // Prisma generates its client while it is installed.
    inputs.extend(workspace.join("prisma").exists().then_some(&"prisma"));
    format!("setup = {command:?}\nsetup_inputs = {inputs:?}")
}

/// Whether an install script reads nothing beyond the usual inputs.
fn is_harmless(script: &str) -> bool {
    ["husky", "husky install", "patch-package"].contains(&script.trim())
}

/// One of the scripts in the project's `package.json`.
pub fn npm_script(workspace: &Path, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(workspace.join("package.json")).ok()?;
    let package: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    package["scripts"][name].as_str().map(String::from)
}
