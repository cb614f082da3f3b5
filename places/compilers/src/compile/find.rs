//! Finds compilers by looking at files alone, so that a warm start loads and starts nothing.

use std::path::{self, Path, PathBuf};
use std::{env, iter};

use taskweft_places::DeviceInfo;

use super::request::path_variable;
use super::tool::{Tool, children};
use super::version::{self, Version};
use super::{CompileError, CompileErrorKind, Language, Settings};
use crate::os::{
    HIPRTC_LIBRARIES, IREE_LIBRARY, LIBRARY_FOLDERS, LIBRARY_PATH, NVRTC_LIBRARY, PREFIXES, PYTHON,
};

/// Where a compiler's library usually is.
struct Habitat {
    variable: &'static str,
    /// The starts of its file names, best first.
    names: &'static [&'static str],
    /// The Python packages that hold it, at their top or in a folder of libraries.
    packages: &'static [&'static str],
    /// The variables that name its toolkit, and that toolkit's usual folder.
    toolkit: (&'static [&'static str], &'static str),
}

/// Only a library has one.
fn habitat(language: Language) -> Option<Habitat> {
    Some(match language {
        Language::OpenCl | Language::Wgsl | Language::C => return None,
        Language::Mlir => Habitat {
            variable: "TASKWEFT_IREE_LIBRARY",
            names: &[IREE_LIBRARY],
            packages: &["iree/compiler/_mlir_libs"],
            toolkit: (&[], "/opt/iree"),
        },
        Language::Cuda => Habitat {
            variable: "TASKWEFT_NVRTC_LIBRARY",
            names: &[NVRTC_LIBRARY],
            packages: &["nvidia/cu13", "nvidia/cuda_nvrtc"],
            toolkit: (&["CUDA_HOME", "CUDA_PATH"], "/usr/local/cuda"),
        },
        Language::Hip => Habitat {
            variable: "TASKWEFT_HIPRTC_LIBRARY",
            names: HIPRTC_LIBRARIES,
            packages: &["_rocm_sdk_core"],
            toolkit: (&["ROCM_PATH", "HIP_PATH"], "/opt/rocm"),
        },
    })
}

/// The error for a compiler that is absent, does not load or does not suit the device.
pub(super) fn missing(
    language: Language,
    device: Option<&DeviceInfo>,
    problem: &str,
) -> CompileError {
    let advice = match language {
        Language::Mlir => format!(
            "`pip install iree-base-compiler`, or set TASKWEFT_IREE_LIBRARY to {IREE_LIBRARY} or \
             TASKWEFT_IREE_COMPILE to iree-compile"
        ),
        Language::Cuda => format!(
            "{}, or set TASKWEFT_NVRTC_LIBRARY to the file {NVRTC_LIBRARY}*",
            version::nvrtc_to_install(device)
        ),
        Language::Hip => format!(
            "ROCm or conda-forge's `hip-runtime-amd`, or set TASKWEFT_HIPRTC_LIBRARY to the file {}*",
            HIPRTC_LIBRARIES[0]
        ),
        Language::OpenCl => "the device's full driver".into(),
        Language::C => {
            "your system's package for GCC or Clang, or set TASKWEFT_CC to one, or give \
                        the kernel a Rust implementation"
                .into()
        }
        Language::Wgsl => "the `wgsl` feature of taskweft".into(),
    };
    let message = format!(
        "{} {problem}. Install it with {advice}",
        language.compiler()
    );
    CompileError::new(CompileErrorKind::Missing, message)
}

