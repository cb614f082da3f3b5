//! Finding drivers and devices.

use std::env;
use std::path::Path;

use taskweft_places::testing::or_skip;
use taskweft_places::{FaultKind, Kind, list, open};
use taskweft_tests::double;

use crate::child;
use crate::rig::*;

on_both! {
    lists_devices_without_opening_them [""] |kind| {
        let devices = list(kind).unwrap();
        let target = if kind == Kind::Cuda { "sm_80" } else { "gfx90a" };
        assert_eq!(devices.len(), 2);
        for (index, info) in devices.iter().enumerate() {
            assert_eq!((info.kind, info.index, &*info.target), (kind, index, target));
            assert_eq!((&*info.description, info.memory), ("Driver double", 1 << 30));
        }
        assert_eq!(double::count("context_retain"), 0);
        assert_fault(open(kind, 2, None), FaultKind::Missing, "lists 2 device");
    }

    a_driver_without_devices_is_missing ["DEVICES=0"] |kind| {
        let name = if kind == Kind::Cuda { "CUDA_ERROR_NO_DEVICE" } else { "hipErrorNoDevice" };
        assert_fault(list(kind), FaultKind::Missing, name);
    }
}

#[test]
fn a_missing_or_wrong_library_is_named() {
    if let Some(kind) = child::kind() {
        let fault = open(kind, 0, None).unwrap_err();
        assert_eq!(fault.kind, FaultKind::Missing);
        return println!("{fault}");
    }
    for kind in child::BOTH {
        let variable = format!("TASKWEFT_{}_LIBRARY", kind.prefix().to_uppercase());
        for (library, reason) in [
            ("/no/such/driver.so", "No such file"),
            ("libm.so.6", "it has no"),
        ] {
            let mut command =
                child::command(test_name!(a_missing_or_wrong_library_is_named), kind, "");
            let said = child::passes(command.env(&variable, library));
            assert!(
                [library, reason, &variable]
                    .iter()
                    .all(|part| said.contains(part)),
                "{said}"
            );
        }
    }
}

#[test]
fn old_drivers_work_without_the_newer_symbols() {
    if let Some(kind) = child::kind() {
        let rig = Rig::new(kind, 0);
        assert!(["sm_80", "gfx90a"].contains(&&*rig.device.info().target));
        let (x, y, axpy) = (rig.upload(&[2]), rig.upload(&[1]), rig.load("double_axpy"));
        rig.launch(&*axpy, &[&x, &y], &[3, 1], line(1));
        assert_eq!(rig.download(&y, 1), [7]);
        return assert_eq!(double::count("function_parameter"), 0);
    }
    for kind in child::BOTH {
        let test = test_name!(old_drivers_work_without_the_newer_symbols);
        let mut command = child::command(test, kind, "HIP_VERSION=50221153 NO_POOLS=1");
        command.env("TASKWEFT_CUDA_LIBRARY", double::old_library());
        child::passes(command.env("TASKWEFT_HIP_LIBRARY", double::old_library()));
    }
}

#[test]
fn real_hip_without_a_gpu_is_missing() {
    if let Some(kind) = child::kind() {
        // The driver must have been asked, and must have named its own error.
        return assert_fault(list(kind), FaultKind::Missing, "gave hipError");
    }
    if Path::new("/dev/kfd").exists() {
        return eprintln!("skipped: this machine has an AMD GPU");
    }
    let variable = "TASKWEFT_ABI_HIP_LIBRARIES";
    let Some(libraries) = or_skip(env::var_os(variable).ok_or(format!("{variable} is not set")))
    else {
        return;
    };
    for library in env::split_paths(&libraries) {
        let mut command =
            child::command(test_name!(real_hip_without_a_gpu_is_missing), Kind::Hip, "");
        child::passes(command.env("TASKWEFT_HIP_LIBRARY", library));
    }
}
