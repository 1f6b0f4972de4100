"""Which builtins a device has, and on which types."""

from __future__ import annotations

from .usage import Usage


class KernelTable:
    """Read from paragraphs of `types: BUILTINS`, where a type is a `Usage.kind`."""

    def __init__(self, text: str) -> None:
        self.kinds: dict[str, set[str]] = {}
        for paragraph in text.strip().split("\n\n"):
            kinds, codes = paragraph.split(":")
            for code in codes.split():
                self.kinds.setdefault(code, set()).update(kinds.split())

    def objection(self, usage: Usage) -> str | None:
        if usage.op.code not in self.kinds:
            return "it has no such operator"
        kinds = self.kinds[usage.op.code]
        if "any" not in kinds and usage.kind not in kinds:
            return f"it does not take {usage.kind}"
        return None
