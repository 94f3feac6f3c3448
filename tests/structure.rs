//! The two rules of docs/architecture.md that the compiler does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const CRATES: [&str; 6] =
    ["src", "agents/src", "base/src", "guard/src", "integrator/src", "overlay/src"];

/// A module's path, from its crate's directory on.
type Module = Vec<String>;

/// Each module's code, without comments and tests.
fn modules() -> BTreeMap<Module, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pending: Vec<(PathBuf, Module)> =
        CRATES.map(|it| (root.join(it), vec![it.into()])).into();
    let mut found = BTreeMap::new();
    while let Some((dir, module)) = pending.pop() {
        for path in std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let is_root = ["mod", "lib", "main"].contains(&&*name) && !path.is_dir();
            let own = if is_root {
                module.clone()
            } else {
                [module.clone(), vec![name.clone()]].concat()
            };
            if name == "tests" || name == "samples" {
            } else if path.is_dir() {
                pending.push((path, own));
            } else if path.extension().is_some_and(|it| it == "rs") {
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
                found.insert(
                    own,
                    code.filter(|it| !it.trim_start().starts_with("//"))
                        .collect::<Vec<_>>()
                        .join("\n"),
                );
            }
        }
    }
    found
}

/// The paths that follow each `start::`, with one level of braces opened.
fn paths_after(code: &str, start: &str) -> Vec<Vec<String>> {
    let words = |text: &str| -> Vec<String> {
        let end =
            text.find(|it: char| !it.is_alphanumeric() && !"_:".contains(it)).unwrap_or(text.len());
        text[..end].split("::").filter(|it| !it.is_empty()).map(Into::into).collect()
    };
    let mut paths = Vec::new();
    for rest in code.split(&format!("{start}::")).skip(1) {
        let stem = words(rest);
        match rest
            .trim_start_matches(|it: char| it.is_alphanumeric() || "_:".contains(it))
            .strip_prefix('{')
        {
            Some(list) => {
                let items = list
                    .split('}')
                    .next()
                    .unwrap()
                    .split(',')
                    .map(str::trim)
                    .filter(|it| !it.is_empty());
                paths.extend(items.map(|item| [stem.clone(), words(item)].concat()));
            }
            None => paths.push(stem),
        }
    }
    paths
}

/// Among the children of one module, a child stands for all that is below it.
#[test]
fn sources_no_modules_import_each_other_in_a_circle() {
    let (all, mut imports) = (modules(), BTreeMap::<Module, BTreeSet<Module>>::new());
    for (module, code) in &all {
        for (start, base) in [("crate", &module[..1]), ("super", &module[..module.len() - 1])] {
            for path in paths_after(code, start) {
                let target = [base, &path].concat();
                let shared = module.iter().zip(&target).take_while(|(a, b)| a == b).count();
                let (from, to) = (module.get(..=shared), target.get(..=shared));
                if let Some((from, to)) = from.zip(to).filter(|it| all.contains_key(it.1)) {
                    imports.entry(from.into()).or_default().insert(to.into());
                }
            }
        }
    }
    // What is left once nothing more can be peeled off either end is on a circle.
    loop {
        let (before, imported) =
            (imports.clone(), BTreeSet::from_iter(imports.values().flatten().cloned()));
        imports.values_mut().for_each(|targets| targets.retain(|it| before.contains_key(it)));
        imports.retain(|module, targets| !targets.is_empty() && imported.contains(module));
        if imports == before {
            break;
        }
    }
    let name = |it: &Module| it.join("/");
    let circles = imports
        .iter()
        .map(|(from, to)| format!("{} -> {:?}", name(from), Vec::from_iter(to.iter().map(name))));
    assert!(all.len() > 100 && imports.is_empty(), "{}", circles.collect::<Vec<_>>().join("\n"));
}

#[test]
fn sources_a_type_name_means_one_type() {
    let mut places = BTreeMap::<String, Vec<String>>::new();
    for (module, code) in modules() {
        for line in code.lines().filter(|line| !line.starts_with(' ')) {
            let mut words = line.split([' ', '<', ';', '{']).skip_while(|it| it.starts_with("pub"));
            if let (Some("struct" | "enum" | "trait" | "type"), Some(name)) =
                (words.next(), words.next())
            {
                places
                    .entry(name.split('(').next().unwrap().into())
                    .or_default()
                    .push(module.join("/"));
            }
        }
    }
    assert!(places.len() > 100);
    places.retain(|_, places| places.len() > 1);
    assert!(places.is_empty(), "{places:?}");
}
