"""Finds the functions to convert in a file, which may hold several cases split by `// -----`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ....schema.errors import InvalidModel, Unsupported, UsageError
from ...ir.graph import DEFAULT_SIGNATURE
from ...options import expect_names
from .syntax.attributes import Symbol
from .syntax.pretty import Parser
from .syntax.scanner import MAX_NESTING, Text
from .syntax.tree import Module, Operation

MAX_OPERATIONS = 1_000_000

_SEPARATOR = re.compile(rb"// -----(?<![^\n \t]// -----)(?<!\S[ \t]// -----)[ \t]*(?=[\r\n]|\Z)")
_TRACES_PER_LOOP = 3  # a loop's body is imported again until its types have settled
_NAMES_SHOWN = 12


def find_entries(data: memoryview, function: str | None) -> tuple[Module, dict[str, Operation]]:
    """The case to convert, and its functions by the key of the signature that each becomes."""
    text = Text(data.cast("B")[3 * (data[:3] == b"\xef\xbb\xbf") :])
    if b"\0" in bytes(text.data[:8]):
        raise InvalidModel("the text is not UTF-8", hint="save it as UTF-8 rather than UTF-16")
    marks = [match.start() for match in _SEPARATOR.finditer(text.data)]
    spans = list(map(range, [0, *marks], [*marks, len(text.data)]))
    module, entries = _named(text, spans, function) if function else _default(text, spans)
    for entry in entries.values():
        reachable_functions(module, entry)
    return module, entries


def _named(text: Text, spans: list[range], wanted: str) -> tuple[Module, dict[str, Operation]]:
    """Only cases that mention the name are parsed: others may be wrong on purpose."""
    numbered = re.fullmatch(r"(.+):([1-9]\d{0,8})", wanted := wanted.removeprefix("@"))
    name = numbered[1] if numbered else wanted
    mention = re.compile(b'[@"]' + re.escape(name.encode(errors="replace")) + rb"(?![\w$.])")
    likely = [s for s in spans if len(spans) == 1 or mention.search(text.data, s.start, s.stop)]
    modules, errors = _parsed(text, likely)
    found = [
        (module, function)
        for module in modules
        for own, function in module.functions.items()
        if name in (own, *_exported_names(function))
    ]
    if errors and (numbered or not found):
        raise errors[0]
    if len(found) == 1 and not numbered or numbered and int(numbered[2]) <= len(found):
        module, function = found[int(numbered[2]) - 1 if numbered else 0]
        return module, {(_exported_names(function) or [DEFAULT_SIGNATURE])[0]: function}
    if found:
        raise UsageError(
            f"{len(found)} cases have a function named {name!r}",
            hint=f"choose one with --function {name}:1 to {name}:{len(found)}",
        )
    known = [name for module in _parsed(text, spans)[0] for name in module.functions]
    expect_names([wanted], known, "function")
    raise UsageError(f"there is no function named {wanted!r}")


def _default(text: Text, spans: list[range]) -> tuple[Module, dict[str, Operation]]:
    modules, errors = _parsed(text, spans)
    modules = [module for module in modules if module.functions]
    if errors and not modules:
        raise errors[0]
    if not modules:
        raise InvalidModel("the text defines no function", hint="wrap the operations in func.func")
    if len(modules) == 1 and not errors:
        functions = modules[0].functions.values()
        if exported := {key: f for f in functions for key in _exported_names(f)[:1]}:
            return modules[0], dict(
                sorted(exported.items(), key=lambda e: e[0] != DEFAULT_SIGNATURE)
            )
    candidates = [(module, name) for module in modules for name in _outermost(module)]
    if len(candidates) == 1 and not errors:
        module, name = candidates[0]
        return module, {DEFAULT_SIGNATURE: module.functions[name]}
    counts, seen, names = Counter(name for _, name in candidates), Counter[str](), []
    for _, name in candidates[:_NAMES_SHOWN]:
        seen[name] += 1
        names.append(f"{name}:{seen[name]}" if counts[name] > 1 else name)
    names += ["..."] * (len(names) < len(candidates))
    unread = f", and a case that cannot be read ({errors[0].message})" if errors else ""
    raise UsageError(
        f"the file has {len(candidates)} functions that could be the model{unread}",
        hint=f"choose one with --function: {', '.join(names)}",
    )


def _parsed(
    text: Text, spans: list[range]
) -> tuple[list[Module], list[InvalidModel | Unsupported]]:
    modules, errors = [], []
    for span in spans:
        try:
            modules.append(Parser(text, span).module())
        except (InvalidModel, Unsupported) as error:
            errors.append(error.with_traceback(None))
    return modules, errors


def _exported_names(function: Operation) -> list[str]:
    names = function.attributes.get("tf_saved_model.exported_names")
    listed = map(str, names) if isinstance(names, tuple) else ()
    return [name for name in listed if not name.startswith("__tf_saved_model_session_initializer")]


def _outermost(module: Module) -> list[str]:
    """`main`, or else the functions that no other refers to, public ones if there are any."""
    functions = module.functions
    if "main" in functions:
        return ["main"]
    operations = (operation for function in functions.values() for operation in function.walk())
    called = {name for operation in operations for name in _symbols(operation.attributes)}
    roots = [name for name in functions if name not in called] or list(functions)
    public = [
        name for name in roots if functions[name].attributes.get("sym_visibility") != "private"
    ]
    return public or roots


def _symbols(attribute: Any) -> Iterator[str]:
    if isinstance(attribute, Symbol):
        yield attribute
    elif isinstance(attribute, tuple | dict):
        for inner in attribute.values() if isinstance(attribute, dict) else attribute:
            yield from _symbols(inner)


def reachable_functions(module: Module, entry: Operation) -> list[Operation]:
    """All that the entry runs. Refuses recursion, and calls too deep or too many to inline."""
    measured: dict[Operation, tuple[int, int]] = {}
    functions, path = module.functions, set[Operation]()

    def measure(operation: Operation, depth: int) -> tuple[int, int]:
        """How many operations it comes to, and in how many levels."""
        place = module.text.place
        if operation in module.unreadable:
            raise module.unreadable[operation]
        if operation in path:
            name = operation.attributes["sym_name"]
            raise Unsupported(
                f"{place(operation.offset)}: @{name} calls itself", hint="write it as a loop"
            )
        if depth + measured.get(operation, (0, 0))[1] > MAX_NESTING:
            raise Unsupported(
                f"{place(operation.offset)}: calls and regions are nested more than "
                f"{MAX_NESTING} levels deep"
            )
        if operation in measured:
            return measured[operation]
        inner = [each for region in operation.regions for each in region.operations]
        if operation.name != "func.func":
            inner += [
                functions[name] for name in _symbols(operation.attributes) if name in functions
            ]
        path.add(operation)
        sizes = [measure(each, depth + (each.name != "func.func")) for each in inner]
        path.remove(operation)
        count = sum(n for n, _ in sizes) * (_TRACES_PER_LOOP if "hile" in operation.name else 1)
        levels = (n + (each.name != "func.func") for each, (_, n) in zip(inner, sizes, strict=True))
        result = 1 + count, max(levels, default=0)
        if operation.name == "func.func":
            measured[operation] = result
        return result

    if measure(entry, 0)[0] > MAX_OPERATIONS:
        raise Unsupported(f"with its calls inlined, it has more than {MAX_OPERATIONS} operations")
    return list(measured)
