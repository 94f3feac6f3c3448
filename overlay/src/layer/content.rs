//! Which bytes of a file were written, and where they are. A write costs its own size, however
//! large the pinned file is.

use serde::{Deserialize, Serialize};

use super::record::ExtentPlace;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    pub place: ExtentPlace,
}

impl Extent {
    /// The part within a range that overlaps it.
    fn clip(self, start: u64, end: u64) -> Self {
        let (start, end) = (start.max(self.start), end.min(self.end));
        let place = match self.place {
            ExtentPlace::Journal(position) => ExtentPlace::Journal(position + start - self.start),
            ExtentPlace::Stored { pack, offset } => {
                ExtentPlace::Stored { pack, offset: offset + start - self.start }
            }
            place => place,
        };
        Self { start, end, place }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileContent {
    pub size: u64,
    /// How much of the pinned content shows between the extents. Beyond it are zeros.
    pub pinned: u64,
    /// Sorted, and apart.
    pub extents: Vec<Extent>,
    /// Bytes put in the journal for this file since it was last empty.
    pub journalled: u64,
    /// Whether it has a file of its own.
    pub own: bool,
}

impl FileContent {
    fn overlapping(&self, start: u64, end: u64) -> std::ops::Range<usize> {
        let first = self.extents.partition_point(|extent| extent.end <= start);
        first..self.extents.partition_point(|extent| extent.start < end).max(first)
    }

    pub fn within(&self, start: u64, end: u64) -> impl Iterator<Item = Extent> {
        self.extents[self.overlapping(start, end)].iter().map(move |it| it.clip(start, end))
    }

    pub fn write(&mut self, mut new: Extent) {
        match new.place {
            ExtentPlace::Journal(_) => self.journalled += new.end - new.start,
            ExtentPlace::Own => self.own = true,
            ExtentPlace::Zeros | ExtentPlace::Stored { .. } => {}
        }
        self.size = self.size.max(new.end);
        if new.place == ExtentPlace::Own {
            let (start, end) = (new.start.saturating_sub(1), new.end + 1);
            for neighbour in &self.extents[self.overlapping(start, end)] {
                if neighbour.place == ExtentPlace::Own {
                    (new.start, new.end) =
                        (new.start.min(neighbour.start), new.end.max(neighbour.end));
                }
            }
        }
        let range = self.overlapping(new.start, new.end);
        let covered = &self.extents[range.clone()];
        let head =
            covered.first().filter(|it| it.start < new.start).map(|it| it.clip(0, new.start));
        let tail =
            covered.last().filter(|it| it.end > new.end).map(|it| it.clip(new.end, u64::MAX));
        if self.extents.is_empty() {
            self.extents.reserve_exact(1);
        }
        self.extents.splice(range, head.into_iter().chain([new]).chain(tail));
    }

    pub fn resize(&mut self, size: u64) {
        if size == 0 {
            *self = Self::default();
        }
        self.extents.truncate(self.extents.partition_point(|extent| extent.start < size));
        if let Some(last) = self.extents.last_mut() {
            last.end = last.end.min(size);
        }
        (self.size, self.pinned) = (size, self.pinned.min(size));
    }
}
