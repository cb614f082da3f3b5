use super::parse::DEPTH_LIMIT;
use super::*;

const SAMPLE: &str = r##"#map = affine_map<(d0) -> (d0)>
!row = tensor<?x4xcomplex<f32>, "a, b">
"builtin.module"() ({
  "util.func"() <{function_type = (!row) -> (), sym_name = "a \22}\\\C3\A9"}> ({
  ^bb0(%arg0: !row loc("x (":1:2)):
    "cf.br"()[^bb2] : () -> () loc(#loc1)
  ^bb1:  // pred: ^bb2
    "a.use"(%0#1, %arg0, %0#0) <{operandSegmentSizes = array<i32: 1, 0, 2>}> : (i1, !row, index) -> ()
  ^bb2:
    %0:2 = "a.make"() ({
    }, {
      "a.inner"() : () -> ()
    }) {maps = [#map, #map2], set = affine_set<(d0) : (d0 >= 0)>, unit, to = @a::@"b:c", s = "\"#map"} : () -> (index, i1)
  }) : () -> ()
}) : () -> ()
#loc0 = loc("name"("f":3:4))
#loc1 = loc(callsite(fused<"x">[#loc0, unknown] at "g":1:1))
{-# dialect_resources: { builtin: { blob: "0x0400" } } #-}
"##;

fn check_sample(module: &Module<'_>) {
    let function = module.root.lookup("a \"}\\é").unwrap();
    let [branch, user, maker] = function.children().collect::<Vec<_>>()[..] else {
        panic!("{function}");
    };
    assert_eq!(
        (&branch.successors[..], branch.location),
        (&["bb2"][..], r#""f":3:4"#)
    );
    let [first, [], [row, last]] = user.segments().unwrap() else {
        panic!("{user}");
    };
    assert_eq!([last, &first[0]], [&maker.results[0], &maker.results[1]]);
    assert_eq!(row, &function.body().unwrap().arguments[0]);
    let row = Tensor::parse(&row.ty).unwrap();
    assert_eq!(
        (&row.shape[..], &*row.element),
        (&[None, Some(4)][..], "complex<f32>")
    );
    assert_eq!(
        maker.regions.iter().map(Vec::len).collect::<Vec<_>>(),
        [0, 1]
    );
    let attribute = |name| maker.attribute(name).unwrap();
    let maps = ["affine_map<(d0) -> (d0)>", "#map2"].map(Attribute);
    assert_eq!(attribute("maps").items().unwrap(), maps);
    assert_eq!(attribute("unit").0, "");
    assert_eq!(attribute("to").symbols().unwrap(), ["a", "b:c"]);
    assert_eq!(attribute("s").string().unwrap(), "\"#map");
    assert!(module.resources.contains("0x0400"));
}

#[test]
fn a_module_survives_printing() {
    let module = Module::parse(SAMPLE).unwrap();
    check_sample(&module);
    check_sample(&Module::parse(&module.to_string()).unwrap());
    check_sample(&Module::parse(&SAMPLE.replace('\n', "\r\n")).unwrap());
    let name = "\"\\\n é";
    assert_eq!(Attribute(&quoted(name)).string().unwrap(), name);
}

#[test]
fn broken_text_is_an_error() {
    let whole = SAMPLE.find("}) : () -> ()\n#loc0").unwrap();
    for end in 0..whole {
        assert!(Module::parse(&SAMPLE[..end]).is_err(), "{end}");
    }
    for (from, to, expected) in [
        ("%0#1", "%9", "a definition"),
        ("%0:2", "%arg0:2", "no other value"),
        ("(index, i1)", "index", "a type for each"),
        ("\"cf.br\"", "cf.br", "generic form on line 6"),
    ] {
        let error = Module::parse(&SAMPLE.replace(from, to)).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let nested = |depth| "\"a\"() ({".repeat(depth) + &"}) : () -> () ".repeat(depth);
    assert!(Module::parse(&nested(DEPTH_LIMIT)).is_ok());
    let error = Module::parse(&nested(100_000)).unwrap_err();
    assert!(
        error.contains(&format!("at most {DEPTH_LIMIT} deep")),
        "{error}"
    );
}
