//! `weft call`: one MLIR function on NumPy files.

mod dtype;
mod invocation;
mod npy;

use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use taskweft::compile::{Compiled, Language};
use taskweft::mlir::{ParameterArchive, Signature};
use taskweft::{Context, Error, ErrorKind, Kernel, Source};

use crate::common::{Failure, Outcome, Output, PlaceFlag, Report};
use crate::common::{number, open_place, peak_rss_kb, warn};
use crate::compile::{CompilerFlags, check_not_an_input, compile, language_of};
use invocation::Invocation;
use npy::Array;

/// Run an MLIR function on NumPy files, and time it
#[derive(clap::Args)]
pub struct Args {
    /// MLIR (.mlir or .mlirbc), or what `weft compile --output` made of that
    file: PathBuf,
    /// The arguments in order, with an array of no axes for a scalar
    #[arg(value_name = "INPUT.npy")]
    inputs: Vec<PathBuf>,
    /// The function [default: the only public one]
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    #[command(flatten)]
    place: PlaceFlag,
    /// Weights, as .irpa or .safetensors; may be repeated
    #[arg(long, value_name = "[SCOPE=]FILE")]
    parameters: Vec<PathBuf>,
    #[command(flatten)]
    compiler: CompilerFlags,
    /// Takes the next result, or after those the next argument that the function changes; may be repeated
    #[arg(long, value_name = "OUT.npy")]
    output: Vec<PathBuf>,
    /// The calls to time, after the one that gives the outputs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = number(1, u32::MAX))]
    repeat: u32,
}

fn source_of(path: &Path) -> Outcome<Source> {
    if let Ok((Language::Mlir, _)) = language_of(path) {
        return Source::from_file(path).map_err(Failure::input);
    }
    Compiled::load(path).map(Source::from).map_err(|error| {
        Failure::input(format!(
            "{error}\nThe name of a source must end in .mlir or .mlirbc."
        ))
    })
}

/// The scope and the file in a `--parameters`. A file's own name may hold a `=`.
fn split_scope(word: &Path) -> (Option<&str>, &Path) {
    match word.to_str().and_then(|word| word.split_once('=')) {
        Some((scope, file)) if !word.exists() => (Some(scope), Path::new(file)),
        _ => (None, word),
    }
}

fn open_archive(word: &Path) -> Outcome<ParameterArchive> {
    let (scope, file) = split_scope(word);
    let archive = ParameterArchive::open(file).map_err(Failure::input)?;
    Ok(scope.into_iter().fold(archive, ParameterArchive::scope))
}

fn signature_of(compiled: &Compiled, args: &Args) -> Outcome<Signature> {
    let functions = compiled.functions();
    let entry = match (&args.entry, &functions[..]) {
        (Some(entry), _) | (None, [entry]) => entry,
        (None, all) => {
            let file = args.file.display();
            return Err(Failure::input(match all {
                [] => format!("{file}: it has no public function"),
                _ => format!("{file}: choose one of {all:?} with --entry"),
            }));
        }
    };
    compiled.signature(entry).map_err(Failure::input)
}

/// Refuses an output that would replace the module, its weights or another output.
fn check_outputs(args: &Args) -> Outcome {
    for (index, output) in args.output.iter().enumerate() {
        let archives = args.parameters.iter().map(|word| split_scope(word).1);
        check_not_an_input(output, archives.chain([&*args.file]))?;
        let is_same = |other: &PathBuf| path::absolute(other).ok() == path::absolute(output).ok();
        // Any number may go to `/dev/null`.
        let is_device = output.exists() && !output.is_file();
        if !is_device && args.output[..index].iter().any(is_same) {
            let output = output.display();
            return Err(Failure::input(format!("{output}: two outputs name it")));
        }
    }
    Ok(())
}

/// A function that the place refuses is bad input, as is a call that does not suit it.
fn blame(error: Error) -> Failure {
    match error.first_cause().kind() {
        ErrorKind::Compile | ErrorKind::Invalid => Failure::input(error),
        _ => error.into(),
    }
}

pub fn run(args: &Args, output: Output) -> Outcome {
    let read = |path: &PathBuf| {
        Array::read(path)
            .map_err(|why| Failure::input(format!("{}: cannot read it: {why}", path.display())))
    };
    let inputs = args.inputs.iter().map(read).collect::<Outcome<Vec<_>>>()?;
    let archives = args.parameters.iter().map(|word| open_archive(word));
    let archives = archives.collect::<Outcome<Vec<_>>>()?;
    check_outputs(args)?;
    let source = args.compiler.apply(source_of(&args.file)?);

    let ctx = Context::new()?;
    let place = open_place(&ctx, &args.place.place)?;
    let compiled = compile(Language::Mlir, &source, place.info().target())?;
    let signature = signature_of(&compiled, args)?;
    invocation::check(&signature, &inputs, &args.inputs)?;
    let (count, wanted) = (invocation::output_count(&signature), args.output.len());
    if wanted > count {
        return Err(Failure::input(format!(
            "{signature} has {count} outputs, not {wanted}"
        )));
    } else if (1..signature.results().len()).contains(&wanted) {
        warn(format!(
            "only the first {wanted} of {count} outputs are written"
        ));
    }

    let source = archives.iter().fold(compiled.into(), Source::parameters);
    let kernel = Kernel::new(signature.name().to_owned()).mlir(source);
    let mut invocation = Invocation::new((&ctx, &place), kernel, &signature, &inputs);
    invocation.reset()?;
    let tensors = invocation.call().map_err(blame)?;
    for (path, array) in args.output.iter().zip(invocation.outputs(tensors)) {
        (array?.write(path))
            .map_err(|why| Failure::input(format!("{}: cannot write it: {why}", path.display())))?;
    }

    let (mut wall, mut cpu) = (Duration::ZERO, Duration::ZERO);
    let progress = output.progress(args.repeat.into(), "calls");
    for _ in 0..args.repeat {
        invocation.reset()?;
        let (start, cpu_start) = (Instant::now(), ProcessTime::now());
        invocation.call().map_err(blame)?;
        wall += start.elapsed();
        cpu += cpu_start.elapsed();
        progress.inc(1);
    }
    drop((progress, invocation));
    ctx.close()?;
    let per_call = |total: Duration| total.as_secs_f64() / f64::from(args.repeat);
    output.report(
        &Report::new()
            .with("signature", signature.to_string())
            .with("seconds", per_call(wall))
            .with("cpu_seconds", per_call(cpu))
            .with("peak_rss_kb", peak_rss_kb()),
    )
}
