"""Files for TFLite Micro: the arena, the operator order, and the C sources."""

import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import flatlite
import numpy as np
import pytest
from flatlite.converter.report.c_source import resolver_method
from flatlite.converter.targets.lifetimes import live_bytes
from flatlite.runtime.real import RuntimeRefused
from flatlite.schema.reader import read_model
from random_graphs import RandomGraph
from support import assert_close, convert, op_names, random, run, run_onnxruntime, runtime

pytestmark = pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs tflite-micro")
MLPERF = Path(os.environ.get("FLATLITE_TEST_DATA", "absent"), "mlperf-tiny")


def run_in_arena(model, *inputs):
    runtime("micro").load(model.path, arena_size=model.report["arena_bytes"])
    return runtime("micro").run(inputs)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLATLITE_TEST_GRAPHS", 200)) // 4))
def test_random_graphs_run_in_the_stated_arena(seed):
    graph = RandomGraph(seed)
    source, inputs = graph.model(), list(graph.inputs.values())
    actual = run_in_arena(convert(source, target="micro"), *inputs)
    for got, want in zip(actual, run_onnxruntime(source, *inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * max(1, np.abs(want).max()))


@pytest.mark.skipif(not MLPERF.exists(), reason="needs FLATLITE_TEST_DATA")
@pytest.mark.parametrize(
    "name",
    ["kws_ref_model", "vww_96_int8", "vww_96_float", "pretrainedResnet", "pretrainedResnet_quant"],
)
def test_arena_is_tight_and_no_larger_than_the_original_needs(name):
    model = convert(MLPERF / f"{name}.tflite", target="micro")
    arena = model.report["arena_bytes"]
    runtime("micro").load(model.path, arena_size=arena)
    for path, size in ((model.path, int(arena / 1.02)), (MLPERF / f"{name}.tflite", arena - 16)):
        with pytest.raises(RuntimeRefused):
            runtime("micro").load(path, arena_size=size)


def test_order_runs_the_hungry_branch_first():
    b = flatlite.Builder()
    x = b.input("x", (1, 100))
    kept = b.fully_connected(x, random(3000, 100))
    hungry = b.fully_connected(
        b.fully_connected(x, random(4000, 100), activation="RELU"), random(1, 4000)
    )
    program, data = b.build(b.fully_connected(kept * hungry, random(2, 3000))), random(1, 100)
    plain, frugal = convert(program), convert(program, target="micro")

    peaks = [max(live_bytes(read_model(m.path).subgraphs[0])) for m in (plain, frugal)]
    assert peaks == [4 * (100 + 3000 + 4000), 4 * (3000 + 3000 + 1)]
    assert_close(run_in_arena(frugal, data), run(plain, data), 1e-4)


def small_network():
    b = flatlite.Builder()
    x = b.input('pixels */ "\\\n#error', ("batch", 8, 6, 3))
    y = b.gelu(b.conv_2d(x, random(4, 3, 3, 3) / 4))
    return b.build(b.fully_connected(b.mean(y, (1, 2)), random(5, 4)))


def test_int8_gelu_is_a_table_and_equals_our_interpreter():
    options = {"quantize": "int8", "calibration": random(40, 8, 6, 3), "io_type": "int8"}
    model = flatlite.convert(small_network(), target="micro", **options)
    assert "GATHER" in op_names(model) and model.report["arena_tried"]

    x = np.random.default_rng(0).integers(-128, 128, (1, 8, 6, 3), np.int8)
    ours = flatlite.Interpreter(model_path=str(model.path), kernels="micro")
    (output,) = ours.get_signature_runner()(**{model.report["inputs"][0]["name"]: x}).values()
    assert_close([output], run_in_arena(model, x))


@pytest.mark.parametrize("budget", ["max_arena", "max_size"])
def test_budgets(budget, tmp_path):
    with pytest.raises(flatlite.Unsupported, match=budget.replace("_", "-")):
        convert(small_network(), output=tmp_path / "m.tflite", target="micro", **{budget: 900})
    assert not list(tmp_path.iterdir())
    assert convert(small_network(), target="micro", **{budget: 90_000}).report["arena_bytes"]


RESOLVER_STUB = """
enum TfLiteStatus { kTfLiteOk };
#define TF_LITE_ENSURE_STATUS(call) call
namespace tflite { template <int N> struct MicroMutableOpResolver { int added = 0, room = N; %s }; }
"""
PROGRAM = """
#include <cstdio>
#include <cstdint>
#include "3d-net.h"
int main() {
  model_3d_net_op_resolver resolver;
  model_3d_net_register_ops(resolver);
  fwrite(model_3d_net_data, 1, sizeof model_3d_net_data, stdout);
  fwrite(model_3d_net_test_input_0, 1, sizeof model_3d_net_test_input_0, stdout);
  fwrite(model_3d_net_test_output_0, 1, sizeof model_3d_net_test_output_0, stdout);
  bool complete = resolver.added == resolver.room && MODEL_3D_NET_ARENA_SIZE > 0;
  return (uintptr_t)model_3d_net_data % 16 || !complete;
}
"""


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("language", ["c", "c++"])
def test_c_sources_compile_and_hold_a_true_test(language, tmp_path):
    model = convert(small_network(), target="micro", c_array=tmp_path / "3d-net.c")
    methods = (
        f"TfLiteStatus {resolver_method(c)}() {{ added++; return kTfLiteOk; }}"
        for c in set(op_names(model))
    )
    (stub := tmp_path / "tensorflow/lite/micro").mkdir(parents=True)
    (stub / "micro_mutable_op_resolver.h").write_text(RESOLVER_STUB % " ".join(methods))
    (tmp_path / "main.cc").write_text(PROGRAM)
    build = ["c++", "-Wall", "-Werror", "-I.", "main.cc", "-x", language, "3d-net.c", "-o", "main"]
    subprocess.run(build, cwd=tmp_path, check=True)

    written, data = subprocess.check_output([tmp_path / "main"]), model.to_bytes()
    x, y = np.split(np.frombuffer(written.removeprefix(data), np.float32), [8 * 6 * 3])
    assert_close(run_in_arena(model, x.reshape(1, 8, 6, 3)), [y.reshape(1, 5)])


def test_resolver_method_names():
    codes = "AVERAGE_POOL_2D BATCH_TO_SPACE_ND SELECT_V2 L2_NORMALIZATION RELU6 PADV2"
    assert " ".join(map(resolver_method, codes.split())) == (
        "AddAveragePool2D AddBatchToSpaceNd AddSelectV2 AddL2Normalization AddRelu6 AddPadV2"
    )
