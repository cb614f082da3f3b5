//! How to repeat a failed compile.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::child::write_helper;
use super::tool::Tool;
use crate::os::write_program;

/// All that it takes to repeat one call of a compiler, with no application around it.
#[derive(Debug)]
pub struct Reproducer {
    pub(super) tool: Tool,
    /// With paths relative to the folder of `files`.
    pub(super) arguments: Vec<String>,
    pub(super) files: Vec<(String, Vec<u8>)>,
}

impl Reproducer {
    /// Writes the inputs and a shell script to `folder`, and gives the script's path.
    pub fn write_to(&self, folder: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(folder)?;
        for (name, contents) in &self.files {
            write_below(folder, name, contents)?;
        }
        if !self.tool.is_program {
            write_helper(folder)?;
        }
        let command = self.tool.command(Path::new("./helper"), &self.arguments);
        let words: Vec<String> = ([command.get_program()].into_iter())
            .chain(command.get_args())
            .map(|word| format!("'{}'", word.to_string_lossy().replace('\'', r"'\''")))
            .collect();
        let script = format!(
            "#!/bin/sh\ncd \"$(dirname \"$0\")\" && exec {}\n",
            words.join(" ")
        );
        let path = folder.join("repeat.sh");
        write_program(&path, script.as_bytes()).map(|()| path)
    }
}

/// Writes a file whose name may hold folders of its own.
pub(super) fn write_below(folder: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    fs::write(path, contents)
}
