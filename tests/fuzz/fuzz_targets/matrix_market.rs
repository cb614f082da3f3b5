//! Any bytes give an error, or a finite symmetric matrix within the memory limit.

#![no_main]

use taskweft_fuzz::matrix_market::SymmetricMatrix;

const MEMORY_LIMIT: usize = 1 << 16;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(matrix) = SymmetricMatrix::read(bytes, MEMORY_LIMIT) else {
        return;
    };
    let (order, values) = (matrix.order(), matrix.values());
    assert!(order > 0 && values.len() == order * order);
    assert!(size_of_val(values) <= MEMORY_LIMIT);
    for (index, value) in values.iter().enumerate() {
        assert!(value.is_finite());
        assert_eq!(*value, values[index % order * order + index / order]);
    }
});
