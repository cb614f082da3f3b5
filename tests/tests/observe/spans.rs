//! Spans and warnings through `tracing`.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use taskweft::{Context, Kernel};
use taskweft_tests::{alone, watchdog};
use tracing::field::Field;
use tracing::span::Id;
use tracing::subscriber::with_default;
use tracing::{Event, Span, Subscriber, info, info_span};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

/// Writes down each event as `span:text`, and each closing as `closed span`.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, context: layer::Context<'_, S>) {
        let span = context.event_span(event).map_or("", |span| span.name());
        let mut line = format!("{span}:");
        event.record(&mut |_: &Field, value: &dyn Debug| write!(line, "{value:?}").unwrap());
        self.0.lock().unwrap().push(line);
    }

    fn on_close(&self, id: Id, context: layer::Context<'_, S>) {
        let line = format!("closed {}", context.span(&id).unwrap().name());
        self.0.lock().unwrap().push(line);
    }
}

fn logged(code: impl FnOnce() -> taskweft::Result<()>) -> taskweft::Result<Vec<String>> {
    let log = Log::default();
    with_default(Registry::default().with(log.clone()), code)?;
    Ok(log.0.lock().unwrap().clone())
}

#[test]
fn bodies_kernels_and_children_run_in_the_submitters_span() {
    watchdog(|| {
        let log = logged(|| {
            let ctx = Context::builder().workers(1).build()?;
            let (place, x, inner) = (ctx.place("cpu:0")?, ctx.token(), ctx.clone());
            let kernel = Kernel::new("k").rust(|_| {
                info!("kernel");
                Ok(())
            });
            info_span!("request").in_scope(|| {
                ctx.task(x.write()).on(&place).launch(&kernel);
                ctx.task(x.write()).run(move |_| {
                    info!("body");
                    inner.task(()).run(|()| info!("child"));
                });
            });
            ctx.wait_all()?;
            info!("waited");
            assert!(ctx.task(()).run(|()| Span::current().is_none()).wait()?);
            Ok(())
        })?;
        let expected = [
            "request:kernel",
            "request:body",
            "request:child",
            "closed request",
            ":waited",
        ];
        assert_eq!(log, expected);
        Ok(())
    });
}

#[test]
fn a_global_subscriber_sees_no_span_leak_from_a_panicking_task() {
    alone(
        |_| (),
        || {
            tracing::subscriber::set_global_default(Registry::default()).unwrap();
            let ctx = Context::builder().workers(1).build()?;
            let span = info_span!("request");
            let seen = span.in_scope(|| ctx.task(()).run(|()| Span::current().id()));
            assert_eq!(seen.wait()?, Some(span.id().unwrap()));
            let failed = span.in_scope(|| ctx.task(()).run(|()| panic!("on purpose")));
            assert!(failed.wait().is_err());
            assert_eq!(ctx.task(()).run(|()| Span::current().id()).wait()?, None);
            Ok(())
        },
    );
}

#[test]
fn a_subscriber_that_panics_fails_no_task() {
    struct Touchy;
    impl<S: Subscriber> Layer<S> for Touchy {
        fn on_enter(&self, _: &Id, _: layer::Context<'_, S>) {
            let thread = std::thread::current();
            assert!(!thread.name().unwrap().starts_with("weft-"), "on purpose");
        }
    }
    watchdog(|| {
        let ctx = Context::new()?;
        let task = with_default(Registry::default().with(Touchy), || {
            info_span!("request").in_scope(|| ctx.task(()).run(|()| 7))
        });
        assert_eq!(task.wait()?, 7);
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_dropped_context_warns_of_truncation_and_of_a_file_that_it_cannot_write() {
    // Alone, because `tracing` may cache that nobody wants a warning that another test reaches first.
    alone(
        |_| (),
        || {
            let log = logged(|| {
                let ctx = Context::builder().record(0).dot_file("/dev/full").build()?;
                ctx.task(()).run(|()| ()).wait()
            })?;
            assert!(log[0].contains("truncated: 1 tasks"), "{log:?}");
            assert!(log[1].contains("/dev/full"), "{log:?}");
            Ok(())
        },
    );
}
