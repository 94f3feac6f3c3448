use super::*;

fn only(text: &str) -> Spec {
    let mut tasks = markdown(text).unwrap().tasks;
    assert_eq!(tasks.len(), 1, "{text}");
    tasks.remove(0)
}

#[test]
fn tags_become_keys_and_ticked_items_are_done() {
    let list = "- [X] **T000** Old [depends:gone]\n- [ ] **T001** First\n\
                - [ ] **T002** Update the app [depends:T000, T001] [paths:app/[id], {a,b}/*.rs] \
                [kind:implementation] [repo:api]\n";
    let own = "agent = 'A'\npaths = ['src']\n[[repository]]\nid = 'api'\npath = '.'";
    let plan = load_files(&[("iop.toml", own), ("plan.md", list)]).unwrap();
    assert_eq!(plan.done, ["T000"]);
    assert_eq!(plan.tasks[0].paths, ["src"]);
    let expected = Spec {
        id: "T002".into(),
        run: Some("A".into()),
        prompt: Some("Update the app".into()),
        kind: Some("implementation".into()),
        after: vec!["T001".into()],
        paths: vec!["app/[id]".into(), "{a,b}/*.rs".into()],
        repositories: [("api".into(), Access::Write)].into(),
        ..task::Draft::new().spec
    };
    assert_eq!(plan.tasks[1..], [expected]);
}

#[test]
fn the_ways_people_write_an_item_give_one_task() {
    let clean = only("- [ ] **T002** Do it [depends:earlier]");
    for text in [
        "-\u{a0}[\u{a0}] T002 Do it [depends:earlier]",
        "* [ ] T002 Do it [depends:earlier]",
        "+ [ ] T002: Do it [Depends: earlier ]  ",
        "3. [ ] **T002:** Do it [depends on: `earlier`]",
        "1) [ ] `T002` - Do it \\[depends:earlier\\]",
        "- [ ] [P] __T002__ [depends:earlier] Do it",
        "- [ ] [T002] [P] Do it\n  [depends:earlier]",
        "- [ ] T002 Do it\n  - [depends:earlier]",
        "- [ ] T002 Do it `[depends:earlier]`",
        "- [ ] Do it [id:T002] [after:earlier] [depends:none]",
        "\u{feff}# Title\r\n\r\nProse.\r\n-\t[ ]\tT002\u{a0}Do it [depends:earlier]\r\n\r\nMore.\r\n",
        "- Phase 1\n  - [ ] T002 Do it [depends:earlier]\n- [P] means parallel\n- [x](link)",
        "```\n- [ ] T1 no\n```\n<!--\n- [ ] T3 no\n-->\n- [ ] T002 Do it [depends:earlier]",
    ] {
        assert_eq!(only(text), clean, "{text}");
    }
}

#[test]
fn nested_text_and_other_brackets_stay_in_the_prompt() {
    let spec = only(
        "- [ ] T1 [P] [US1] Parse `[depends:x]` in [the docs](u) [note: a[1:2]]\n  and more\n  \
         - [ ] T1.1 a step\n    - deeper\n\n  ```\n  - [ ] T9 [kind:k]\n  ```\n\nProse.",
    );
    let prompt = "[US1] Parse `[depends:x]` in [the docs](u) [note: a[1:2]]\nand more\n\
                  - [ ] T1.1 a step\n  - deeper\n\n```\n- [ ] T9 [kind:k]\n```";
    assert_eq!((spec.prompt.unwrap().as_str(), spec.after.len(), spec.kind), (prompt, 0, None));
}

#[test]
fn a_first_word_that_may_be_prose_stays_in_the_prompt() {
    for (text, id, prompt) in [
        ("UTF-8 names work", "UTF-8", "UTF-8 names work"),
        ("AUTH-12: Log in", "AUTH-12", "Log in"),
        ("**Fix** the login", "Fix", "**Fix** the login"),
        ("T4 Read [repo: notes](url)", "T4", "Read [repo: notes](url)"),
        ("**api** Add it", "api", "Add it"),
        ("**T3 Add it** now", "T3", "**Add it** now"),
    ] {
        let spec = only(&format!("- [ ] {text}"));
        assert_eq!((spec.id.as_str(), spec.prompt.unwrap().as_str()), (id, prompt));
    }
}

#[test]
fn a_remark_that_names_task_numbers_is_a_dependency() {
    let plan = markdown("- [ ] T1 a\n- [ ] T2 b\n- [ ] T3 c (depends on T1 and T2)").unwrap();
    assert_eq!(plan.tasks[2].after, ["T1", "T2"]);
}

#[test]
fn made_ids_survive_ticking_and_inserting() {
    let ids = |text| markdown(text).unwrap().tasks.into_iter().map(|t| t.id).collect::<Vec<_>>();
    let before = ids("- [ ] Write the tests\n- [ ] 로그인 수정\n- [ ] Write the tests");
    let after = ids("- [ ] New\n- [x] Write the tests\n- [ ] 로그인 수정\n- [ ] Write the tests");
    assert!(before[0].starts_with("write-the-tests-") && before[0] != before[2]);
    assert_eq!(before[1..], after[1..]);
}

#[test]
fn what_could_silently_lose_work_is_refused() {
    for (line, words) in [
        ("-[ ] T2 b", "looks like a checklist item"),
        ("- [] T2 b", "looks like a checklist item"),
        ("- [~] T2 b", "looks like a checklist item"),
        ("```\n- [ ] T2 b", "never ends"),
        ("> - [ ] T2 b", "in a quote"),
        ("  - [ ] T2 b", "nested in `T1`"),
        ("  - [ ] b [paths:src]", "nested in `T1`"),
        ("- [ ] T2", "what to do"),
        ("- [ ] T1 b", "duplicate task `T1`"),
        ("- [ ] **a/b** c", "cannot be an id"),
        ("- [ ] T2 b [depend:T1]", "[depends:...]"),
        ("- [ ] T2 b [depends T1]", "[depends:...]"),
        ("- [ ] T2 b [depends:T1", "not closed"),
        ("- [ ] T2 b [depends:T7]", "unknown task"),
        ("- [ ] T2 b [depends:T2]", "T2 -> T2"),
        ("- [ ] T2 b [paths:]", "is empty"),
        ("- [ ] T2 b [paths:/src]", "bad glob"),
        ("- [ ] T2 b [kind:a] [kind:b]", "one kind"),
        ("- [ ] T2 b [repo:api]", "not declared"),
    ] {
        assert_refused(markdown(&format!("- [ ] T1 a\n{line}\n")), "plan.md:2: ", words);
    }
    assert_refused(markdown("# Notes\n- one\n"), "plan.md:1: ", "no checklist item");
}
