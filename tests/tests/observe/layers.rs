//! Loops and recorded graphs, whose work is spread over several jobs.

use std::collections::BTreeSet;
use std::sync::{Arc, Barrier};

use taskweft::Kernel;
use taskweft_tests::watchdog;
use tracing::{Span, info_span};
use tracing_subscriber::Registry;

use crate::support::{dot_of, recording_context};
use crate::trace_format::Timeline;

#[test]
fn a_loop_is_one_task_in_its_span_on_every_worker() {
    watchdog(|| {
        let _subscriber = tracing::subscriber::set_default(Registry::default());
        let (ctx, both) = (recording_context()?, Arc::new(Barrier::new(2)));
        let spans = ctx.data(vec![None; 2]);
        let span = info_span!("request").entered();
        ctx.task(spans.write())
            .name("loop")
            .parallel_for(0..2, move |_, seen| {
                both.wait();
                *seen = Span::current().id();
            });
        ctx.wait_all()?;
        let timeline = Timeline::of(&ctx);
        assert!(timeline.slices.iter().all(|slice| slice.name == "loop"));
        let tracks: BTreeSet<_> = timeline.slices.iter().map(|slice| &slice.track).collect();
        assert_eq!(tracks.len(), 2);
        assert_eq!(dot_of(&ctx)?.matches("tooltip").count(), 1);
        let path = ctx.recording()?.critical_path();
        assert!(path.duration() < path.total_work());
        assert_eq!(spans.to_vec()?, [Some(span.id().unwrap()), span.id()]);
        Ok(())
    });
}

#[test]
fn the_steps_of_a_replay_run_in_its_span_and_its_launches_are_drawn() {
    watchdog(|| {
        let _subscriber = tracing::subscriber::set_default(Registry::default());
        let ctx = recording_context()?;
        let (place, x) = (ctx.place("cpu:0")?, ctx.value(0u32));
        let in_span = || u32::from(!Span::current().is_none());
        let kernel = Kernel::new("step").rust(move |call| {
            call.write::<u32>(0)?[0] += in_span();
            Ok(())
        });
        let mut builder = ctx.graph_builder();
        for _ in 0..2 {
            ctx.task(x.write())
                .record(&mut builder, move |x| *x += in_span());
            ctx.task(x.write()).on(&place).record(&mut builder, &kernel);
        }
        let graph = builder.build()?;
        info_span!("request").in_scope(|| graph.replay()).wait()?;
        ctx.wait_all()?;
        let timeline = Timeline::of(&ctx);
        let launches: Vec<_> = timeline
            .in_category("launch")
            .map(|slice| &slice.name)
            .collect();
        assert_eq!(launches, ["step", "step"]);
        assert!(dot_of(&ctx)?.matches("dotted").count() >= 2);
        assert_eq!(x.get()?, 4);
        Ok(())
    });
}
