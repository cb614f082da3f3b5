//! Runs a module's dispatches: stops before one if the call is cancelled, and deals its workgroups out.
//!
//! The `local-sync` device asks an executable for one workgroup after another. Ours does the whole dispatch
//! when it is asked for the first, and nothing for the rest.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use eerie_sys::runtime as iree;
use taskweft_places::locking::lock;

use super::memory::{ALIGNMENT, Line};
use super::object::{HEAP, OK, Owned, Subclass, check, status};
use crate::caller::{Alone, Caller};

/// A thread's share of a dispatch takes at least so many nanoseconds. Dispatches follow each other closely, so the
/// thread is usually awake still, and the share need only pay for moving the data between cores.
const LEAST_SHARE: u64 = 5_000;

// The bindings leave out the rest of this section. It follows `iree/hal/local`.

unsafe extern "C" {
    fn iree_hal_system_library_loader_create(
        plugins: *mut iree::iree_hal_executable_plugin_manager_t,
        allocator: iree::iree_allocator_t,
        out: *mut *mut iree::iree_hal_executable_loader_t,
    ) -> iree::iree_status_t;
    fn iree_hal_vmvx_module_loader_create(
        instance: *mut iree::iree_vm_instance_t,
        module_count: usize,
        modules: *mut *mut iree::iree_vm_module_t,
        allocator: iree::iree_allocator_t,
        out: *mut *mut iree::iree_hal_executable_loader_t,
    ) -> iree::iree_status_t;
    fn iree_fpu_state_push(flags: u32) -> FloatingPointState;
    fn iree_fpu_state_pop(state: FloatingPointState);
}

const FLUSH_DENORMALS_TO_ZERO: u32 = 1;

#[repr(C)]
struct FloatingPointState([u64; 2]);

/// The start of `iree_hal_executable_dispatch_state_v0_t`.
#[repr(C)]
struct Grid {
    _size_xy: [u32; 2],
    _size_z: u16,
    _constant_count: u16,
    count_x: u32,
    count_y: u32,
    count_z: u16,
}

/// `iree_hal_executable_workgroup_state_v0_t`, with the alignment that compiled code assumes.
#[repr(C, align(16))]
#[derive(Clone, Copy)]
struct Workgroup {
    x: u32,
    y: u32,
    z: u16,
    _reserved: u16,
    _processor: u32,
    local_memory: *mut u8,
    local_bytes: u32,
}

type IssueCall = unsafe extern "C" fn(
    executable: *mut iree::iree_hal_executable_t,
    function: usize,
    grid: *const Grid,
    workgroup: *const Workgroup,
    worker: u32,
) -> iree::iree_status_t;

/// `iree_hal_local_executable_vtable_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct ExecutableTable {
    _base: iree::iree_hal_executable_vtable_t,
    issue_call: IssueCall,
}

/// Whether its executables are native code, which is thread-safe.
type Loader = Subclass<iree::iree_hal_executable_loader_vtable_t, bool>;
type Executable = Subclass<ExecutableTable, Functions>;

struct Functions {
    /// For each, the nanoseconds that one of its workgroups last took. At first that is unknown, and so long.
    times: Box<[AtomicU64]>,
    /// Code that IREE interprets runs on one thread at a time.
    turn: Option<Mutex<()>>,
}

thread_local! {
    static CALLER: Cell<Option<NonNull<dyn Caller>>> = const { Cell::new(None) };
    /// Why the dispatch that this thread is being asked for has failed.
    static FAILURE: Cell<Option<String>> = const { Cell::new(None) };
}

/// Runs `invoke`, which does not unwind, with its dispatches made for this caller.
pub(super) fn on_behalf_of<T>(caller: &dyn Caller, invoke: impl FnOnce() -> T) -> T {
    // SAFETY: only the lifetime changes, and the pointer is cleared before the borrow ends.
    let caller: &'static dyn Caller = unsafe { std::mem::transmute(caller) };
    CALLER.set(Some(caller.into()));
    let outcome = invoke();
    CALLER.set(None);
    outcome
}

/// Loaders of each kind of code that IREE makes for the CPU.
///
/// # Safety
/// The instance is alive.
pub(super) unsafe fn loaders(
    instance: *mut iree::iree_vm_instance_t,
) -> Result<[Owned<iree::iree_hal_executable_loader_t>; 3], String> {
    let release = iree::iree_hal_executable_loader_release;
    let no_plugins = ptr::null_mut();
    // SAFETY: the calls follow the runtime's headers, and no loader looks at its table.
    unsafe {
        let loaders = [
            Owned::new(release, |out| {
                iree::iree_hal_embedded_elf_loader_create(no_plugins, HEAP, out)
            })?,
            Owned::new(release, |out| {
                iree_hal_system_library_loader_create(no_plugins, HEAP, out)
            })?,
            Owned::new(release, |out| {
                iree_hal_vmvx_module_loader_create(instance, 0, ptr::null_mut(), HEAP, out)
            })?,
        ];
        for (loader, is_native) in loaders.iter().zip([true, true, false]) {
            Loader::install(loader.raw, is_native, |table| table.try_load = Some(load));
        }
        Ok(loaders)
    }
}

