"""Dimensions: an int, or an integer polynomial over sizes known only at run time.

Expressions are kept in a canonical form, so `==` means "provably equal". Ordering comparisons
and `int()` raise `DynamicSize` unless the answer holds for every size.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Generator, Iterable, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import blake2b
from typing import NamedTuple, TypeAlias

from .errors import InvalidModel, Unsupported

# A size made from an earlier one may hold it several times, so that written out it would grow
# exponentially along a network. Operands are shared instead, and nothing walks them as a tree.
_LONGEST_KEY = 400


class DynamicSize(Unsupported):
    def __init__(self, dim: Dim) -> None:
        super().__init__(
            f"the size {dim} must be known when converting",
            hint="pin it with --dim NAME=SIZE or --shape INPUT=SIZES",
        )


class Atom(NamedTuple):
    """A factor that is not a polynomial: a symbol, or `//`, `min` or `max` of two dimensions."""

    key: str
    kind: str
    name: str
    operands: tuple[Dim, ...]
    low: float
    high: float
    symbols: tuple[Symbolic, ...] = ()  # those in the operands

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        if self.kind == "symbol":
            return self.name
        if len(self.key) > _LONGEST_KEY:
            return f"(a function of {', '.join(map(str, self.symbols))})"
        a, b = self.operands
        return f"(({a})//{b})" if self.kind == "//" else f"{self.kind}({a}, {b})"


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Symbolic:
    """A dimension that depends on at least one symbol."""

    __slots__ = ("_products", "key", "terms")

    def __init__(self, terms: Terms) -> None:
        # Passes multiply the same sizes again and again. Holding a factor keeps its id unique.
        self._products: dict[object, tuple[Dim, Dim]] = {}
        self.terms = dict(sorted(terms.items(), key=lambda term: _degree_order(term[0])))
        self.key = "+".join(
            "*".join([str(factor), *(atom.key for atom in monomial)])
            for monomial, factor in self.terms.items()
        )

    @property
    def atom(self) -> Atom | None:
        """The atom, if this dimension is nothing more than one."""
        (monomial, factor), *others = self.terms.items()
        return monomial[0] if factor == 1 and len(monomial) == 1 and not others else None

    def __add__(self, other: Dim) -> Dim:
        if not _is_number(other):
            return NotImplemented
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if not _is_number(other):
            return NotImplemented
        key = (id(other),) if isinstance(other, Symbolic) else other
        if key not in self._products:
            self._products[key] = other, self if other == 1 else self._times(other)
        return self._products[key][1]

    def _times(self, other: Dim) -> Dim:
        terms: Terms = {}
        for (m, a), (n, b) in itertools.product(self.terms.items(), _terms(other).items()):
            monomial = tuple(sorted(m + n, key=lambda atom: atom.key))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, _from_terms(_terms(other)))

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(_from_terms(_terms(other)), self)

    def __truediv__(self, other: object) -> Dim:
        if not _is_number(other):
            return NotImplemented
        raise DynamicSize(self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __ge__(self, other: Dim) -> bool:
        if at_least(self, other):
            return True
        if at_least(other, self + 1):
            return False
        raise DynamicSize(self)

    def __gt__(self, other: Dim) -> bool:
        return self >= other + 1

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __lt__(self, other: Dim) -> bool:
        return not self >= other

    def __index__(self) -> int:
        raise DynamicSize(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        terms = (
            "*".join(map(str, monomial if factor == 1 and monomial else (factor, *monomial)))
            for monomial, factor in self.terms.items()
        )
        return "+".join(terms).replace("+-", "-")


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]

_fresh_numbers = itertools.count()


def symbol(name: str, low: float = 0, high: float = math.inf) -> Symbolic:
    return Symbolic({(Atom(repr(name), "symbol", name, (), low, high),): 1})


def fresh_symbol(low: float = 0, high: float = math.inf) -> Symbolic:
    """A size that depends on a tensor's contents, equal to no other."""
    # Fixed width keeps terms in creation order, so a conversion always gives the same bytes.
    return symbol(f"?{next(_fresh_numbers):09}", low, high)


