//! Kernels whose code is in the test, which `taskweft_tests::double::callback` makes.

use crate::host_kernel::{Call, Parameter};

type Function = extern "C" fn(context: usize, words: *const u64);

pub struct Kernel {
    pub name: String,
    pub parameters: Vec<Parameter>,
    function: Function,
    context: usize,
}

impl Kernel {
    /// From an entry named `double_callback_POINTERS_VALUES_FUNCTION_CONTEXT`. Each value has 64 bits.
    pub fn parse(name: &str) -> Option<Self> {
        let fields = name.strip_prefix("double_callback_")?.split('_');
        let fields: Vec<usize> = fields.map(str::parse).collect::<Result<_, _>>().ok()?;
        let [pointers, values, function, context] = fields.try_into().ok()?;
        Some(Self {
            name: name.into(),
            parameters: [
                vec![Parameter::Pointer; pointers],
                vec![Parameter::Value(8); values],
            ]
            .concat(),
            // SAFETY: only that function of the tests makes such a name, from a `Function`.
            function: unsafe { std::mem::transmute::<usize, Function>(function) },
            context,
        })
    }

    pub fn run(&self, call: &Call) {
        let words = Vec::from_iter((0..self.parameters.len()).map(|at| call.value::<u64>(at)));
        (self.function)(self.context, words.as_ptr());
    }
}
