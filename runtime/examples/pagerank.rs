//! PageRank as parallel loops over frozen links: `cargo run --example pagerank`.

use taskweft::{Context, Reduction, Result};

const PAGES: usize = 5_000;
const DAMPING: f64 = 0.85;

/// A made-up web, in which early pages get the most links.
fn links_from(page: usize) -> [usize; 3] {
    [page / 2, page.isqrt(), (page * 31 + 7) % PAGES]
}

fn main() -> Result<()> {
    let mut incoming = vec![Vec::new(); PAGES];
    for page in 0..PAGES {
        for target in links_from(page) {
            incoming[target].push(page);
        }
    }

    let ctx = Context::new()?;
    let incoming = ctx.data(incoming).freeze()?;
    let [mut ranks, mut next] = [(); 2].map(|()| ctx.data(vec![1.0 / PAGES as f64; PAGES]));
    let base = (1.0 - DAMPING) / PAGES as f64;
    for _ in 0..200 {
        let change = ctx.value(0.0f64);
        let outputs = (next.overwrite(), change.reduce(&Reduction::sum()));
        ctx.task((incoming.read(), ranks.read(), outputs))
            .parallel_for(0..PAGES, move |page, (incoming, ranks, (rank, change))| {
                let votes: f64 = incoming[page].iter().map(|&voter| ranks[voter] / 3.0).sum();
                *rank = base + DAMPING * votes;
                *change += (*rank - ranks[page]).abs();
            });
        std::mem::swap(&mut ranks, &mut next);
        if change.get()? < 1e-12 {
            break;
        }
    }
    let ranks = ranks.into_vec()?;

    // One more step, along the links this time, must change nothing.
    let mut again = vec![base; PAGES];
    for (page, rank) in ranks.iter().enumerate() {
        for target in links_from(page) {
            again[target] += DAMPING * rank / 3.0;
        }
    }
    assert!(again.iter().zip(&ranks).all(|(a, b)| (a - b).abs() < 1e-11));
    println!("the first pages' ranks are {:.4?}", &ranks[..4]);
    ctx.close()
}
