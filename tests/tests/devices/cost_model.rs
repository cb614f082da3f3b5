//! What a context has learnt: reading it, and its file.

use std::fs;
use std::time::Duration;

use taskweft::device::{CostModel, OperationKind};
use taskweft::{Context, ErrorKind, Kernel, Result};
use taskweft_tests::watchdog;

use crate::support::*;

/// Every later release must read this.
const VERSION_1: &str = include_str!("cost-model-v1.json");

fn closed_file() -> tempfile::TempPath {
    tempfile::NamedTempFile::new().unwrap().into_temp_path()
}

#[test]
fn the_sample_of_version_one_is_read_and_written_back_unchanged() -> Result<()> {
    let model = load(VERSION_1)?;
    let times = model.kernel_times().map(|own| {
        let micros = (own.time().as_secs_f64() * 1e6).round();
        (own.place(), own.device(), own.kernel(), own.sizes(), micros)
    });
    assert_eq!(
        Vec::from_iter(times),
        [
            (
                "cuda:0",
                "An Example GPU",
                "gemm",
                1 << 20..=(1 << 21) - 1,
                250.0
            ),
            (
                "cuda:0",
                "An Example GPU",
                "gemm",
                1 << 22..=(1 << 23) - 1,
                2000.0
            ),
            (
                "host",
                "workers (an example)",
                "gemm",
                1 << 20..=(1 << 21) - 1,
                125_000.0
            ),
        ]
    );
    let links = model.bandwidths();
    let links = links.map(|own| {
        (
            own.place(),
            own.kind(),
            (own.bytes_per_second() / 1e8).round(),
        )
    });
    assert_eq!(
        Vec::from_iter(links),
        [
            ("cuda:0", OperationKind::CopyIn, 240.0),
            ("cuda:0", OperationKind::CopyOut, 125.0)
        ]
    );
    let file = closed_file();
    model.save(&file)?;
    assert_eq!(
        fs::read_to_string(&file).unwrap(),
        VERSION_1.replace('\r', "")
    );
    Ok(())
}

#[test]
fn a_file_is_read_as_editors_save_it() -> Result<()> {
    let windows = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"));
    let annotated = VERSION_1.replace("\"name\"", "\"note\": [1], \"name\"");
    for text in [windows, annotated] {
        assert_eq!(load(text)?, load(VERSION_1)?);
    }
    Ok(())
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let with = |old, new| Vec::from(VERSION_1.replacen(old, new, 1));
    let seconds = "places[0].kernels[0].times[0].seconds is not a number above zero";
    for (bytes, cause) in [
        (vec![], "it is not JSON"),
        (vec![b'"', 0xc3, 0x28, b'"'], "it is not JSON"),
        (vec![0xff, 0xfe, b'{', 0, b'}', 0], "it is not JSON"),
        (vec![b'['; 100_000], "nested more than 32 deep"),
        (vec![b' '; (16 << 20) + 1], "larger than 16 MiB"),
        (format!("{VERSION_1}{{}}").into(), "it is not JSON"),
        ("[1]".into(), "its \"format\" is not"),
        (with("\"version\": 1", "\"version\": 2"), "its version is 2"),
        (
            with("\"version\": 1", "\"version\": \"1\""),
            "version is not a whole number",
        ),
        (with("\"version\"", "\"release\""), "version is missing"),
        (
            with("\"device\"", "\"gadget\""),
            "places[0].device is missing",
        ),
        (with("2.5e-4", "-1"), seconds),
        (with("2.5e-4", "1e300"), seconds),
        (with("2.5e-4", "\"NaN\""), seconds),
        (
            with("2.4e10", "0"),
            "places[0].bytes_per_second.copy_in is not",
        ),
        (
            with("4194304", "1048577"),
            "times[1] repeats an earlier entry",
        ),
    ] {
        let error = load(bytes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(cause), "{error}");
    }
    for end in 1..VERSION_1.trim_end().len() {
        let error = load(&VERSION_1[..end]).unwrap_err();
        assert!(error.to_string().contains("it is not JSON"), "{error}");
    }
    let folder = tempfile::tempdir().unwrap();
    let missing = CostModel::load(folder.path().join("costs.json")).unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::Unavailable);
    assert!(missing.to_string().contains("costs.json"), "{missing}");
    assert_eq!(
        CostModel::load(&folder).unwrap_err().kind(),
        ErrorKind::Invalid
    );
}

