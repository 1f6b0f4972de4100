"""The forms that MLIR text comes in, the choice of a function, and the errors."""

import random as stdlib_random
import re
import sys

import flatlite
import numpy as np
import pytest
from flatlite.converter.frontends import open_source
from flatlite.converter.options import Options
from flatlite.schema.reader import read_model
from mlir_texts import function
from support import assert_close, convert, random, run

X = random(2, 3)
T = "tensor<2x3xf32>"
NEGATE = function([T], T, f"%r = stablehlo.negate %x : {T}")
ABSOLUTE = function([T], T, f"%r = stablehlo.abs %x : {T}")
BROKEN = function([T], T, "%r = stablehlo.abs %x :", "broken")


def names(model):
    (signature,) = (
        flatlite.Interpreter(model_content=model.to_bytes()).get_signature_list().values()
    )
    return sorted(signature["inputs"]), sorted(signature["outputs"])


FORMS = {  # each negates its input
    "pretty": NEGATE,
    "generic": f"""
      "builtin.module"() <{{sym_name = "m"}}> ({{
        "func.func"() <{{function_type = ({T}) -> {T}, sym_name = "main"}}> ({{
        ^bb0(%arg0: {T}):
          %0 = "mhlo.negate"(%arg0) : ({T}) -> {T}
          "func.return"(%0) : ({T}) -> ()
        }}) : () -> ()
      }}) {{mhlo.num_replicas = 1 : i32}} : () -> ()""",
    "old": """
      func @f(tensor<2 x 3 x f32>) -> tensor<? x 3 x f32> {
      ^bb0(%arg0: tensor<2 x 3 x f32>):
        %cst = constant dense<-1.> : tensor<f32>
        %0 = tfl.mul(%arg0, %cst) {fused_activation_function = "NONE"}
            : (tensor<2x3xf32>, tensor<f32>) -> tensor<2x3xf32>
        return %0#0 : tensor<? x 3 x f32>
      }""",
    "aliases_and_locations": f"""
      !rows = {T}
      #axes = array<i64: 0, 1>
      #map = affine_map<(d0) -> (d0 floordiv 2)>
      #loc1 = loc("a {{ file.py":3:4 to :9)
      module @m attributes {{a.flag, a.text = "\\"// }}\\0A", a.other = #a.b<c -> [1, 2]>}} {{
        func.func private @declared({T})
        func.func public @main(%x: !rows {{a.b = #map}} loc("x")) -> (!rows {{a.c}}) {{
          // a comment with "quotes {{ and é
          %0 = stablehlo.transpose %x, dims = #axes : (!rows) -> !rows loc(#loc2)
          %1 = func.call @"two words"(%0) : (!rows) -> !rows loc(callsite(#loc1 at "b"("c":1:2)))
          return %1 : !rows loc(fused<"why">["a", unknown])
        }} loc(unknown)
        func.func private @"two words"(%x: !rows) -> !rows {{
          %0 = arith.negf %x fastmath<fast> : !rows
          return %0 : !rows
        }}
      }}
      #loc2 = loc("name"(#loc1))""",
    "executor": f"""
      func.func @main(%x: {T}) -> {T} {{
        %0 = tf_executor.graph {{
          %done = tf_executor.island wraps "tf.NoOp"() : () -> ()
          %0:2 = tf_executor.island(%done) wraps "tf.Identity"(%x) : ({T}) -> {T}
          %out, %control = tf_executor.island(%0#1) {{
            %1 = "tf.Neg"(%0) {{_output_shapes = [#tf_type.shape<2x?>]}} : ({T}) -> {T}
            tf_executor.yield %1 : {T}
          }}
          tf_executor.fetch %out, %control : {T}, !tf_executor.control
        }}
        return %0 : {T}
      }}""",
    "tuples": f"""
      func.func @main(%x: {T}) -> tuple<{T}> {{
        %0 = mhlo.negate %x : {T}
        %1 = mhlo.tuple %x, %0 : tuple<{T}, {T}>
        %2 = mhlo.get_tuple_element %1[1] : (tuple<{T}, {T}>) -> {T}
        %3 = "mhlo.tuple"(%2) : ({T}) -> tuple<{T}>
        return %3 : tuple<{T}>
      }}""",
    "beside_a_function_in_another_dialect": NEGATE
    + f"func.func @other(%x: {T}) {{ scf.for %i = %x to %x {{ }} return }}",
    "windows_file": "\ufeff" + NEGATE.replace("\n", " // note\r\n"),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=list(FORMS))
