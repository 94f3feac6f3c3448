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
        ..task::TaskKeys::new().spec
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

#[test]
fn an_item_in_any_other_shape_is_refused() {
    for line in [
        "  - [ ] b",
        "  -[ ] b",
        "### [ ] T2 b",
        "### T2 b [ ]",
        "| T2 | [ ] | b |",
        "- [!] b",
        "- [?] b",
        "- [🚧] b",
        "- [WIP] b",
        "- **[ ]** b",
        "- T2 [ ] b",
        "- T2 b",
        "- ( ) b",
        "TODO: [ ] b",
        "⬜ b",
        "a. [ ] b",
        "<!-- note --> - [ ] b",
        "- [x] T2 b - [ ] c",
        "```\n- [ ] b\n```sh\nls\n```",
    ] {
        assert_refused(markdown(&format!("- [x] T1 a\n{line}\n")), "plan.md:2: ", "");
    }
}

/// What the last of four items waits for.
fn waits(ids: [&str; 4], remark: &str) -> Result<String> {
    let list: String = ids.iter().map(|id| format!("\n- [ ] {id}: Do it")).collect();
    let mut plan = markdown(&format!("{list}{remark}\n"))?;
    Ok(plan.tasks.pop().unwrap().after.join(" "))
}

const NUMBERS: [&str; 4] = ["T001", "T002", "T003", "T004"];

#[test]
fn a_dependency_in_words_is_obeyed() {
    for (remark, after) in [
        (" (depends on T001-T003)", "T001 T002 T003"),
        (" (depends on T001–T003)", "T001 T002 T003"),
        (" (Depends on: T001..003)", "T001 T002 T003"),
        (" (depends on tasks T1 through T3)", "T001 T002 T003"),
        (" (depends on\n  T001)", "T001"),
        (" (depends\n  on **T001**, `T002` & [T003](#t3).)", "T001 T002 T003"),
        (" (depends on T001 (the schema) and t002)", "T001 T002"),
        (" (depends on T001/T003 for the schema)", "T001 T003"),
        (" (depends on earlier)", "earlier"),
        (" — blocked by T002.", "T002"),
        (" after T002 is done", "T002"),
        (", but not before T002", "T002"),
        (" [needs: T001] {requires T003}", "T001 T003"),
        (" [depends:T001](#t1)", "T001"),
        (" `[depends:T001]`.", "T001"),
        ("\n  - **Dependencies:** T001, T002\n  - Keep it short", "T001 T002"),
        ("\n  - Depends on:\n    - T001\n    - T003", "T001 T003"),
        ("\n\n        [depends:T001]", "T001"),
        (
            "\n\n## Dependencies\n- T001 blocks T003, T004\n- Tests (T002-T003) before T004",
            "T001 T002 T003",
        ),
        ("\n\nT001 → T003 → T004. T004 depends on\nT002.", "T003 T002"),
        (" (depends on nothing)", ""),
        (" (`dependsOn`, `requires`); after the #1280 merge", ""),
        ("\n\nT003-T004 depend on T001-T002", "T001 T002"),
        (" (does not depend on T001)", ""),
        (" in code that depends on libc (requires UTF-8), after 3 retries", ""),
        (
            "\n\nLegend: [ ] open, [x] done. Use `[ ]` and `[depends:T001]`.\n\n- [P] = parallel\n- [1] A book",
            "",
        ),
    ] {
        assert_eq!(waits(NUMBERS, remark).unwrap(), after, "{remark}");
    }
    let tickets = ["AUTH-9", "AUTH-10", "UI-1", "UI-2"];
    assert_eq!(waits(tickets, " (depends on AUTH-9-AUTH-10)").unwrap(), "AUTH-9 AUTH-10");
    assert_eq!(waits(tickets, " (after UI-1)").unwrap(), "UI-1");
    assert_eq!(waits(["1.1", "1.2", "2.1", "2.2"], " (needs 1.1-1.2)").unwrap(), "1.1 1.2");
    let names = ["**api**", "**db**", "**login**", "**docs**"];
    assert_eq!(waits(names, " before login (depends on API and db)").unwrap(), "api db");
    let plan = markdown("- [ ] T1 a (blocks T2)\n- [ ] T2 b").unwrap();
    assert_eq!(plan.tasks[1].after, ["T1"]);
}

#[test]
fn a_dependency_or_a_limit_that_cannot_be_obeyed_is_refused() {
    for (remark, line, words) in [
        (" (depends on the login work)", 5, "not by a task's id"),
        (" (depends on T001 and the login work)", 5, "not by a task's id"),
        (" (depends on T001 or T002)", 5, "not by a task's id"),
        (" (after #2)", 5, "not by a task's id"),
        (" (after the previous task)", 5, "not by a task's id"),
        (" (depends on AUTH-7)", 5, "unknown task"),
        (" (after T009)", 5, "unknown task"),
        (" (depends on T001-T009)", 5, "the range"),
        (" (paths: src)", 5, "limit on paths"),
        ("\n  - **Paths:** src", 6, "limit on paths"),
        (" [paths:src](only)", 5, "limit on paths"),
        (" [paths src]", 5, "[paths:...]"),
        (" [paths=src]", 5, "[paths:...]"),
        (" [files: src/a.rs]", 5, "[paths:...]"),
        ("\n\n[paths:src]", 7, "belongs to no item"),
        ("\n\n**Core (Phase 2)**: Depends on Setup", 7, "which task waits"),
        ("\n\nDepends on: T001", 7, "which task waits"),
        ("\n\nOnce T001 is done, T002 can start.", 7, "which task waits"),
        ("\n## Phase 2 (depends on Phase 1)\n- [ ] T5 e", 6, "which task waits"),
        ("\n## Phase 2 (after T001)\n- [ ] T5 e", 6, "which task waits"),
        ("\n- Later (after the basics)\n  - [ ] T5 e", 6, "which task waits"),
        ("\n- Later [depends:T001]\n  - [ ] T5 e", 6, "belongs to no item"),
    ] {
        let list: String = NUMBERS.iter().map(|id| format!("\n- [ ] {id}: Do it")).collect();
        assert_refused(markdown(&format!("{list}{remark}\n")), &format!("plan.md:{line}: "), words);
    }
}
