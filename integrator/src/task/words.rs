//! Putting stored values into words.

/// Prints a unit variant as it is stored.
macro_rules! display_as_stored {
    ($($kind:ty),*) => {$(
        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
pub(crate) use display_as_stored;

/// `a, b, c and 4 more`
pub fn some_of(all: &[impl ToString]) -> String {
    let named = all.iter().take(3).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match all.len().saturating_sub(3) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
