//! Compiles and loads kernels in the background, once however many threads ask.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use taskweft_compilers::compile::{Artifact, Request};
use taskweft_compilers::mlir::{self};
use taskweft_places::{Code, Device, Kind};

use crate::base::claim::Claim;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::log::Event;
use crate::base::promise::{Promise, PromiseGuard};
use crate::core::compile::{CompileError, Language, Source};
use crate::core::kernel::{self, Implementation, Kernel, Loaded, Resolved};
use crate::core::place::{Load, OpenPlace};
use crate::core::shared::Shared;
use crate::core::task::spawn_shared_future;

/// What a running compile counts for in the context's memory budget.
const COMPILE_BYTES: usize = 512 << 20;

/// A place looks for programs to unload when it has so many, and then whenever that number has doubled.
const FIRST_SWEEP: usize = 8;

pub(crate) enum Loading {
    Ready(Arc<Resolved>),
    Pending(Load),
}

impl Loading {
    /// After this, the kernel's next load on that place is ready.
    pub async fn loaded(self) -> Result<()> {
        match self {
            Self::Ready(_) => Ok(()),
            Self::Pending(load) => load.get().await.clone().map(drop),
        }
    }
}

/// A source that was refused will be refused again. Anything else is worth another try.
fn is_final(error: &Error) -> bool {
    error.kind() == ErrorKind::Compile
        && error
            .downcast_ref::<CompileError>()
            .is_none_or(CompileError::is_repeatable)
}

impl Kernel {
    /// Shows the kernel as the place runs it, if it has before. It takes no lock.
    #[inline]
    pub(crate) fn resolved<T>(
        &self,
        place: &OpenPlace,
        unchecked: bool,
        show: impl FnOnce(&Arc<Resolved>) -> T,
    ) -> Option<T> {
        let is_it = |own: &&Arc<Resolved>| {
            own.place.as_ptr() == Arc::as_ptr(&place.token) && own.unchecked == unchecked
        };
        self.0.resolved.load().iter().find(is_it).map(show)
    }

    /// The kernel as the place runs it. The first call starts to compile it.
    #[inline]
    pub(crate) fn load(
        &self,
        shared: &Shared,
        place: &Arc<OpenPlace>,
        unchecked: bool,
    ) -> Result<Loading> {
        match self.resolved(place, unchecked, Arc::clone) {
            Some(resolved) => Ok(Loading::Ready(resolved)),
            None => self.resolve(shared, place, unchecked),
        }
    }

    #[cold]
    fn resolve(&self, shared: &Shared, place: &Arc<OpenPlace>, unchecked: bool) -> Result<Loading> {
        let index =
            (self.best(place.info.device.kind, unchecked)).ok_or_else(|| self.unfit(place))?;
        let code = match &self.0.implementations[index] {
            Implementation::Rust(body) => kernel::Code::Rust(body.clone()),
            _ => {
                let load = self.start_loading(shared, place, index)?;
                match load.peek() {
                    Some(loaded) => kernel::Code::Loaded(Arc::downgrade(&loaded.clone()?)),
                    None => return Ok(Loading::Pending(load)),
                }
            }
        };
        let resolved = Arc::new(Resolved {
            place: Arc::downgrade(&place.token),
            unchecked,
            code,
            cost: Arc::default(),
        });
        self.0.resolved.rcu(|known| {
            let stays = |own: &&Arc<Resolved>| {
                own.place.strong_count() > 0
                    && !(own.place.ptr_eq(&resolved.place) && own.unchecked == unchecked)
            };
            known
                .iter()
                .filter(stays)
                .chain([&resolved])
                .cloned()
                .collect::<Vec<_>>()
        });
        Ok(Loading::Ready(resolved))
    }

    /// The load of one implementation, which is started now unless one is under way or its outcome stands.
    fn start_loading(&self, shared: &Shared, place: &Arc<OpenPlace>, index: usize) -> Result<Load> {
        let (device, own) = (place.device()?, Promise::new());
        let mut entry = (place.programs.entry((Arc::as_ptr(&self.0).addr(), index)))
            .or_insert_with(|| (Arc::downgrade(&self.0), own.clone()));
        let retried = matches!(entry.1.peek(), Some(Err(error)) if !is_final(error));
        let _failed = retried.then(|| std::mem::replace(&mut entry.1, own.clone()));
        let current = entry.1.clone();
        drop(entry);
        if Arc::ptr_eq(&current, &own) {
            let count = place.programs.len();
            if count >= place.sweep_at.load(Ordering::Relaxed).max(FIRST_SWEEP) {
                place.unload(|kernel| kernel.strong_count() == 0);
                place
                    .sweep_at
                    .store(2 * place.programs.len(), Ordering::Relaxed);
            }
            let guard = PromiseGuard::new(&own, || Err(Error::closed()));
            let implementation = self.0.implementations[index].clone();
            let load = load(
                shared.share(),
                place.clone(),
                device,
                self.name().to_owned(),
                implementation,
            );
            spawn_shared_future(shared, "compile", async move { guard.set(load.await) });
        }
        Ok(current)
    }

