"""The importer of each operator, by the opset version from which it applies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

OLDEST_OPSET = 7
IMPORTERS: dict[tuple[str, str], dict[int, Callable[..., Any]]] = {}


def onnx_op(*names: str, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Declare `importer(builder, *inputs, **attributes)`. An input left out is None."""

    def register(importer: F) -> F:
        for name in names:
            IMPORTERS.setdefault((domain, name), {})[since] = importer
        return importer

    return register


def importer_for(domain: str, name: str, opset: int) -> Callable[..., Any] | None:
    versions = IMPORTERS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
