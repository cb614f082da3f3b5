//! Other names for the folders that a compiler's options cannot hold.

use std::io;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use tempfile::TempDir;

use crate::os::link_folder;

/// Links in a temporary folder, which last until this is dropped.
#[derive(Default)]
pub(super) struct Aliases {
    folder: Option<TempDir>,
    links: Vec<(String, PathBuf)>,
}

impl Aliases {
    /// The path itself if it is text of characters that `fits` accepts, or else that of a link to it.
    pub fn name(&mut self, path: &Path, fits: fn(char) -> bool) -> io::Result<String> {
        let text = |path: &Path| {
            let text = path.to_str()?.replace(MAIN_SEPARATOR, "/");
            text.chars().all(fits).then_some(text)
        };
        if let Some(text) = text(path) {
            return Ok(text);
        }
        let folder = match &mut self.folder {
            Some(folder) => folder,
            none => none.insert(TempDir::with_prefix("taskweft-include-")?),
        };
        let link = folder.path().join(format!("{}.link", self.links.len()));
        link_folder(path, &link)?;
        let link = text(&link).ok_or_else(|| {
            io::Error::other(format!("the compiler takes neither {path:?} nor {link:?}"))
        })?;
        self.links.push((link.clone(), path.into()));
        Ok(link)
    }

    /// Puts the real paths back into a compiler's message.
    pub fn restore(&self, message: &str) -> String {
        let restore = |text: String, (link, path): &(String, PathBuf)| {
            text.replace(link, &path.to_string_lossy())
        };
        self.links.iter().fold(message.into(), restore)
    }
}
