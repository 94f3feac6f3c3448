//! In these texts, `«base¦ours¦theirs¦result»` marks where the versions differ. Without a fourth
//! part, the result has ours and then theirs.

use iop_integrator::merge::fine::Refusal;

use super::merge;

fn versions(text: &str) -> [String; 4] {
    let mut versions: [String; 4] = Default::default();
    for (index, piece) in text.split(['«', '»']).enumerate() {
        let mut parts: Vec<String> = piece.split('¦').map(Into::into).collect();
        match (index % 2, parts.len()) {
            (0, _) => parts = vec![piece.into(); 4],
            (_, 3) => parts.push(parts[1..].concat()),
            _ => {}
        }
        versions.iter_mut().zip(parts).for_each(|(version, part)| *version += &part);
    }
    versions
}

#[track_caller]
fn settles(name: &str, text: &str) {
    for text in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let [base, ours, theirs, result] = versions(&text);
        assert_eq!(merge(name, [&base, &ours, &theirs]), Ok(result));
    }
}

/// Also with the sides swapped.
#[track_caller]
fn refuses(name: &str, text: &str, why: Refusal) {
    let [base, ours, theirs, _] = versions(text);
    assert_eq!(merge(name, [&base, &ours, &theirs]), Err(why));
    assert!(merge(name, [&base, &theirs, &ours]).is_err());
}

#[test]
fn additions_to_one_list_come_in_dispatch_order() {
    settles("a.py", "def f(a«¦, b=1¦, c=2»):\n    return g(a«¦, b=b¦, c=c»)\n");
    settles("a.py", "import os\n«¦import re\n¦import sys\n»from x import a«¦, b¦, c»\n");
    settles("a.py", "ALL = [«¦'a'¦'b'¦'a', 'b'»]\n");
    settles("a.py", "ALL = [\n    'x',  # x\n«¦    'a',  # a\n¦    'b',\n»]\n");
    settles("a.py", "«¦import a\n¦import b\n»x = 1\n");
    settles("a.rs", "use x::{a«¦, b¦, c»};\nenum E {\n    A,\n«¦    B(u8),\n¦    C,\n»}\n");
    settles("a.rs", "fn f(a: u8«¦, b: u8¦, c: u8») {\n    vec![1«¦, 2 + 2¦, 3»];\n}\n");
    settles(
        "a.rs",
        "fn f() {\n    match x {\n«¦        1 => a(),\n¦        2 => b(),\n»        _ => {}\n    }\n}\n",
    );
    settles("a.js", "export default { a: 1«¦, b: 2¦, c» };\n");
    settles("a.ts", "interface I {\n  a: string;\n«¦  b?: number;\n¦  c(): void;\n»}\n");
    settles("a.tsx", "const x = <A a={1}«¦ b=\"2\"¦ c» />;\n");
    settles("a.go", "package p\n\nimport (\n\t\"a\"\n«¦\t\"b\"\n¦\t\"c\"\n»)\n");
    settles("a.go", "package p\n\nfunc f() {\n\ta()\n«¦\tb()\n¦\tc()\n»}\n");
    settles("a.json", "{\n  \"a\": 1«¦,\n  \"b\": 2¦,\n  \"c\": [3]»\n}\n");
    settles("a.json", "{«¦\n  \"b\": 2\n¦\n  \"c\": 3\n¦\n  \"b\": 2,\n  \"c\": 3\n»}\n");
    settles("a.toml", "[dependencies]\n«¦a = \"1\"\n¦b = { path = \"b\" }\n»\n[other]\n");
    settles("a.toml", "[a]\nx = 1\n«¦\n[b]\nx = 1\n¦y = 2\n¦y = 2\n\n[b]\nx = 1\n»");
}

#[test]
fn an_addition_stays_in_its_block_and_with_its_attributes() {
    settles(
        "a.py",
        "class A:\n    def f(self):\n        self.x = 1\n«¦        self.a = 1\n\n    def g(self):\n        pass\n\
         ¦        self.b = 2\n¦        self.a = 1\n        self.b = 2\n\n    def g(self):\n        pass\n»",
    );
    settles("a.rs", "«¦#[test]\nfn a() {}\n\n¦#[test]\nfn b() {}\n\n»#[test]\nfn z() {}\n");
    settles(
        "a.rs",
        "fn y() {}\n\n«¦#[inline]\n¦fn b() {}\n\n¦fn b() {}\n\n#[inline]\n»fn z() {}\n",
    );
    settles(
        "a.py",
        "def f():\n    '''Does it.\n\n    :param x: one\n«¦    :param a: two\n\n    .. versionadded:: 2\n¦    :param b: three\n\
         ¦    :param a: two\n    :param b: three\n\n    .. versionadded:: 2\n»    '''\n",
    );
}

