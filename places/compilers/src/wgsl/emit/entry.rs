//! The function that a place launches, which has the parameters of W2 and calls the entry point.

use naga::{Binding, BuiltIn, TypeInner};

use super::body::{Callee, Scope};
use super::dialect::Dialect;
use super::types::Value;
use crate::os::C_EXPORT;
use crate::wgsl::refusal::{Result, refuse};
use crate::wgsl::signature::{Buffer, Signature};

const AXES: [&str; 3] = ["x", "y", "z"];

pub(super) struct Entry<'a, 's> {
    pub scope: &'a Scope<'s>,
    pub signature: &'a Signature,
    pub symbol: String,
    pub main: Callee,
    pub run_finder: Option<Callee>,
    /// The C type of the scalars.
    pub uniform: Option<String>,
    /// The initialiser of each private variable.
    pub initial: Vec<String>,
    pub has_workgroup_memory: bool,
}

/// C expressions for an item's position, each on three axes.
struct Ids {
    global: [String; 3],
    local: [String; 3],
    group: [String; 3],
    groups: [String; 3],
}

/// A pattern on each axis, where `@` is the axis's letter, `#` its number and `$` the group's size on it.
fn on_axes(pattern: &str, size: [usize; 3]) -> [String; 3] {
    [0, 1, 2].map(|axis| {
        (pattern
            .replace('@', AXES[axis])
            .replace('#', &axis.to_string()))
        .replace('$', &format!("{}u", size[axis]))
    })
}

impl Entry<'_, '_> {
    pub fn write(&self) -> Result<String> {
        match self.scope.dialect {
            Dialect::Host => self.on_host(),
            _ => self.on_device(),
        }
    }

    fn ids(&self, patterns: [&str; 4]) -> Ids {
        let [global, local, group, groups] = patterns.map(|own| on_axes(own, self.signature.group));
        Ids {
            global,
            local,
            group,
            groups,
        }
    }

    fn items(&self) -> usize {
        self.signature.group.iter().product()
    }

    fn rank(&self, Ids { local, .. }: &Ids) -> String {
        let ([x, y, z], [width, height, _]) = (local, self.signature.group);
        format!("({x} + {width}u * ({y} + {height}u * {z}))")
    }

    fn words(&self) -> usize {
        let uniform = self.signature.uniform();
        self.signature.buffers.len() + uniform.map_or(0, |own| own.size.div_ceil(8))
    }

    fn buffer_parameters(&self, restrict: &str) -> Vec<String> {
        // A device's compiler takes it that no barrier changes what a restricted pointer points to.
        let has_neighbours =
            self.scope.dialect != Dialect::Host && self.scope.shader.has_storage_barrier();
        let parameter = |own: &Buffer| match own.writes && has_neighbours {
            true => format!("GLOBAL char* b{}", own.number),
            false => format!("GLOBAL char* {restrict} b{}", own.number),
        };
        self.signature.buffers.iter().map(parameter).collect()
    }

    /// Declares the lengths and the scalars, from the text of each word.
    fn unpack(&self, word: impl Fn(usize) -> String) -> String {
        let (buffers, mut text) = (&self.signature.buffers, String::new());
        for (at, own) in buffers.iter().enumerate() {
            text += &format!("  u32 n{} = (u32){};\n", own.number, word(at));
        }
        if let Some(name) = &self.uniform {
            let words = Vec::from_iter((buffers.len()..self.words()).map(word));
            let (count, first, words) = (words.len(), &words[0], words.join(", "));
            text += &match self.scope.dialect {
                // GCC does not vectorise a loop that takes a number out of a union.
                Dialect::Host => format!(
                    "  {name} v; __builtin_memcpy(&v, &{first}, sizeof(v));\n  const {name}* scalars = &v;\n"
                ),
                _ => format!(
                    "  union {{ u64 words[{count}]; {name} v; }} packed = {{{{{words}}}}};\n  \
                     const {name}* scalars = &packed.v;\n"
                ),
            };
        }
        text
    }

    /// Declares `initial`, which holds the private variables as an item starts.
    fn initial(&self) -> String {
        let (prefix, values) = (&self.scope.prefix, self.initial.join(", "));
        match self.initial.is_empty() {
            true => String::new(),
            false => format!("  {prefix}Private initial = {{{values}}}, *own = &initial;\n"),
        }
    }

