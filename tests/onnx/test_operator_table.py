import runpy
from pathlib import Path

import onnx.defs
from flatlite.converter.frontends.calling import check_attributes
from flatlite.converter.frontends.onnx import operators  # noqa: F401
from flatlite.converter.frontends.onnx.registry import OLDEST_OPSET, importer_for

GENERATOR = Path(__file__).parents[2] / "docs" / "generate_operators.py"
NEWEST_OPSET = 29
TEXT_ONLY = {"value_string", "value_strings", "pool_strings"}


def test_the_page_is_current():
    generator = runpy.run_path(str(GENERATOR))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert written == generator["page"](), "run `python docs/generate_operators.py`"


def test_every_version_of_every_operator_has_an_importer_with_its_attributes():
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    for name in names:
        for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1):
            if onnx.defs.has(name, opset):
                importer = importer_for("", name, opset)
                assert importer, (name, opset)
                check_attributes(
                    importer, set(onnx.defs.get_schema(name, opset).attributes) - TEXT_ONLY
                )
