use std::sync::Arc;

use taskweft::{Context, Place};

use super::command::factor;
use super::flags::check_fits;
use super::{Input, Tiles, Tiling};
use crate::common::Output;
use crate::matrix_market::SymmetricMatrix;
use crate::text_input::testing::assert_refused;

fn matrix(order: usize, at: impl Fn(usize, usize) -> f64) -> Input {
    let mut text = format!("%%MatrixMarket matrix array real general\n{order} {order}\n");
    for index in 0..order * order {
        text += &format!("{:e}\n", at(index % order, index / order));
    }
    Input::Read(Arc::new(
        SymmetricMatrix::read(text.as_bytes(), usize::MAX).unwrap(),
    ))
}

/// `scale * min(i, j)`, counting from 1, is dense and has the determinant `scaleⁿ`.
fn minima(order: usize, scale: f64) -> Input {
    matrix(order, |row, column| scale * (row.min(column) + 1) as f64)
}

fn factors_correctly(context: &Context, place: Option<&Place>) {
    let run = |input: &Input, tile: usize| {
        let tiling = Tiling::new(input.order(), tile);
        factor(context, place, input, tiling, Output::new(true))
    };
    for (order, tile, scale) in [(1, 8, 4.0), (5, 1, 1e300), (23, 7, 1e-300), (150, 70, 3.0)] {
        let figures = run(&minima(order, scale), tile).unwrap();
        let expected = order as f64 * scale.ln();
        assert!(figures.residual < 1e-14, "{order}: {figures:?}");
        assert!(
            (figures.log_det / expected - 1.0).abs() < 1e-11,
            "{order}: {figures:?}"
        );
    }
    let generated = [45, 140].map(|tile| run(&Input::Generated { order: 140 }, tile).unwrap());
    assert!(
        generated.iter().all(|figures| figures.residual < 1e-14),
        "{generated:?}"
    );
    assert!((generated[0].log_det - generated[1].log_det).abs() < 1e-10);

    // Every pivot of these minima is 1, so these changes make one zero or negative.
    for (bad, change) in [(13, 1.0), (97, 2.0), (99, 2.0), (0, 1.0)] {
        let lowered = |row: usize, column: usize| {
            (row.min(column) + 1) as f64
                - if (row, column) == (bad, bad) {
                    change
                } else {
                    0.0
                }
        };
        let row = format!("row {} ", bad + 1);
        assert_refused(
            run(&matrix(100, lowered), 50),
            &["not positive definite", &row],
        );
    }
}

#[test]
fn host_tasks_factor_correctly() {
    factors_correctly(&Context::new().unwrap(), None);
}

#[test]
fn a_cpu_place_factors_correctly() {
    let context = Context::new().unwrap();
    factors_correctly(&context, Some(&context.place("cpu:0").unwrap()));
}

#[test]
fn opencl_factors_correctly() {
    let context = Context::new().unwrap();
    if let Some(place) = taskweft_places::testing::or_skip(context.place("opencl:0")) {
        factors_correctly(&context, Some(&place));
    }
}

#[test]
fn the_residual_measures_the_distance_to_another_matrix() {
    let (context, tiling) = (Context::new().unwrap(), Tiling::new(10, 4));
    let tiles = Tiles::new(&context, tiling, &minima(10, 3.0)).unwrap();
    tiles.factor(None).unwrap();
    let other = matrix(10, |row, column| f64::from(row == column));
    let squares =
        (0..100).map(|i| (minima(10, 3.0).at(i / 10, i % 10) - other.at(i / 10, i % 10)).powi(2));
    let expected = (squares.sum::<f64>() / 10.0).sqrt();
    assert!((tiles.residual(&other, 1.0).unwrap() - expected).abs() < 1e-12);
}

#[test]
fn what_memory_cannot_hold_is_refused() {
    let fits = |order: usize, tile: usize| {
        check_fits(
            &Input::Generated { order },
            Tiling::new(order, tile),
            None,
            1 << 30,
        )
    };
    assert!(fits(15_000, 256).is_ok());
    for (order, tile) in [
        (17_000, 256),
        (2_000, 1),
        (usize::MAX, 256),
        (usize::MAX, usize::MAX),
    ] {
        assert_refused(fits(order, tile), &["too large for memory"]);
    }
}
