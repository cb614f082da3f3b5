//! Arrays in, views inside tasks, and arrays out.

use ndarray::{Array, Array2, Axis, s};
use taskweft::{Context, ErrorKind, Result};

fn ramp(rows: usize, cols: usize) -> Array2<usize> {
    Array::from_shape_fn((rows, cols), |(row, col)| row * 100 + col)
}

#[test]
fn a_row_major_array_keeps_its_allocation() -> Result<()> {
    let (ctx, array) = (Context::new()?, ramp(3, 5));
    let address = array.as_ptr();
    let back = ctx.matrix_from_array(array).into_array()?;
    assert_eq!((back.as_ptr(), &back), (address, &ramp(3, 5)));
    Ok(())
}

#[test]
fn every_layout_keeps_its_logical_order() -> Result<()> {
    let ctx = Context::new()?;
    let slices = [
        s![1..3, ..],
        s![.., 1..4],
        s![..;-1, ..;2],
        s![2..2, ..],
        s![3..4, 2..3],
    ];
    let sliced = slices.map(|slice| ramp(4, 5).slice_move(slice));
    for array in sliced
        .into_iter()
        .chain([ramp(4, 5).reversed_axes(), ramp(3, 0)])
    {
        let expected = array.to_owned();
        assert_eq!(
            ctx.data_from_array(array.clone()).into_array()?,
            expected.clone().into_dyn()
        );
        let matrix = ctx.matrix_from_array(array);
        assert_eq!(
            ctx.task(matrix.read())
                .run(|matrix| matrix.view().to_owned())
                .wait()?,
            expected
        );
    }
    Ok(())
}

#[test]
fn a_tile_is_a_view_of_its_own_elements() -> Result<()> {
    let ctx = Context::new()?;
    let matrix = ctx.matrix_from_array(ramp(5, 7));
    let mut expected = ramp(5, 7);
    for (row, band) in matrix.tiles(2, 3)?.iter().enumerate() {
        for (col, tile) in band.iter().enumerate() {
            let (rows, cols) = (2 * row..(2 * row + 2).min(5), 3 * col..(3 * col + 3).min(7));
            let times = move |x: usize| x * (row * 3 + col + 2);
            expected.slice_mut(s![rows, cols]).mapv_inplace(times);
            ctx.task(tile.write())
                .run(move |tile| tile.view_mut().mapv_inplace(times));
        }
    }
    assert_eq!(matrix.into_array()?, expected);
    Ok(())
}

#[test]
fn slices_are_lent_with_their_shapes() -> Result<()> {
    let ctx = Context::new()?;
    let cube = ctx.data_with_shape(&[2, 3, 2], (0..12).collect())?;
    let sums = ctx.data_from_shape::<i32>(&[2, 2])?;
    ctx.task((cube.read().as_array(), sums.overwrite().as_array()))
        .run(|(cube, mut sums)| sums.assign(&cube.sum_axis(Axis(1))));
    assert_eq!(
        sums.freeze()?.view(),
        ndarray::array![[6, 9], [24, 27]].into_dyn()
    );
    Ok(())
}

#[test]
fn a_shape_that_ndarray_cannot_hold_is_an_error() -> Result<()> {
    let ctx = Context::new()?;
    let empty = ctx.matrix::<u8>(usize::MAX, 0, Vec::new())?;
    let viewed = ctx.task(empty.read()).run(|empty| empty.view().len());
    assert!(
        viewed
            .wait()
            .unwrap_err()
            .to_string()
            .contains("isize::MAX")
    );
    assert_eq!(
        empty.clone().into_array().unwrap_err().kind(),
        ErrorKind::Invalid
    );
    assert!(empty.into_vec()?.is_empty());
    Ok(())
}
