//! Other names for the folders that a compiler's options cannot hold.

use std::path::{self, MAIN_SEPARATOR, Path, PathBuf};
use std::{env, io};

use tempfile::TempDir;

use super::Language;
use crate::os::{
    PATH_PUNCTUATION, link_folder, nvrtc_takes, shared_temporary_folder, temporary_folder,
};

/// What a path may hold, for a language's compiler.
pub(super) fn path_characters(language: Language) -> fn(char) -> bool {
    match language {
        Language::Cuda => nvrtc_takes,
        // The options are one string, and drivers disagree on how it quotes.
        Language::OpenCl => |c| c.is_ascii_alphanumeric() || PATH_PUNCTUATION.contains(c),
        _ => |_| true,
    }
}

/// The user's temporary folder, or the system's if that path has a character which `fits` refuses.
pub(super) fn temporary_parent(fits: fn(char) -> bool) -> PathBuf {
    let suits =
        |path: &PathBuf| (path.to_string_lossy().chars()).all(|c| path::is_separator(c) || fits(c));
    (path::absolute(env::temp_dir()).ok().filter(suits)).unwrap_or_else(shared_temporary_folder)
}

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
            none => none.insert(temporary_folder(
                "taskweft-include-",
                &temporary_parent(fits),
            )?),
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
