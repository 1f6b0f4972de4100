"""A model's named entry points."""

from ..schema.errors import UsageError, require
from ..schema.model import Model, Signature


def find_signature(model: Model, key: str | None) -> Signature:
    """The signature with this key or, without one, the only signature."""
    found = [signature for signature in model.signatures if key in (None, signature.key)]
    if len(found) == 1:
        (signature,) = found
        inputs = set(model.subgraphs[signature.subgraph].inputs)
        strays = [name for name, index in signature.inputs.items() if index not in inputs]
        require(not strays, f"signature {signature.key!r} names {strays}, which are not inputs")
        return signature
    keys = ", ".join(repr(signature.key) for signature in model.signatures) or "none"
    wanted = "a signature must be named" if key is None else f"there is no signature {key!r}"
    raise UsageError(f"{wanted}: the model has {keys}")
