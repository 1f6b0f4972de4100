"""The messages between a `Worker` and its child. As a script, the child's main loop.

It needs only NumPy, so that any environment's Python can run it.
"""

from __future__ import annotations

import json
import math
import os
import runpy
import sys
from typing import IO, Any

import numpy as np


def send(stream: IO[bytes], message: Any) -> None:
    """Write what JSON can hold, with arrays and bytes anywhere inside."""
    buffers = []

    def detach(value: Any) -> dict[str, Any]:
        if isinstance(value, bytes):
            buffers.append(value)
            return {"$buffer": len(value)}
        array = np.asarray(value)
        buffers.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return {"$buffer": array.shape, "dtype": array.dtype.str}

    stream.write(json.dumps(message, default=detach).encode() + b"\n")
    for buffer in buffers:
        stream.write(buffer)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """Read one message, or raise `EOFError`."""

    def read(size: int) -> bytes:
        if len(data := stream.read(size)) < size:
            raise EOFError
        return data

    def attach(value: dict[str, Any]) -> Any:
        if "$buffer" not in value:
            return value
        if "dtype" not in value:
            return read(value["$buffer"])
        shape, dtype = value["$buffer"], np.dtype(value["dtype"])
        return np.frombuffer(read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()

    if not (line := stream.readline()).endswith(b"\n"):
        raise EOFError
    return json.loads(line, object_hook=attach)


def serve(script: str, arguments: list[str]) -> None:
    """Answer calls to the methods of the script's `Service(*arguments)`."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what native code prints must not mix with the replies
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(os.path.realpath(__file__))]
    service = failure = None
    try:
        service = runpy.run_path(script)["Service"](*arguments)
    except Exception as error:
        failure = error
    while True:
        try:
            method, args, kwargs = receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            if failure:
                raise failure
            send(replies, {"result": getattr(service, method)(*args, **kwargs)})
        except Exception as error:
            send(replies, {"error": str(error) or type(error).__name__, "started": not failure})


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2:])
