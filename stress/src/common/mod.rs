//! What the subcommands share: exit statuses, reports, progress, memory and threads.

mod failure;
mod memory;
mod output;
mod threads;

pub use failure::{Failure, Outcome, warn};
pub use memory::{check_fits, peak_rss_kb};
pub use output::{Output, Report, columns, for_people, hex};
pub use threads::{MOST_THREADS, on_threads};

use taskweft::{Context, Place};

/// The `--place` flag of a subcommand that always runs device tasks.
#[derive(Clone, Debug, clap::Args)]
pub struct PlaceFlag {
    /// Where device tasks run: cpu:N, cuda:N, hip:N, opencl:N or wgpu:N
    #[arg(long, value_name = "P", default_value = "cpu:0")]
    pub place: String,
}

/// Opens the place that the user named, with the default settings.
pub fn open_place(ctx: &Context, name: &str) -> Outcome<Place> {
    ctx.place(name).map_err(Failure::input)
}

/// A parser for a flag that is a whole number from `least` to `most`.
pub fn number<T>(least: T, most: T) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: std::str::FromStr + std::fmt::Display + PartialOrd + Copy,
{
    move |text| {
        let value = text.parse().ok();
        (value.filter(|value| (least..=most).contains(value)))
            .ok_or_else(|| format!("it must be a whole number from {least} to {most}"))
    }
}
