use super::*;

fn commands(plan: Result<Plan>) -> Vec<String> {
    let regenerate = plan.unwrap().settings.defaults.regenerate;
    regenerate.iter().map(|(glob, command)| format!("{glob}: {command}")).collect()
}

#[test]
fn entries_add_to_those_of_earlier_files_and_false_removes_one() {
    let own = "[regenerate]\n'a.lock' = 'a'\n'b.lock' = 'b'";
    let plan = "[regenerate]\n'a.lock' = false\n'gen/**' = 'make'";
    let loaded = load_files(&[("iop.toml", own), ("plan.toml", plan)]);
    assert_eq!(commands(loaded), ["b.lock: b", "gen/**: make"]);
}

#[test]
fn a_key_that_is_no_glob_is_refused() {
    for (line, words) in [
        ("verify = 'make'", "move it above"),
        ("Cargo.lock = 'cargo check'", "in quotes"),
        ("'/etc/lock' = 'make'", "it is absolute"),
        ("'a.lock' = ''", "is empty"),
    ] {
        assert_refused(toml(&format!("[regenerate]\n{line}")), "iop.toml:2", words);
    }
}

#[test]
fn the_starter_lists_the_lockfiles_at_the_root_and_one_directory_down() {
    let dir = workspace(&[("uv.lock", "")]);
    for name in ["web", "node_modules", "it's"] {
        fs::create_dir(dir.path().join(name)).unwrap();
        fs::write(dir.path().join(name).join("go.sum"), "").unwrap();
    }
    let found = commands(toml(&starter(dir.path())));
    assert_eq!(found, ["uv.lock: uv lock", "web/go.sum: cd web && go mod tidy"]);
}
