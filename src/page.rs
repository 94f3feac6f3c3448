//! A bounded part of a patch or a log, for a reader that cannot take all of it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use iop_integrator::api::TaskDiff;
use iop_integrator::patch::Patch;
use iop_overlay::{Context, Result};

#[derive(Debug, Default)]
pub struct Page {
    pub offset: u64,
    pub bytes: Vec<u8>,
    /// Where the next page starts, if there is one.
    pub next: Option<u64>,
}

impl Page {
    /// `bytes` may be longer than `most`, which shows that there is more.
    fn cut(offset: u64, mut bytes: Vec<u8>, most: usize) -> Self {
        if bytes.len() <= most {
            return Self { offset, bytes, next: None };
        }
        let line_end = bytes[..most].iter().rposition(|&it| it == b'\n').map(|at| at + 1);
        let character =
            (most.saturating_sub(3).max(1)..=most).rfind(|&at| bytes[at] & 0xc0 != 0x80);
        bytes.truncate(line_end.or(character).unwrap_or(most));
        Self { offset, next: Some(offset + bytes.len() as u64), bytes }
    }

    /// No more of the patch is made than the page needs.
    pub fn of_diff(diff: &TaskDiff, offset: u64, most: usize) -> Result<Self> {
        let mut window = PageWriter { skip: offset, bytes: Vec::new(), most };
        let patch = Patch::new(diff.task.scope(), &diff.operations, &*diff.contents);
        match patch.write_to(&mut window) {
            Err(error) if window.bytes.len() <= most => Err(error),
            _ => Ok(Self::cut(offset, window.bytes, most)),
        }
    }

    /// Without an offset, the last page. A file that is not there yet is empty.
    pub fn of_file(path: &Path, offset: Option<u64>, most: usize) -> Result<Self> {
        let read = || {
            let (mut file, mut bytes) = (File::open(path)?, Vec::new());
            let length = file.metadata()?.len();
            let start = offset.unwrap_or(length.saturating_sub(most as u64)).min(length);
            file.seek(SeekFrom::Start(start))?;
            file.take((length - start).min(most as u64 + 1)).read_to_end(&mut bytes)?;
            let is_cut = offset.is_none() && start > 0;
            let first_line = bytes.iter().position(|&it| it == b'\n').map(|at| at + 1);
            let skipped = first_line.filter(|&at| is_cut && at < bytes.len()).unwrap_or(0);
            io::Result::Ok(Self::cut(start + skipped as u64, bytes.split_off(skipped), most))
        };
        match read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            page => page.at("read", path),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

/// Fails once it has more than a page.
struct PageWriter {
    skip: u64,
    bytes: Vec<u8>,
    most: usize,
}

impl Write for PageWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let skipped = self.skip.min(bytes.len() as u64);
        self.skip -= skipped;
        let room = self.most + 1 - self.bytes.len();
        self.bytes.extend(bytes[skipped as usize..].iter().take(room));
        if self.bytes.len() > self.most { Err(io::Error::other("full")) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn pages_add_up_to_the_text_and_split_no_character() {
    let (mut random, file) = (fastrand::Rng::with_seed(1), tempfile::NamedTempFile::new().unwrap());
    for _ in 0..200 {
        let (length, most) = (random.usize(..300), random.usize(4..40));
        let letter = |_| random.choice(['a', 'é', '語', '🦀', 'b', 'c', 'd', '\n']).unwrap();
        let text: String = (0..length).map(letter).collect();
        std::fs::write(&file, &text).unwrap();
        let (mut read, mut next) = (String::new(), Some(0));
        while next.is_some() {
            let page = Page::of_file(file.path(), next, most).unwrap();
            assert!(page.bytes.len() <= most);
            (read, next) = (read + &page.text(), page.next);
        }
        assert_eq!(read, text);
        let last = Page::of_file(file.path(), None, most).unwrap();
        assert_eq!((&last.bytes[..], last.next), (&text.as_bytes()[last.offset as usize..], None));
    }
}
