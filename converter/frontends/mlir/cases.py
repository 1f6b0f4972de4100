"""Finds the functions to convert in a file, which may hold several cases split by `// -----`."""

from __future__ import annotations

import re
from collections import Counter
from typing import TypeAlias

from ....schema.errors import Error, InvalidModel, UsageError
from ...ir.graph import DEFAULT_SIGNATURE
from ...options import expect_names
from .calls import reachable_functions, symbols_in
from .syntax.pretty import Parser
from .syntax.scanner import Text
from .syntax.tree import Module, Operation

Entries: TypeAlias = tuple[Module, dict[str, Operation]]

# Alone on its line. The pattern starts with plain text, which makes the search fast.
_SEPARATOR = re.compile(rb"// -----(?<![^\n \t]// -----)(?<!\S[ \t]// -----)[ \t]*(?=[\r\n]|\Z)")
_DEFINITION = rb'(?m)^[^/\n]*?(?:func (?:\w+ )?@|sym_name = |exported_names = \[)"?%s(?![\w$.])'
_NAMES_SHOWN = 12


def find_entries(data: memoryview, function: str | None) -> Entries:
    """The case to convert, and its functions by the key of the signature that each becomes."""
    text = Text(data[3:] if data[:3] == b"\xef\xbb\xbf" else data)
    if b"\0" in bytes(text.data[:8]):
        raise InvalidModel("the text is not UTF-8", hint="save it as UTF-8 rather than UTF-16")
    marks = [match.start() for match in _SEPARATOR.finditer(text.data)]
    cases = list(map(range, [0, *marks], [*marks, len(text.data)]))
    module, entries = _named(text, cases, function) if function else _default(text, cases)
    for entry in entries.values():
        reachable_functions(module, entry)
    return module, entries


def _named(text: Text, cases: list[range], wanted: str) -> Entries:
    """Only the case that defines it is parsed: others may be wrong on purpose."""
    wanted = wanted.removeprefix("@")
    numbered = re.fullmatch(r"(.+):([1-9]\d{0,8})", wanted)
    name, number = (numbered[1], int(numbered[2])) if numbered else (wanted, None)
    definition = re.compile(_DEFINITION % re.escape(name.encode(errors="replace")))
    found = [c for c in cases if len(cases) == 1 or definition.search(text.data, c.start, c.stop)]
    if found and (number > len(found) if number else len(found) > 1):
        raise UsageError(
            f"{name!r} is defined in {len(found)} of the cases",
            hint=f"choose one with --function {name}:1 to {name}:{len(found)}",
        )
    if found:
        module = Parser(text, found[(number or 1) - 1]).module()
        for own, function in module.functions.items():
            if name in (own, *(keys := _exported_names(function))):
                return module, {keys[0] if keys else DEFAULT_SIGNATURE: function}
    known = [own for module in _parsed(text, cases)[0] for own in module.functions]
    expect_names([name], known, "function")
    raise UsageError(f"no case defines {name!r} as `func.func @{name}`")


def _default(text: Text, cases: list[range]) -> Entries:
    modules, errors = _parsed(text, cases)
    if errors and not modules:
        raise errors[0]
    if not modules:
        raise InvalidModel("the text defines no function", hint="wrap the operations in func.func")
    candidates = [name for module in modules for name in _outermost(module)]
    if len(modules) > 1 or errors:
        raise _ambiguous(candidates, errors)
    (module,) = modules
    if exported := {key: f for f in module.functions.values() for key in _exported_names(f)[:1]}:
        default_first = sorted(exported, key=DEFAULT_SIGNATURE.__ne__)
        return module, {key: exported[key] for key in default_first}
    if len(candidates) > 1:
        raise _ambiguous(candidates, errors)
    return module, {DEFAULT_SIGNATURE: module.functions[candidates[0]]}


def _ambiguous(candidates: list[str], errors: list[Error]) -> UsageError:
    counts = Counter(candidates)
    names = [name if n == 1 else f"{name}:1 to {name}:{n}" for name, n in counts.items()]
    shown = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
    unread = f", and a case cannot be read ({errors[0].message})" if errors else ""
    return UsageError(
        f"more than one function could be the model{unread}",
        hint=f"choose one with --function: {shown}",
    )


def _parsed(text: Text, cases: list[range]) -> tuple[list[Module], list[Error]]:
    """The cases that hold functions, and the errors of those that cannot be read."""
    modules, errors = [], []
    for case in cases:
        try:
            modules.append(Parser(text, case).module())
        except Error as error:
            errors.append(error)
    return [module for module in modules if module.functions], errors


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
    called = {name for operation in operations for name in symbols_in(operation.attributes)}
    roots = [name for name in functions if name not in called] or list(functions)
    public = [n for n in roots if functions[n].attributes.get("sym_visibility") != "private"]
    return public or roots
