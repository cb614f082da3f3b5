//! Any bytes give an error, or a workflow whose order has each task once, after its prerequisites.

#![no_main]

use taskweft_fuzz::workflow::Workflow;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(workflow) = Workflow::read(bytes) else {
        return;
    };
    let prerequisites = workflow.prerequisites();
    let mut submitted = vec![false; workflow.tasks().len()];
    for &index in workflow.submission_order() {
        let parents = &workflow.tasks()[index].parents;
        let mut earlier = parents.iter().chain(&prerequisites[index]);
        assert!(earlier.all(|&task| submitted[task]));
        assert!(!std::mem::replace(&mut submitted[index], true));
    }
    assert!(!submitted.is_empty() && !submitted.contains(&false));
    // It indexes by every file that a task names.
    workflow.sequential_digest();
});
