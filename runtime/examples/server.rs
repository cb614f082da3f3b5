//! A tokio server with 1,000 requests at once, on frozen weights and one shared counter. Some clients
//! hang up, and some requests panic.
//!
//! `cargo run -p taskweft --features tokio --example server`
//!
//! It checks the answers, the counter and the memory. It also shows that nothing blocks the executor:
//! there is one executor thread, the context has room for few of the requests' tasks, and none may start
//! until every request has arrived. So one blocking call would stop the server for good.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;
use std::{future, panic, process, thread};

use taskweft::{BoxError, Context, Data, ErrorKind, Frozen, Matrix, Result};
use tokio::sync::watch;
use tokio::time::sleep;

const REQUESTS: usize = 1000;
const WAVES: usize = 10;
const INPUTS: usize = 64;
const OUTPUTS: usize = 8;
const MALFORMED: &str = "a malformed request";
/// The scheduler keeps the memory of finished tasks for later ones, and the first wave leaves most of that.
/// This is room for the rest, and less than a leak of 30 bytes a request would come to.
const CACHE_ALLOWANCE: isize = 256 << 10;

#[derive(Clone)]
struct Server {
    ctx: Context,
    weights: Frozen<Matrix<u64>>,
    served: Data<u64>,
    /// Requests read it, so they wait while a task writes it.
    doors: Data<()>,
    arrivals: watch::Sender<usize>,
}

impl Server {
    /// Dropping this future drops the group, which cancels the request's tasks.
    async fn serve(self, id: usize) -> Result<Vec<u64>> {
        self.arrivals.send_modify(|arrivals| *arrivals += 1);
        let request = self.ctx.group();
        let input = self.ctx.data(vec![0; INPUTS]);
        let output = self.ctx.data(vec![0; OUTPUTS]);

        let receive = request.task((self.doors.read(), input.write()));
        let receive = receive.prepare_async(async move |(_, input)| {
            sleep(Duration::from_millis(1)).await;
            if hangs_up(id) {
                future::pending::<()>().await;
            }
            input.copy_from_slice(&payload(id));
        });
        receive.submit_async().await;

        let infer = request.task((self.weights.read(), input.read(), output.write()));
        let infer = infer.prepare(move |(weights, input, output)| {
            if is_malformed(id) {
                panic::panic_any(MALFORMED);
            }
            for (output, row) in output.iter_mut().zip(weights.iter_rows()) {
                *output = row.iter().zip(input).map(|(w, x)| w * x).sum();
            }
        });
        infer.submit_async().await;

        // A request that fails leaves the counter good for the others.
        let reply = request.task((output.read(), self.served.commute().intact_if_skipped()));
        let reply = reply.prepare(|(output, served)| {
            *served += 1;
            output.to_vec()
        });
        reply.submit_async().await.await
    }

    async fn all_arrived(&self) {
        let mut arrivals = self.arrivals.subscribe();
        let _ = arrivals.wait_for(|&arrivals| arrivals == REQUESTS).await;
    }

    /// Plays one client, and returns whether it was answered.
    async fn client(self, id: usize) -> bool {
        let request = tokio::spawn(self.clone().serve(id));
        if hangs_up(id) {
            self.all_arrived().await;
            sleep(Duration::from_millis(id as u64 % 23)).await;
            request.abort();
        }
        match request.await {
            Ok(Ok(answer)) => {
                assert_eq!(answer, expected(id), "request {id}");
                return true;
            }
            Ok(Err(error)) => {
                let panicked = error.first_cause().kind() == ErrorKind::Panicked;
                assert!(is_malformed(id) && panicked, "request {id}: {error}");
            }
            Err(error) => assert!(
                hangs_up(id) && error.is_cancelled(),
                "request {id}: {error}"
            ),
        }
        false
    }

    /// Runs the requests all at once, and returns how many were answered.
    async fn wave(&self) -> Result<u64, BoxError> {
        self.arrivals.send_replace(0);
        let server = self.clone();
        let shut = self.ctx.task(self.doors.write());
        let shut = shut.prepare_async(async move |_| server.all_arrived().await);
        shut.submit_async().await;

        let spawn = |id: usize| tokio::spawn(self.clone().client(id));
        let clients: Vec<_> = (0..REQUESTS).map(spawn).collect();
        let mut answered = 0;
        for client in clients {
            answered += u64::from(client.await?);
        }
        // The tasks that nobody waited for report here.
        assert!(self.ctx.wait_all_async().await.is_err());
        Ok(answered)
    }
}

fn hangs_up(id: usize) -> bool {
    id % 10 == 7
}

fn is_malformed(id: usize) -> bool {
    id % 20 == 3
}

fn weight(index: usize) -> u64 {
    (index * index % 101) as u64
}

fn payload(id: usize) -> [u64; INPUTS] {
    std::array::from_fn(|index| (id * index + 1) as u64)
}

fn expected(id: usize) -> Vec<u64> {
    let input = payload(id);
    let dot = |row: usize| {
        (0..INPUTS)
            .map(|i| weight(row * INPUTS + i) * input[i])
            .sum()
    };
    (0..OUTPUTS).map(dot).collect()
}

async fn run() -> Result<(), BoxError> {
    let ctx = Context::builder().max_pending_tasks(256).build()?;
    let weights = ctx.matrix(OUTPUTS, INPUTS, (0..OUTPUTS * INPUTS).map(weight).collect())?;
    let server = Server {
        weights: weights.freeze_async().await?,
        served: ctx.value(0),
        doors: ctx.token(),
        arrivals: watch::Sender::new(0),
        ctx,
    };
    let good = (0..REQUESTS).filter(|&id| !hangs_up(id) && !is_malformed(id));
    let good = good.count() as u64;
    let mut after_first = None;
    for wave in 1..=WAVES as u64 {
        assert_eq!(server.wave().await?, good);
        assert_eq!(server.served.get_async().await?, wave * good);
        let allocated = ALLOCATED.load(Ordering::Relaxed);
        let kept = allocated - *after_first.get_or_insert(allocated);
        println!(
            "wave {wave}: {good} of {REQUESTS} answered, {} KiB over the first wave",
            kept >> 10
        );
        assert!(kept <= CACHE_ALLOWANCE, "memory did not return");
    }
    Ok(server.ctx.close_async().await?)
}

fn main() -> Result<(), BoxError> {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if panic.payload().downcast_ref() != Some(&MALFORMED) {
            report(panic);
        }
    }));
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(120));
        eprintln!("the server is stuck");
        process::exit(1);
    });
    let mut executor = tokio::runtime::Builder::new_current_thread();
    executor.enable_time().build()?.block_on(run())
}

static ALLOCATED: AtomicIsize = AtomicIsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}
