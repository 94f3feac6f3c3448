use super::*;

#[test]
fn the_starter_loads_with_a_verify_command_that_fits() {
    let package = ("package.json", r#"{"scripts": {"test": "vitest run"}}"#);
    let untested = ("package.json", r#"{"scripts": {"test": "echo no test specified; exit 1"}}"#);
    let cases: &[(&[_], _)] = &[
        (&[("Cargo.toml", "[package]"), package], Some("cargo test")),
        (&[("Cargo.toml", "[workspace]")], Some("cargo test --workspace")),
        (&[package], Some("npm test")),
        (
            &[("package.json", r#"{"scripts": {"test": "jest"}}"#), ("node_modules", "")],
            Some("npm test -- --cacheDirectory=node_modules/.cache/jest"),
        ),
        (&[package, ("pnpm-lock.yaml", "")], Some("pnpm test")),
        (&[untested, ("pyproject.toml", ""), ("uv.lock", "")], Some("uv run pytest")),
        (&[("go.mod", "")], Some("go test ./...")),
        (&[("pom.xml", "")], Some("mvn -B test")),
        (&[("Makefile", "test:=1\nall check: x\n")], Some("make check")),
        (&[untested], None),
    ];
    for (files, verify) in cases {
        let plan = toml(&starter(workspace(files).path())).unwrap();
        assert_eq!(plan.settings.defaults.checks.first().map(|check| &*check.run), *verify);
        assert_eq!(plan.tasks, []);
    }
}

#[test]
fn the_starter_installs_with_the_projects_package_managers() {
    let cases: &[(&[_], _)] = &[
        (&["package-lock.json"], "npm ci"),
        (&["pnpm-lock.yaml", "package-lock.json"], "pnpm install --frozen-lockfile"),
        (&["yarn.lock"], "yarn install --frozen-lockfile"),
        (&["yarn.lock", ".yarnrc.yml"], "yarn install --immutable"),
        (&["uv.lock"], "uv sync --locked"),
        (&["poetry.lock"], "poetry install"),
        (&["Gemfile.lock"], "bundle install"),
        (&["go.mod", "Cargo.lock"], "cargo fetch && go mod download"),
    ];
    for (names, command) in cases {
        let files = Vec::from_iter(names.iter().map(|name| (*name, "")));
        let spec = toml(&starter(workspace(&files).path())).unwrap().settings.defaults;
        assert!(spec.setup.is_some_and(|it| it.contains(command)), "{command}");
        let inputs = iop_integrator::paths::Paths::new(&spec.setup_inputs).unwrap();
        assert!(inputs.allows(names[0].as_bytes()) && !inputs.allows(b"src/main.c"), "{command}");
    }
}

#[test]
fn an_install_that_builds_from_source_is_never_skipped() {
    for (script, has_inputs) in [("tsc -b", false), ("husky", true)] {
        let package = format!(r#"{{"scripts": {{"prepare": "{script}"}}}}"#);
        let dir = workspace(&[("package.json", package.as_str()), ("package-lock.json", "")]);
        let spec = toml(&starter(dir.path())).unwrap().settings.defaults;
        assert_eq!((spec.setup.is_some(), spec.can_skip_setup()), (true, has_inputs));
    }
}

#[test]
fn every_commented_example_of_the_starter_works() {
    let text = starter(tempfile::tempdir().unwrap().path());
    let examples = text.lines().filter_map(|line| line.strip_prefix("# "));
    let examples: Vec<_> =
        examples.filter(|line| line.contains(" = ") || line.starts_with('[')).collect();
    let plan = toml(&examples.join("\n")).unwrap();
    assert_eq!((plan.tasks.len(), plan.settings.jobs), (2, Some(4)));
    assert_eq!(plan.tasks[0].run, plan.settings.agent);
}
