"""Reports as JSON that any parser reads."""

from __future__ import annotations

import json
from typing import Any


def json_text(report: Any) -> str:
    """JSON has no infinity or NaN, so those become the strings "Infinity" and "NaN"."""
    return json.dumps(json.loads(json.dumps(report), parse_constant=str), indent=2)
