//! git's binary patch, written as its content is read.

use std::io::{self, Write};

use gix::hash::Kind::Sha1;
use gix::zlib::Compression;
use gix::zlib::stream::deflate;
use iop_overlay::{ContentRef, Result};

const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const BYTES_PER_LINE: usize = 52;

/// `None` is an absent file.
pub fn write(
    out: &mut dyn Write,
    old: Option<&ContentRef>,
    new: Option<&ContentRef>,
) -> Result<()> {
    writeln!(out, "index {}..{}\nGIT binary patch", blob_id(old)?, blob_id(new)?)?;
    [new, old].into_iter().try_for_each(|it| literal(out, &it.cloned().unwrap_or_default()))
}

fn blob_id(content: Option<&ContentRef>) -> Result<gix::ObjectId> {
    let Some(content) = content else { return Ok(Sha1.null()) };
    let mut hasher = gix::hash::hasher(Sha1);
    hasher.update(&gix::objs::encode::loose_header(gix::objs::Kind::Blob, content.len()));
    content.for_each_chunk(|chunk| {
        hasher.update(chunk);
        Ok(())
    })?;
    Ok(hasher.try_finalize()?)
}

/// Deflated, then base 85.
fn literal(out: &mut dyn Write, content: &ContentRef) -> Result<()> {
    writeln!(out, "literal {}", content.len())?;
    let lines = Base85Lines { out, pending: Vec::new() };
    let mut deflated = deflate::Write::new(lines, Compression::BEST_SPEED);
    content.for_each_chunk(|chunk| Ok(deflated.write_all(chunk)?))?;
    deflated.flush()?;
    let mut lines = deflated.into_inner();
    lines.end_line()?;
    Ok(writeln!(lines.out)?)
}

struct Base85Lines<'a> {
    out: &'a mut dyn Write,
    pending: Vec<u8>,
}

impl Base85Lines<'_> {
    /// A line starts with a letter for its length.
    fn end_line(&mut self) -> io::Result<()> {
        let mut line = match self.pending.len() as u8 {
            0 => return Ok(()),
            length @ ..=26 => vec![b'A' + length - 1],
            length => vec![b'a' + length - 27],
        };
        self.pending.resize(self.pending.len().next_multiple_of(4), 0);
        for &group in self.pending.as_chunks().0 {
            let word = u32::from_be_bytes(group);
            line.extend((0..5).rev().map(|place| BASE85[(word / 85u32.pow(place) % 85) as usize]));
        }
        line.push(b'\n');
        self.pending.clear();
        self.out.write_all(&line)
    }
}

impl Write for Base85Lines<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() == BYTES_PER_LINE {
            self.end_line()?;
        }
        let length = bytes.len().min(BYTES_PER_LINE - self.pending.len());
        self.pending.extend(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