#[test]
fn edits_to_different_words_and_neighbouring_lines_combine() {
    settles("a.py", "total = add(«1¦10¦1¦10», «2¦2¦20¦20»)\n");
    settles("a.js", "let a = «1¦2¦1¦2»;\nlet b = «1¦1¦3¦3»;\n");
    settles("a.toml", "a = \"«1¦2¦1¦2»\"\n«b = 1\n¦b = 1\n¦¦»c = 1\n");
    settles(
        "a.py",
        "x = «sorted(a, key=k)¦list(sorted(a, key=k))¦sorted(a, key=k, reverse=r)¦list(sorted(a, key=k, reverse=r))»\n",
    );
    settles("a.py", "f(«a, ¦¦a, ¦»«b, ¦b, ¦¦»c)\n");
}

#[test]
fn an_addition_takes_the_layout_that_the_other_side_gave_its_list() {
    settles(
        "a.py",
        "f(«\n    a=1,\n    b=2,\n¦a=1, b=2¦\n    a=1,\n    c=3,\n    b=2,\n¦a=1, c=3, b=2»)\n",
    );
    settles("a.py", "f(«a=1¦\n    a=1,\n    b=2,\n¦a=1, c=3¦\n    a=1,\n    b=2,\n    c=3,\n»)\n");
    settles(
        "a.py",
        "def f():\n«    one(a, b)\n    two(c, d)\n¦    with lock:\n        one(a, b)\n        two(c, d)\n\
         ¦    one(a, b)\n    if x:\n        log()\n    two(c, d)\n\
         ¦    with lock:\n        one(a, b)\n        if x:\n            log()\n        two(c, d)\n»",
    );
}

#[test]
fn an_import_that_both_add_is_there_once() {
    settles(
        "a.py",
        "«¦import a\nimport b\n¦import b\nimport c\n¦import a\nimport b\nimport c\n»import z\n",
    );
}

