//! The files that a pin makes for a private git directory, loose objects above all.

use std::io::{Seek, Write};

use bstr::BString;
use gix::ObjectId;
use gix::objs::{Kind, encode::loose_header};
use gix::zlib::{Compression, stream::deflate};
use parking_lot::Mutex;

use crate::pin::Pin;
use crate::store::{Blob, LARGE};
use crate::{Context, Result, path};

pub struct Made<'a> {
    pub pin: &'a Pin<'a>,
    pub ids: gix::hash::Kind,
    /// The tree path of the git directory.
    pub dir: BString,
    /// By their paths in it.
    pub files: Mutex<Vec<(BString, Blob)>>,
}

impl Made<'_> {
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
        let hex = id.to_string();
        let path = BString::from(format!("objects/{}/{}", &hex[..2], &hex[2..]));
        let writer = &self.pin.writer;
        let store = || match content.len() as u64 {
            ..LARGE => writer.add(&deflated(Vec::new(), kind, content)?),
            _ => {
                let mut file = deflated(tempfile::tempfile_in(writer.store.dir())?, kind, content)?;
                file.rewind().and_then(|()| writer.add_large(&file))
            }
        };
        self.keep(path.clone(), store().at("write in", writer.store.dir())?);
        Ok(path)
    }
}

fn deflated<W: Write>(out: W, kind: Kind, content: &[u8]) -> std::io::Result<W> {
    let mut out = deflate::Write::new(out, Compression::BEST_SPEED);
    out.write_all(&loose_header(kind, content.len() as u64))?;
    out.write_all(content)?;
    out.flush()?;
    Ok(out.into_inner())
}
