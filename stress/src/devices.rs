//! `weft devices`.

use indicatif::HumanBytes;
use serde_json::{Value, json};
use taskweft::device::{Survey, survey};

use crate::common::{Outcome, Output, Report, columns};

/// List the places found, and for each driver not found, why
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args, output: Output) -> Outcome {
    let survey = survey();
    let places = survey.places().iter().map(|place| {
        json!({
            "name": place.name(),
            "target": place.target(),
            "memory": place.memory(),
            "description": place.description(),
        })
    });
    let missing = (survey.missing().iter())
        .map(|(driver, why)| json!({"driver": driver.to_string(), "reason": why.to_string()}));
    let report = Report::new()
        .with("places", places.collect::<Value>())
        .with("missing", missing.collect::<Value>());
    output.report_or(&report, || table(&survey))
}

fn table(survey: &Survey) -> String {
    let heading = ["place", "target", "memory", "description"].map(str::to_owned);
    let places = survey.places().iter().map(|place| {
        let memory = HumanBytes(place.memory() as u64).to_string();
        [place.name(), place.target(), &memory, place.description()].map(str::to_owned)
    });
    let mut text = columns([heading].into_iter().chain(places));
    if !survey.missing().is_empty() {
        text += "\n\nNot found:";
    }
    for (_, why) in survey.missing() {
        text += &format!("\n  {why}");
    }
    text
}
