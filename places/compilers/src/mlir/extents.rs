//! Shows IREE that two dynamic extents are the same.
//!
//! Torch and ONNX merge a batch with its heads for a matrix product, and then split them by dividing. IREE
//! takes each quotient for a new size, and lets only temporaries of one size share memory. So each layer
//! of a model would get its own.

use std::collections::{HashMap, HashSet};

use super::ir::Block;

/// Takes `x * n / n` for `x`, where it is an extent of a `tensor.expand_shape`. There it cannot overflow,
/// as the product is an extent too.
pub(super) fn simplify(block: &mut Block<'_>) {
    let expansions = (block.operations.iter()).filter(|own| own.name == "tensor.expand_shape");
    let extents: HashSet<usize> = expansions
        .flat_map(|expansion| expansion.operands.iter().map(|extent| extent.id))
        .collect();
    let mut factors = HashMap::new();
    for operation in &mut block.operations {
        (operation.regions.iter_mut().flatten()).for_each(simplify);
        match (
            operation.name,
            &operation.operands[..],
            &operation.results[..],
        ) {
            ("arith.muli", [a, b], [product]) => {
                factors.insert((product.id, a.id), b.clone());
                factors.insert((product.id, b.id), a.clone());
            }
            ("arith.divsi" | "arith.divui", [product, factor], [quotient])
                if extents.contains(&quotient.id) =>
            {
                if let Some(other) = factors.get(&(product.id, factor.id)) {
                    // IREE folds this, which spares us finding the quotient's uses.
                    operation.name = "arith.maxsi";
                    operation.operands = vec![other.clone(), other.clone()];
                    operation.attributes.clear();
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::ir::Module;
    use super::simplify;

    #[test]
    fn only_an_extent_that_undoes_a_product_is_simplified() {
        let text = r#""builtin.module"() ({
        ^bb0(%x: index, %n: index, %m: index, %t: tensor<?xf32>):
          %0 = "arith.muli"(%x, %n) : (index, index) -> index
          %1 = "arith.divsi"(%0, %n) : (index, index) -> index
          %2 = "arith.divsi"(%0, %m) : (index, index) -> index
          %3 = "arith.divsi"(%0, %n) : (index, index) -> index
          %4 = "tensor.expand_shape"(%t, %1, %2) : (tensor<?xf32>, index, index) -> tensor<?x?xf32>
        }) : () -> ()"#;
        let mut module = Module::parse(text).unwrap();
        let body = &mut module.root.regions[0][0];
        simplify(body);
        let names = [1, 2, 3].map(|at| body.operations[at].name);
        assert_eq!(names, ["arith.maxsi", "arith.divsi", "arith.divsi"]);
        let x = &body.arguments[0];
        assert_eq!(body.operations[1].operands, [x.clone(), x.clone()]);
    }
}
