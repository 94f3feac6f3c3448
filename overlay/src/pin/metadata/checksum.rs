//! An index's checksum, which can be put aside halfway.

use gix::hash::Kind;
use sha1::digest::Digest;
use sha1::digest::common::hazmat::SerializableState;

pub enum IndexChecksum {
    Sha1(sha1::Sha1),
    Sha256(sha2::Sha256),
}

impl IndexChecksum {
    pub fn new(ids: Kind) -> Self {
        if ids == Kind::Sha1 { Self::Sha1(Digest::new()) } else { Self::Sha256(Digest::new()) }
    }

    /// Takes in some bytes, and returns its state.
    pub fn pause(&mut self, bytes: &[u8]) -> String {
        fn pause(hasher: &mut (impl Digest + SerializableState), bytes: &[u8]) -> String {
            hasher.update(bytes);
            hex::encode(hasher.serialize())
        }
        match self {
            Self::Sha1(hasher) => pause(hasher, bytes),
            Self::Sha256(hasher) => pause(hasher, bytes),
        }
    }

    pub fn resume(state: &str) -> Option<Self> {
        fn resume<H: SerializableState>(state: &[u8]) -> Option<H> {
            H::deserialize(state.try_into().ok()?).ok()
        }
        let state = hex::decode(state).ok()?;
        resume(&state).map(Self::Sha1).or_else(|| resume(&state).map(Self::Sha256))
    }

    /// Takes in the bytes from `start` on, and appends itself to them.
    pub fn end(self, bytes: &mut Vec<u8>, start: usize) {
        match self {
            Self::Sha1(it) => bytes.extend(it.chain_update(&bytes[start..]).finalize()),
            Self::Sha256(it) => bytes.extend(it.chain_update(&bytes[start..]).finalize()),
        }
    }
}