unsafe extern "C" fn load(
    loader: *mut iree::iree_hal_executable_loader_t,
    parameters: *const iree::iree_hal_executable_params_t,
    workers: usize,
    out: *mut *mut iree::iree_hal_executable_t,
) -> iree::iree_status_t {
    // SAFETY: the arguments are the runtime's. Every loader has this function, and these make local
    // executables that never look at their tables.
    unsafe {
        let inherited = Loader::of(loader).inherited.try_load.unwrap_unchecked();
        let status = inherited(loader, parameters, workers, out);
        if status == OK {
            let functions = 0..iree::iree_hal_executable_function_count(*out);
            let times = functions.map(|_| AtomicU64::new(u64::MAX)).collect();
            let turn = (!Loader::of(loader).state).then(Mutex::default);
            Executable::install(*out, Functions { times, turn }, |table| {
                table.issue_call = issue_call
            });
        }
        status
    }
}

unsafe extern "C" fn issue_call(
    executable: *mut iree::iree_hal_executable_t,
    function: usize,
    grid: *const Grid,
    workgroup: *const Workgroup,
    _worker: u32,
) -> iree::iree_status_t {
    // SAFETY: the runtime passes both states.
    let (counts, &first) = unsafe { (&*grid, &*workgroup) };
    let counts = [counts.count_x, counts.count_y, counts.count_z.into()];
    let position = [first.x, first.y, first.z.into()];
    if position == [0; 3] {
        let dispatch = Dispatch {
            executable,
            function,
            grid,
            counts: counts.map(u64::from),
            first,
            next: AtomicU64::new(0),
            failure: OnceLock::new(),
        };
        // SAFETY: `on_behalf_of` clears the pointer before its borrow ends. An initialiser has no caller.
        let caller = CALLER
            .get()
            .map_or(&Alone as _, |own| unsafe { own.as_ref() });
        FAILURE.set(dispatch.run(caller).err());
    }
    // The device keeps only the last workgroup's status.
    match position.map(|at| at + 1) == counts {
        true => status(FAILURE.take().map_or(Ok(()), Err)),
        false => OK,
    }
}

/// One dispatch, within the runtime's call for its first workgroup.
struct Dispatch {
    executable: *mut iree::iree_hal_executable_t,
    function: usize,
    grid: *const Grid,
    counts: [u64; 3],
    first: Workgroup,
    /// The first workgroup that no thread has taken.
    next: AtomicU64,
    failure: OnceLock<String>,
}

// SAFETY: only native executables are shared, which are thread-safe, and nothing changes the grid during the dispatch.
unsafe impl Sync for Dispatch {}

impl Dispatch {
    fn subclass(&self) -> &Executable {
        // SAFETY: only that subclass leads here, and the device holds the executable.
        unsafe { Executable::of(self.executable) }
    }

    fn workgroups(&self) -> u64 {
        self.counts.into_iter().fold(1, u64::saturating_mul)
    }

    fn run(self, caller: &dyn Caller) -> Result<(), String> {
        if caller.is_cancelled() {
            return Err("the call was cancelled".into());
        }
        let Functions { times, turn } = &self.subclass().state;
        let turn = turn.as_ref().map(lock);
        let each = times[self.function].load(Relaxed);
        let shares = (each.saturating_mul(self.workgroups()) / LEAST_SHARE).min(self.workgroups());
        match shares.min(caller.threads() as u64) {
            threads @ 2.. if turn.is_none() => {
                caller.spread(threads as usize, &|| self.work(threads))
            }
            _ => self.work(1),
        }
        drop(turn);
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    /// Runs workgroups until none is left. It takes fewer each time, so that the threads end together.
    fn work(&self, threads: u64) {
        let total = self.workgroups();
        let end_of = |start: u64| start + (total - start).div_ceil(2 * threads - 1);
        let take = || {
            let start =
                (self.next).fetch_update(Relaxed, Relaxed, |at| (at < total).then(|| end_of(at)));
            start.ok().map(|start| start..end_of(start))
        };
        let mut taken = std::iter::from_fn(take).flatten().peekable();
        if taken.peek().is_none() {
            return;
        }
        let mut local_memory =
            vec![Line([0; ALIGNMENT]); (self.first.local_bytes as usize).div_ceil(ALIGNMENT)];
        let mut workgroup = Workgroup {
            local_memory: local_memory.as_mut_ptr().cast(),
            ..self.first
        };
        let (subclass, [across, down, _]) = (self.subclass(), self.counts);
        let (start, mut done) = (Instant::now(), 0);
        // SAFETY: this is how the device runs each workgroup, and each is taken once.
        let outcome = unsafe {
            let before = iree_fpu_state_push(FLUSH_DENORMALS_TO_ZERO);
            let outcome = taken.try_for_each(|index| {
                workgroup.x = (index % across) as u32;
                workgroup.y = (index / across % down) as u32;
                workgroup.z = (index / across / down) as u16;
                done += 1;
                let issue_call = subclass.inherited.issue_call;
                check(issue_call(
                    self.executable,
                    self.function,
                    self.grid,
                    &workgroup,
                    0,
                ))
            });
            iree_fpu_state_pop(before);
            outcome
        };
        let each = (start.elapsed().as_nanos() as u64).div_ceil(done);
        subclass.state.times[self.function].store(each, Relaxed);
        if let Err(why) = outcome {
            self.failure.get_or_init(|| why);
        }
    }
}
