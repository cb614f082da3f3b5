//! One kernel made of many expressions, each of which every item evaluates on inputs of its own.

use taskweft::device::Driver;
use taskweft::{Context, Kernel, Place, Result, Source};

use crate::{numbers, random};

/// One group, with an item for each pair of eight inputs.
pub const ITEMS: usize = 64;

/// Where a driver behind wgpu takes more of the room that WGSL gives it: `asin` and `acos` are as good as
/// 4,096 steps of an `f32`, and a subnormal `f16` may become zero. On some processors lavapipe rounds a
/// tie of `f64`, which is no part of WGSL, towards zero.
const LATITUDE: [(&str, f64); 3] = [
    ("asin(", 2e-3),
    ("quantizeToF16(", 1.0 / 16384.0),
    ("round(f64(x))", 0.5),
];

#[derive(Debug)]
enum Expected {
    Exactly(u64),
    /// With the error that it may have, relative to its size or to one. A NaN stands for any value.
    Near(f64, f64),
}

/// A name, the expression that converts the word `$`, and each item's word.
type Input<'a> = (&'a str, &'a str, &'a dyn Fn(usize) -> u64);

#[derive(Default)]
pub struct Table {
    pub functions: String,
    body: String,
    /// Rows of one word for each item.
    inputs: Vec<u64>,
    rows: Vec<(String, Vec<Expected>)>,
}

impl Table {
    /// Starts a block that has these inputs.
    pub fn inputs(&mut self, all: &[Input<'_>]) {
        self.body += "}\n{\n";
        for (name, conversion, word) in all {
            let read = format!("inputs[{} + i]", self.inputs.len());
            self.body += &format!("let {name} = {};\n", conversion.replace('$', &read));
            self.inputs.extend((0..ITEMS).map(word));
        }
    }

    pub fn statement(&mut self, text: &str) {
        self.body += text;
        self.body += "\n";
    }

    fn row(&mut self, word: String, expected: impl Fn(usize) -> Expected) {
        self.body += &format!("outputs[{} + i] = {word};\n", self.rows.len() * ITEMS);
        self.rows.push((word, (0..ITEMS).map(expected).collect()));
    }

    pub fn integer(&mut self, expression: &str, expected: impl Fn(usize) -> i128) {
        let word = format!("u64({expression})");
        self.row(word, |item| Expected::Exactly(expected(item) as u64));
    }

    pub fn float(&mut self, expression: &str, error: f64, expected: impl Fn(usize) -> f64) {
        let word = format!("bitcast<u64>(f64({expression}))");
        self.row(word, |item| Expected::Near(expected(item), error));
    }
}

pub fn check(ctx: &Context, place: &Place) -> Result<()> {
    let mut table = Table::default();
    numbers::add_all(&mut table);
    random::add_all(&mut table);
    let text = format!(
        "enable f16;
         enable wgpu_f64;
         @group(0) @binding(0) var<storage> inputs: array<u64>;
         @group(0) @binding(1) var<storage, read_write> outputs: array<u64>;
         {}
         @compute @workgroup_size({ITEMS})
         fn table(@builtin(local_invocation_index) i: u32) {{ {{ {} }} }}",
        table.functions, table.body
    );
    let kernel = Kernel::new("table").wgsl(Source::new(text));
    let inputs = ctx.data(table.inputs);
    let outputs = ctx.data(vec![u64::MAX; table.rows.len() * ITEMS]);
    let task = ctx.task((inputs.read(), outputs.write())).on(place);
    task.items(ITEMS).launch(&kernel).wait()?;

    let mut wrong = Vec::new();
    for ((word, expected), found) in table.rows.iter().zip(outputs.to_vec()?.chunks(ITEMS)) {
        let is_wgpu = place.info().driver() == Driver::Wgpu;
        let latitude = LATITUDE.iter().find(|own| is_wgpu && word.contains(own.0));
        let is_right = |item: usize| match (&expected[item], f64::from_bits(found[item])) {
            (Expected::Exactly(bits), _) => *bits == found[item],
            (Expected::Near(own, error), found) => {
                let error = latitude.map_or(*error, |own| own.1);
                own.is_nan() || *own == found || (own - found).abs() <= error * own.abs().max(1.0)
            }
        };
        wrong.extend((0..ITEMS).find(|&item| !is_right(item)).map(|item| {
            let (expected, bits, float) =
                (&expected[item], found[item], f64::from_bits(found[item]));
            format!("{word}, item {item}: {bits} or {float:e} is not {expected:?}")
        }));
    }
    assert!(wrong.is_empty(), "on {place}:\n{}", wrong.join("\n"));
    Ok(())
}
