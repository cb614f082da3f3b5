//! A closure enqueues a driver call of its own, in order with the tasks around it.

use std::ptr::{null, null_mut};

use libloading::Library;
use taskweft::device::{Driver, RawLaunch};
use taskweft::{BoxError, ErrorKind};

use super::rig::{Rig, Stop, Verdict, cases, ensure, fails, ramp, same};
use crate::vendor::gpu_library;
use crate::vendor::opencl::{Api, Raw};

cases![a_raw_copy_runs_in_order, a_raw_closure_fails_its_task_alone];

type GpuCopy = unsafe extern "C" fn(Raw, Raw, usize, Raw) -> i32;

/// Copies the first buffer to the second, as a vendor's library would.
///
/// # Safety
/// `library` is the place's driver if that is CUDA or HIP, and the second buffer is writable and no shorter.
unsafe fn copy(
    driver: Driver,
    library: Option<&Library>,
    launch: &RawLaunch<'_>,
) -> Result<(), BoxError> {
    let (stream, from, to, bytes) = (
        launch.stream(),
        launch.buffer(0),
        launch.buffer(1),
        launch.bytes(0),
    );
    // SAFETY: the caller's promise, and these are the signatures in the vendors' headers.
    let status = unsafe {
        match (driver, library) {
            (Driver::Cuda, Some(cuda)) => {
                cuda.get::<GpuCopy>(b"cuMemcpyDtoDAsync_v2")?(to, from, bytes, stream)
            }
            (Driver::Hip, Some(hip)) => {
                hip.get::<GpuCopy>(b"hipMemcpyDtoDAsync")?(to, from, bytes, stream)
            }
            (Driver::OpenCl, _) => {
                let copy = Api::direct()
                    .map_err(|fault| fault.message)?
                    .clEnqueueCopyBuffer;
                copy(stream, from, to, 0, 0, bytes, 0, null(), null_mut())
            }
            _ => {
                to.copy_from(from, bytes);
                0
            }
        }
    };
    if status == 0 {
        Ok(())
    } else {
        Err(format!("the driver's copy gave status {status}").into())
    }
}

fn a_raw_copy_runs_in_order(rig: &Rig) -> Verdict {
    let place = rig.place_for_raw_code("stream to enqueue on")?;
    let driver = place.info().driver();
    let library = (!matches!(driver, Driver::Cpu | Driver::OpenCl)).then(|| gpu_library(driver));
    let library = library.transpose().map_err(Stop::Skipped)?;
    let [x, y, z] = [(); 3].map(|()| rig.ctx.data(vec![0u32; 100]));
    rig.slow(&place)?.fill(&x, 12);
    let task = rig.ctx.task((x.read(), y.overwrite())).on(&place);
    // SAFETY: the copy goes on the task's stream, between buffers of one size, into the written one.
    unsafe { task.enqueue(move |launch| copy(driver, library.as_ref(), launch)) };
    rig.fold(&place, &y, &z, 0);
    same("the copy", &z.into_vec()?, &ramp(12, 100))
}

fn a_raw_closure_fails_its_task_alone(rig: &Rig) -> Verdict {
    let place = rig.place_for_raw_code("stream to enqueue on")?;
    let [x, y, z] = [(); 3].map(|()| rig.ctx.data(vec![1u32; 4]));
    let task = rig.ctx.task(x.write()).on(&place).name("refuser");
    // SAFETY: it enqueues nothing.
    let refuser = unsafe { task.enqueue(|_| Err(std::fmt::Error.into())) };
    let dependent = rig.fold(&place, &x, &y, 1);
    let error = fails(refuser, ErrorKind::Failed)?;
    ensure(
        error.downcast_ref::<std::fmt::Error>().is_some(),
        "the closure's own error comes back",
    )?;
    let error = fails(dependent, ErrorKind::Skipped)?;
    ensure(
        error.first_cause().task_name() == Some("refuser"),
        "a skipped task names the first cause",
    )?;
    fails(y.to_vec_async(), ErrorKind::Skipped)?;
    // SAFETY: both have 4 elements.
    unsafe { rig.fold_into(&place, (z.read(), y.overwrite()), 0, 4) };
    same("overwritten data", &y.into_vec()?, &[1; 4])
}
