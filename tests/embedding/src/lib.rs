//! A plug-in that keeps its context in a `static`.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{self, Wake};
use std::time::Duration;
use std::{mem, thread};

use taskweft::compile::Compiler;
use taskweft::{Context, Data, Kernel, Result};

/// It is never dropped.
pub static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
    // One worker may be blocked.
    let builder = Context::builder()
        .workers(2)
        .compiler(Compiler::new().without_cache());
    builder.build().expect("a context")
});
static COUNT: LazyLock<Data<[u32]>> = LazyLock::new(|| CONTEXT.data(vec![0]));

/// The host tasks of [`submit`] that have run. Each but the first needs a launch and two copies before it.
pub static ROUNDS: AtomicU32 = AtomicU32::new(0);

/// Submits so many host tasks, and as many launches, each of which adds one to the count.
pub fn submit(place: &str, pairs: u32) -> Result<()> {
    let (ctx, place) = (&*CONTEXT, CONTEXT.place(place)?);
    let add = Kernel::new("add").wgsl(
        "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
         @compute @workgroup_size(1) fn add() { x[0]++; }",
    );
    let add = add.rust(|call| Ok(call.write::<u32>(0).map(|x| x[0] += 1)?));
    for _ in 0..pairs {
        ctx.task(COUNT.write()).run(|x| {
            x[0] += 1;
            ROUNDS.fetch_add(1, SeqCst);
        });
        ctx.task(COUNT.write()).on(&place).launch(&add);
    }
    Ok(())
}

/// [`submit`].
///
/// # Safety
/// `place` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plugin_submit(place: *const c_char, pairs: u32) -> bool {
    // SAFETY: the caller's promise.
    let place = unsafe { CStr::from_ptr(place) };
    submit(&place.to_string_lossy(), pairs).is_ok()
}

/// Submits a task that never ends.
#[unsafe(no_mangle)]
pub extern "C" fn plugin_block() {
    CONTEXT.task(()).run(|()| thread::sleep(Duration::MAX));
}

/// Closes the context, and gives the count.
#[unsafe(no_mangle)]
pub extern "C" fn plugin_close() -> u32 {
    CONTEXT
        .close()
        .and_then(|()| COUNT.to_vec())
        .map_or(0, |count| count[0])
}

/// Starts to close it on a thread of the runtime's, which a waker then keeps in this library for a while.
#[unsafe(no_mangle)]
pub extern "C" fn plugin_close_async() {
    struct Slow;
    impl Wake for Slow {
        fn wake(self: Arc<Self>) {
            thread::sleep(Duration::from_millis(50));
            WAKES.fetch_add(1, SeqCst);
        }
    }
    static GATE: Mutex<()> = Mutex::new(());
    let _shut = GATE.lock();
    CONTEXT.task(()).run(|()| drop(GATE.lock()));
    let mut closing = Box::pin(CONTEXT.close_async());
    let waker = Arc::new(Slow).into();
    let poll = closing
        .as_mut()
        .poll(&mut task::Context::from_waker(&waker));
    assert!(poll.is_pending());
    // Dropping it would take the waker back.
    mem::forget(closing);
}

static WAKES: AtomicU32 = AtomicU32::new(0);

/// How often that waker has returned.
#[unsafe(no_mangle)]
pub extern "C" fn plugin_wakes() -> u32 {
    WAKES.load(SeqCst)
}