    fn unfit(&self, place: &OpenPlace) -> Error {
        let (name, kind, place) = (self.name(), place.info.device.kind, place.info.name());
        Error::invalid(if self.runs_on(kind, true) {
            format!(
                "the arguments of kernel {name:?} cannot be checked on {place}; use launch_unchecked"
            )
        } else {
            format!("kernel {name:?} has no implementation for {place}")
        })
    }
}

async fn load(
    shared: Arc<Shared>,
    place: Arc<OpenPlace>,
    device: Arc<dyn Device>,
    name: String,
    implementation: Implementation,
) -> Result<Arc<Loaded>> {
    let compiled = match &implementation {
        Implementation::Mlir(source) => Some((Language::Mlir, source)),
        Implementation::Text(Kind::Cuda, source) => Some((Language::Cuda, source)),
        Implementation::Text(Kind::Hip, source) => Some((Language::Hip, source)),
        _ => None,
    };
    let artifact = match compiled {
        Some((language, source)) => {
            compile(
                &shared,
                language.request(source, &name, place.info.target()),
            )
            .await?
        }
        None => Arc::default(),
    };
    let _thread = Claim::acquire(shared.compiles.threads.clone(), 1).await;
    let log = shared.log.clone();
    let loaded = shared.threads.run("weft-load", move || {
        let entry = |source: &Source| source.entry.clone().unwrap_or_else(|| name.clone());
        let unchecked = |code: Code<'_>| device.load(code).map(Loaded::Unchecked);
        let loaded = match &implementation {
            Implementation::Rust(_) => unreachable!("a Rust kernel needs no loading"),
            Implementation::Mlir(source) => {
                mlir::load(&device, &artifact, &entry(source)).map(Loaded::Mlir)
            }
            Implementation::Text(Kind::OpenCl, source) => log.compiling(&name, || {
                unchecked(Code::OpenCl {
                    source: &source.text,
                    entry: &entry(source),
                    options: &source.options,
                })
            }),
            Implementation::Text(_, source) => unchecked(Code::Binary {
                image: &artifact.bytes,
                entry: &entry(source),
            }),
            Implementation::Binary(_, image, entry) => unchecked(Code::Binary { image, entry }),
        };
        loaded
            .map(Arc::new)
            .map_err(|fault| place.error(fault, &format!("loading kernel {name:?}")))
    });
    loaded.get().await.clone()
}

async fn compile(shared: &Shared, request: Request) -> Result<Arc<Artifact>> {
    let own = Promise::new();
    let promise = shared
        .compiles
        .running
        .lock()
        .entry(request.clone())
        .or_insert_with(|| own.clone())
        .clone();
    if Arc::ptr_eq(&promise, &own) {
        let outcome = compile_once(shared, &request).await;
        shared.compiles.running.lock().remove(&request);
        for warning in outcome.iter().flat_map(|artifact| &artifact.warnings) {
            tracing::warn!(source = request.name, target = request.target, "{warning}");
        }
        own.set(outcome);
    }
    promise.get().await.clone()
}

async fn compile_once(shared: &Shared, request: &Request) -> Result<Arc<Artifact>> {
    let job = || (shared.compiles.compiler.clone(), request.clone());
    let slot = || Claim::acquire(shared.compiles.threads.clone(), 1);
    let (thread, (compiler, request)) = (slot().await, job());
    let cached = shared.threads.run("weft-cache", move || {
        Ok(compiler.cached(&request).map(Arc::new))
    });
    if let Some(artifact) = cached.get().await.clone()? {
        shared.log.emit(Event::CacheHit);
        return Ok(artifact);
    }
    // A cached kernel never waits behind a compile that waits for memory.
    drop(thread);
    let _memory = Claim::acquire(shared.throttle.memory().bytes.clone(), COMPILE_BYTES).await;
    let (_thread, (compiler, request)) = (slot().await, job());
    let log = shared.log.clone();
    shared
        .threads
        .run("weft-compile", move || {
            log.compiling(&request.name, || compiler.build(&request).map(Arc::new))
        })
        .get()
        .await
        .clone()
}
