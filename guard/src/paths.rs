//! Serde for containers of paths, each path spelled as [`os_text`] does.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use iop_base::path::os_text;

pub(crate) fn serialize<T: PathHolder, S: Serializer>(paths: &T, to: S) -> Result<S::Ok, S::Error> {
    paths.to_text().serialize(to)
}

pub(crate) fn deserialize<'de, T: PathHolder, D: Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    T::Text::deserialize(from).map(T::from_text)
}

pub(crate) trait PathHolder {
    /// The same container, of [`Exact`] paths.
    type Text: Serialize + DeserializeOwned;
    fn to_text(&self) -> Self::Text;
    fn from_text(text: Self::Text) -> Self;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Exact(#[serde(with = "os_text")] PathBuf);

impl PathHolder for PathBuf {
    type Text = Exact;
    fn to_text(&self) -> Exact {
        Exact(self.clone())
    }
    fn from_text(text: Exact) -> Self {
        text.0
    }
}

impl<T: PathHolder> PathHolder for (T, T) {
    type Text = (T::Text, T::Text);
    fn to_text(&self) -> Self::Text {
        (self.0.to_text(), self.1.to_text())
    }
    fn from_text(text: Self::Text) -> Self {
        (T::from_text(text.0), T::from_text(text.1))
    }
}

impl<T: PathHolder> PathHolder for Vec<T> {
    type Text = Vec<T::Text>;
    fn to_text(&self) -> Self::Text {
        self.iter().map(T::to_text).collect()
    }
    fn from_text(text: Self::Text) -> Self {
        text.into_iter().map(T::from_text).collect()
    }
}

impl<T: PathHolder> PathHolder for Option<T> {
    type Text = Option<T::Text>;
    fn to_text(&self) -> Self::Text {
        self.as_ref().map(T::to_text)
    }
    fn from_text(text: Self::Text) -> Self {
        text.map(T::from_text)
    }
}
