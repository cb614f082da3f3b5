//! Signatures, and calls that give their results as new data.

use taskweft::access::Untyped;
use taskweft::compile::{Compiled, Compiler, Language};
use taskweft::device::OperationKind;
use taskweft::{ErrorKind, Kernel, Source};
use taskweft_tests::{Gate, watchdog};

use crate::{assert_says, iree_compile, uncached};

const FUNCTIONS: &str = r#"
func.func @front(%count: tensor<i64>, %x: tensor<?xf32>) -> tensor<?xf32> {
  %bits = tensor.extract %count[] : tensor<i64>
  %n = arith.index_cast %bits : i64 to index
  %y = tensor.extract_slice %x[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @mixed(%sum: tensor<2xi32> {iree.abi.output = 1 : index}, %n: index, %x: tensor<2xi32>)
    -> (tensor<?x2xi1>, tensor<2xi32>, index, i1) {
  %true = arith.constant true
  %empty = tensor.empty(%n) : tensor<?x2xi1>
  %flags = linalg.fill ins(%true : i1) outs(%empty : tensor<?x2xi1>) -> tensor<?x2xi1>
  %new = arith.addi %sum, %x : tensor<2xi32>
  %zero = arith.constant 0 : index
  %any = arith.cmpi ne, %n, %zero : index
  return %flags, %new, %n, %any : tensor<?x2xi1>, tensor<2xi32>, index, i1
}"#;

fn functions() -> taskweft::Result<Compiled> {
    (Compiler::new().without_cache()).compile(Language::Mlir, &Source::new(FUNCTIONS), "cpu")
}

#[test]
fn a_call_gives_what_its_signature_says() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let compiled = functions()?;
        assert_eq!(compiled.functions(), ["front", "mixed"]);
        assert_says(compiled.signature("absent"), &["absent", "mixed"]);
        let signature = compiled.signature("mixed")?;
        assert_eq!(
            signature.to_string(),
            "mixed(mut sum: i32[2], n: index, x: i32[2]) -> (i1[?, 2], i32[2], i64[], i1[])"
        );
        let replaced: Vec<_> = signature
            .results()
            .iter()
            .map(|own| own.replaces())
            .collect();
        assert_eq!(replaced, [None, Some(0), None, None]);

        let ctx = uncached(Compiler::new())?;
        // A place would prefer the Rust to launch.
        let mixed = Kernel::new("mixed").mlir(compiled).rust(|_| Ok(()));
        let (cpu, sum) = (ctx.place("cpu:0")?, ctx.data(vec![1i32, 2]));
        let x = ctx.data(vec![10u32, 20]).freeze()?;
        let call = |n: i64| {
            let accesses: Vec<Untyped> =
                vec![sum.write().intact_if_skipped().into(), x.read().into()];
            ctx.task(accesses).on(&cpu).arg(n).call(&mixed).submit()
        };
        cpu.start_trace(100);
        for n in [3, 0] {
            let [flags, count, any] = &call(n).wait()?[..] else {
                panic!("the sum is no new data");
            };
            assert_eq!(
                (flags.shape(), count.shape()),
                (&[n as usize, 2][..], &[][..])
            );
            assert_eq!(flags.data::<u8>()?.into_vec()?, vec![1; 2 * n as usize]);
            assert_eq!(count.data::<i64>()?.to_vec()?, [n]);
            assert_eq!(any.data::<u8>()?.to_vec()?, [u8::from(n != 0)]);
            assert_says(count.data::<f64>(), &["i64", "f64"]);
        }
        // A scalar tells the size, so the place is not asked for it.
        let trace = cpu.take_trace();
        let kinds = trace.operations().iter().map(|own| own.kind());
        assert_eq!(kinds.filter(|&own| own == OperationKind::Launch).count(), 2);
        assert!(call(-1).wait().is_err() && call(1 << 50).wait().is_err());
        assert_eq!(sum.to_vec()?, [21, 42]);

        let alone = || ctx.task(x.read()).on(&cpu).arg(1i64);
        assert_says(alone().call(&mixed).submit().wait(), &["2 tensors"]);
        let rust = Kernel::new("rust").rust(|_| Ok(()));
        assert_says(alone().call(&rust).submit().wait(), &["has none"]);
        let with_host = alone().or_host(|_| Ok(())).call(&mixed);
        assert_says(with_host.submit().wait(), &["or_host"]);
        ctx.close()
    });
}

#[test]
fn a_size_that_comes_from_data_is_that_of_the_call_s_turn() {
    let Some(_) = iree_compile() else { return };
    watchdog(|| {
        let ctx = uncached(Compiler::new())?;
        let (cpu, front) = (ctx.place("cpu:0")?, Kernel::new("front").mlir(functions()?));
        let (count, x) = (ctx.value(0i64), ctx.data(vec![1f32, 2.0, 3.0, 4.0]));
        let set = Kernel::new("set").rust(|call| {
            call.write::<i64>(0)?[0] = call.scalar(0)?;
            Ok(())
        });

        // All are submitted before any runs, each between two writers of its count, on the place or the host.
        let (gate, request) = (Gate::new(), ctx.group());
        let latch = gate.latch();
        ctx.task(count.write()).run(move |_| latch.pass());
        let calls = [2i64, 4, 5, 0, 1].map(|n| {
            match n % 4 {
                0 => ctx.task(count.overwrite()).on(&cpu).arg(n).launch(&set),
                _ => ctx.task(count.overwrite()).run(move |count| *count = n),
            };
            let task = ctx.task((count.read(), x.read())).on(&cpu);
            (n as usize, task.call(&front).submit())
        });
        let dropped = request.task((count.read(), x.read())).on(&cpu);
        let dropped = dropped.call(&front).submit();
        request.cancel();
        gate.open();
        for (n, call) in calls {
            match call.wait() {
                Ok(results) => assert_eq!(results[0].data::<f32>()?.to_vec()?, x.to_vec()?[..n]),
                Err(error) => assert_eq!(n, 5, "{error}"),
            }
        }
        assert_eq!(dropped.wait().unwrap_err().kind(), ErrorKind::Cancelled);

        // The count's writer fails on the place, after the call's first step is planned.
        cpu.hold()?;
        let failed = ctx.task(count.write()).on(&cpu).launch(&set);
        let skipped = ctx.task((count.read(), x.read())).on(&cpu).call(&front);
        assert_eq!(
            skipped.submit().wait().unwrap_err().kind(),
            ErrorKind::Skipped
        );
        assert!(failed.wait().is_err());
        ctx.close()
    });
}
