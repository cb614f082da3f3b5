//! Turns a request's target into compiler flags.

use taskweft_places::Kind;

use super::{CompileError, CompileErrorKind, Language, Request, processor};
use crate::artifact::family;
use crate::os::C_FLAGS;

/// The flags that select a target, and what the user should know about them.
pub(super) struct Target {
    pub family: Kind,
    pub flags: Vec<String>,
    pub warnings: Vec<String>,
}

impl Target {
    pub fn of(request: &Request) -> Result<Self, CompileError> {
        let target = request.target.as_str();
        let mut warnings = Vec::new();
        let (family, flags) = match (request.language, family(target)) {
            (Language::Cuda, Some(kind @ Kind::Cuda)) => {
                (kind, vec![format!("--gpu-architecture={target}")])
            }
            (Language::Hip, Some(kind @ Kind::Hip)) => {
                (kind, vec![format!("--offload-arch={target}")])
            }
            (Language::Mlir, Some(kind)) => (kind, iree_flags(kind, target, &mut warnings)),
            (Language::C, Some(kind @ Kind::Cpu)) => (kind, c_flags()),
            (Language::OpenCl, _) => (Kind::OpenCl, Vec::new()),
            (language, _) => {
                let known = match language {
                    Language::Cuda => "such as sm_80",
                    Language::Hip => "such as gfx942",
                    _ => "such as cpu, sm_80 or gfx942",
                };
                let compiler = language.compiler();
                let message = format!("{compiler} needs a target {known}, not {target:?}");
                return Err(CompileError::new(CompileErrorKind::Unsupported, message));
            }
        };
        if request.tuning_spec.is_some()
            && (request.language != Language::Mlir || family == Kind::Cuda)
        {
            let compiler = request.language.compiler();
            warnings.push(format!(
                "the tuning spec has no effect: {compiler} ignores it for {target}"
            ));
        }
        if request.language == Language::Mlir && !request.include_folders.is_empty() {
            warnings.push("the include folders have no effect: MLIR has no includes".into());
        }
        Ok(Self {
            family,
            flags,
            warnings,
        })
    }

    /// What else the code depends on: for `cpu`, the features of this processor.
    pub fn host(&self) -> String {
        match self.family {
            Kind::Cpu => processor::description().concat(),
            _ => String::new(),
        }
    }
}

/// Floats give what they do in Rust. With no traps and no `errno`, their loops can be vectorised.
fn c_flags() -> Vec<String> {
    let flags = "-std=gnu11 -O3 -shared -ffp-contract=off -fno-trapping-math -fno-math-errno";
    let native = cfg!(target_arch = "x86_64").then_some("-march=native");
    (flags.split(' ').chain(native))
        .chain(C_FLAGS.iter().copied())
        .map(String::from)
        .collect()
}

fn iree_flags(family: Kind, target: &str, warnings: &mut Vec<String>) -> Vec<String> {
    match family {
        Kind::Cuda => {
            let digits = target.trim_matches(|c: char| !c.is_ascii_digit());
            // IREE does not know these, but it gives PTX, which drivers compile for later GPUs.
            let number = if digits.parse().is_ok_and(|n: u32| (90..120).contains(&n)) {
                warnings.push(format!(
                    "IREE has no target {target}, so this is PTX for sm_80, which runs on it"
                ));
                "80"
            } else {
                digits
            };
            vec![
                "--iree-hal-target-device=cuda".into(),
                format!("--iree-cuda-target=sm_{number}"),
            ]
        }
        Kind::Hip => {
            // A driver's name for a chip lists its modes, as in `gfx942:xnack-`. Code suits them all.
            let chip = target.split(':').next().unwrap_or(target);
            vec![
                "--iree-hal-target-device=hip".into(),
                format!("--iree-rocm-target={chip}"),
            ]
        }
        Kind::Cpu | Kind::OpenCl | Kind::Wgpu => vec![
            "--iree-hal-target-device=local".into(),
            "--iree-hal-local-target-device-backends=llvm-cpu".into(),
            "--iree-llvmcpu-target-cpu=host".into(),
            "--iree-llvmcpu-debug-symbols=false".into(),
        ],
    }
}
