use iop_guard::Guard;
use iop_integrator::api::Templates;
use iop_integrator::spec::{Check, Drift, Isolation, Review};

use super::*;

#[test]
fn every_task_key_reaches_the_spec() {
    let plan = toml(
        r#"
        verify = "cargo test"
        verify_timeout = "1h"
        setup = "cargo fetch"
        allow_other = true
        [[task]]
        id = "api"
        run = "./agent 'add the field'"
        prompt = "Add it"
        kind = "implementation"
        selfcheck = "cargo check"
        review = "manual"
        resolve = "./resolver"
        resolve_attempts = 3
        after = ["earlier", "earlier"]
        paths = "src/api/**"
        isolation = "clone"
        guard = "landlock"
        cwd = "view"
        teardown = "make down"
        drift = "any"
        fine_merge = true
        regenerate = { "a.lock" = "lock" }
        timeout = "1m 30s"
        attempts = 2
        "#,
    );
    let timeout = Some(Duration::from_hours(1));
    let verify =
        Check { name: "verify".into(), run: "cargo test".into(), timeout, ..Check::default() };
    let expected = Spec {
        id: "api".into(),
        run: Some("./agent 'add the field'".into()),
        prompt: Some("Add it".into()),
        kind: Some("implementation".into()),
        setup: Some("cargo fetch".into()),
        selfcheck: Some("cargo check".into()),
        review: Some(Review::Manual),
        resolve: Some("./resolver".into()),
        checks: [verify].into(),
        after: vec!["earlier".into()],
        paths: vec!["src/api/**".into()],
        repositories: Default::default(),
        isolation: Isolation::Clone,
        guard: Guard::Landlock,
        cwd: iop_integrator::spec::StartPlace::View,
        teardown: Some("make down".into()),
        unguarded: false,
        drift: Drift::Any,
        fine_merge: true,
        regenerate: [("a.lock".into(), "lock".into())].into(),
        allow_other: true,
        timeout: Some(Duration::from_secs(90)),
        attempts: 2,
        resolve_attempts: 3,
        ..Spec::default()
    };
    assert_eq!(plan.unwrap().tasks, [expected]);
}

#[test]
fn later_files_override_key_by_key_and_only_the_plan_gives_tasks() {
    let user = "jobs = 2\nagent = 'mine'\nreview = 'manual'\nretention = '30d'\n\
                [templates]\nworker = 'w'\nreviewer = 'r'";
    let own = "jobs = 3\nsetup = 's'\nstore_limit = '1 GiB'\nshare = ['./data/']\nhide = ['*.pem']\n\
               templates.worker = 'W'\n[[task]]\nid = 'not even valid'";
    let plan = "review = false\n[[task]]\nid = 'a'\nprompt = 'p'";
    let plan = load_files(&[("user.toml", user), ("iop.toml", own), ("plan.toml", plan)]).unwrap();
    let defaults = Spec { setup: Some("s".into()), ..task::TaskKeys::new().spec };
    let expected = Settings {
        keep_limit: None,
        defaults: defaults.clone(),
        agent: Some("mine".into()),
        jobs: Some(3),
        store_limit: 1 << 30,
        hide: vec!["*.pem".into()],
        share: vec!["data".into()],
        retention: Some(Duration::from_hours(30 * 24)),
        repositories: Vec::new(),
        templates: Templates {
            worker: Some("W".into()),
            reviewer: Some("r".into()),
            resolver: None,
        },
    };
    assert_eq!(plan.settings, expected);
    let (run, prompt) = (Some("mine".into()), Some("p".into()));
    assert_eq!(plan.tasks, [Spec { id: "a".into(), run, prompt, ..defaults }]);
}

#[test]
fn the_worker_is_the_nearest_run_or_agent() {
    let worker = |top: &str, own: &str| {
        toml(&format!("{top}\n[[task]]\nid = 'a'\n{own}")).unwrap().tasks.remove(0).run
    };
    assert_eq!(worker("agent = 'A'", "prompt = 'p'").unwrap().to_string(), "A");
    assert_eq!(worker("agent = 'A'", "prompt = 'p'\nrun = 'r'").unwrap().to_string(), "r");
    assert_eq!(worker("run = 'R'", "prompt = 'p'\nagent = 'a'").unwrap().to_string(), "a");
    assert_eq!(worker("run = 'R'", "").unwrap().to_string(), "R");
    assert_eq!(worker("agent = 'A'", ""), None);
    assert_eq!(worker("agent = 'A'", "prompt = 'p'\nagent = false"), None);
    assert_eq!(worker("", "prompt = 'p'"), None);
}