def symbols_in(dims: Iterable[Dim]) -> list[Symbolic]:
    """The symbols that the dimensions depend on, each once, in order of appearance."""
    found: dict[Symbolic, None] = {}
    for dim in dims:
        if isinstance(dim, Symbolic):
            for atom in itertools.chain.from_iterable(dim.terms):
                found.update(dict.fromkeys(atom.symbols or [_from_atom(atom)]))
    return list(found)


def is_static(dims: Iterable[Dim]) -> bool:
    return not any(isinstance(dim, Symbolic) for dim in dims)


def static(dims: Iterable[Dim]) -> tuple[int, ...]:
    """The dimensions as ints, or `DynamicSize`."""
    return tuple(map(int, dims))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return b
    return a if at_least(b, a) else _extremum("min", min, a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return a
    return b if at_least(b, a) else _extremum("max", max, a, b)


def bounds(dim: Dim) -> tuple[float, float]:
    """The least and greatest value that the dimension can have."""
    low = high = 0
    for monomial, factor in _terms(dim).items():
        ends = [factor]
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in ends for b in (atom.low, atom.high)]
            ends = [min(corners), max(corners)]
        low, high = low + ends[0], high + ends[-1]
    return low, high


def at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` provably holds for every size."""
    if isinstance(a, int) and isinstance(b, int):
        return a >= b
    return _never_negative(a - b, depth=4)


def divide_exactly(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if it is provably whole."""
    if b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return None if a % b else a // b
    if b == 1 or a == b:
        return a if b == 1 else 1
    lead, lead_factor = next(iter(_terms(b).items()))
    quotient: Dim = 0
    while a != 0:
        monomial, factor = next(iter(_terms(a).items()))
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        step = _from_terms({tuple(rest): factor // lead_factor})
        quotient, a = quotient + step, a - step * b
    return quotient


def substitute(dim: Dim, sizes: Mapping[Symbolic, Dim]) -> Dim:
    """The dimension with the given symbols replaced."""
    if not isinstance(dim, Symbolic) or sizes.keys().isdisjoint(symbols_in([dim])):
        return dim
    replaced: dict[Atom, Dim] = {}

    def evaluated(size: Dim) -> Dim:
        return sum(f * product(map(replaced.__getitem__, m)) for m, f in _terms(size).items())

    for atom in atoms_in(dim):
        if atom.operands:
            function = {"//": _floor_divide, "min": minimum, "max": maximum}[atom.kind]
            replaced[atom] = function(*map(evaluated, atom.operands))
        else:
            replaced[atom] = sizes.get(itself := _from_atom(atom), itself)
    return evaluated(dim)


def atoms_in(dim: Dim, known: Container[Atom] = ()) -> list[Atom]:
    """The atoms at any depth, short of the `known` ones, each once and after those it holds."""
    found: dict[Atom, None] = {}
    pending = [(atom, False) for monomial in _terms(dim) for atom in monomial]
    while pending:
        atom, is_ready = pending.pop()
        if is_ready:
            found[atom] = None
        elif atom not in found and atom not in known:
            pending.append((atom, True))
            pending += [(inner, False) for n in atom.operands for m in _terms(n) for inner in m]
    return list(found)


class Requirement(NamedTuple):
    """Two dimensions that must be equal at run time; if `broadcast`, either may be 1 instead."""

    a: Dim
    b: Dim
    broadcast: bool


_requirements: ContextVar[list[Requirement] | None] = ContextVar("requirements", default=None)


@contextmanager
def recorded_requirements() -> Generator[list[Requirement]]:
    """Collect what `same` and `broadcast` have to take on trust."""
    found: list[Requirement] = []
    token = _requirements.set(found)
    try:
        yield found
    finally:
        _requirements.reset(token)


def same(a: Dim, b: Dim, what: str) -> Dim:
    """The one size of two dimensions that must be equal."""
    if a == b:
        return a
    if isinstance(a - b, int):
        raise InvalidModel(f"{what} differ: {a} and {b}")
    _record(Requirement(a, b, broadcast=False))
    return b if isinstance(b, int) else a


def at_most(a: Dim, b: Dim) -> bool:
    """False if `a <= b` cannot hold. If only run time can tell, it is taken on trust."""
    if isinstance(a - b, Symbolic) and not at_least(b, a):
        _record(Requirement(minimum(a, b), a, broadcast=False))
    return not at_least(a, b + 1)


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, b in enumerate(shape, len(result) - len(shape)):
            a = result[axis]
            if a == 1:
                result[axis] = b
            elif b not in (1, a):
                if isinstance(a, int) and isinstance(b, int):
                    listed = " and ".join(str(list(shape)) for shape in shapes)
                    raise InvalidModel(f"shapes {listed} do not broadcast")
                _record(Requirement(a, b, broadcast=True))
                result[axis] = next((n for n in (a, b) if isinstance(n, int)), maximum(a, b))
    return tuple(result)


def _record(requirement: Requirement) -> None:
    if (found := _requirements.get()) is not None:
        found.append(requirement)


def _degree_order(monomial: Monomial) -> tuple[int, list[str]]:
    return -len(monomial), [atom.key for atom in monomial]


def _is_number(operand: object) -> bool:
    """Anything else, such as a tensor, does the arithmetic itself."""
    return isinstance(operand, Symbolic) or hasattr(operand, "__int__")


def _terms(dim: Dim) -> Terms:
    if isinstance(dim, Symbolic):
        return dim.terms
    if dim % 1:
        raise Unsupported(
            f"a dynamic size meets {dim}, which is not a whole number",
            hint="multiply it by an integer, and divide with //",
        )
    return {(): int(dim)}


def _key(dim: Dim) -> str:
    return dim.key if isinstance(dim, Symbolic) else str(dim)


def _from_terms(terms: Terms) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Symbolic(terms) if any(terms) else terms.get((), 0)


def _from_atom(atom: Atom) -> Symbolic:
    return Symbolic({(atom,): 1})


def _operation(kind: str, a: Dim, b: Dim, low: float, high: float) -> Dim:
    if low == high:
        return int(low)
    key = f"{kind}({_key(a)},{_key(b)})"
    if len(key) > _LONGEST_KEY:
        key = f"{key[:_LONGEST_KEY]}#{blake2b(key.encode(), digest_size=16).hexdigest()}"
    return _from_atom(Atom(key, kind, "", (a, b), low, high, tuple(symbols_in([a, b]))))


def _extremum(kind: str, pick: Callable[[float, float], float], a: Dim, b: Dim) -> Dim:
    a, b = sorted((a, b), key=_key)
    return _operation(kind, a, b, *map(pick, bounds(a), bounds(b)))


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise InvalidModel("a size is divided by zero")
    if isinstance(b, Symbolic):
        if (exact := divide_exactly(a, b)) is not None:
            return exact
        natural = at_least(a, 0) and at_least(b, 0)
        return _operation("//", a, b, *((0, bounds(a)[1]) if natural else (-math.inf, math.inf)))
    if not isinstance(a, Symbolic):
        return a // b
    if b < 0:
        return _floor_divide(-a, -b)
    whole = _from_terms({m: f // b for m, f in a.terms.items() if not m or f % b == 0})
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    if (common := math.gcd(b, *(f for m, f in rest.terms.items() if m))) > 1:
        reduced = _from_terms({m: f // common for m, f in rest.terms.items()})
        return whole + reduced // (b // common)
    offset = rest.terms.get((), 0)
    inner = Symbolic({m: f for m, f in rest.terms.items() if m}).atom
    if inner and inner.kind == "//" and isinstance(divisor := inner.operands[1], int):
        return whole + (inner.operands[0] + offset * divisor) // (divisor * b)
    low, high = (end // b if math.isfinite(end) else end for end in bounds(rest))
    return whole + _operation("//", rest, b, low, high)


def _never_negative(dim: Dim, depth: int) -> bool:
    if not isinstance(dim, Symbolic):
        return dim >= 0
    if bounds(dim)[0] >= 0:
        return True
    for monomial, factor in dim.terms.items():
        if depth and len(monomial) == 1 and monomial[0].operands:
            kind, (a, b) = monomial[0].kind, monomial[0].operands
            rest = dim - factor * _from_atom(monomial[0])
            if kind != "//":
                cases = (_never_negative(rest + factor * case, depth - 1) for case in (a, b))
                return any(cases) if (kind == "max") == (factor > 0) else all(cases)
            if isinstance(b, int):  # b * (a // b) lies between a - b + 1 and a
                worst = a - b + 1 if factor > 0 else a
                return _never_negative(rest * b + factor * worst + b - 1, depth - 1)
    return False
