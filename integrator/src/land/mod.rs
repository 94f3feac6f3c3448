//! Writing a change set into the workspace, whole or not at all.
