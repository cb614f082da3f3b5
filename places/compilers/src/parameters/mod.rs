//! Parameter archives: files of named weights, which an MLIR module refers to and does not hold.

mod archive;
#[cfg(feature = "drivers")]
mod irpa;
#[cfg(feature = "drivers")]
mod safetensors;
mod table;

use std::sync::Arc;

pub use archive::{Archive, Parameter};

/// The archives of one kernel. One with a scope serves only that scope, and one without serves any.
#[derive(Clone, Debug, Default)]
pub struct Parameters(Vec<(Option<String>, Arc<Archive>)>);

impl Parameters {
    /// Adds an archive, which is searched after those added before.
    pub fn add(&mut self, scope: Option<String>, archive: Arc<Archive>) {
        self.0.push((scope, archive));
    }

    /// Whether there is no archive.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Equal for the same openings of files under the same scopes, and for no others while this is alive.
    pub fn identity(&self) -> Vec<(Option<String>, usize)> {
        let own = self.0.iter();
        own.map(|(scope, archive)| (scope.clone(), Arc::as_ptr(archive).addr()))
            .collect()
    }

    /// The parameter `#flow.parameter.named<"scope"::"name">`, or a message for the user. The scope is
    /// empty if the module gives none.
    pub fn find(&self, scope: &str, name: &str) -> Result<Parameter, String> {
        let serving = (self.0.iter())
            .filter(|(own, _)| own.as_ref().is_none_or(|own| own == scope))
            .map(|(_, archive)| archive);
        if let Some(parameter) = serving.clone().find_map(|archive| archive.find(name)) {
            return Ok(parameter);
        }
        let paths: Vec<_> = serving.map(|own| own.path().to_string_lossy()).collect();
        let place = match (paths.is_empty(), self.is_empty()) {
            (true, true) => "but no parameter archive was given".into(),
            (true, false) => "but no parameter archive serves that scope".into(),
            (false, _) => format!("which is not in {}", paths.join(" or ")),
        };
        Err(format!(
            "it needs the parameter {name:?} of scope {scope:?}, {place}"
        ))
    }

    /// Fails if a file has been written to since it was opened. It takes one system call for each.
    pub fn check_unchanged(&self) -> Result<(), String> {
        (self.0.iter()).try_for_each(|(_, archive)| archive.check_unchanged())
    }
}
