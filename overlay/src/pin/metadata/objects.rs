//! The files that a pin makes for a private git directory, loose objects above all.

use std::io::{self, Read, Seek, Write};

use bstr::BString;
use gix::ObjectId;
use gix::objs::{Kind, encode::loose_header};
use gix::zlib::Compression;
use gix::zlib::stream::deflate;
use parking_lot::Mutex;

use crate::pin::context::Pinning;
use crate::store::{Blob, LARGE};
use crate::{ContentRef, Context, Result, path};

pub struct PrivateFiles<'a> {
    pub pin: &'a Pinning<'a>,
    pub ids: gix::hash::Kind,
    /// The tree path of the git directory.
    pub dir: BString,
    /// By their paths in it.
    pub files: Mutex<Vec<(BString, Blob)>>,
}

impl PrivateFiles<'_> {
    pub fn keep(&self, path: impl Into<BString>, blob: Blob) {
        self.files.lock().push((path.into(), blob));
    }

    /// What the previous snapshot had at a path in the git directory.
    pub fn previous(&self, path: &[u8]) -> Option<Blob> {
        let snapshot = self.pin.previous?;
        Some(snapshot.entry(snapshot.find(&path::join(&self.dir, path))?).blob)
    }

    /// Takes files over from the previous snapshot, if it has them all.
    pub fn reuse(&self, paths: &[BString]) -> Option<()> {
        let found = paths.iter().map(|path| Some((path.clone(), self.previous(path)?)));
        let found = found.collect::<Option<Vec<_>>>()?;
        self.files.lock().extend(found);
        Some(())
    }

    pub fn file(&self, path: impl Into<BString>, content: &[u8]) -> Result<()> {
        let path = path.into();
        let blob = match self.previous(&path) {
            Some(blob) if blob.hash == crate::Hash::of(content) => blob,
            _ => self.pin.writer.add(content).at("write in", self.pin.writer.store.dir())?,
        };
        self.keep(path, blob);
        Ok(())
    }

    pub fn id(&self, kind: Kind, content: &[u8]) -> Result<ObjectId> {
        Ok(gix::objs::compute_hash(self.ids, kind, content)?)
    }

    /// Adds a loose object, and returns its path.
    pub fn object(&self, id: ObjectId, kind: Kind, content: &[u8]) -> Result<BString> {
        self.deflate(id, kind, content.len() as u64, content)
    }

    /// As [`Self::object`], for a blob of any size.
    pub fn blob(&self, id: ObjectId, content: &ContentRef) -> Result<BString> {
        self.deflate(id, Kind::Blob, content.len(), content.reader())
    }

    fn deflate(&self, id: ObjectId, kind: Kind, size: u64, content: impl Read) -> Result<BString> {
        let hex = id.to_string();
        let path = BString::from(format!("objects/{}/{}", &hex[..2], &hex[2..]));
        let (writer, header) = (&self.pin.writer, loose_header(kind, size));
        let mut whole = (&header[..]).chain(content);
        let mut store = || {
            if size < LARGE {
                return writer.add(&compress(&mut whole, Vec::new())?);
            }
            let file = tempfile::tempfile_in(writer.store.dir())?;
            let mut file = compress(&mut io::BufReader::with_capacity(1 << 18, &mut whole), file)?;
            file.rewind().and_then(|()| writer.add_large(&file))
        };
        self.keep(path.clone(), store().at("write in", writer.store.dir())?);
        Ok(path)
    }
}

fn compress<W: Write>(content: &mut impl Read, out: W) -> io::Result<W> {
    let mut out = deflate::Write::new(out, Compression::BEST_SPEED);
    io::copy(content, &mut out).and_then(|_| out.flush())?;
    Ok(out.into_inner())
}
