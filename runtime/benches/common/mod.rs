//! Times contenders beside each other.

use std::time::Instant;

const ROUNDS: usize = 21;

/// A name, and one run of the work.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut());

/// Runs the contenders in turn, round after round, so that noise falls on all alike, and prints the
/// time of each for one of the run's `units`. The first is the baseline of the ratios.
pub fn compare(title: &str, units: usize, unit: &str, contenders: &mut [Contender<'_>]) {
    let mut samples = vec![Vec::new(); contenders.len()];
    contenders.iter_mut().for_each(|(_, warm_up)| warm_up());
    for _ in 0..ROUNDS {
        for ((_, run), samples) in contenders.iter_mut().zip(&mut samples) {
            let start = Instant::now();
            run();
            samples.push(start.elapsed().as_secs_f64() * 1e9 / units as f64);
        }
    }
    for samples in &mut samples {
        samples.sort_by(f64::total_cmp);
    }
    println!("{title}: ns per {unit} over {ROUNDS} runs");
    let baseline = &samples[0];
    for ((name, _), samples) in contenders.iter().zip(&samples) {
        let (median, least) = (samples[ROUNDS / 2], samples[0]);
        println!(
            "  {name:<12} median {median:>10.3} ({:.2}x)   least {least:>10.3} ({:.2}x)",
            median / baseline[ROUNDS / 2],
            least / baseline[0],
        );
    }
}

/// A step of work that the compiler cannot shorten.
pub fn mix(x: u64) -> u64 {
    (x ^ (x >> 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}
