//! Tasks that borrow a text and share a reduction: `cargo run --example word_count -- [FILE]`.

use std::collections::HashMap;

use taskweft::{BoxError, Context, Reduction};

type Counts = HashMap<String, usize>;

fn count(lines: &[&str], counts: &mut Counts) {
    let words = lines
        .iter()
        .flat_map(|line| line.split(|c: char| !c.is_alphabetic()));
    for word in words.filter(|word| !word.is_empty()) {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
}

fn main() -> Result<(), BoxError> {
    let text = match std::env::args().nth(1) {
        Some(file) => std::fs::read_to_string(&file).map_err(|error| format!("{file}: {error}"))?,
        None => include_str!("word_count.rs").repeat(100),
    };
    let lines: Vec<&str> = text.lines().collect();

    let ctx = Context::new()?;
    let counts = ctx.value(Counts::new());
    let merge = Reduction::new(Counts::new, |total, part| {
        for (word, count) in part {
            *total.entry(word).or_default() += count;
        }
    });
    ctx.scope(|scope| {
        for lines in lines.chunks(256) {
            scope
                .task(counts.reduce(&merge))
                .run(|counts| count(lines, counts));
        }
    })?;
    let counts = counts.into_inner()?;

    let mut expected = Counts::new();
    count(&lines, &mut expected);
    assert_eq!(counts, expected);

    let mut ranking: Vec<(String, usize)> = counts.into_iter().collect();
    ranking.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
    for (word, count) in ranking.iter().take(5) {
        println!("{count:8} {word}");
    }
    Ok(ctx.close()?)
}
