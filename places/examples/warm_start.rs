//! Measures a cold compile of an MLIR file beside a warm start, which takes it from the disk cache.

use std::error::Error;
use std::time::Instant;
use std::{env, fs};

use taskweft_places::compile::{Compiler, Language, Request, Settings};

fn main() -> Result<(), Box<dyn Error>> {
    let name = env::args().nth(1).ok_or("usage: warm_start FILE.mlir")?;
    let cache = tempfile::tempdir()?;
    for target in ["cpu", "sm_80", "gfx942"] {
        let request = Request {
            language: Language::Mlir,
            source: fs::read_to_string(&name)?,
            name: name.clone(),
            target: target.into(),
            options: Vec::new(),
            tuning_spec: None,
        };
        let milliseconds = || -> Result<f64, Box<dyn Error>> {
            let start = Instant::now();
            let settings = Settings {
                cache_folder: Some(cache.path().into()),
                ..Settings::default()
            };
            Compiler::new(settings).compile(&request)?;
            Ok(start.elapsed().as_secs_f64() * 1e3)
        };
        let (cold, warm) = (milliseconds()?, milliseconds()?);
        let ratio = cold / warm;
        println!("{target}: cold {cold:.0} ms, warm {warm:.2} ms, {ratio:.0} times faster");
    }
    Ok(())
}
