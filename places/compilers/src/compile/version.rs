//! The versions of NVRTC and hiprtc, as their files' names tell, and the devices that each suits.

use std::path::Path;
use std::{fmt, fs};

use taskweft_places::DeviceInfo;

use super::Language;
use super::tool::children;
use crate::os::{NVRTC_BUILTINS, library_version};

/// Each NVIDIA architecture since CUDA 11, with the first NVRTC that knows it.
const INTRODUCED: [(u32, (u32, u32)); 12] = [
    (80, (11, 0)),
    (86, (11, 1)),
    (87, (11, 4)),
    (88, (13, 0)),
    (89, (11, 8)),
    (90, (11, 8)),
    (100, (12, 8)),
    (101, (12, 8)),
    (103, (12, 9)),
    (110, (13, 0)),
    (120, (12, 8)),
    (121, (12, 9)),
];

/// The oldest architecture that an NVRTC of this major version knows.
fn oldest_architecture(major: u32) -> u32 {
    match major {
        ..12 => 35,
        12 => 50,
        _ => 75,
    }
}

/// The 90 of `sm_90a`.
fn architecture(target: &str) -> Option<u32> {
    let digits = target.trim_matches(|c: char| !c.is_ascii_digit());
    digits.parse().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version {
    pub major: u32,
    minor: Option<u32>,
}

impl Version {
    /// The version of the library at `path`, if a name tells it.
    pub fn of(language: Language, path: &Path) -> Option<Self> {
        let real = fs::canonicalize(path).ok()?;
        let named = Self::in_name(&real).or_else(|| Self::in_name(path));
        match language {
            Language::Hip => named,
            Language::Cuda => {
                // A wheel's library has only its major version in its name, and its builtins have both.
                let builtins = children(real.parent()?, NVRTC_BUILTINS);
                let mut beside = builtins.iter().filter_map(|path| Self::in_name(path));
                match named {
                    Some(own) if own.minor.is_some() && own.major != 11 => named,
                    // Every release from 11.2 to 11.8 calls itself 11.2.
                    Some(own) => beside.find(|other| other.major == own.major).or(named),
                    None => beside.next(),
                }
            }
            Language::Mlir | Language::OpenCl | Language::Wgsl | Language::C => None,
        }
    }

    fn in_name(path: &Path) -> Option<Self> {
        let (major, minor) = library_version(path.file_name()?.to_str()?)?;
        Some(Self { major, minor })
    }

    /// Why this compiler cannot serve the target, or the device's driver.
    pub fn mismatch(
        self,
        language: Language,
        target: &str,
        device: Option<&DeviceInfo>,
    ) -> Option<String> {
        let (name, driver) = (language.compiler(), device.map(|device| &device.driver));
        // Within a major version, a driver loads the binaries of any minor one.
        if let Some(driver) = driver.filter(|own| own.major.is_some_and(|own| own < self.major)) {
            let (major, version) = (self.major, &driver.version);
            return Some(format!(
                "code from {name} {self} needs a driver of version {major} or later, and this one is {version}"
            ));
        }
        let number = architecture(target).filter(|_| language == Language::Cuda)?;
        if number < oldest_architecture(self.major) {
            return Some(format!("{name} {self} no longer knows {target}"));
        }
        let (_, (major, minor)) = INTRODUCED.into_iter().find(|&(own, _)| own == number)?;
        ((self.major, self.minor.unwrap_or(u32::MAX)) < (major, minor)).then(|| {
            format!("{target} needs {name} {major}.{minor} or later, and this one is {self}")
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.major)?;
        self.minor.map_or(Ok(()), |minor| write!(f, ".{minor}"))
    }
}

/// How to get the newest NVRTC that suits a device.
pub(super) fn nvrtc_to_install(device: Option<&DeviceInfo>) -> String {
    let number = device.and_then(|device| architecture(&device.target));
    let newest = device.and_then(|device| device.driver.major).unwrap_or(13);
    let suits = |&major: &u32| number.is_none_or(|number| number >= oldest_architecture(major));
    match (11..=newest).rfind(suits).unwrap_or(11) {
        _ if device.is_none() => "`pip install nvidia-cuda-nvrtc` (for a CUDA 12 driver, \
                                  `nvidia-cuda-nvrtc-cu12`) or the CUDA toolkit"
            .into(),
        major @ ..13 => {
            format!("`pip install nvidia-cuda-nvrtc-cu{major}` or the CUDA {major} toolkit")
        }
        major => format!("`pip install nvidia-cuda-nvrtc~={major}.0` or the CUDA {major} toolkit"),
    }
}
