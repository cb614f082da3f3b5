//! The built-in workflow: a made-up survey that looks for changes in the sky.
//!
//! It has the shapes that matter to a scheduler: wide fan-outs and fan-ins, a stencil over
//! neighbouring fields, a serial chain that updates one file in place, and uneven run times.

use std::time::Duration;

use super::graph::{distinct, submission_order};
use super::{Task, Workflow, fnv1a};

const NIGHTS: usize = 4;
const FIELDS: usize = 18;
const FLATS_PER_NIGHT: usize = 5;

pub(super) fn sky_survey() -> Workflow {
    let mut survey = Builder::default();
    let (stars, ledger) = (survey.file("stars"), survey.file("ledger"));
    let nights: Vec<Vec<usize>> = (0..NIGHTS)
        .map(|night| observe(&mut survey, night, stars))
        .collect();
    let templates: Vec<usize> = (0..FIELDS)
        .map(|field| {
            let images: Vec<usize> = nights.iter().map(|images| images[field]).collect();
            survey.step(&format!("stack_{field}"), 9.0, &images)
        })
        .collect();
    for (night, images) in nights.iter().enumerate() {
        let changes: Vec<usize> = (0..FIELDS)
            .map(|field| {
                let inputs = [images[field], templates[field]];
                survey.step(&format!("subtract_{night}_{field}"), 4.0, &inputs)
            })
            .collect();
        let alerts = survey.step(&format!("rank_{night}"), 3.0, &changes);
        survey.task(&format!("log_{night}"), 1.0, &[alerts, ledger], ledger);
    }
    let atlas = survey.step("atlas", 15.0, &templates);
    survey.step("publish", 2.0, &[atlas, ledger]);
    Workflow {
        order: submission_order(&survey.tasks).expect("parents are built before their children"),
        tasks: survey.tasks,
        files: survey.files,
    }
}

/// One night's tasks. Gives the finished image of each field.
fn observe(survey: &mut Builder, night: usize, stars: usize) -> Vec<usize> {
    let flats: Vec<usize> = (0..FLATS_PER_NIGHT)
        .map(|flat| {
            let lamp = survey.file(&format!("lamp_{night}_{flat}"));
            survey.step(&format!("flat_{night}_{flat}"), 1.5, &[lamp])
        })
        .collect();
    let response = survey.step(&format!("response_{night}"), 2.0, &flats);
    let aligned: Vec<usize> = (0..FIELDS)
        .map(|field| {
            let exposure = survey.file(&format!("exposure_{night}_{field}"));
            let clean = survey.step(
                &format!("clean_{night}_{field}"),
                5.0,
                &[exposure, response],
            );
            survey.step(&format!("align_{night}_{field}"), 7.0, &[clean, stars])
        })
        .collect();
    (0..FIELDS)
        .map(|field| {
            let neighbours = &aligned[field.saturating_sub(1)..FIELDS.min(field + 2)];
            survey.step(&format!("level_{night}_{field}"), 2.5, neighbours)
        })
        .collect()
}

#[derive(Default)]
struct Builder {
    tasks: Vec<Task>,
    files: Vec<String>,
    /// Each file's latest writer.
    writers: Vec<Option<usize>>,
}

impl Builder {
    fn file(&mut self, id: &str) -> usize {
        self.files.push(format!("{id}.dat"));
        self.writers.push(None);
        self.files.len() - 1
    }

    /// Adds a task that makes a new file, and gives that file.
    fn step(&mut self, id: &str, mean_seconds: f64, inputs: &[usize]) -> usize {
        let output = self.file(id);
        self.task(id, mean_seconds, inputs, output);
        output
    }

    fn task(&mut self, id: &str, mean_seconds: f64, inputs: &[usize], output: usize) {
        let parents = inputs.iter().filter_map(|&file| self.writers[file]);
        let spread = 0.5 + (fnv1a(id) % 1001) as f64 / 1000.0;
        self.tasks.push(Task {
            id: id.to_owned(),
            parents: distinct(parents.collect()),
            inputs: inputs.to_vec(),
            outputs: vec![output],
            runtime: Some(Duration::from_secs_f64(mean_seconds * spread)),
        });
        self.writers[output] = Some(self.tasks.len() - 1);
    }
}