    /// Declares the entry point's arguments, and gives the name and the value of each.
    fn arguments(&self, ids: &Ids) -> Result<(String, Vec<(String, String)>)> {
        let (shader, mut text, mut all) = (self.scope.shader, String::new(), Vec::new());
        for (index, own) in shader.entry().function.arguments.iter().enumerate() {
            let ty = self.scope.types.of(own.ty, shader.span())?;
            let whole = Value::new(format!("a{index}"), &ty);
            text += &format!("  {} a{index};", ty.name);
            let parts = match &shader.module.types[own.ty].inner {
                TypeInner::Struct { members, .. } => (0..)
                    .zip(members)
                    .map(|(at, own)| (whole.part(at), &own.binding))
                    .collect(),
                _ => vec![(whole.clone(), &own.binding)],
            };
            for (part, binding) in parts {
                let lanes = match binding {
                    Some(Binding::BuiltIn(BuiltIn::GlobalInvocationId)) => &ids.global[..],
                    Some(Binding::BuiltIn(BuiltIn::LocalInvocationId)) => &ids.local,
                    Some(Binding::BuiltIn(BuiltIn::WorkGroupId)) => &ids.group,
                    Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)) => &ids.groups,
                    Some(Binding::BuiltIn(BuiltIn::LocalInvocationIndex)) => &[self.rank(ids)],
                    _ => {
                        return refuse(
                            shader.span(),
                            "one of its built-in inputs is not supported",
                        );
                    }
                };
                for (number, lane) in part.numbers().iter().zip(lanes) {
                    text += &format!(" {} = {lane};", number.text);
                }
            }
            text += "\n";
            all.push((whole.text.clone(), whole.text));
        }
        Ok((text, all))
    }

    /// The statements that run one item from its start to its end.
    fn item(&self, ids: &Ids) -> Result<String> {
        self.call(&self.main, ids, "", &[])
    }

    /// The statements that call a function with an item's arguments and then `more`, behind `lead`.
    fn call(&self, callee: &Callee, ids: &Ids, lead: &str, more: &[&str]) -> Result<String> {
        let (declarations, mut arguments) = self.arguments(ids)?;
        arguments.extend(more.iter().map(|&own| (String::new(), own.into())));
        let call = self.scope.call(callee, &arguments);
        Ok(format!("{}{declarations}  {lead}{call};\n", self.initial()))
    }

    fn on_device(&self) -> Result<String> {
        let ([width, height, depth], items) = (self.signature.group, self.items());
        let (head, restrict, shared, barrier, ids) = match self.scope.dialect {
            Dialect::OpenCl => (
                format!(
                    "__kernel __attribute__((reqd_work_group_size({width}, {height}, {depth}))) void"
                ),
                "restrict",
                "__local",
                "barrier(CLK_LOCAL_MEM_FENCE)",
                self.ids([
                    "(u32)get_global_id(#)",
                    "(u32)get_local_id(#)",
                    "(u32)get_group_id(#)",
                    "(u32)get_num_groups(#)",
                ]),
            ),
            _ => (
                format!("extern \"C\" __global__ void __launch_bounds__({items})"),
                "__restrict__",
                "__shared__",
                "__syncthreads()",
                self.ids([
                    "blockIdx.@ * $ + threadIdx.@",
                    "threadIdx.@",
                    "blockIdx.@",
                    "gridDim.@",
                ]),
            ),
        };
        let mut parameters = self.buffer_parameters(restrict);
        parameters.extend((0..self.words()).map(|at| format!("u64 w{at}")));
        let mut text = format!("{head} {}({}) {{\n", self.symbol, parameters.join(", "));
        text += &self.unpack(|at| format!("w{at}"));
        if self.has_workgroup_memory {
            let (prefix, rank) = (&self.scope.prefix, self.rank(&ids));
            text += &format!(
                "  {shared} {prefix}Group memory;\n  \
                 LOCAL {prefix}Group* group = &memory;\n  \
                 for (u32 at = {rank}; at < sizeof(memory.words) / 4; at += {items}u) memory.words[at] = 0;\n  \
                 {barrier};\n"
            );
        }
        text += &match &self.run_finder {
            Some(finder) => self.in_runs(finder, ids)?,
            None => self.item(&ids)?,
        };
        Ok(text + "}\n")
    }

    /// An OpenCL driver for CPUs loops over a group's items, so there a row of a group may be one run.
    /// Otherwise each item is its own.
    fn in_runs(&self, finder: &Callee, mut ids: Ids) -> Result<String> {
        let width = self.signature.group[0];
        let alone = self.call(&self.main, &ids, "", &[&ids.global[0], "0", "0"])?;
        ids.global[0] = "first".into();
        let find = self.call(finder, &ids, "inside = ", &["&run"])?;
        ids.global[0] = format!("first + {}", ids.local[0]);
        let together = self.call(&self.main, &ids, "", &["first", &ids.local[0], "1"])?;
        Ok(format!(
            "#if defined(__x86_64__) || defined(__aarch64__)\n  \
             u32 first = {} * {width}u, run = {width}u;\n  flag inside;\n  {{\n{find}  }}\n  \
             if (inside && run == {width}u) {{\n{together}  }} else\n#endif\n  {{\n{alone}  }}\n",
            ids.group[0]
        ))
    }

    /// The loops are a function of their own, since GCC heeds `restrict` only on parameters.
    fn on_host(&self) -> Result<String> {
        let (prefix, symbol) = (&self.scope.prefix, &self.symbol);
        let mut parameters = self.buffer_parameters("restrict");
        let buffers = String::from_iter((0..parameters.len()).map(|at| format!("buffers[{at}], ")));
        parameters.push("const u64* words, u32 items0, u32 items1, u32 items2".into());
        let (parameters, unpack) = (
            parameters.join(", "),
            self.unpack(|at| format!("words[{at}]")),
        );
        let loops = match self.main.is_resumable || self.has_workgroup_memory {
            true => self.group_by_group()?,
            false => self.row_by_row()?,
        };
        Ok(format!(
            "static __attribute__((noinline)) int {prefix}run({parameters}) {{\n\
             {unpack}{loops}  return 0;\n}}\n\
             {C_EXPORT}int {symbol}(char* const* buffers, const u64* words, const u32* items) {{\n  \
             return {prefix}run({buffers}words, items[0], items[1], items[2]);\n}}\n"
        ))
    }

    /// A loop for each axis, with `x` innermost.
    fn nest(&self, pattern: &str) -> String {
        let [x, y, z] = on_axes(pattern, self.signature.group);
        format!("  {z} {y} {x}")
    }

    fn row_by_row(&self) -> Result<String> {
        let ids = self.ids(["@", "@ % $", "@ / $", "items# / $"]);
        let Some(finder) = &self.run_finder else {
            let loops = self.nest("for (u32 @ = 0; @ < items#; @++)");
            return Ok(format!("{loops} {{\n{}  }}\n", self.item(&ids)?));
        };
        let find = self.call(finder, &ids, "inside = ", &["&run"])?;
        let run = |inside| {
            let item = self.call(&self.main, &ids, "", &["first", "step", inside])?;
            Ok(format!(
                "for (u32 step = 0; step < run; step++) {{\n  u32 x = first + step;\n{item}  }}"
            ))
        };
        let (inside, outside) = (run("1")?, run("0")?);
        Ok(format!(
            "  for (u32 z = 0; z < items2; z++) for (u32 y = 0; y < items1; y++)\n  \
             for (u32 first = 0, run; first < items0; first += run) {{\n  \
             flag inside;\n  run = items0 - first;\n  {{\n  u32 x = first;\n{find}  }}\n  \
             if (inside) {inside} else {outside}\n  }}\n"
        ))
    }

    fn group_by_group(&self) -> Result<String> {
        let (prefix, items) = (&self.scope.prefix, self.items());
        let ids = self.ids(["g@ * $ + @", "@", "g@", "items# / $"]);
        let each_item = self.nest("for (u32 @ = 0; @ < $; @++)");
        let (mut before, mut inside, mut after) = (String::new(), String::new(), "");
        if self.has_workgroup_memory {
            before += &format!("  {prefix}Group memory, *group = &memory;\n");
            inside += "  __builtin_memset(group, 0, sizeof(memory));\n";
        }
        if self.main.is_resumable {
            before += &format!(
                "  {prefix}Item* all = __builtin_malloc({items} * sizeof(*all));\n  if (!all) return 1;\n"
            );
            after = "  __builtin_free(all);\n";
            let (declarations, arguments) = self.arguments(&ids)?;
            let (rank, initial) = (self.rank(&ids), self.initial());
            let (start, call) = (
                self.main.start(&arguments),
                self.scope.call(&self.main, &[]),
            );
            let (keep, own) = match self.initial.is_empty() {
                true => ("", String::new()),
                false => (
                    " it->own = initial;",
                    format!(" {prefix}Private* own = &it->own;"),
                ),
            };
            inside += &format!(
                "{each_item} {{\n  {prefix}Item* it = all + {rank};\n{initial}{declarations}  \
                 {start}{keep} it->is_over = 0;\n  }}\n  \
                 for (u32 left = {items}; left > 0;)\n  \
                 for ({prefix}Item* it = all; it < all + {items}; it++) {{{own}\n  \
                 if (!it->is_over && !{call}) {{ it->is_over = 1; left--; }}\n  }}\n"
            );
        } else {
            inside += &format!("{each_item} {{\n{}  }}\n", self.item(&ids)?);
        }
        let each_group = self.nest("for (u32 g@ = 0; g@ < items# / $; g@++)");
        Ok(format!("{before}{each_group} {{\n{inside}  }}\n{after}"))
    }
}
