//! Freeing the dead ranges of a pack. What stays does not move.

use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::FallocateFlags;

use super::sweep::Sweep;

const PAGE: u64 = 4096;

impl Sweep {
    /// Frees dead pages when they are worth it. With [`Self::erase`], no dead byte stays.
    pub(super) fn punch(&mut self, path: &Path, mut live: Vec<(u64, u64)>) -> io::Result<()> {
        let metadata = path.metadata()?;
        if metadata.nlink() > 1 {
            return Ok(());
        }
        live.sort_unstable();
        live.push((metadata.len(), metadata.len()));
        let (mut gaps, mut end) = (Vec::new(), 0);
        for (start, stop) in live {
            gaps.extend((end < start).then_some(end..start));
            end = end.max(stop);
        }
        let pages = |gap: &Range<u64>| gap.start.next_multiple_of(PAGE)..gap.end / PAGE * PAGE;
        let holes = Vec::from_iter(gaps.iter().map(pages).filter(|it| !it.is_empty()));
        let kept = metadata.len() - holes.iter().map(|it| it.end - it.start).sum::<u64>();
        let dead = (metadata.blocks() * 512).saturating_sub(kept);
        // Erasing reads the whole pack, so its mtime notes which gaps that was last done for.
        let bounds = gaps.iter().flat_map(|it| [it.start, it.end]).flat_map(u64::to_le_bytes);
        let note = Duration::from_secs((crc32fast::hash(&Vec::from_iter(bounds)) >> 2).into());
        let erases = self.erase && !gaps.is_empty() && metadata.modified()? != UNIX_EPOCH + note;
        if dead >= (1 << 20) + kept / 16 {
            self.count("packs", dead);
        } else if !erases {
            return Ok(());
        }
        if self.dry_run {
            return Ok(());
        }
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        let file = File::options().read(true).write(true).open(path)?;
        let punch = |range: &Range<u64>| {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            rustix::fs::fallocate(&file, flags, range.start, range.end - range.start)
        };
        holes.iter().try_for_each(punch)?;
        if erases {
            let edges = |gap: &Range<u64>| match pages(gap) {
                hole if hole.is_empty() => [gap.clone(), 0..0],
                hole => [gap.start..hole.start, hole.end..gap.end],
            };
            for edge in gaps.iter().flat_map(edges) {
                let mut bytes = vec![0; (edge.end - edge.start) as usize];
                file.read_exact_at(&mut bytes, edge.start)?;
                if bytes.iter().any(|byte| *byte != 0) {
                    bytes.fill(0);
                    file.write_all_at(&bytes, edge.start)?;
                }
            }
            file.sync_data()?;
            file.set_modified(UNIX_EPOCH + note)?;
        }
        Ok(())
    }
}
