//! `weft compile`: one kernel source for one target, with no device.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use same_file::is_same_file;
use taskweft::compile::{CompileError, Compiled, Compiler, Language};
use taskweft::{Error, Source};

use crate::common::{Failure, Outcome, Output, Report};

const MOST_BYTES: u64 = 256 << 20;

/// Compile a kernel source into the cache, or a file; needs no device
#[derive(clap::Args)]
#[command(after_help = "TASKWEFT_CACHE names the cache folder.")]
pub struct Args {
    /// WGSL (.wgsl), MLIR (.mlir or .mlirbc), CUDA C (.cu) or HIP (.hip)
    file: PathBuf,
    /// cpu, sm_80, gfx942 and so on [default: cpu for WGSL and MLIR, sm_80 for CUDA C, gfx942 for HIP]
    #[arg(long, value_name = "T")]
    target: Option<String>,
    /// A folder to search for includes; may be repeated
    #[arg(short = 'I', long, value_name = "DIR")]
    include: Vec<PathBuf>,
    /// A macro for the preprocessor, or an override of WGSL; may be repeated
    #[arg(short = 'D', long, value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    #[command(flatten)]
    compiler: CompilerFlags,
    /// An IREE tuning spec, for this compile alone
    #[arg(long, value_name = "F")]
    tuning_spec: Option<PathBuf>,
    /// Also write the code to this file, which runs where no compiler is installed
    #[arg(short, long, value_name = "F")]
    output: Option<PathBuf>,
}

/// The flags of every subcommand that compiles a user's source.
#[derive(clap::Args)]
pub struct CompilerFlags {
    /// One flag for the compiler, as it spells it; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    option: Vec<String>,
    /// Refuse MLIR with an operation that cannot be kept inside its buffers
    #[arg(long)]
    strict: bool,
}

impl CompilerFlags {
    pub fn apply(&self, source: Source) -> Source {
        let source = self.option.iter().fold(source, Source::option);
        if self.strict { source.strict() } else { source }
    }
}

/// Refuses to write over a file that cannot be made again from the output.
pub fn check_not_an_input<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Outcome {
    // The comparison opens both, which would block on a pipe.
    let is_it = |input: &Path| input.is_file() && is_same_file(input, output).unwrap_or(false);
    match output.is_file() && inputs.into_iter().any(is_it) {
        true => Err(Failure::input(format!(
            "{}: the output would replace an input",
            output.display()
        ))),
        false => Ok(()),
    }
}

/// The language and its default target.
pub fn language_of(path: &Path) -> Outcome<(Language, &'static str)> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    match extension.to_str() {
        Some("wgsl") => Ok((Language::Wgsl, "cpu")),
        Some("mlir" | "mlirbc") => Ok((Language::Mlir, "cpu")),
        Some("cu") => Ok((Language::Cuda, "sm_80")),
        Some("hip") => Ok((Language::Hip, "gfx942")),
        _ => Err(Failure::input(format!(
            "{}: its name must end in .wgsl, .mlir, .mlirbc, .cu or .hip, which gives its language",
            path.display()
        ))),
    }
}

fn read_text(path: &Path) -> Outcome<String> {
    let read = || {
        let file = File::open(path)?;
        let too_large = || io::Error::other(format!("it is larger than {} MiB", MOST_BYTES >> 20));
        if file.metadata()?.len() > MOST_BYTES {
            return Err(too_large());
        }
        // A pipe has no length.
        let mut text = String::new();
        if file.take(MOST_BYTES + 1).read_to_string(&mut text)? as u64 > MOST_BYTES {
            return Err(too_large());
        }
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    read().map_err(|error| Failure::input(format!("{}: cannot read it: {error}", path.display())))
}

/// A source that the compiler rejects is bad input. One that breaks the compiler is a failed task.
fn explain(error: &Error) -> Failure {
    let broke =
        |error: &&CompileError| error.crashed() || error.timed_out() || error.ran_out_of_memory();
    let Some(details) = error.downcast_ref::<CompileError>().filter(broke) else {
        return Failure::input(error);
    };
    let write = || {
        let folder = tempfile::Builder::new()
            .prefix("weft-reproducer-")
            .tempdir()?;
        let script = details.write_reproducer(folder.path())?;
        io::Result::Ok(script.inspect(|_| drop(folder.keep())))
    };
    Failure::wrong(match write() {
        Ok(Some(script)) => format!("{error}\nTo repeat it: sh {}", script.display()),
        Ok(None) => error.to_string(),
        Err(cause) => format!("{error}\nNo reproducer could be written: {cause}"),
    })
}

/// Compiles, and prints the warnings.
pub fn compile(language: Language, source: &Source, target: &str) -> Outcome<Compiled> {
    let compiled = Compiler::new().compile(language, source, target);
    let compiled = compiled.map_err(|error| explain(&error))?;
    compiled.warnings().iter().for_each(crate::common::warn);
    Ok(compiled)
}

pub fn run(args: &Args, output: Output) -> Outcome {
    let (language, default_target) = language_of(&args.file)?;
    let target = args.target.as_deref().unwrap_or(default_target);
    let mut source = Source::from_file(&args.file).map_err(Failure::input)?;
    source = args.include.iter().fold(source, Source::include_folder);
    let macros = args.define.iter().map(|text| format!("-D{text}"));
    source = args.compiler.apply(macros.fold(source, Source::option));
    if let Some(spec) = &args.tuning_spec {
        source = source.tuning_spec(read_text(spec)?);
    }
    if let Some(path) = &args.output {
        let spec = args.tuning_spec.as_deref();
        check_not_an_input(path, spec.into_iter().chain([&*args.file]))?;
    }
    let start = Instant::now();
    let compiled = compile(language, &source, target)?;
    let report = Report::new()
        .with("target", target)
        .with("bytes", compiled.bytes().len())
        .with("cached", compiled.was_cached())
        .with("seconds", start.elapsed().as_secs_f64());
    if let Some(path) = &args.output {
        compiled.save(path).map_err(Failure::input)?;
    }
    let functions = compiled.functions().into_iter();
    let callable = functions.filter_map(|name| compiled.signature(&name).ok());
    let signatures: Vec<String> = callable.map(|own| own.to_string()).collect();
    let whole =
        (report.clone().with("warnings", compiled.warnings())).with("signatures", &signatures[..]);
    let rows = signatures.iter().map(String::as_str);
    output.report_or(&whole, || {
        (rows.fold(report, |report, own| report.with("function", own))).table()
    })
}
