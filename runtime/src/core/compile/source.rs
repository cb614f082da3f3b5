//! Text for a compiler.

use std::borrow::Cow;

/// Text for a compiler, with its settings. A string converts to one.
///
/// ```
/// let source = taskweft::Source::new("__kernel void fill() {}").entry("fill").option("-DN=4");
/// let kernel = taskweft::Kernel::new("prepare").opencl(source);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Source {
    pub(crate) text: Cow<'static, str>,
    pub(crate) entry: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) options: Vec<String>,
    pub(crate) tuning_spec: Option<String>,
}

impl Source {
    /// The source's text.
    pub fn new(text: impl Into<Cow<'static, str>>) -> Self {
        Self {
            text: text.into(),
            entry: None,
            name: None,
            options: Vec::new(),
            tuning_spec: None,
        }
    }

    /// The function to call. The default is the kernel's name. In CUDA C and HIP it is `extern "C"`.
    pub fn entry(mut self, function: impl Into<String>) -> Self {
        self.entry = Some(function.into());
        self
    }

    /// What diagnostics call the source, such as its file name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Adds a flag for the compiler.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// The text of an IREE tuning spec, for this compile alone.
    pub fn tuning_spec(mut self, spec: impl Into<String>) -> Self {
        self.tuning_spec = Some(spec.into());
        self
    }
}

impl From<&'static str> for Source {
    fn from(text: &'static str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}
