//! A view's source changes at one moment.

use std::collections::{BTreeSet, HashMap};

use bstr::BString;

use crate::snapshot::LeftOut;
use crate::{ChangeSet, ContentRef, Contents, Error, Hash, Operation, Result};

#[derive(Debug, Default)]
pub struct Frozen {
    pub base: Hash,
    /// Sorted.
    pub operations: Vec<Operation>,
    /// What was written and will not land. An ignored directory stands for all that is in it.
    pub left_out: Vec<LeftOut>,
    /// Every touched tree path that is no source, those in ignored directories too.
    pub ignored: Vec<BString>,
    /// The source tree paths that were touched, and are as they were pinned again.
    pub restored: Vec<BString>,
    /// The touched tree paths in git's metadata.
    pub git: Vec<BString>,
    /// The tree paths of the pinned directories from elsewhere in which something was touched.
    pub(super) outside: BTreeSet<BString>,
    /// All that was touched in a fallback, where finding that takes a walk of the whole view.
    pub walked: Option<Vec<BString>>,
    /// Old content is in the store, and new content is read from the view again.
    pub(super) contents: HashMap<Hash, ContentRef>,
}

impl Frozen {
    /// The hash of the change set that this is.
    pub fn hash(&self) -> Hash {
        ChangeSet::name(self.base, &self.operations)
    }
}

impl Contents for Frozen {
    fn locate(&self, hash: Hash) -> Result<ContentRef> {
        let found = self.contents.get(&hash).cloned();
        found.ok_or_else(|| Error::new(format!("the view has no content {hash}")))
    }
}
