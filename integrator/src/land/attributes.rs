//! The extended attributes that a file's successor takes over.

use std::fs::File;
use std::io;

use rustix::fs::{self, XattrFlags};
use rustix::io::Errno;

const ACL: &[u8] = b"system.posix_acl_access";
/// These vouch for the old content, or give it privileges. A write in place drops or renews them.
const OF_CONTENT: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];
/// The kernel's limit, on a list of names and on a value.
const LIMIT: usize = 64 << 10;

/// Gives `to` the attributes of `from`, as far as this user may. The access control list must be
/// the same afterwards: with another, the same permission bits would let other users in.
pub fn copy(from: &File, to: &File) -> io::Result<()> {
    // A new file has the default list of its directory.
    match fs::fremovexattr(to, ACL) {
        Ok(()) | Err(Errno::NODATA | Errno::OPNOTSUPP) => {}
        Err(errno) => return Err(errno.into()),
    }
    if matches!(fs::flistxattr_query(from), Ok(0) | Err(Errno::OPNOTSUPP)) {
        return Ok(());
    }
    let (mut names, mut value) = (vec![0u8; LIMIT], vec![0u8; LIMIT]);
    let length = fs::flistxattr(from, &mut names[..])?;
    let mut names: Vec<_> = names[..length].split(|&byte| byte == 0).collect();
    names.retain(|name| !name.is_empty() && !OF_CONTENT.contains(name));
    // The list may take away the write access that setting the others needs.
    names.sort_by_key(|name| *name == ACL);
    for name in names {
        let copied = fs::fgetxattr(from, name, &mut value[..])
            .and_then(|length| fs::fsetxattr(to, name, &value[..length], XattrFlags::empty()));
        match copied {
            Err(errno) if name == ACL || errno == Errno::NOSPC => return Err(errno.into()),
            _ => {}
        }
    }
    Ok(())
}
