//! Sorted lists of operations, and how they add up.

use iop_overlay::{Operation, RepoPath};

pub fn find<'a>(operations: &'a [Operation], at: &RepoPath) -> Option<&'a Operation> {
    operations.binary_search_by(|it| it.at.cmp(at)).ok().map(|index| &operations[index])
}

pub fn inverse(operations: &[Operation]) -> Vec<Operation> {
    operations.iter().map(Operation::inverse).collect()
}

/// Those of one repository.
pub fn within<'a>(operations: &'a [Operation], repository: &str) -> &'a [Operation] {
    let start = operations.partition_point(|it| *it.at.repository < *repository);
    &operations[start..operations.partition_point(|it| *it.at.repository <= *repository)]
}

/// Makes `earlier` lead on to where `later` leads. A path that ends as it began drops out.
pub fn compose(earlier: &mut Vec<Operation>, later: &[Operation]) {
    let known = earlier.len();
    for operation in later {
        match earlier[..known].binary_search_by(|it| it.at.cmp(&operation.at)) {
            Ok(index) => earlier[index] = earlier[index].then(operation),
            Err(_) => earlier.push(operation.clone()),
        }
    }
    earlier.retain(|it| it.old != it.new);
    // Two sorted runs, which this sort merges in one pass.
    earlier.sort_by(|a, b| a.at.cmp(&b.at));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use iop_overlay::{Kind, Version};

    use super::*;

    type Tree = BTreeMap<u8, u8>;

    fn diff(from: &Tree, to: &Tree) -> Vec<Operation> {
        let version = |tree: &Tree, name| tree.get(&name).map(|it| Version::of(Kind::File, &[*it]));
        let all = (b'a'..b'f')
            .map(|it| Operation::new(RepoPath::new(".", [it]), version(from, it), version(to, it)));
        all.filter(|it| it.old != it.new).collect()
    }

    #[test]
    fn composing_two_steps_gives_the_whole_step() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let mut tree = || (0..4).map(|_| (rng.u8(b'a'..b'f'), rng.u8(..2))).collect::<Tree>();
            let (first, second, third) = (tree(), tree(), tree());
            let mut whole = diff(&first, &second);
            compose(&mut whole, &diff(&second, &third));
            assert_eq!(whole, diff(&first, &third));
            compose(&mut whole, &inverse(&diff(&first, &third)));
            assert_eq!(whole, []);
        }
    }
}