def test_form(text, tmp_path):
    (path := tmp_path / "model.mlir").write_bytes(text.encode())
    assert_close(run(convert(path), X), [-X])


BLOB = '{-# dialect_resources: {builtin: {w: "0x040000000000803F00000040"}} #-}'
CONSTANTS = {
    "decimal": ("dense<[[1.5, -2e-1], [3., 4]]>", "2x2xf32", np.float32([[1.5, -0.2], [3, 4]])),
    "bit_patterns": ("dense<[0xFF800000, 0.5]>", "2xf32", np.float32([-np.inf, 0.5])),
    "comments": ("dense<[1, // one > none\n 2]>", "2xi32", np.int32([1, 2])),
    "splat": ("dense<7>", "2x3xi64", np.full((2, 3), 7)),
    "large_splat": ("dense<1.0>", "3000x2000xf32", np.ones((3000, 2000), "f")),
    "hexadecimal": ('dense<"0x0100FEFF">', "2xi16", np.int16([1, -2])),
    "hexadecimal_splat": ('dense<"0x0000C03F">', "3xf32", np.float32([1.5] * 3)),
    "signless": ("dense<[255, -128, 0x7F]>", "3xi8", np.int8([-1, -128, 127])),
    "bools": ("dense<[true, false]>", "2xi1", np.array([True, False])),
    "packed_bools": ('dense<"0x0501">', "9xi1", np.bool_([1, 0, 1, 0, 0, 0, 0, 0, 1])),
    "float16": ("dense<[0x3C00, 0.25]>", "2xf16", np.float16([1, 0.25])),
    "bfloat16": ('dense<"0x803F20C0">', "2xbf16", np.float32([1, -2.5])),
    "resource": ("dense_resource<w>", "2xf32", np.float32([1, 2])),
}


def constant(literal, type_):
    type_ = f"tensor<{type_}>"
    return function([T], type_, f"%r = arith.constant {literal} : {type_}") + BLOB


@pytest.mark.parametrize("literal, type_, expected", CONSTANTS.values(), ids=list(CONSTANTS))
def test_constant(literal, type_, expected):
    model = convert(constant(literal, type_))
    assert_close(run(model, X), [expected], tolerance=0)
    assert len(model.to_bytes()) < 2000


def calls(count, per_function):
    call = "".join(f"%{i + 1} = call @fNEXT(%{i}) : ({T}) -> {T}\n" for i in range(per_function))
    text = f"func.func @fOWN(%0: {T}) -> {T} {{ {call} return %{per_function} : {T} }}\n"
    chain = (text.replace("OWN", str(i)).replace("NEXT", str(i + 1)) for i in range(count))
    return "".join(chain) + NEGATE.replace("main", f"f{count}")


def body(text):
    return function([T], T, text)


