//! Keeps a task away from the daemons of the user and of other tasks.
//!
//! A daemon works in the namespace that it was started in. Asked about the workspace's path, the
//! user's would read and write the real tree, and another task's that task's view. So each way by
//! which a client finds its daemon leads to a place of the task's own: a variable where the tool has
//! one, else a directory that the namespace replaces.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::places::{self, make_private, or_in_home};
use crate::sandbox::{Guard, PORTS, Sandbox};
use crate::scratch;
use crate::substitutes::{Substitutes, own_copy};
use iop_base::{Context, Result};

/// Files in a project that tell a client where its daemon is, as patterns of `.gitignore`. A view
/// must not inherit them. They have no wildcards, because a pin tries each on every path.
pub const DAEMON_ADDRESSES: &[&str] = &[
    ".eslint_d",
    ".dmypy.json",
    ".buckd",
    "/project/target/active.json",
    "/out/mill-daemon",
    "/out/mill-server",
    "/.nx/workspace-data/d",
    "/.pants.d/pids",
];

/// Variables that lead to a terminal, an editor or a server outside the task.
const WAYS_OUT: &[&str] = &[
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_SSE_PORT",
    "GEMINI_CLI_IDE_SERVER_PORT",
    "KITTY_LISTEN_ON",
    "NVIM",
    "NVIM_LISTEN_ADDRESS",
    "OPENCODE_EDITOR_SSE_PORT",
    "STY",
    "TMUX",
    "TMUX_PANE",
    "WATCHMAN_SOCK",
    "WEZTERM_UNIX_SOCKET",
    "ZELLIJ",
    "ZELLIJ_SESSION_NAME",
    "ZELLIJ_SOCKET_DIR",
];

/// What a task's runtime directory takes from the user's: keys, the desktop, and the container
/// engines, whose sockets the namespace covers with the proxy's.
const HARMLESS: &[&str] = &[
    "bus",
    "containers",
    "docker.sock",
    "gcr",
    "gnupg",
    "keyring",
    "openssh_agent",
    "p11-kit",
    "pipewire-0",
    "podman",
    "pulse",
    "ssh-agent.socket",
];

/// `short` is a short path to the task's scratch directory.
pub(crate) fn set_variables(sandbox: &Sandbox, short: &Path, command: &mut Command) -> Result<()> {
    let (key, runtime) = (scratch::key(&sandbox.scratch), short.join("run"));
    make_runtime_directory(&runtime)?;
    let registry = "-Dorg.gradle.daemon.registry.base=";
    let mut gradle = env::var_os("GRADLE_OPTS").unwrap_or_default();
    gradle.extend([" \"".as_ref(), registry.as_ref(), short.as_os_str(), "/gradle\"".as_ref()]);
    if sandbox.guard != Guard::Namespace {
        // Only where its directory cannot be replaced: tmux resolves the link to a long path.
        command.env("TMUX_TMPDIR", &runtime);
    }
    for name in WAYS_OUT {
        command.env_remove(name);
    }
    command
        .env("XDG_RUNTIME_DIR", &runtime)
        .env("SCREENDIR", runtime.join("screen"))
        .env("FLOW_TEMP_DIR", runtime.join("flow"))
        .env("GRADLE_OPTS", gradle)
        .env("MVND_DAEMON_STORAGE", short.join("mvnd"))
        .env("NX_SOCKET_DIR", short.join("nx"))
        .env("MSBUILDNODEHANDSHAKESALT", &key)
        .env("SharedCompilationId", &key)
        .env("SCCACHE_SERVER_UDS", short.join("sccache.sock"))
        .env("SCCACHE_SERVER_PORT", (sandbox.port + (PORTS - 1)).to_string())
        // sccache's cache on disk takes one server at a time.
        .env("SCCACHE_DIR", sandbox.scratch.join("sccache"));
    Ok(())
}

