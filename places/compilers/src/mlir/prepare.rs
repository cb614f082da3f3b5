//! Makes a module that IREE has lowered to `linalg` ready to compile: guarded, and with entry points.

use super::entry_point::{self, updates_in_place};
use super::ir::{Module, Operation};
use super::signature::{self, Signature};
use super::source::{Declaration, Source};
use super::{extents, guard, weights};

/// The release whose lowerings and output the guards and the plans were written for.
const TESTED_VERSION: &str = "3.14";

/// What to say of any other version of IREE.
pub(crate) fn untested_version(version: &str) -> Option<String> {
    let rest = version.strip_prefix(TESTED_VERSION);
    (!rest.is_some_and(|rest| rest.starts_with('.'))).then(|| {
        format!(
            "IREE {version} is untested: the guards are known to hold only with {TESTED_VERSION}"
        )
    })
}

/// What an artifact keeps of this step.
pub(crate) struct Prepared {
    /// For `part::SIGNATURES`.
    pub signatures: String,
    /// For `part::PARAMETERS`.
    pub parameters: String,
    /// One line for each operation that is not fully guarded.
    pub unguarded: Vec<String>,
    /// The functions that it declares, and that no module of a `cpu` place defines.
    pub imports: Vec<String>,
}

/// Takes a module after IREE's `input` phase.
pub(crate) fn prepare(module: &mut Module<'_>, source: &Source) -> Result<Prepared, String> {
    weights::check_resources(module)?;
    let Some(body) = module.root.regions.iter_mut().flatten().next() else {
        return Err("the module has no body".into());
    };
    let mut headers = Vec::new();
    for function in body.operations.iter().filter(|o| o.name == "util.func") {
        let (Some(name), Some(lowered)) = (function.public_symbol(), Declaration::of(function))
        else {
            continue;
        };
        // A lowering may spread a tuple over several arguments or results.
        let counts = |of: &Declaration| (of.arguments.len(), of.results.len());
        let written = (source.functions.get(&*name)).filter(|own| counts(own) == counts(&lowered));
        headers.extend(signature::header(function, written.unwrap_or(&lowered)));
    }

    let is_declaration = |own: &&Operation<'_>| own.name == "util.func" && own.body().is_none();
    let declared = body.operations.iter().filter(is_declaration);
    let imports = (declared.filter_map(|own| own.symbol().map(String::from)))
        .filter(|name| !name.starts_with("hal.") && !name.starts_with("io_parameters."))
        .collect();

    extents::simplify(body);
    let guards = guard::add(body, &mut module.values, &source.origins);
    let carriers = &guards.carriers;
    let mut states = Vec::new();
    for header in &mut headers {
        let is_carrier = header
            .symbol()
            .is_some_and(|name| carriers.functions.contains(&*name));
        if is_carrier || !carriers.globals.is_empty() {
            header.set(signature::HAS_STATUS, "");
        }
        let state = header.symbol().map(|name| entry_point::state(body, &name));
        let state = state.unwrap_or_default();
        if !state.is_empty() {
            header.set(signature::HAS_STATE, "");
        }
        states.push(state);
    }
    let signatures = signature::store(headers, &guards.failures);

    for ((name, signature), state) in Signature::parse_all(&signatures)?.into_iter().zip(states) {
        let is_named = |own: Option<_>| own.is_some_and(|own| own == name);
        // A function that cannot be called is still compiled, and `load` gives the reason.
        if let Ok(signature) = signature
            && let Some(function) = body
                .operations
                .iter_mut()
                .find(|f| is_named(f.symbol().map(String::from)))
        {
            function.set("sym_visibility", "\"private\"");
            let in_place = updates_in_place(&signature, function);
            module.appended += &entry_point::write(&signature, carriers, &state, in_place);
        }
    }
    Ok(Prepared {
        signatures,
        parameters: weights::declared(&module.root),
        unguarded: [source.unguarded.clone(), guards.unguarded].concat(),
        imports,
    })
}
