use super::*;

const PROJECT: &str = r#"
repository = [
  { id = "app", path = "./apps/web/", after = ["api"] },
  { id = "api", path = "services/api", setup = "npm ci" },
  { id = "sdk", path = "../partner-sdk", mode = "read", outside_root = true },
]
check = [
  { name = "e2e", run = "e", repository = "app", reads = ["api", "sdk"], after = ["build"] },
  { name = "build", run = "b", repository = "app" },
  { name = "unit", run = "u", repository = "api" },
  { name = "lint", run = "l" },
]
"#;

fn task_with(repositories: &str) -> Result<Plan> {
    toml(&format!("{PROJECT}[[task]]\nid = 'a'\nrepositories = {repositories}"))
}

#[test]
fn repositories_come_in_landing_order() {
    let found = toml(PROJECT).unwrap().settings.repositories;
    let paths: Vec<_> = found.iter().map(|r| (r.id.as_str(), r.path.to_str().unwrap())).collect();
    assert_eq!(paths, [("api", "services/api"), ("app", "apps/web"), ("sdk", "../partner-sdk")]);
    assert_eq!((found[0].setup.as_deref(), found[2].mode), (Some("npm ci"), Access::Read));
}

#[test]
fn a_task_gets_the_checks_on_what_it_writes_and_reads_what_they_need() {
    for (repositories, checks, access) in [
        ("[]", "build e2e unit lint", "{}"),
        ("['app']", "build e2e lint", r#"{"api": Read, "app": Write, "sdk": Read}"#),
        (
            "['api', 'sdk:read']",
            "build e2e unit lint",
            r#"{"api": Write, "app": Read, "sdk": Read}"#,
        ),
        ("['.', 'api:read']", "lint", r#"{".": Write, "api": Read}"#),
    ] {
        let spec = task_with(repositories).unwrap().tasks.remove(0);
        let names: Vec<_> = spec.checks.iter().map(|check| check.name.as_str()).collect();
        assert_eq!(names.join(" "), checks);
        assert_eq!(format!("{:?}", spec.repositories), access);
    }
}

#[test]
fn a_task_outside_the_declared_scope_is_refused_by_name() {
    assert_refused(task_with("['web']"), "iop.toml:15:", "\"web\" is not declared");
    assert_refused(task_with("['sdk']"), "iop.toml:15:", "cannot write repository `sdk`");
    assert_refused(task_with("['api:rw']"), "iop.toml:15:", "unknown mode");
    assert_refused(task_with("['api', 'api:read']"), "iop.toml:15:", "both modes");
}

#[test]
fn bad_declarations_are_refused_by_name() {
    for (text, words) in [
        ("repository = [{id='a', path='x/../../a'}]", "`a` lies outside"),
        ("repository = [{id='a', path='/elsewhere'}]", "outside_root"),
        ("repository = [{id='a'}]", "no `path`"),
        ("repository = [{id='a', path='x'}, {id='a', path='y'}]", "duplicate repository `a`"),
        ("repository = [{id='a', path='x'}, {id='b', path='./x/'}]", "same path"),
        ("repository = [{id='a', path='x', after='a'}]", "a -> a"),
        ("check = [{name='c', run='x', reads=['api']}]", "\"api\" is not declared"),
        ("check = [{name='c', run='x'}, {name='c', run='y'}]", "duplicate check `c`"),
        ("check = [{name='c', run='x', after='d'}, {name='d', run='x', after='c'}]", "c -> d -> c"),
        ("check = [{name='c', run='x', after='verify'}]", "unknown check"),
        ("check = [{name='verify', run='x'}]\nverify = 'y'", "rename the check"),
    ] {
        assert_refused(toml(text), "iop.toml:1:", words);
    }
}

#[test]
fn a_check_waits_for_verify_only_where_there_is_one() {
    let text = "verify = 'v'\ncheck = [{name='c', run='x', after='verify'}]\n\
                task = [{id='a'}, {id='b', verify=false}]";
    let tasks = toml(text).unwrap().tasks;
    assert_eq!(tasks[0].checks[1].after, ["verify"]);
    assert_eq!((tasks[1].checks.len(), tasks[1].checks[0].after.len()), (1, 0));
}
