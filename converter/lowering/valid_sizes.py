"""Finds sizes for a graph's dynamic inputs at which every operator is valid."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from ...schema.dims import (
    Dim,
    Requirement,
    Symbolic,
    divide_exactly,
    recorded_requirements,
    substitute,
    symbols_in,
)
from ...schema.errors import InvalidModel, Unsupported
from ..ir.graph import Graph

SizeChoice: TypeAlias = dict[Symbolic, int]
Rule: TypeAlias = Requirement | Symbolic  # a bare size must be positive

_LARGEST_TRIED = 4096
_SEARCHED_UP_TO = 8, 32, 256, _LARGEST_TRIED
_SEARCH_STEPS = 50_000
_NEIGHBOURS_TRIED = 130  # enough for a network that halves an image seven times


class SizeRules:
    """What the operators of a graph, and of its subgraphs, demand of its inputs' symbols."""

    def __init__(self, graph: Graph) -> None:
        shapes = [value.shape for value in graph.inputs.values()]
        self.symbols = symbols_in(itertools.chain(*shapes))
        self._batches = set(symbols_in(shape[0] for shape in shapes if len(shape) > 1))
        self._rules: list[Rule] = []
        if self.symbols:
            self._collect(graph)

    def _collect(self, graph: Graph) -> None:
        nodes = [node for inner in graph.with_subgraphs() for node in inner.nodes()]
        with recorded_requirements() as requirements:
            for node in nodes:
                node.op.results(node.input_types)
        sizes = (size for node in nodes for value in node.outputs for size in value.shape)
        found = [*(size for size in sizes if isinstance(size, Symbolic)), *requirements]
        given = set(self.symbols)
        self._rules = [rule for rule in dict.fromkeys(found) if given.issuperset(_symbols_of(rule))]

    def smallest(self) -> SizeChoice:
        """Small valid sizes: what a dynamic file holds before it is resized."""
        if not self.symbols:
            return {}
        for strict in (True, False):
            ties = self._ties(strict)
            free = [symbol for symbol in self.symbols if symbol not in ties]
            alike = (
                {symbol: batch if symbol in self._batches else size for symbol in free}
                for size in range(1, _LARGEST_TRIED + 1)
                for batch in dict.fromkeys((1, size))
            )
            if found := self._first_valid(alike, ties, strict) or self._searched(strict):
                return self._shrunk(found, ties, strict)
        raise Unsupported(
            f"found no sizes for {', '.join(map(str, self.symbols))} at which the model is valid",
            hint="pin them with --dim NAME=SIZE or --shape INPUT=SIZES",
        )

    def near(self, wishes: Mapping[Symbolic, int]) -> SizeChoice:
        """Valid sizes that are each the wished size, or the next valid one, where that can be."""
        sizes, ties = self.smallest(), self._ties(strict=True)
        if wishes and (found := self._completed({**sizes, **wishes}, ties, strict=True)):
            return found
        for symbol, wish in wishes.items():
            first = wish if wish >= sizes[symbol] else sizes[symbol] + wish
            tries = ({**sizes, symbol: size} for size in range(first, first + _NEIGHBOURS_TRIED))
            sizes = self._first_valid(tries, ties, strict=True) or sizes
        return sizes

    def _searched(self, strict: bool) -> SizeChoice | None:
        """Sizes that must differ, as where a dense layer pins a height and a width."""
        rules = {rule: set(_symbols_of(rule)) for rule in self._rules}
        groups = [{symbol} for symbol in self.symbols]
        for used in rules.values():
            joined = [group for group in groups if group & used]
            groups = [group for group in groups if not group & used] + [set().union(*joined)]
        sizes: SizeChoice = {}
        for group in filter(None, groups):
            symbols = [symbol for symbol in self.symbols if symbol in group]
            due: list[list[Rule]] = [[] for _ in symbols]
            for rule, used in rules.items():
                if used & group:
                    due[max(map(symbols.index, used))].append(rule)
            tries = (_backtrack(symbols, due, largest, strict) for largest in _SEARCHED_UP_TO)
            if not (found := next(filter(None, tries), None)):
                return None
            sizes |= found
        return sizes

    def _shrunk(self, sizes: SizeChoice, ties: Mapping[Symbolic, Dim], strict: bool) -> SizeChoice:
        for symbol in self.symbols:
            sizes = self._first_valid([{**sizes, symbol: 1}], ties, strict) or sizes
        return sizes

    def _first_valid(
        self, choices: Iterable[SizeChoice], ties: Mapping[Symbolic, Dim], strict: bool
    ) -> SizeChoice | None:
        return next(filter(None, (self._completed(c, ties, strict) for c in choices)), None)

    def _ties(self, strict: bool) -> dict[Symbolic, Dim]:
        """Symbols that a rule gives in terms of others. If `strict`, broadcasting is equality."""
        ties: dict[Symbolic, Dim] = {}
        for rule in self._rules:
            if isinstance(rule, Requirement) and (strict or not rule.broadcast):
                gap = substitute(rule.a - rule.b, ties)
                for symbol in symbols_in([gap])[::-1]:
                    if (solved := _solved(gap, symbol)) is not None and _adds_up(solved):
                        ties = {s: substitute(size, {symbol: solved}) for s, size in ties.items()}
                        ties[symbol] = solved
                        break
        return ties

    def _completed(
        self, free: SizeChoice, ties: Mapping[Symbolic, Dim], strict: bool
    ) -> SizeChoice | None:
        """All the sizes, if they are valid. If `strict`, no tensor is empty."""
        try:
            sizes = {s: int(substitute(ties.get(s, s), free)) for s in self.symbols}
        except InvalidModel:  # a division by zero
            return None
        broken = next((rule for rule in self._rules if not _holds(rule, sizes, strict)), None)
        if broken is None:
            return sizes if min(sizes.values(), default=0) >= strict else None
        self._rules.remove(broken)  # what failed once is likely to fail next
        self._rules.insert(0, broken)
        return None