#[test]
fn whatever_is_saved_loads_again() {
    watchdog(|| {
        let extremes = VERSION_1.replace("2.5e-4", "1e-300");
        let extremes = load(extremes.replace("2.4e10", "1e18"))?;
        let ctx = Context::builder().cost_model(extremes).build()?;
        let place = ctx.place("cpu:0")?;
        let odd = ('\0'..='\u{a0}').chain("\u{2028}\u{feff}\u{ffff}\u{10ffff}".chars());
        for name in ["", "twin", "twin", r"\u0041\", &String::from_iter(odd)] {
            let kernel = Kernel::new(name.to_owned()).rust(|_| Ok(()));
            for (items, hint) in [(1, Duration::ZERO), (usize::MAX, Duration::MAX)] {
                for places in [&[place.clone()][..], &[]] {
                    let task = ctx.task(()).on_any(places).items(items).cost(hint);
                    match places {
                        [] => task.or_host(|()| Ok(())).launch(&kernel).wait()?,
                        _ => task.launch(&kernel).wait()?,
                    }
                }
            }
        }
        let (model, file) = (ctx.cost_model(), closed_file());
        // Those of the sample, and two sizes of four names on the place and on the host.
        assert_eq!(model.kernel_times().count(), 3 + 2 * 4 * 2);
        model.save(&file)?;
        assert_eq!(CostModel::load(&file)?, model);
        Ok(())
    });
}

#[test]
fn a_reader_never_sees_a_part_of_a_save() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, sample) = (folder.path().join("costs.json"), load(VERSION_1)?);
    sample.save(&path)?;
    let opened = fs::File::open(&path).unwrap();
    CostModel::default().save(&path)?;
    assert!(std::io::read_to_string(opened).unwrap().contains("gemm"));
    assert_eq!(CostModel::load(&path)?, CostModel::default());

    for unfit in [folder.path(), &folder.path().join("no/such/folder")] {
        let error = sample.save(unfit).unwrap_err();
        assert!(error.to_string().contains("cannot save"), "{error}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_keeps_a_link_and_the_files_permissions() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    fs::write(&file, "").unwrap();
    fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    load(VERSION_1)?.save(&link)?;
    assert_eq!(CostModel::load(&file)?, load(VERSION_1)?);
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o640
    );
    Ok(())
}

#[test]
fn a_later_run_starts_from_what_was_learnt_and_keeps_what_it_does_not_use() {
    watchdog(|| {
        assert_slow_side_gets(0..=0, |slow| {
            let kernel = || {
                Kernel::new("a \"name\"\\ with\nall sorts: \u{1} é 🦀").rust(move |call| {
                    if call.place() == "cpu:0" {
                        std::thread::sleep(slow);
                    }
                    Ok(())
                })
            };
            let first = Context::builder().cost_model(load(VERSION_1)?).build()?;
            for name in ["cpu:0", "cpu:1"] {
                let (place, kernel) = (first.place(name)?, kernel());
                (0..3).for_each(|_| _ = first.task(()).on(&place).launch(&kernel));
                first.data(vec![0u8; 1 << 20]).prefetch(&place);
            }
            first.close()?;
            let (learnt, file) = (first.cost_model(), closed_file());
            let known = Vec::from_iter(learnt.kernel_times().map(|own| own.place()));
            assert_eq!(known, ["cpu:0", "cpu:1", "cuda:0", "cuda:0", "host"]);
            let linked = Vec::from_iter(learnt.bandwidths().map(|own| own.place()));
            assert_eq!(linked, ["cpu:0", "cpu:1", "cuda:0", "cuda:0"]);
            learnt.save(&file)?;

            let second = Context::builder()
                .cost_model(CostModel::load(&file)?)
                .build()?;
            // In another order, since nothing is kept by a number of one run.
            let (places, kernel) = (
                [traced(&second, "cpu:1")?, traced(&second, "cpu:0")?],
                kernel(),
            );
            assert_eq!(second.cost_model(), learnt);
            for _ in 0..10 {
                second.task(()).on_any(&places).launch(&kernel).wait()?;
            }
            Ok(launches(&places[1]).len())
        })
    });
}

#[test]
fn the_times_of_another_device_with_the_same_name_are_not_used() {
    watchdog(|| {
        let replaced = takes("cpu:0", &[("bump", 1000.0)]).replace("host threads", "an old card");
        let ctx = knowing(&[replaced, takes("cpu:1", &[("bump", 1.0)])])?;
        let places = [traced(&ctx, "cpu:0")?, traced(&ctx, "cpu:1")?];
        ctx.task(()).on_any(&places).launch(&bump()).wait()?;
        assert_eq!(launches(&places[0]), ["bump"]);
        Ok(())
    });
}

#[test]
fn only_so_many_dropped_kernels_are_remembered() {
    watchdog(|| {
        let ctx = Context::new()?;
        let place = ctx.place("cpu:0")?;
        for n in 0..1500 {
            let kernel = Kernel::new(format!("k{n}")).rust(|_| Ok(()));
            ctx.task(()).on(&place).launch(&kernel);
            if n % 20 == 19 {
                ctx.wait_all()?;
            }
        }
        let remembered = ctx.cost_model().kernel_times().count();
        assert!((1024..1100).contains(&remembered), "{remembered}");
        Ok(())
    });
}
