//! Every flag and variable that takes a path, in a folder with spaces, other scripts and a backslash.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use taskweft_places::testing::has_c_compiler;
use tempfile::TempDir;

use crate::{report, weft};

struct Odd(TempDir);

impl Odd {
    /// On Windows the backslash makes it two folders.
    fn new() -> Self {
        let odd = Self(TempDir::new().unwrap());
        fs::create_dir_all(odd.path("tmp")).unwrap();
        odd
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(r"my данные, 資料\new").join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// A word that starts with `@` is a path in the folder.
    fn weft(&self, words: &str) -> Command {
        let mut command = weft("");
        command.args(words.split(' ').map(|word| match word.strip_prefix('@') {
            Some(name) => self.path(name),
            None => word.into(),
        }));
        command.envs(["TMPDIR", "TMP"].map(|name| (name, self.path("tmp"))));
        command.env("TASKWEFT_CACHE", self.path("cache"));
        command
    }

    #[track_caller]
    fn assert_wrote(&self, names: &[&str]) {
        for name in names {
            assert!(fs::metadata(self.path(name)).unwrap().len() > 0, "{name}");
        }
        assert_eq!(fs::read_dir(self.path("tmp")).unwrap().count(), 0);
    }

    /// The compile is made, and then found in the cache.
    fn assert_compiles(&self, command: &mut Command) {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(report(command)["cached"], true);
        assert!(self.path("cache/kernels").is_dir());
        self.assert_wrote(&["made"]);
    }

    /// Points the variable at a link to its file's folder.
    #[cfg(unix)]
    fn relocated(&self, variable: &'static str) -> Option<(&'static str, PathBuf)> {
        let named = std::env::var_os(variable).map(PathBuf::from);
        let found = named.filter(|path| path.is_file());
        let found = found.ok_or_else(|| format!("{variable} names no file"));
        let real = taskweft_places::testing::or_skip(found)?;
        std::os::unix::fs::symlink(real.parent()?, self.path(variable)).unwrap();
        Some((variable, self.path(variable).join(real.file_name()?)))
    }
}

#[test]
fn workflows_schedules_and_pictures() {
    let odd = Odd::new();
    let tasks = r#"{"tasks": [{"id": "a", "parents": [], "outputFiles": ["x"]}]}"#;
    let workflow =
        format!(r#"{{"schemaVersion": "1.5", "workflow": {{"specification": {tasks}}}}}"#);
    odd.write("flow.json", &workflow);
    let mut replay = odd.weft("replay @flow.json --schedule @schedule --trace @trace --dot @dot");
    assert_eq!(report(&mut replay)["launches"], 1);
    let variables = ["TASKWEFT_TRACE", "TASKWEFT_DOT"];
    report(
        odd.weft("replay @flow.json")
            .envs(variables.map(|name| (name, odd.path(name)))),
    );
    odd.assert_wrote(&["schedule", "trace", "dot", variables[0], variables[1]]);
}

#[test]
#[cfg(feature = "cholesky")]
fn a_matrix() {
    let odd = Odd::new();
    odd.write(
        "a.mtx",
        "%%MatrixMarket matrix array real symmetric\n2 2\n4\n2\n5\n",
    );
    assert_eq!(report(&mut odd.weft("cholesky @a.mtx"))["n"], 2);
}

#[test]
fn wgsl_with_a_c_compiler() {
    let odd = Odd::new();
    odd.write("k.wgsl", "@compute @workgroup_size(1) fn idle() {}");
    if has_c_compiler() {
        odd.assert_compiles(&mut odd.weft("compile @k.wgsl --output @made"));
    }
}

#[test]
#[cfg(unix)]
fn cuda_and_hip_with_their_libraries_and_includes() {
    for (file, variable) in [
        ("k.cu", "TASKWEFT_NVRTC_LIBRARY"),
        ("k.hip", "TASKWEFT_HIPRTC_LIBRARY"),
    ] {
        let odd = Odd::new();
        let Some(library) = odd.relocated(variable) else {
            continue;
        };
        odd.write("own.h", "#define OWN 1");
        odd.write("headers/far.h", "#define FAR 2");
        let kernel = "extern \"C\" __global__ void k(int* x) { *x = OWN + FAR; }";
        odd.write(
            file,
            &format!("#include \"own.h\"\n#include <far.h>\n{kernel}"),
        );
        let mut compile = odd.weft(&format!(
            "compile @{file} --include @headers --output @made"
        ));
        odd.assert_compiles(compile.envs([library]));
    }
}

#[test]
#[cfg(unix)]
fn mlir_with_its_library_or_program_and_a_tuning_spec() {
    for variable in ["TASKWEFT_IREE_LIBRARY", "TASKWEFT_IREE_COMPILE"] {
        let odd = Odd::new();
        let Some(compiler) = odd.relocated(variable) else {
            continue;
        };
        let twice = "func.func @twice(%x: tensor<4xf32>) -> tensor<4xf32> {
            %y = arith.addf %x, %x : tensor<4xf32>
            return %y : tensor<4xf32>
        }";
        odd.write("k.mlir", twice);
        let spec = r#"module attributes {transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint} {
            transform.named_sequence @never(%op: !transform.any_op {transform.readonly}) -> !transform.any_op {
                transform.match.operation_name %op ["tensor.pad"] : !transform.any_op
                transform.yield %op : !transform.any_op
            }
            transform.named_sequence @leave(%op: !transform.any_op {transform.readonly}) { transform.yield }
            transform.named_sequence @__kernel_config(%op: !transform.any_op {transform.consumed}) -> !transform.any_op
                attributes {iree_codegen.tuning_spec_entrypoint} {
                %same = transform.foreach_match in %op @never -> @leave : (!transform.any_op) -> !transform.any_op
                transform.yield %same : !transform.any_op
            }
        }"#;
        odd.write("spec.mlir", spec);
        let mut compile =
            odd.weft("compile @k.mlir --target gfx942 --tuning-spec @spec.mlir --output @made");
        odd.assert_compiles(compile.env_remove("TASKWEFT_IREE_LIBRARY").envs([compiler]));
    }
}
