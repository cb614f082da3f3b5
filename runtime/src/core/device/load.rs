//! Compiles and loads kernels in the background, once however many threads ask.

use std::sync::Arc;

use taskweft_compilers::compile::{Artifact, Request};
use taskweft_compilers::mlir::{self};
use taskweft_places::{Code, Kind};

use super::port::Port;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::log::Event;
use crate::base::promise::{Promise, PromiseGuard};
use crate::base::throttle::Demand;
use crate::core::compile::{CompileError, Language, Source};
use crate::core::kernel::{Implementation, Kernel, Loaded};
use crate::core::shared::Shared;
use crate::core::task::spawn_future;

/// What a running compile counts for in the context's memory budget.
const COMPILE_BYTES: usize = 512 << 20;

pub(crate) enum Loading {
    Ready(Loaded),
    Pending(Arc<Promise<Result<Loaded>>>),
}

impl Loading {
    pub async fn loaded(self) -> Result<Loaded> {
        match self {
            Self::Ready(loaded) => Ok(loaded),
            Self::Pending(promise) => promise.get().await.clone(),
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
    /// The kernel as the place runs it. The first call starts to compile it.
    pub(crate) fn load(
        &self,
        shared: &Shared,
        port: &Arc<Port>,
        unchecked: bool,
    ) -> Result<Loading> {
        let index = self
            .best(port.info.device.kind, unchecked)
            .ok_or_else(|| self.unfit(port))?;
        if let Implementation::Rust(body) = &self.0.implementations[index] {
            return Ok(Loading::Ready(Loaded::Rust(body.clone())));
        }
        let key = (Arc::as_ptr(&self.0).addr(), index);
        let mut programs = port.programs.0.lock();
        if let Some((_, promise)) = programs.get(&key) {
            match promise.peek() {
                None => return Ok(Loading::Pending(promise.clone())),
                Some(Ok(loaded)) => return Ok(Loading::Ready(loaded.clone())),
                Some(Err(error)) if is_final(error) => return Err(error.clone()),
                Some(Err(_)) => {}
            }
        }
        // Unloading is a driver call, so it waits until the lock is free.
        let full = programs.len() == programs.capacity();
        let unused: Vec<_> = programs
            .extract_if(|_, (kernel, _)| full && kernel.strong_count() == 0)
            .collect();
        let promise = Promise::new();
        programs.insert(key, (Arc::downgrade(&self.0), promise.clone()));
        drop(programs);
        drop(unused);
        let guard = PromiseGuard::new(&promise, || Err(Error::closed()));
        let load = load(
            shared.share(),
            port.clone(),
            self.name().to_owned(),
            self.0.implementations[index].clone(),
        );
        spawn_future(shared, "compile", async move {
            guard.set(load.await);
            Ok(())
        })
        .ignore();
        Ok(Loading::Pending(promise))
    }

    fn unfit(&self, port: &Port) -> Error {
        let (name, place) = (self.name(), port.info.name());
        Error::invalid(if self.runs_on(port.info.device.kind, true) {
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
    port: Arc<Port>,
    name: String,
    implementation: Implementation,
) -> Result<Loaded> {
    let compiled = match &implementation {
        Implementation::Mlir(source) => Some((Language::Mlir, source)),
        Implementation::Text(Kind::Cuda, source) => Some((Language::Cuda, source)),
        Implementation::Text(Kind::Hip, source) => Some((Language::Hip, source)),
        _ => None,
    };
    let artifact = match compiled {
        Some((language, source)) => {
            compile(&shared, language.request(source, &name, port.info.target())).await?
        }
        None => Arc::default(),
    };
    let _thread = shared.compiles.threads.clone().acquire(1).await;
    let loaded = shared.threads.run("weft-load", move || {
        let entry = |source: &Source| source.entry.clone().unwrap_or_else(|| name.clone());
        let unchecked = |code: Code<'_>| port.device.load(code).map(Loaded::Unchecked);
        let loaded = match &implementation {
            Implementation::Rust(body) => Ok(Loaded::Rust(body.clone())),
            Implementation::Mlir(source) => mlir::load(&port.device, &artifact, &entry(source))
                .map(|program| Loaded::Mlir(Arc::new(program))),
            Implementation::Text(Kind::OpenCl, source) => port.log.compiling(&name, || {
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
        loaded.map_err(|fault| port.error(fault, &format!("loading kernel {name:?}")))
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
    let slot = || shared.compiles.threads.clone().acquire(1);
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
    let _memory = shared
        .throttle
        .admit(&Demand {
            memory: COMPILE_BYTES,
            class: None,
        })?
        .await;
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