fn make_runtime_directory(own: &Path) -> Result<()> {
    make_private(own)?;
    let users = places::runtime_directory();
    let display = env::var("WAYLAND_DISPLAY").ok().filter(|it| !it.contains('/') && !it.is_empty());
    for name in HARMLESS.iter().copied().chain(display.as_deref()) {
        if users.join(name).exists() {
            // An earlier command of the task may have made it.
            let _ = symlink(users.join(name), own.join(name));
        }
    }
    Ok(())
}

/// A directory in which a tool looks for its daemon.
struct DaemonDirectory {
    program: &'static str,
    path: PathBuf,
    /// The names in it that hold no address, and stay the user's.
    shared: &'static [&'static str],
}

fn directories(project: &Path) -> Vec<DaemonDirectory> {
    let (home, cache, state) = (places::home(), places::cache_home(), places::state_home());
    let (data, uid) = (places::data_home(), rustix::process::geteuid().as_raw());
    let (codex, claude) =
        (or_in_home("CODEX_HOME", ".codex"), or_in_home("CLAUDE_CONFIG_DIR", ".claude"));
    let user = env::var("USER").or_else(|_| env::var("LOGNAME")).unwrap_or_default();
    let mut plain = vec![
        ("biome", cache.join("biome")),
        ("bloop", data.join("scalacli/bloop")),
        ("buck2", home.join(".buck/buckd")),
        ("claude", claude.join("daemon")),
        ("claude", claude.join("ide")),
        ("claude", format!("/tmp/cc-daemon-{uid}").into()),
        ("codex", codex.join("app-server-control")),
        ("codex", codex.join("app-server-daemon")),
        ("codex", format!("/tmp/codex-daemon-{uid}").into()),
        ("kotlinc", data.join("kotlin/daemon")),
        ("rubocop", cache.join("rubocop_cache/server")),
        (
            "tmux",
            places::variable("TMUX_TMPDIR").unwrap_or("/tmp".into()).join(format!("tmux-{uid}")),
        ),
        ("watchman", state.join("watchman")),
    ];
    // Watchman's directory is fixed when it is built. Without one, it uses `TMPDIR`.
    for prefix in ["/", "/usr/local", "/opt/facebook/watchman", "/home/linuxbrew/.linuxbrew"] {
        let top = Path::new(prefix).join("var/run/watchman");
        plain.extend(top.exists().then(|| ("watchman", top.join(format!("{user}-state")))));
    }
    let mut all: Vec<_> =
        plain.into_iter().map(|(program, path)| (program, path, &[][..])).collect();
    all.push(("opencode", state.join("opencode"), &["locks", "model.json", "kv.json"]));
    for path in bazel_roots(project) {
        all.push(("bazel", path, &["install", "cache"]));
    }
    all.into_iter()
        .map(|(program, path, shared)| DaemonDirectory { program, path, shared })
        .collect()
}

/// The directories that hold Bazel's output bases, and so its servers.
fn bazel_roots(project: &Path) -> Vec<PathBuf> {
    let caches = [places::cache_home().join("bazel"), places::home().join(".cache/bazel")];
    let user = env::var("USER").ok().filter(|it| !it.is_empty());
    // Without the variable, Bazel asks the password file.
    let usual =
        caches.map(|it| user.as_ref().map_or(it.clone(), |user| it.join(format!("_bazel_{user}"))));
    let mut roots = Vec::from(usual);
    // Conda's wrapper names a root in its own prefix.
    let prefix = places::program("bazel").and_then(|it| Some(it.parent()?.parent()?.to_owned()));
    roots.extend(
        prefix.filter(|it| it.join("conda-meta").exists()).map(|it| it.join("share/bazel")),
    );
    // Whatever named the output base, a build leaves a link into it.
    let output = fs::read_link(project.join("bazel-out")).unwrap_or_default();
    let base = output.ancestors().find(|it| it.ends_with("execroot")).and_then(Path::parent);
    roots.extend(base.map(Into::into));
    let mut files = vec![
        "/etc/bazel.bazelrc".into(),
        project.join(".bazelrc"),
        places::home().join(".bazelrc"),
    ];
    let mut next = 0;
    while let Some(file) = files.get(next) {
        next += 1;
        for line in fs::read_to_string(file).unwrap_or_default().lines() {
            let words = shlex::split(line).unwrap_or_default();
            let words: Vec<_> = words.iter().flat_map(|it| it.splitn(2, '=')).collect();
            match words[..] {
                ["import" | "try-import", file] => {
                    let file = project.join(file.trim_start_matches("%workspace%/"));
                    files.extend((!files.contains(&file)).then_some(file));
                }
                [command, ..] if command.starts_with("startup") => {
                    let is_root =
                        |it: &&[&str]| ["--output_base", "--output_user_root"].contains(&it[0]);
                    roots.extend(
                        words.windows(2).filter(is_root).map(|it| places::expand_home(it[1])),
                    );
                }
                _ => {}
            }
        }
    }
    roots
}

