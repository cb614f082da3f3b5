//! Writes the files that users keep.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

/// Replaces a file in one step, so that a reader, a crash or another writer never leaves a part of it.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    // A link goes on pointing at the file.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut builder = tempfile::Builder::new();
    // As for any new file, the umask decides who may read it.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.tempfile_in(path.parent().unwrap_or(&path))?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions())?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    // Unlike `persist`, this replaces a file that a reader has open on Windows too.
    let (_, written) = file.keep()?;
    fs::rename(&written, &path).inspect_err(|_| _ = fs::remove_file(&written))
}