ERRORS = {
    "syntax": (body(f"%r = stablehlo.abs %x ; {T}"), "line 2, column 23: expected an operand"),
    "truncated": (
        NEGATE[:-2],
        "line 4, column 1: expected '}' after func.return, but found the end",
    ),
    "undefined": (body(f"%r = stablehlo.abs %w : {T}"), "line 2, column 20: %w is not defined"),
    "redefined": (body(f"%x = stablehlo.abs %x : {T}"), "line 2, column 1: %x is defined twice"),
    "operand_type": (
        body(f'%r = "tf.Abs"(%x) : (tensor<2x3xi32>) -> {T}'),
        f"%x is {T}, but is used as tensor<2x3xi32>",
    ),
    "result_shape": (
        body(f"%r = stablehlo.transpose %x, dims = [1, 0] : ({T}) -> {T}"),
        rf"(?s)line 2, column 6.*declared as {T}, but is tensor<3x2xf32>",
    ),
    "result_element": (
        body(f'%r = "tf.Less"(%x, %x) : ({T}, {T}) -> {T}'),
        f"declared as {T}, but is tensor<2x3xi1>",
    ),
    "all_unknown_operations": (
        body(f'%0 = "a.b"(%x) : ({T}) -> {T}\n%r = stablehlo.cholesky %0 : {T}'),
        r"(?s)2 nodes.*no a\.b operator.*no stablehlo\.cholesky operator",
    ),
    "unknown_attribute": (body(f"%r = stablehlo.abs %x {{twice}} : {T}"), "attribute 'twice'"),
    "other_dialect": (body("%r = scf.for %i = %x to %x { }"), "cannot read scf.for"),
    "unranked_input": (NEGATE.replace("2x3x", "*x"), "give --shape x="),
    "ragged": (constant("dense<[[1], [2, 3, 4]]>", "2x2xi32"), "not arranged as tensor<2x2xi32>"),
    "out_of_range": (constant("dense<[256]>", "1xi8"), "no i8"),
    "short_data": (constant('dense<"0x000000">', "2xf32"), "takes 8 bytes, but has 3"),
    "elided": (constant("dense_resource<__elided__>", "2xf32"), "without eliding"),
    "huge": (constant("dense<0.0>", "99999999x99999999xf32"), "more than 2147483647 elements"),
    "scales": (NEGATE.replace("f32", "!quant.uniform<i8:f32:1, {1.0}>"), "one scale per index"),
    "nesting": (body(f"%r = stablehlo.abs %x {{a = {'[' * 9999}"), "nested more than 64 levels"),
    "deep_calls": (calls(500, 1), "nested more than 64 levels"),
    "many_calls": (calls(30, 2), "more than 1000000 operations"),
    "recursion": (body(f"%r = call @main(%x) : ({T}) -> {T}"), "@main calls itself"),
    "alias_growth": (
        "#a0 = 1\n" + "".join(f"#a{i + 1} = [#a{i}, #a{i}]\n" for i in range(99)) + NEGATE,
        "from other aliases",
    ),
    "no_function": ("// func\n", "defines no function"),
    "several_functions": (
        NEGATE + "// -----\n" + ABSOLUTE,
        "choose one with --function: main:1 to main:2",
    ),
}


@pytest.mark.parametrize("text, message", ERRORS.values(), ids=list(ERRORS))
def test_error(text, message):
    with pytest.raises(flatlite.Error, match=message):
        convert(text)


@pytest.mark.parametrize("call", ["call @\\1(%0)", '"tf.PartitionedCall"(%0) {f = @\\1}'])
def test_deepest_calls_that_are_allowed(call):
    text = re.sub(r"call @(\w+)\(%0\)", call, calls(64, 1))
    assert_close(run(convert(text), X), [-X])


def test_deepest_branches_that_are_allowed():
    def branches(count):
        text = f"%r = stablehlo.negate %x : {T}"
        for _ in range(count):
            regions = f"{{ {text} stablehlo.return %r : {T} }}, {{ stablehlo.return %x : {T} }}"
            text = f'%r = "stablehlo.case"(%y) ({regions}) : (tensor<i32>) -> {T}'
        return function([T, "tensor<i32>"], T, text)

    # Not run: the time that runtime 2.14 takes grows too fast with the depth.
    assert len(read_model(convert(branches(32)).to_bytes()).subgraphs) == 1 + 2 * 32
    with pytest.raises(flatlite.Unsupported, match="nested more than 64 levels"):
        convert(branches(33))


@pytest.mark.parametrize("choice, expected", [("main:1", -X), ("main:3", abs(X)), ("@other", -X)])
def test_function_is_chosen_among_cases(choice, expected):
    text = "\n// -----\n".join(
        [
            NEGATE,
            BROKEN,
            BROKEN.replace("broken", "main"),
            ABSOLUTE,
            NEGATE.replace("main", "other"),
        ]
    )
    assert_close(run(convert(text, function=choice), X), [expected])
    with pytest.raises(flatlite.InvalidModel, match="line 9, column 1: expected a type"):
        convert(text, function="broken")
    with pytest.raises(flatlite.UsageError, match="no function named 'another'"):
        convert(text, function="another")


def test_shapes_are_pinned_or_stay_dynamic():
    assert_close(run(convert(NEGATE.replace("2x3x", "*x"), shape={"x": (2, 3)}), X), [-X])
    model = convert(NEGATE.replace("2x3x", "?x3x"))
    for x in (X, random(5, 3)):
        assert_close(run(model, x), [-x])


