"""The `flatlite` command. Each command imports what it needs when it runs, so help is quick."""

from __future__ import annotations

import gc
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import click

if not __package__:  # run as `python cli.py`, in a checkout that is installed
    sys.path.pop(0)
    __package__ = "flatlite"

from . import __version__
from .converter.options import CHOICES
from .converter.progress import status
from .converter.report.text import printable_lines
from .schema.errors import Error, UsageError


def _by_name(parse: Callable[[str], Any], example: str) -> Callable[..., dict[str, Any]]:
    """Reads a repeated NAME=VALUE flag. The name may hold `=`."""

    def read(
        _context: click.Context, _flag: click.Parameter, items: Iterable[str]
    ) -> dict[str, Any]:
        values = {}
        for item in items:
            name, equals, text = item.rpartition("=")
            try:
                values[name] = parse(text)
            except ValueError:
                equals = ""
            if not (name and equals):
                raise click.BadParameter(f"expected the form {example}, not {item!r}")
        return values

    return read


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(-1 if size == "?" else int(size) for size in text.split(",") if text)


def _byte_count(text: str) -> int:
    """K, M and G are powers of 1024, as boards' memories are."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG]?)(?:I?B)?", text.upper())):
        raise ValueError(f"{text!r} is not a size like 40000, 256K or 1.5M")
    return int(float(match[1]) * 1024 ** " KMG".index(match[2] or " "))


def _names(_context: click.Context, _flag: click.Parameter, items: Iterable[str]) -> list[str]:
    return [name for item in items for name in item.split(",")]


def _input_files(
    _context: click.Context, _flag: click.Parameter, items: Iterable[str]
) -> dict[str, str]:
    """A file without a name goes under the empty one."""
    named = (item if "=" in item and not os.path.exists(item) else f"={item}" for item in items)
    return dict(item.split("=", 1) for item in named)


def _numbers_option(flag: str, parse: Callable[[str], Any], example: str, help: str) -> Any:
    def numbers(text: str) -> tuple[Any, ...]:
        return tuple(map(parse, text.split(",")))

    return click.option(flag, type=numbers, metavar=example, help=help)


def _named_option(flag: str, parse: Callable[[str], Any], example: str, help: str) -> Any:
    return click.option(
        flag, multiple=True, metavar=example, callback=_by_name(parse, example), help=help
    )


def _names_option(flag: str, help: str) -> Any:
    return click.option(flag, multiple=True, metavar="A,B", callback=_names, help=help)


def _choice_option(flag: str, help: str) -> Any:
    return click.option(flag, type=click.Choice(CHOICES[flag[2:].replace("-", "_")]), help=help)


def _together(*options: Any) -> Any:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
_input = click.option(
    "--input",
    multiple=True,
    metavar="NAME=x.npy",
    callback=_input_files,
    help="A real input, instead of a made-up one. A bare .npz file gives them all.",
)
_source_options = _together(
    _named_option("--shape", _sizes, "NAME=1,3,224,224", "Pin an input's shape."),
    _named_option("--dim", int, "NAME=SIZE", "Pin a named dimension."),
    _names_option("--inputs", "Start the model at these tensors."),
    _names_option("--outputs", "End the model at these tensors."),
    click.option("--function", metavar="NAME", help="The one function or signature to take."),
)


def _show(result: Mapping[str, Any], as_json: bool, lines: Callable[[Any], Iterable[str]]) -> None:
    if as_json:
        from .converter.report.json_text import json_text

        click.echo(json_text(result))
    else:
        click.echo("\n".join(lines(result)))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="flatlite")
def commands() -> None:
    """Convert models to TensorFlow Lite (LiteRT), checked against their source."""


@commands.command()
@click.argument("source")
@click.option("-o", "--output", required=True, metavar="FILE", help="The .tflite file to write.")
@_source_options
@_names_option("--channels-last", "Make these inputs or outputs N...C instead of NC....")
@_choice_option(
    "--rnn", "How recurrent layers are written. The fused LSTM keeps state between calls."
)
@_names_option("--pixel-input", "Make these take uint8 pixels; see --image-mean and --image-std.")
@click.option("--labels", metavar="FILE", help="Class names, one to a line, to store as metadata.")
@click.option("--narrow-int64", is_flag=True, help="Make int64 inputs and outputs int32.")
@_choice_option("--quantize", "Store, or store and compute, in fewer bits.")
@click.option(
    "--calibration", metavar="PATH", help="Samples: .npy, .npz, or a folder of those or images."
)
@_numbers_option(
    "--image-size", int, "H,W", "The size of calibration images. [default: the input's]"
)
@_numbers_option("--image-mean", float, "R,G,B", "What the model expects taken off pixels in 0..1.")
@_numbers_option("--image-std", float, "R,G,B", "What the model expects them then divided by.")
@_named_option("--precision", str, "PATTERN=float", "Pin layers to float, dynamic, int16 or int8.")
@_choice_option("--io-type", "The type of a quantized model's inputs and outputs. [default: float]")
@_choice_option("--fallback", "What the few sensitive operators may use. [default: float]")
@click.option("--min-snr", type=float, metavar="DB", help="Fail if a quantized output is noisier.")
@_choice_option("--target", "The device that will run it. [default: cpu]")
@click.option("--runtime-version", metavar="2.14", help="The oldest runtime that must run it.")
@click.option(
    "--c-array", metavar="FILE.c", help="For micro: also write this C file and its header."
)
@click.option(
    "--max-arena", type=_byte_count, metavar="256K", help="For micro: fail above this RAM."
)
@click.option("--max-size", type=_byte_count, metavar="1M", help="Fail if the file is larger.")
@_input
@click.option("--check/--no-check", default=True, help="Compare the result with the source.")
@_json
def convert(source: str, output: str, as_json: bool, **options: Any) -> None:
    """Convert SOURCE: .onnx, .tflite, .pb, .pbtxt, a SavedModel folder, .keras, .h5 or .mlir."""
    from .converter.pipeline import convert
    from .converter.report.summary import summary_lines

    _show(convert(source, output, **options).report, as_json, summary_lines)


_KERNELS = ("default", "optimized", "reference", "micro")


@commands.command()
@click.argument("model")
@click.option(
    "--source", metavar="SOURCE", help="The model it was made from, or its float .tflite."
)
@_input
@click.option("--per-layer", is_flag=True, help="List each layer's error, worst first.")
@click.option(
    "--runtime", type=click.Choice(_KERNELS), default="default", help="The real runtime's kernels."
)
@click.option("--min-snr", type=float, metavar="DB", help="Fail if an output is noisier than this.")
@_source_options
@_names_option(
    "--channels-last", "These are N...C here and NC... in the source (flatlite's files say so)."
)
@_json
def validate(model: str, as_json: bool, **options: Any) -> None:
    """Compare MODEL on the real runtime with flatlite's interpreter, and with its source."""
    from .converter.validation.text import validation_lines
    from .converter.validation.validate import validate

    with status("validating"):
        report = validate(model, **options)
    _show(report, as_json, validation_lines)
    if not report["passed"]:
        sys.exit(1)