/// The first compiler that suits the target and the device, or else the first of all.
pub(super) fn find(
    language: Language,
    target: &str,
    device: Option<&DeviceInfo>,
    settings: &Settings,
) -> Result<Tool, CompileError> {
    let missing = |problem: &str| missing(language, device, problem);
    // A path that the user gave is never passed over in favour of another compiler.
    let tool = |path: PathBuf, is_program| match path::absolute(&path) {
        Ok(path) if path.is_file() => Ok(Tool {
            language,
            path,
            is_program,
        }),
        _ => Err(missing(&format!("is not at {}", path.display()))),
    };
    if language == Language::C {
        let usual = || ["cc", "gcc", "clang"].into_iter().flat_map(on_path).next();
        let path = path_variable("TASKWEFT_CC").or_else(usual);
        let problem = "that WGSL needs on `cpu` places is not on PATH as cc, gcc or clang";
        return tool(path.ok_or_else(|| missing(problem))?, true);
    }
    let habitat = habitat(language).ok_or_else(|| {
        let message = "a compile for OpenCL needs a device, so it cannot be made ahead of time";
        CompileError::new(CompileErrorKind::Missing, message)
    })?;
    let is_iree = language == Language::Mlir;
    let library_setting = match language {
        Language::Cuda => &settings.nvrtc_library,
        Language::Hip => &settings.hiprtc_library,
        _ => &settings.iree_library,
    };
    let library = |path: Option<PathBuf>| Some((path?, false));
    let program = |path: Option<PathBuf>| Some((path.filter(|_| is_iree)?, true));
    let best = || {
        let mut found = search(&habitat);
        let suits = |path: &PathBuf| {
            Version::of(language, path)
                .is_none_or(|own| own.mismatch(language, target, device).is_none())
        };
        let first = found.next()?;
        Some(
            iter::once(first.clone())
                .chain(found)
                .find(suits)
                .unwrap_or(first),
        )
    };
    let (path, is_program) = library(library_setting.clone())
        .or_else(|| program(settings.iree_compile.clone()))
        .or_else(|| library(path_variable(habitat.variable)))
        .or_else(|| program(path_variable("TASKWEFT_IREE_COMPILE")))
        .or_else(|| library(best()))
        .or_else(|| program(on_path("iree-compile").next()))
        .ok_or_else(|| missing("is not in Python's packages or the library folders"))?;
    tool(path, is_program)
}

/// Every copy, in the order of preference.
fn search(habitat: &Habitat) -> impl Iterator<Item = PathBuf> {
    let (variables, usual) = habitat.toolkit;
    let toolkits = variables.iter().filter_map(|name| path_variable(name));
    let libraries = |root: PathBuf| LIBRARY_FOLDERS.iter().map(move |folder| root.join(folder));
    let prefixes = [usual].into_iter().chain(PREFIXES.iter().copied());

    let mut folders: Vec<PathBuf> = toolkits.flat_map(libraries).collect();
    folders.extend(path_list(LIBRARY_PATH));
    for root in python_packages() {
        for package in habitat.packages.iter().map(|package| root.join(package)) {
            folders.extend(libraries(package.clone()).chain([package]));
        }
    }
    let conda = path_variable("CONDA_PREFIX");
    folders.extend((conda.into_iter().chain(prefixes.map(PathBuf::from))).flat_map(libraries));
    folders.push(format!("/usr/lib/{}-linux-gnu", env::consts::ARCH).into());
    // Toolkits of several versions stand side by side, as `/usr/local/cuda-12.4` does.
    let usual = Path::new(usual);
    if let (Some(parent), Some(name)) = (usual.parent(), usual.file_name()) {
        let versions = children(parent, &format!("{}-", name.display()));
        folders.extend(versions.into_iter().flat_map(libraries));
    }
    // On Windows, the folders of other systems would mean ones that any user can make.
    folders.retain(|folder| folder.is_absolute() || !folder.has_root());
    let files = habitat.names.iter().flat_map(move |name| {
        (folders.clone().into_iter()).flat_map(move |folder| children(&folder, name))
    });
    files.filter(|file| file.is_file())
}

/// The package folders of the Python environments that the user is likely to mean.
fn python_packages() -> Vec<PathBuf> {
    let mut prefixes: Vec<PathBuf> = Vec::new();
    prefixes.extend(path_variable("VIRTUAL_ENV"));
    prefixes.extend(path_variable("CONDA_PREFIX"));
    prefixes.extend(path_variable("HOME").map(|home| home.join(".local")));
    let (name, depth) = PYTHON;
    for python in on_path(name) {
        if let Some(prefix) = python.ancestors().nth(depth) {
            prefixes.push(prefix.into());
            // Behind a version manager's shim.
            prefixes.extend(children(&prefix.join("versions"), ""));
        }
    }
    prefixes.extend(PREFIXES.iter().map(PathBuf::from));

    let versions = (prefixes.iter()).flat_map(|prefix| children(&prefix.join("lib"), "python3"));
    let unversioned = prefixes.iter().map(|prefix| prefix.join("Lib"));
    let installed = (versions.chain(unversioned))
        .flat_map(|own| [own.join("site-packages"), own.join("dist-packages")]);
    path_list("PYTHONPATH").chain(installed).collect()
}

/// The folders that a variable lists. Relative ones would load code from wherever we happen to run.
fn path_list(variable: &str) -> impl Iterator<Item = PathBuf> {
    let list: Vec<PathBuf> = env::split_paths(&env::var_os(variable).unwrap_or_default()).collect();
    list.into_iter().filter(|folder| folder.is_absolute())
}

fn on_path(program: &str) -> impl Iterator<Item = PathBuf> {
    let candidates = path_list("PATH").map(move |folder| {
        folder
            .join(program)
            .with_extension(env::consts::EXE_EXTENSION)
    });
    candidates.filter(|path| path.is_file())
}