/// Gives the task its own copy of each directory in which a daemon is found.
pub(crate) fn make_directories_private(
    sandbox: &Sandbox,
    substitutes: &mut Substitutes,
) -> Result<()> {
    for DaemonDirectory { program, path, shared } in directories(&sandbox.cwd_in_view()) {
        // A missing one is made, or two tasks would share the one that the first of them makes.
        let is_there = path.is_absolute()
            && (path.is_dir() || places::program(program).is_some() && make_private(&path).is_ok());
        let Some(path) = is_there.then(|| places::resolved(&path)) else { continue };
        if sandbox.overlaps(&path) || substitutes.binds.iter().any(|(_, it)| path.starts_with(it)) {
            continue;
        }
        let own = own_copy(sandbox, &path);
        make_private(&own)?;
        substitutes.binds.push((own.clone(), path.clone()));
        for (users, own) in shared.iter().map(|name| (path.join(name), own.join(name))) {
            if users.is_dir() {
                make_private(&own)?;
                substitutes.binds.push((users.clone(), users));
            } else if users.is_file() && !own.exists() {
                // A copy, because a file that is mounted on cannot be replaced by a rename.
                fs::copy(&users, &own).at("copy", &users)?;
            }
        }
    }
    switch_opencode_service_off(sandbox, substitutes)?;
    // In a project without eslint, eslint_d keeps its address in the eslint that it came with.
    if let Some(script) = places::program("eslint_d").map(|it| places::resolved(&it)) {
        let mut packages = script.ancestors().map(|it| it.join("node_modules/eslint"));
        if let Some(eslint) = packages.find(|it| it.is_dir()) {
            substitutes.copy_on_write(sandbox, &eslint, Some(".eslint_d"));
        }
    }
    // containerd takes bind sources too, over an API that the proxy does not speak.
    let containerd = Path::new("/run/containerd/containerd.sock");
    if containerd.exists() {
        substitutes.binds.push(("/dev/null".into(), containerd.into()));
    }
    Ok(())
}

/// opencode's service has one fixed port, so a task cannot have its own. Without a service, each
/// client starts a private server.
fn switch_opencode_service_off(sandbox: &Sandbox, substitutes: &mut Substitutes) -> Result<()> {
    let home = places::variable("OPENCODE_CONFIG_DIR")
        .unwrap_or_else(|| places::config_home().join("opencode"));
    let users = places::resolved(&home.join("service.json"));
    if !users.is_absolute() || sandbox.overlaps(&users) {
        return Ok(());
    }
    if !users.exists() && places::program("opencode2").is_some() {
        // Something has to be there to mount on. This is what opencode takes a missing file for.
        let _ = fs::create_dir_all(&home)
            .and_then(|()| fs::File::create_new(&users)?.write_all(b"{}\n"));
    }
    if users.is_file() {
        let (own, settings) =
            (sandbox.scratch.join("opencode-service.json"), br#"{"disabled": true}"#);
        scratch::write_once(&own, settings)?;
        substitutes.binds.push((own, users));
    }
    Ok(())
}
