//! OpenCL sources: their includes, and how often they are compiled.

use std::path::Path;
use std::sync::Barrier;
use std::{fs, thread};

use taskweft::compile::Compiler;
use taskweft::{Context, ErrorKind, Kernel, Place, Result, Source};
use taskweft_compilers::compile::{Key, entry};
use taskweft_places::testing::or_skip;
use taskweft_tests::watchdog;

const SOURCE: &str = "kernel void set(global uint* x, uint n) { *x = n; }
                      kernel void add(global uint* x, uint n) { *x += n; }";

fn open(compiler: Compiler) -> Result<Option<(Context, Place)>> {
    let ctx = Context::builder().compiler(compiler).build()?;
    Ok(or_skip(ctx.place("opencl:0")).map(|place| (ctx, place)))
}

fn cached_in(folder: &Path) -> Compiler {
    Compiler::new().cache_folder(folder)
}

/// What a new kernel makes of a 1, with 5 as its argument.
fn run(
    ctx: &Context,
    place: &Place,
    entry: &'static str,
    source: impl Into<Source>,
) -> Result<u32> {
    let (x, kernel) = (ctx.value(1u32), Kernel::new(entry).opencl(source));
    let task = ctx.task(x.write()).on(place).arg(5u32);
    // SAFETY: each kernel here takes one element and one `uint`.
    unsafe { task.launch_unchecked(&kernel) }.wait()?;
    x.get()
}

fn counts(ctx: &Context) -> (u64, u64) {
    (ctx.counters().compiles(), ctx.counters().cache_hits())
}

#[test]
fn equal_sources_compile_once_for_all_threads_places_and_entries() {
    watchdog(|| {
        let cache = tempfile::tempdir().unwrap();
        for compiler in [cached_in(cache.path()), Compiler::new().without_cache()] {
            let Some((ctx, first)) = open(compiler)? else {
                return Ok(());
            };
            let second = ctx.place("opencl:1").ok();
            let twin = second.filter(|own| own.info().description() == first.info().description());
            let (places, start) = (
                [twin.unwrap_or_else(|| first.clone()), first],
                Barrier::new(4),
            );
            thread::scope(|scope| {
                for place in places.iter().cycle().take(4) {
                    scope.spawn(|| {
                        start.wait();
                        assert_eq!(run(&ctx, place, "set", SOURCE).unwrap(), 5);
                        assert_eq!(run(&ctx, place, "add", SOURCE).unwrap(), 6);
                    });
                }
            });
            assert_eq!(ctx.counters().compiles(), 1);
        }
        Ok(())
    });
}

#[test]
fn a_cached_kernel_is_still_checked_and_a_bad_entry_is_rebuilt() {
    watchdog(|| {
        let cache = tempfile::tempdir().unwrap();
        let Some((ctx, place)) = open(cached_in(cache.path()))? else {
            return Ok(());
        };
        assert_eq!(run(&ctx, &place, "add", SOURCE)?, 6);
        let start_anew = || {
            let (ctx, place) = open(cached_in(cache.path()))?.unwrap();
            assert_eq!(run(&ctx, &place, "add", SOURCE)?, 6);
            let counted = counts(&ctx);
            let (x, y) = (ctx.value(0u32), ctx.value(0u32));
            let kernel = Kernel::new("add").opencl(SOURCE);
            // SAFETY: the launch is refused.
            let task = unsafe {
                ctx.task((x.write(), y.write()))
                    .on(&place)
                    .launch_unchecked(&kernel)
            };
            let error = task.wait().unwrap_err().to_string();
            assert!(error.contains("parameter 1 is a scalar"), "{error}");
            Result::Ok(counted)
        };
        assert_eq!(start_anew()?, (0, 1));

        let mut entries = fs::read_dir(cache.path().join("kernels")).unwrap();
        let path = entries.next().unwrap().unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        let key: Key =
            std::array::from_fn(|at| u8::from_str_radix(&name[2 * at..][..2], 16).unwrap());
        let mut foreign = entry::decode(&key, &fs::read(&path).unwrap().into()).unwrap();
        foreign.bytes = [&b"\0\0\0"[..], &[b'?'; 256]].concat().into();
        for damaged in [b"cut".to_vec(), entry::encode(&key, &foreign)] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(start_anew()?.0, 1);
            assert_eq!(start_anew()?, (0, 1));
        }
        Ok(())
    });
}

#[test]
fn a_file_finds_its_headers_and_sees_their_edits() {
    watchdog(|| {
        let root = tempfile::tempdir().unwrap();
        let Some((ctx, place)) = open(cached_in(root.path()))? else {
            return Ok(());
        };
        let [own, shared] = ["my kernels", "it's shared"].map(|name| root.path().join(name));
        fs::create_dir(&own).and(fs::create_dir(&shared)).unwrap();
        let text = b"\xef\xbb\xbf// Ma\xdfstab\r\n#include \"factor.h\"\r\n\
                     kernel void scale(global uint* x, uint n) { *x = n * FACTOR; }";
        fs::write(own.join("scale.cl"), text).unwrap();
        let scale = || {
            let source = Source::from_file(own.join("scale.cl"))?.include_folder(&shared);
            run(&ctx, &place, "scale", source)
        };
        for (compiles, folder, factor) in [(1, &shared, 2), (2, &shared, 3), (3, &own, 4)] {
            fs::write(folder.join("factor.h"), format!("#define FACTOR {factor}")).unwrap();
            assert_eq!([scale()?, scale()?], [5 * factor; 2]);
            assert_eq!(counts(&ctx), (compiles, compiles));
        }
        fs::write(own.join("factor.h"), "#error broken").unwrap();
        let error = scale().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Compile);
        assert!(error.to_string().contains("my kernels/factor.h"), "{error}");
        Ok(())
    });
}
