"""What a conversion wrote, as data and as the lines that `convert` ends with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ...schema.model import Model, Signature, Tensor
from ..validation.text import check_lines
from .text import byte_size, counted, printable, table


def describe_model(model: Model) -> dict[str, Any]:
    main = model.subgraphs[0]
    unnamed = Signature(
        "", 0, *({main.tensors[i].name: i for i in side} for side in (main.inputs, main.outputs))
    )
    signatures = {}
    for signature in model.signatures or [unnamed]:
        subgraph = model.subgraphs[signature.subgraph]
        signatures[signature.key] = {
            side: [
                _describe_tensor(name, subgraph.tensors[index])
                for name, index in sorted(named.items(), key=lambda item: _place(item[1], order))
            ]
            for side, named, order in (
                ("inputs", signature.inputs, subgraph.inputs),
                ("outputs", signature.outputs, subgraph.outputs),
            )
        }
    codes = (op.custom_code or op.code for subgraph in model.subgraphs for op in subgraph.operators)
    needed = model.metadata.get("min_runtime_version", b"").rstrip(b"\0")
    return {
        **next(iter(signatures.values())),
        "signatures": signatures,
        "operators": dict(Counter(codes).most_common()),
        "min_runtime_version": needed.decode(errors="replace") or None,
    }


def _place(index: int, order: list[int]) -> int:
    return order.index(index) if index in order else len(order)


def _describe_tensor(name: str, tensor: Tensor) -> dict[str, Any]:
    dtype, shape, quantization = tensor.type
    entry = {"name": name, "dtype": dtype.name, "shape": list(tensor.shape_signature or shape)}
    if quantization and quantization.per_tensor:
        entry |= {"scale": quantization.scale.item(), "zero_point": quantization.zero_point.item()}
    return entry


def tensor_text(entry: Mapping[str, Any]) -> str:
    sizes = ",".join("?" if size == -1 else str(size) for size in entry["shape"])
    scaled = (
        f"  scale {entry['scale']:g}, zero point {entry['zero_point']}" if "scale" in entry else ""
    )
    return f"{entry['dtype']}[{sizes}]{scaled}"


def interface_lines(report: Mapping[str, Any]) -> list[str]:
    keys_by_interface: dict[str, list[str]] = {}
    for key, signature in report["signatures"].items():
        keys_by_interface.setdefault(repr(signature), []).append(key)
    lines, several = [], len(report["signatures"]) > 1
    for keys in keys_by_interface.values():
        signature = report["signatures"][keys[0]]
        lines += [f"  signature {', '.join(map(printable, keys))}"] * several
        sides = ((side[:-1], entry) for side, entries in signature.items() for entry in entries)
        rows = ((side, entry["name"], tensor_text(entry)) for side, entry in sides)
        lines += table(rows, indent=4 if several else 2)
    return lines


def size_text(report: Mapping[str, Any]) -> str:
    operators = counted(sum(report["operators"].values()), "operator")
    release = report["min_runtime_version"]
    return (
        f"{byte_size(report['bytes'])}, {operators}"
        + f", runtime {printable(release)} or newer" * bool(release)
    )


def fallback_lines(layers: Iterable[Mapping[str, Any]]) -> list[str]:
    """The operators that the device does not take, by reason."""
    left = Counter((layer["operator"], layer["reason"]) for layer in layers if layer["reason"])
    return table((count, name, reason) for (name, reason), count in left.most_common())


def summary_lines(report: Mapping[str, Any]) -> list[str]:
    lines = [f"wrote {printable(report['output'])}: {size_text(report)}", *interface_lines(report)]
    lines += check_lines(report["check"])
    if "quantization" in report:
        from ..quantization.summary import summary_lines as quantization_lines

        lines += quantization_lines(report["quantization"])
    if fallbacks := report.get("fallbacks"):
        lines.append(
            f"{counted(len(fallbacks), 'operator')} not on {report['device']}; see `inspect`"
        )
        lines += fallback_lines(fallbacks) if report["target"] == "gpu" else []
    if "arena_bytes" in report:
        tried = "it ran in that on TFLite Micro" if report["arena_tried"] else "calculated"
        lines.append(
            f"arena: {report['arena_bytes']:,} bytes ({tried}); a vendor's kernels may add scratch"
        )
    lines += [f"wrote {printable(name)}" for name in report.get("c_files", ())]
    return lines + [f"note: {printable(note)}" for note in report["notes"]]