def _backtrack(
    symbols: Sequence[Symbolic], due: Sequence[Sequence[Rule]], largest: int, strict: bool
) -> SizeChoice | None:
    """Count up one symbol after another. `due` holds the rules that each is the last symbol of."""
    chosen = [1]
    for _ in range(_SEARCH_STEPS):
        sizes = dict(zip(symbols, chosen, strict=False))
        if not all(_holds(rule, sizes, strict) for rule in due[len(chosen) - 1]):
            while chosen and chosen[-1] == largest:
                chosen.pop()
            if not chosen:
                break
            chosen[-1] += 1
        elif len(chosen) < len(symbols):
            chosen.append(1)
        else:
            return sizes
    return None


def _symbols_of(rule: Rule) -> list[Symbolic]:
    return symbols_in([rule] if isinstance(rule, Symbolic) else [rule.a, rule.b])


def _solved(zero: Dim, symbol: Symbolic) -> Dim | None:
    """The symbol in terms of the others, if the expression is a multiple of it plus those."""
    factor = zero.terms.get((symbol.atom,), 0) if isinstance(zero, Symbolic) and symbol.atom else 0
    rest = zero - factor * symbol
    return None if symbol in symbols_in([rest]) else divide_exactly(-rest, factor)


def _adds_up(size: Dim) -> bool:
    """Of `total = past + new`, the symbol to solve for is the total."""
    terms = size.terms.items() if isinstance(size, Symbolic) else ()
    return all(factor > 0 or not monomial for monomial, factor in terms)


def _holds(rule: Rule, sizes: SizeChoice, strict: bool) -> bool:
    try:
        if isinstance(rule, Symbolic):
            return substitute(rule, sizes) >= strict
        a, b = substitute(rule.a, sizes), substitute(rule.b, sizes)
    except InvalidModel:  # a division by zero
        return False
    return a == b or (rule.broadcast and 1 in (a, b))
