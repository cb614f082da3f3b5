//! Runs the command in this process, or hands it to the ranks.

use std::time::Instant;

use taskweft::{Context, Place};

use super::figures::Figures;
use super::flags::{Args, prepare};
use super::{Device, Input, NotPositiveDefinite, Tiles, Tiling};
use crate::common::{Failure, Outcome, Output};

/// Runs the command.
pub fn run(args: &Args, output: Output) -> Outcome {
    let context = Context::new()?;
    #[cfg(feature = "mpi")]
    if taskweft::distributed::Cluster::is_launched() {
        return super::distributed::run(&context, args, output);
    }
    let (place, input, tiling) = prepare(&context, args, context.workers(), 1)?;
    let figures = factor(&context, place.as_ref(), &input, tiling, output)?;
    output.report(&figures.report(tiling, place.as_ref()))?;
    figures.verdict()
}

pub(super) fn factor(
    context: &Context,
    place: Option<&Place>,
    input: &Input,
    tiling: Tiling,
    output: Output,
) -> Outcome<Figures> {
    let scale = input.scale().map_err(Failure::input)?;
    let progress = output.progress(3, "stages");
    progress.set_message("preparing");
    let device = place.map(Device::load).transpose()?;
    let tiles = Tiles::new(context, tiling, input)?;

    progress.inc(1);
    progress.set_message("factoring");
    let start = Instant::now();
    tiles.factor(device.as_ref()).map_err(blame)?;
    let seconds = start.elapsed().as_secs_f64();

    progress.inc(1);
    progress.set_message("checking");
    Ok(Figures {
        log_det: tiles.log_det().map_err(blame)?,
        residual: tiles.residual(input, scale)?,
        seconds,
    })
}

/// A bad pivot is the input's fault, not the task's.
fn blame(error: taskweft::Error) -> Failure {
    match error.first_cause().downcast_ref::<NotPositiveDefinite>() {
        Some(cause) => Failure::input(cause),
        None => error.into(),
    }
}