@commands.command()
@click.argument("model")
@_input
@click.option("-o", "--output", metavar="FILE", help="The .npz file to write the outputs to.")
@click.option("--function", metavar="NAME", help="The signature to run. [default: the first]")
@click.option(
    "--runtime",
    type=click.Choice((*_KERNELS, "flatlite")),
    default="default",
    help="The real runtime's kernels, or flatlite's interpreter.",
)
@click.option("--benchmark", is_flag=True, help="Repeat the call for two seconds, and time it.")
@click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    default=1,
    metavar="N",
    help="How many the runtime may use. [default: 1]",
)
@_json
def run(model: str, as_json: bool, **options: Any) -> None:
    """Run MODEL, a .tflite file, or time it."""
    from .converter.validation.run import run
    from .converter.validation.text import run_lines

    with status("running"):
        report = run(model, **options)
    _show(report, as_json, run_lines)


@commands.command()
@click.argument("model")
@_choice_option("--target", "List each operator, with the device it lands on.")
@click.option("--runtime-version", metavar="2.14", help="Mark what this release does not run.")
@click.option("--html", metavar="FILE", help="Also write a page of tables and charts.")
@click.option("--source", metavar="SOURCE", help="Add each layer's error against this to the page.")
@_input
@_source_options
@_json
def inspect(model: str, as_json: bool, **options: Any) -> None:
    """Show MODEL's interface, operators and costs. It may be a .tflite file or any source."""
    from .converter.report.inspection import inspect
    from .converter.report.inspection_text import inspection_lines

    with status("inspecting"):
        report = inspect(model, **options)
    _show(report, as_json, partial(inspection_lines, per_operator=options["target"] is not None))


def main() -> None:
    # Ending by an exception removes the temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.set_threshold(100_000)  # a graph is many small objects, of which few are garbage
    try:
        commands(prog_name="flatlite")
    except Exception as error:
        if os.environ.get("FLATLITE_DEBUG"):
            raise
        click.echo(f"error: {printable_lines(_explain(error))}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, Error | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    return (
        f"a fault in flatlite ({type(error).__name__}: {error})\n"
        "hint: run again with FLATLITE_DEBUG=1, and report what that prints"
    )


if __name__ == "__main__":
    main()
