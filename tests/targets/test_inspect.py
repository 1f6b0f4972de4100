"""`inspect`: counts, placement and the page."""

from html.parser import HTMLParser

import flatlite
import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatlite.converter.report.inspection_text import inspection_lines
from support import convert, onnx_model, random


def test_arithmetic_and_memory():
    b = flatlite.Builder()
    pooled = b.max_pool_2d(b.input("x", (1, 12, 12, 3)), 3, 1)
    model = convert(b.build(b.conv_2d(pooled, random(5, 2, 3, 3))))

    report = flatlite.inspect(model.path)

    assert [layer["arithmetic"] for layer in report["layers"]] == [2700, 9 * 8 * 5 * (2 * 18 + 1)]
    assert report["operators"] == {"MAX_POOL_2D": 1, "CONV_2D": 1}
    assert report["peak_activation_bytes"] == 4 * 3 * (12 * 12 + 10 * 10)
    assert "2,700" in "\n".join(inspection_lines(report, per_operator=True))


def test_partitions_are_the_runtimes():
    b = flatlite.Builder()
    x = b.tanh(b.input("x", (4, 6)))
    left, right = b.logistic(b.cumsum(x)), b.exp(b.sign(b.sin(x)))
    model = convert(b.build(b.reverse(left + right, 1) * x))

    report = flatlite.inspect(model.path)

    interpreter = Interpreter(str(model.path))
    interpreter.allocate_tensors()
    delegated = [op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE"]
    assert report["partitions"] == [2, 3, 1] and len(delegated) == 3
    assert [row["operator"] for row in model.report["fallbacks"]] == [
        "CUMSUM",
        "SIGN",
        "REVERSE_V2",
    ]


def test_source_is_listed_even_if_it_cannot_be_converted(tmp_path):
    source = onnx_model(
        "(float[N,3] x) => (float[N,3] y) { a = Relu(x) b = Relu(a) y = custom.Odd(b) }"
    )
    onnx.save(source, path := tmp_path / "m.onnx")

    report = flatlite.inspect(path)

    assert report["source"]["operators"] == {"Relu": 2, "Odd": 1}
    text = "\n".join(inspection_lines(report, per_operator=False))
    assert "float32[N,3]" in text and "not supported" in text and "register_op" in text


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert not {"src", "href"} & set(dict(attributes))

    def handle_data(self, data):
        self.text += data


def test_page_is_self_contained_and_keeps_names_as_text(tmp_path):
    name = '"><script>alert(1)</script>'
    b = flatlite.Builder()
    program = b.build({name: b.cumsum(b.fully_connected(b.input("x", (1, 40)), random(30, 40)))})
    source, quantized = (
        convert(program),
        convert(program, quantize="int8", calibration=random(30, 40)),
    )

    report = flatlite.inspect(
        quantized.path, html=(path := tmp_path / "r.html"), source=source.path
    )

    page = Page(path)
    assert "script" not in page.tags and name in page.text
    assert all(title in page.text for title in ("Memory over the run", "Error against the source"))
    assert np.all([layer["seconds"] > 0 for layer in report["layers"]])
    with pytest.raises(flatlite.UsageError, match="overwrite"):
        flatlite.inspect(quantized.path, html=quantized.path)