#[test]
fn two_changes_to_the_same_tokens_stay_a_conflict() {
    refuses("a.py", "x = «1¦2¦3»\n", Refusal::Overlap);
    refuses("a.py", "x = 'one «a¦b¦a» two «a¦a¦c»'\n", Refusal::Overlap);
    refuses("a.py", "a()\n«f(x)\n¦¦f(x, y=1)\n»", Refusal::Overlap);
    refuses("a.py", "x = «g(a, b)¦g(a, b) or c¦d and g(a, b)»\n", Refusal::Overlap);
    refuses("a.json", r#"{"z": 0, «"a": "1"¦"b": "1"¦"a": "2"»}"#, Refusal::Overlap);
    refuses("a.rs", "«fn a() {}\n¦¦#[test]\nfn a() {}\n»fn b() {}\n", Refusal::Overlap);
    // One makes two branches of what the other edits.
    let text = "«f(a, b, c)¦if x:\n    f(a, b, c)\nelse:\n    f(a, b, d)¦f(a, b, c, e=1)»\n";
    refuses("a.py", text, Refusal::Overlap);
    // One moves what the other removes.
    refuses("a.py", "«m(1)\n¦¦»a()\nb()\nc()\n«¦m(1)\n¦»", Refusal::Overlap);
}

#[test]
fn additions_that_may_be_alternatives_stay_a_conflict() {
    refuses("a.py", "d.get(k«¦, 1¦, 2»)\n", Refusal::Rivals);
    refuses("a.py", "def f()«¦ -> int¦ -> str»:\n    pass\n", Refusal::Rivals);
    refuses(
        "a.js",
        "a();\n«¦if (x == null) { b(); }\n¦if (x == null) { c(); }\n»",
        Refusal::Rivals,
    );
    refuses("a.py", "a()\n«¦b()\nstep()\n¦c()\nstep()\n»", Refusal::Rivals);
}

#[test]
fn no_name_is_defined_twice() {
    let twice = || Refusal::DefinedTwice("n".into());
    refuses("a.py", "x = 1\n«¦def n(): return 1\n¦@d\ndef n(): return 2\n»", twice());
    refuses("a.py", "x = 1\n«¦n = 1\n¦n = 2\n»", twice());
    refuses("a.py", "import z\n«¦from a import n\n¦from b import m as n\n»", twice());
    refuses("a.py", "def f(a«¦, n=1¦, n: int = 2»): pass\n", twice());
    refuses("a.py", "f(a«¦, n=1¦, n=2»)\n", twice());
    refuses("a.rs", "impl A {«¦ fn n() {} ¦»}\nimpl A {«¦¦ fn n(&self) {} »}\n", twice());
    refuses("a.rs", "use z;\n«¦use a::n;\n¦use b::{m, n};\n»", twice());
    refuses("a.ts", "let z;\n«¦export const n = 1;\n¦function n() {}\n»", twice());
    refuses("a.go", "package p\n«¦var n = 1\n¦func n() {}\n»", twice());
    refuses("a.json", r#"{"z": 0«¦, "n": 1¦, "n": 2»}"#, twice());
    refuses("a.toml", "z = 0\n«¦n = 1\n¦\"n\" = 2\n»", twice());
    refuses("a.toml", "z = [«¦'n>=1', ¦'n>=2', »'z']\n", twice());
    let text = "z();\n«¦export default 1;\n¦export default 2;\n»";
    refuses("a.js", text, Refusal::DefinedTwice("default".into()));
    refuses("a.toml", "z = 0\n«¦n = 1\n¦n.a = 2\n»", Refusal::Malformed);
}

#[test]
fn what_must_come_first_or_last_stays_there() {
    for (name, text) in [
        ("a.py", "def f():\n    a()\n«¦    return 1\n¦    b()\n»"),
        ("a.py", "def f():\n«¦    a()\n¦    'Doc.'\n»    z()\n"),
        ("a.py", "def f():\n«¦    'One.'\n¦    'Two.'\n»    z()\n"),
        ("a.py", "«¦import a\n¦from __future__ import annotations\n»import z\n"),
        ("a.py", "«¦import a\n¦#!/bin/python\n»import z\n"),
        ("a.js", "«¦a();\n¦'use strict';\n»z();\n"),
        ("a.rs", "«¦mod a;\n¦//! Docs.\n\n»mod z;\n"),
        ("a.py", "def f(a«¦, b=1¦, c»): pass\n"),
        ("a.py", "def f(a«¦, **rest¦, c=1»): pass\n"),
        ("a.py", "f(a«¦, b=1¦, c»)\n"),
        ("a.rs", "fn f() { match x { 0 => a(),«¦ _ => b(),¦ 1 => c(),» } }"),
    ] {
        let [base, ours, theirs, _] = versions(text);
        assert_eq!(merge(name, [&base, &ours, &theirs]), Err(Refusal::OutOfOrder), "{text}");
    }
}

#[test]
fn a_new_use_of_a_renamed_name_stays_a_conflict() {
    let text = "def f(«old¦new¦old»):\n«¦¦    log(old)\n»    return g(«old¦new¦old», 1, 2)\n";
    refuses("a.py", text, Refusal::Undefined("old".into()));
}

#[test]
fn a_long_statement_that_both_add_to_one_function_stays_a_conflict() {
    let long = "save(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x)";
    for (name, text) in [
        (
            "a.py",
            "def f(z«¦, a=1¦, b=2»):\n«¦    LONG\n¦»    one()\n    two()\n«¦¦    LONG\n»    end()\n",
        ),
        ("a.go", "package a\nfunc f() {\n«¦\tLONG\n¦»\tone()\n\ttwo()\n«¦¦\tLONG\n»\tend()\n}\n"),
        ("a.rs", "fn f() {\n«¦    LONG;\n¦»    one();\n«¦¦    if z {\n        LONG;\n    }\n»}\n"),
    ] {
        refuses(name, &text.replace("LONG", long), Refusal::DoneTwice);
    }
    let apart = "def f():\n«¦    LONG\n¦»    one()\ndef g():\n«¦¦    LONG\n»    two()\n";
    settles("a.py", &apart.replace("LONG", long));
}

#[test]
fn what_would_switch_off_the_other_sides_work_stays_a_conflict() {
    let early = "def f():\n«¦    if cached:\n        return 1\n¦    register()\n»    z()\n";
    let [base, ours, theirs, _] = versions(early);
    assert_eq!(merge("a.py", [&base, &ours, &theirs]), Err(Refusal::OutOfOrder));
    assert!(merge("a.py", [&base, &theirs, &ours]).is_ok());
    settles("a.py", "def f():\n«¦    def g():\n        return 1\n¦    register()\n»    z()\n");
    let copied = "def f():\n«¦    if n:\n        log(len(sorted(v, key=k)))\n¦»    return sorted(v, key=k«¦¦, reverse=r»)\n";
    refuses("a.py", copied, Refusal::Overlap);
}

#[test]
fn markdown_settles_only_whole_items_of_one_list() {
    settles("a.md", "# Changes\n\n- old\n«¦- one,\n  and more\n¦- two\n  - nested\n»\nText.\n");
    settles("a.md", "«¦- a\n- b\n¦- b\n- c\n¦- a\n- b\n- c\n»- z\n");
    refuses("a.md", "- old\n«¦- one\n¦  goes on\n»", Refusal::Rivals);
    refuses("a.md", "Text.\n«¦One.\n¦Two.\n»", Refusal::Rivals);
    refuses("a.md", "```\n- old\n«¦- one\n¦- two\n»```\n", Refusal::Rivals);
    refuses("a.md", "- old\n«¦- one\n¦  - nested\n»", Refusal::Malformed);
    refuses("a.md", "- «a b¦x b¦a y»\n", Refusal::Overlap);
}

#[test]
fn other_files_and_broken_ones_stay_conflicts() {
    refuses("a.yaml", "a: 1\n«¦b: 2\n¦c: 3\n»", Refusal::UnknownLanguage);
    refuses("py", "a = 1\n«¦b = 2\n¦c = 3\n»", Refusal::UnknownLanguage);
    refuses("a.py", "a = 1\n«¦b = (\n¦c = 3\n»", Refusal::Unparsed);
    refuses("a.rs", "fn a() {}\n«¦fn b() { let x = 1 }\n¦fn c() {}\n»", Refusal::Unparsed);
}
