"""Convert models to TensorFlow Lite (LiteRT), checked against their source."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported at first use, so that a command pays only for what it needs.
_MODULES = {
    "convert": ".converter.pipeline",
    "ConvertedModel": ".converter.converted",
    "Builder": ".converter.ir.public",
    "Value": ".converter.ir.graph",
    "register_op": ".converter.frontends.composites",
    "Interpreter": ".runtime.interpreter",
    "validate": ".converter.validation.validate",
    "inspect": ".converter.report.inspection",
    "Error": ".schema.errors",
    "InvalidModel": ".schema.errors",
    "Unsupported": ".schema.errors",
    "UsageError": ".schema.errors",
    "CheckFailed": ".schema.errors",
}

if TYPE_CHECKING:
    from .converter.converted import ConvertedModel as ConvertedModel
    from .converter.frontends.composites import register_op as register_op
    from .converter.ir.graph import Value as Value
    from .converter.ir.public import Builder as Builder
    from .converter.pipeline import convert as convert
    from .converter.report.inspection import inspect as inspect
    from .converter.validation.validate import validate as validate
    from .runtime.interpreter import Interpreter as Interpreter
    from .schema.errors import CheckFailed as CheckFailed
    from .schema.errors import Error as Error
    from .schema.errors import InvalidModel as InvalidModel
    from .schema.errors import Unsupported as Unsupported
    from .schema.errors import UsageError as UsageError


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*_MODULES, "__version__"]
