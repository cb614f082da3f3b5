//! Compiles and loads kernels in the background, once however many threads ask.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use taskweft_compilers::compile::{Artifact, CompileErrorKind, Job, Language};
use taskweft_compilers::mlir::{self};
use taskweft_places::{Code, Device, Fault, FaultKind, Kind};

use super::{resident, stages};
use crate::base::claim::Claim;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::log::Event;
use crate::base::promise::{Promise, PromiseGuard};
use crate::core::compile::{Built, CompileError, Source, compile_error};
use crate::core::kernel::{self, Implementation, Kernel, Loaded, PlacedKernel, Resolved};
use crate::core::place::{KernelLoad, Load, OpenPlace};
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
            Implementation::Rust(body) => kernel::Code::Rust(Arc::new(PlacedKernel {
                body: body.clone(),
                place: place.info.name().into(),
            })),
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
            cost: place.costs.of(self, index),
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
        let mut entry = (place.programs.entry(self.key(index))).or_insert_with(|| KernelLoad {
            kernel: Arc::downgrade(&self.0),
            load: own.clone(),
            has_warned: false,
        });
        let retried = matches!(entry.load.peek(), Some(Err(error)) if !is_final(error));
        let _failed = retried.then(|| std::mem::replace(&mut entry.load, own.clone()));
        let current = entry.load.clone();
        drop(entry);
        if Arc::ptr_eq(&current, &own) {
            let count = place.programs.len();
            if count >= place.sweep_at.load(Ordering::Relaxed).max(FIRST_SWEEP) {
                place.unload_dropped();
                place
                    .sweep_at
                    .store(2 * place.programs.len(), Ordering::Relaxed);
            }
            let guard = PromiseGuard::new(&own, || Err(Error::closed()));
            let implementation = self.0.implementations[index].clone();
            let loader = Loader {
                shared: shared.share(),
                place: place.clone(),
                device,
                name: self.name().to_owned(),
            };
            let load = loader.load(implementation);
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

/// One load of a kernel on a place.
struct Loader {
    shared: Arc<Shared>,
    place: Arc<OpenPlace>,
    device: Arc<dyn Device>,
    name: String,
}

impl Loader {
    async fn load(self, implementation: Implementation) -> Result<Arc<Loaded>> {
        let loaded = match implementation {
            Implementation::Rust(_) => unreachable!("a Rust kernel needs no loading"),
            Implementation::Binary(_, image, entry) => {
                self.on_device(move |device| load_binary(device, &image, &entry))
                    .await
            }
            #[cfg(feature = "wgpu")]
            Implementation::Wgsl(source) if self.device.info().kind == Kind::Wgpu => {
                self.load_shader(&source).await
            }
            Implementation::Wgsl(source) => self.load_source(Language::Wgsl, &source).await,
            Implementation::Mlir(source) => self.load_source(Language::Mlir, &source).await,
            Implementation::Text(kind, source) => {
                let language = match kind {
                    Kind::Cuda => Language::Cuda,
                    Kind::Hip => Language::Hip,
                    Kind::OpenCl | Kind::Cpu | Kind::Wgpu => Language::OpenCl,
                };
                self.load_source(language, &source).await
            }
        };
        let loaded = loaded?.map_err(|fault| self.blame(fault))?;
        let blame_weights = |why: Error| {
            let message = format!("loading the weights of kernel {:?}: {why}", self.name);
            Error::new(why.kind(), message)
        };
        if let Loaded::Mlir(program, _) = &*loaded
            && let Some(plan) = program.plan()
        {
            let initialised = stages::initialise(&self.shared, &self.place, plan).await;
            initialised.map_err(blame_weights)?;
        }
        if let Loaded::Mlir(program, reserved) = &*loaded
            && let residents @ [_, ..] = &program.resident()[..]
        {
            let counted = resident::count(&self.shared.engine, &self.place, residents).await;
            let counted = counted.map_err(blame_weights)?;
            reserved.get_or_init(|| counted);
        }
        Ok(loaded)
    }

    #[cfg(feature = "wgpu")]
    async fn load_shader(&self, source: &Source) -> Result<Outcome> {
        let mut request = source.request(Language::Wgsl, &self.name, self.place.info.target());
        request.entry.get_or_insert_with(|| self.name.clone());
        let (log, device) = (self.shared.log.clone(), self.device.clone());
        let load = move || {
            let load = || taskweft_compilers::compile::load_shader(&request, &*device);
            let loaded = log.compiling(&request.name, load).map_err(compile_error)?;
            Ok(loaded.map(|program| Arc::new(Loaded::Wgsl(program))))
        };
        on_thread(&self.shared, "weft-load", load).await?
    }

    async fn load_source(&self, language: Language, source: &Source) -> Result<Outcome> {
        let entry = source.entry.as_ref().unwrap_or(&self.name);
        let mut request = source.request(language, &self.name, self.place.info.target());
        request.entry = Some(entry.clone());
        let (compiler, device) = (self.shared.compiles.compiler.clone(), self.device.clone());
        let prepare = move || compiler.prepare(request, Some(device)).map(Arc::new);
        let job = on_thread(&self.shared, "weft-cache", prepare).await?;
        let job = job.map_err(compile_error)?;
        // A driver may refuse a cached image, as after an update that kept its version's name.
        for _ in 0..2 {
            let artifact = self.compile(&job).await?;
            let (was_cached, job, entry) = (artifact.cached, job.clone(), entry.clone());
            let parameters = source.parameters.clone();
            let load = self.on_device(move |device| {
                let loaded = match language {
                    Language::Mlir => mlir::load(device, &artifact, &entry, &parameters)
                        .map(|program| Loaded::Mlir(program.into(), Default::default())),
                    Language::Wgsl => job.load_wgsl(&**device, Some(&artifact)).map(Loaded::Wgsl),
                    _ => load_binary(device, &artifact.bytes, &entry),
                };
                if is_refusal(&loaded) {
                    job.discard();
                }
                loaded
            });
            match load.await? {
                loaded if !is_refusal(&loaded) => return Ok(loaded),
                _ if was_cached => {}
                _ => break,
            }
        }
        let (log, entry) = (self.shared.log.clone(), entry.clone());
        let load = self.on_device(move |device| {
            log.compiling(&job.request().name, || match language {
                Language::Wgsl => job.load_wgsl(&**device, None).map(Loaded::Wgsl),
                _ => job.load_source(&**device, &entry).map(Loaded::Unchecked),
            })
        });
        load.await
    }

    /// The job's artifact. Of the equal jobs that are under way, only the first looks for it.
    async fn compile(&self, job: &Arc<Job>) -> Result<Arc<Artifact>> {
        let (running, own) = (&self.shared.compiles.running, Promise::new());
        let promise = (running.lock().entry(job.key()))
            .or_insert_with(|| own.clone())
            .clone();
        if Arc::ptr_eq(&promise, &own) {
            let outcome = compile_once(&self.shared, job).await;
            running.lock().remove(&job.key());
            let request = job.request();
            for warning in outcome.iter().flatten().flat_map(|built| &built.warnings) {
                tracing::warn!(source = request.name, target = request.target, "{warning}");
            }
            own.set(outcome);
        }
        let built = promise.get().await.clone()?;
        built.map_err(|error| match error.kind {
            CompileErrorKind::Driver(kind) => self.blame(Fault::new(kind, error.diagnostics)),
            _ => compile_error(job.explain(error)),
        })
    }

    async fn on_device(
        &self,
        load: impl FnOnce(&Arc<dyn Device>) -> Result<Loaded, Fault> + Send + 'static,
    ) -> Result<Outcome> {
        let device = self.device.clone();
        on_thread(&self.shared, "weft-load", move || {
            load(&device).map(Arc::new)
        })
        .await
    }

    fn blame(&self, fault: Fault) -> Error {
        (self.place).error(fault, &format!("loading kernel {:?}", self.name))
    }
}

/// What a driver made of a kernel.
type Outcome = Result<Arc<Loaded>, Fault>;

fn is_refusal<T>(loaded: &Result<T, Fault>) -> bool {
    matches!(loaded, Err(fault) if fault.kind == FaultKind::Refused)
}

fn load_binary(device: &Arc<dyn Device>, image: &[u8], entry: &str) -> Result<Loaded, Fault> {
    (device.load(Code::Binary { image, entry })).map(Loaded::Unchecked)
}

/// Runs a step that blocks, within the limit on such threads.
async fn on_thread<T: Clone + Send + Sync + 'static>(
    shared: &Shared,
    name: &str,
    step: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let _thread = Claim::acquire(shared.compiles.threads.clone(), 1).await;
    let outcome = shared.threads.run(name, move || Ok(step()));
    outcome.get().await.clone()
}

async fn compile_once(shared: &Shared, job: &Arc<Job>) -> Result<Built> {
    let own = job.clone();
    if let Some(artifact) =
        on_thread(shared, "weft-cache", move || own.cached().map(Arc::new)).await?
    {
        shared.log.emit(Event::CacheHit);
        return Ok(Ok(artifact));
    }
    // A cached kernel never waits behind a compile that waits for memory. A driver's own compiler is
    // part of the process, and is not counted.
    let _memory = match job.request().language {
        Language::OpenCl => None,
        _ => Some(Claim::acquire(shared.throttle.memory().bytes.clone(), COMPILE_BYTES).await),
    };
    let (job, log) = (job.clone(), shared.log.clone());
    let build = move || log.compiling(&job.request().name, || job.build().map(Arc::new));
    on_thread(shared, "weft-compile", build).await
}
