use std::collections::{HashMap, HashSet};
use std::fs;

use serde_json::{Value, json};
use taskweft_stress::workflow::Workflow;

use crate::{assert_refused, report, weft};

#[test]
fn many_submitters_give_the_sequential_digest() {
    let expected = format!("{:016x}", Workflow::built_in().sequential_digest());
    assert_eq!(
        report(&mut weft("replay --submitters 8 --hints"))["digest"],
        expected
    );
}

#[test]
fn a_held_schedule_orders_every_parent_with_no_needless_wait() {
    let out = tempfile::NamedTempFile::new().unwrap();
    let report = report(weft("replay --hold --schedule").arg(out.path()));
    let text = fs::read_to_string(&out).unwrap();
    let lines: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let workflow = Workflow::built_in();
    let tasks = workflow.tasks();
    assert_eq!(lines.len(), tasks.len());

    // Each task with all that is ordered before it, and the same for each stream's last task.
    let mut pasts: HashMap<&str, HashSet<usize>> = HashMap::new();
    let mut tails: HashMap<u64, HashSet<usize>> = HashMap::new();
    let mut all_waits = 0;
    for (line, &task) in lines.iter().zip(workflow.submission_order()) {
        assert_eq!(line["task"], tasks[task].id);
        let tail = tails.entry(line["stream"].as_u64().unwrap()).or_default();
        let waits = line["waits"].as_array().unwrap().iter();
        let waits: Vec<&HashSet<usize>> = waits.map(|id| &pasts[id.as_str().unwrap()]).collect();
        let ordered_without = |dropped: usize| {
            tasks[task].parents.iter().all(|parent| {
                let covers = |wait: usize| wait != dropped && waits[wait].contains(parent);
                tail.contains(parent) || (0..waits.len()).any(covers)
            })
        };
        assert!(ordered_without(usize::MAX), "{line}");
        assert!(!(0..waits.len()).any(ordered_without), "{line}");
        all_waits += waits.len();
        tail.extend(waits.into_iter().flatten().chain([&task]));
        pasts.insert(&tasks[task].id, tail.clone());
    }
    assert!(all_waits > 0);
    assert_eq!(report["waits"], all_waits);
}

#[test]
fn a_file_is_replayed_or_refused_and_never_overwritten() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |parents: &[&str]| {
        let tasks = json!([
            {"id": "a\"", "parents": parents, "outputFiles": ["x"]},
            {"id": "b", "parents": ["a\""], "inputFiles": ["x", "y", "x"], "outputFiles": ["x"]},
            {"id": "idle", "parents": []},
        ]);
        let document =
            json!({"schemaVersion": "1.5", "workflow": {"specification": {"tasks": tasks}}});
        fs::write(&file, document.to_string()).unwrap();
    };
    write(&[]);
    assert_refused(
        weft("replay --schedule").args([file.path(); 2]),
        "the workflow itself",
    );
    assert_eq!(report(weft("replay").arg(file.path()))["launches"], 3);
    write(&["b"]);
    assert_refused(weft("replay").arg(file.path()), "cycl");
}