@pytest.mark.parametrize(
    "argument, result, attributes, expected",
    [
        ("", "", "", (["x"], ["output"])),
        ("", "", 'tf.entry_function = {inputs = "in:0", outputs = "out"}', (["in:0"], ["out"])),
        (
            '{tf_saved_model.index_path = ["a"]}',
            '{tf_saved_model.index_path = ["b"]}',
            "",
            (["a"], ["b"]),
        ),
        (
            "loc(\"batch['image']\")",
            "{jax.result_info = \"result['y']\"}",
            "",
            (["batch.image"], ["y"]),
        ),
        ('loc("file.py":1:2)', '{jax.result_info = "result[0]"}', "", (["x"], ["output_0"])),
    ],
)
def test_names(argument, result, attributes, expected):
    head = f"func.func @main(%x: {T} {argument}) -> ({T} {result}) attributes {{{attributes}}} {{"
    assert names(convert(head + NEGATE.partition("{")[2])) == expected


def test_saved_model_functions_are_signatures():
    def exported(name, operation):
        return f"""
          func.func @inner_{name}(%x: {T} {{tf_saved_model.index_path = ["x"]}},
              %w: tensor<!tf_type.resource<tensor<f32>>> {{tf_saved_model.bound_input = @w}})
              -> {T} attributes {{tf_saved_model.exported_names = ["{name}"]}} {{
            %0 = "tf.ReadVariableOp"(%w) : (tensor<!tf_type.resource<tensor<f32>>>) -> tensor<f32>
            %1 = "tf.{operation}"(%x, %0) : ({T}, tensor<f32>) -> {T}
            return %1 : {T}
          }}"""

    model = convert(f"""module attributes {{tf_saved_model.semantics}} {{
      "tf_saved_model.global_tensor"() {{sym_name = "w", type = tensor<f32>, is_mutable,
          value = dense<3.0> : tensor<f32>}} : () -> ()
      {exported("add", "AddV2")} {exported("scale", "Mul")} }}""")
    assert_close(run(model, X, signature="add"), [X + 3])
    assert_close(run(model, X, signature="scale"), [X * 3])


UNKNOWN_BETWEEN = body(f"""
  %0 = stablehlo.abs %x : {T}
  %1 = "my.scale"(%0) {{factor = 2.5 : f32}} : ({T}) -> {T}
  %r = stablehlo.negate %1 : {T}""")


def test_cuts():
    assert_close(run(convert(UNKNOWN_BETWEEN, outputs=["%0"]), X), [abs(X)])
    assert_close(run(convert(UNKNOWN_BETWEEN, inputs=["1"]), X), [-X])


def test_describe_and_register_op(monkeypatch):
    monkeypatch.setattr("flatlite.converter.frontends.composites._REGISTERED", {})
    description = open_source(UNKNOWN_BETWEEN, Options()).describe()
    assert (description.inputs, description.outputs) == ({"x": T}, {"output": T})
    assert (description.operators.total(), description.unsupported) == (3, ["my.scale"])

    flatlite.register_op("my.scale", lambda b, x, *, factor: x * factor)
    call = f"stablehlo.custom_call @my.scale(%0) {{backend_config = {{factor = 2.5}}}} : ({T})"
    for text in (UNKNOWN_BETWEEN, re.sub(r'"my.scale".*\)', call, UNKNOWN_BETWEEN)):
        assert_close(run(convert(text), X), [-2.5 * abs(X)])


@pytest.mark.parametrize("data", [b"ML\xefR\rStableHLO_v1.0.0\0", b"<\0\0\0 ML\xefR\rStableHLO_v1"])
def test_bytecode_says_how_to_get_jax(data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.export", None)
    (path := tmp_path / "model.bin").write_bytes(data)
    with pytest.raises(flatlite.Unsupported, match="pip install jax"):
        convert(path)


def test_utf_16_is_named(tmp_path):
    (path := tmp_path / "model.mlir").write_text(NEGATE, "utf-16")
    with pytest.raises(flatlite.InvalidModel, match="not UTF-8"):
        convert(path)


@pytest.mark.parametrize("text", FORMS.values(), ids=list(FORMS))
def test_damaged_text_converts_or_gives_an_error(text):
    rng, refused = stdlib_random.Random(0), 0
    for _ in range(60):
        tokens = re.findall(r"\w+|\s+|.", text)
        tokens[rng.randrange(len(tokens))] = rng.choice([*tokens, "", "-1", "9" * 30, "?"])
        try:
            convert("".join(tokens))
        except flatlite.Error:
            refused += 1
    assert refused > 20