#[test]
fn bad_settings_name_their_line_and_cause() {
    for (line, words) in [
        ("verfy = 'x'", "did you mean `verify`"),
        ("store-limit = '1GiB'", "did you mean `store_limit`"),
        ("\"\\u001b[2J\" = 1", "the keys here are"),
        ("id = 'a'", "below a [[task]]"),
        ("verify = cargo test", "invalid TOML"),
        ("verify = ' '", "`verify` is empty"),
        ("setup = \"a\\u0000b\"", "NUL"),
        ("review = true", "text in quotes"),
        ("timeout = 30", "duration"),
        ("timeout = '30M'", "duration"),
        ("timeout = '0s'", "duration"),
        ("timeout = '500000000000y'", "duration"),
        ("attempts = 0", "at least 1, not 0"),
        ("jobs = -1", "at least 1"),
        ("store_limit = '20'", "a size with a unit"),
        ("isolation = 'fuse'", "one of auto, overlay"),
        ("allow_other = 'yes'", "true or false"),
        ("paths = ['src/[']", "bad glob"),
        ("share = ['a/../../data']", "inside the workspace"),
        ("share = ['/data']", "inside the workspace"),
        ("[task]", "[[task]]"),
        ("[[tasks]]", "did you mean `task`"),
        ("templates.workr = 'x'", "did you mean `worker`"),
        (&format!("setup = '{}'", "x".repeat(128 << 10)), "128 KiB"),
    ] {
        assert_refused(toml(&format!("# title\n{line}\n")), "iop.toml:2: ", words);
    }
}

#[test]
fn bad_tasks_name_their_line_and_cause_and_do_not_stop_settings() {
    for (lines, place, words) in [
        ("run = 'x'", "iop.toml:4:", "no `id`"),
        ("id = 'api'", "iop.toml:5:", "duplicate task `api`, first at iop.toml:2"),
        ("id = '../x'", "iop.toml:5:", "cannot be an id"),
        ("id = 'b'\nafter = [\n'apj']", "iop.toml:7:", "did you mean `api`"),
        ("id = 'b'\nafter = ['api']", "iop.toml:2:", "api -> b -> api"),
        ("id = 'b'\ndepends_on = ['api']", "iop.toml:6:", "did you mean `after`"),
        ("id = 'b'\njobs = 2", "iop.toml:6:", "top-level key"),
    ] {
        let text = format!("[[task]]\nid = 'api'\nafter = ['b']\n[[task]]\n{lines}");
        assert_refused(toml(&text), place, words);
        let dir = workspace(&[("iop.toml", text)]);
        let settings =
            PlanFiles::read(None, dir.path(), None, &read_bounded).unwrap().settings().unwrap();
        assert_eq!(settings.store_limit, 20 << 30);
    }
}

#[test]
fn ids_are_safe_for_files_git_and_the_shell() {
    for id in ["a", "T001", "add-login_2.1", &"a".repeat(64)] {
        check_id(id).unwrap();
    }
    for id in ["", ".a", "-a", "a/b", "a b", "a..b", "a.", "a.lock", "$a", "é", &"a".repeat(65)] {
        assert!(check_id(id).unwrap_err().is_usage(), "{id:?}");
    }
}

#[test]
fn byte_order_marks_and_windows_line_ends_change_nothing() {
    let text = "[[task]]\nid = 'a'\nrun = '''\necho é\necho two\n'''\n";
    let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(toml(&saved).unwrap(), toml(text).unwrap());
    assert_eq!(load_files(&[("iop.toml", wide)]).unwrap(), toml(text).unwrap());
    assert_refused(load_files(&[("iop.toml", b"\n# caf\xe9")]), "iop.toml:2:", "UTF-8");
}

#[test]
fn missing_and_oversized_files_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let load = |plan: Option<&Path>| {
        PlanFiles::read(None, dir.path(), plan, &read_bounded)?.plan(&|_| false)
    };
    assert_eq!(load(None).unwrap().tasks, []);
    let own = dir.path().join("iop.toml");
    assert_refused(load(Some(&own)), "cannot read iop.toml", "iop-agent init");
    fs::File::create(&own).unwrap().set_len(1 << 34).unwrap();
    assert_refused(load(None), "iop.toml", "larger than 16 MiB");
    assert_refused(load_files(&[("user.toml", "[[task]]")]), "user.toml:1:", "one project");
}
