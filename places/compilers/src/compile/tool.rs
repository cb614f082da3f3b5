//! A compiler that has been found, and how to call it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Language;
use crate::os::IREE_LIBRARY;

/// A compiler on disk.
#[derive(Clone, Debug)]
pub(super) struct Tool {
    pub language: Language,
    pub path: PathBuf,
    /// Whether it is `iree-compile` or a C compiler, and not a library.
    pub is_program: bool,
}

impl Tool {
    /// What the helper calls it.
    pub fn name(&self) -> String {
        self.language.compiler().to_lowercase()
    }

    pub fn command(&self, helper: &Path, arguments: &[String]) -> Command {
        let mut command = Command::new(if self.is_program { &self.path } else { helper });
        if !self.is_program {
            command.arg(self.name()).arg(&self.path);
        }
        command.args(arguments);
        command
    }

    /// Its path, past any link.
    pub fn real_path(&self) -> PathBuf {
        dunce::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone())
    }

    /// Stands for the version, which only loading the compiler would tell: the path, size and date of
    /// its file, and of the library beside it that does the work, if there is one.
    pub fn identity(&self) -> String {
        let path = self.real_path();
        let back_end = match self.language {
            Language::Hip => "libamd_comgr.so",
            _ => IREE_LIBRARY,
        };
        let stamps = [&path, &path.with_file_name(back_end)].map(|file| {
            fs::metadata(file)
                .ok()
                .map(|m| (m.len(), m.modified().ok()))
        });
        format!("{path:?} {stamps:?}")
    }
}

/// The entries whose names begin with `start`, the last in name order first.
pub(super) fn children(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries
        .filter(|entry| (entry.file_name().as_encoded_bytes()).starts_with(start.as_bytes()))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}
