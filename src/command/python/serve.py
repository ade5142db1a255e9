"""Calls a user's function on each batch that a rank sends, for as long as the rank does.

Standard input is a socket. A message is a letter, its length in eight bytes, and its bytes.
"""

import inspect
import json
import linecache
import os
import struct
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, BinaryIO, cast

HEADER = struct.Struct("<cQ")
DONE, FAILED = b"D", b"F"


class Misuse(Exception):
    """The function does not keep to its contract. A traceback would not help."""


def receive(reader: BinaryIO) -> bytes | None:
    header = reader.read(HEADER.size)
    return reader.read(HEADER.unpack(header)[1]) if len(header) == HEADER.size else None


def send(writer: BinaryIO, kind: bytes, payload: Any) -> None:
    writer.write(HEADER.pack(kind, len(payload)))
    writer.write(payload)
    writer.flush()


def describe(error: BaseException) -> bytes:
    """The error with the user's own frames."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    text = str(error) if isinstance(error, Misuse) else "".join(lines)
    return text.rstrip().encode(errors="backslashreplace")


def load(setup: dict[str, Any]) -> Callable[[Any], Any]:
    """Runs the source as a module, and makes the function or an instance of the class."""
    file, source, name = setup["file"], setup["source"], setup["name"]
    stem = os.path.splitext(os.path.basename(file))[0]
    module = types.ModuleType(f"{stem}_of_shuffle" if stem in sys.modules else stem)
    module.__file__ = file
    sys.modules[module.__name__] = module
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    found = getattr(module, name, None)
    if not callable(found):
        raise Misuse(f"{file} has no function or class `{name}`")
    arguments = setup["arguments"]
    if not inspect.isclass(found):
        return partial(found, **arguments)
    return cast(Callable[[Any], Any], found(**arguments))


def as_column(values: Any) -> Any:
    """An array of several dimensions has a tensor in each row."""
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if getattr(values, "ndim", 1) < 2:
        return pa.array(values)
    column = pa.array(values.reshape(-1))
    for length in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, length)
    return column


def as_table(result: Any, rows: int) -> Any:
    import pyarrow as pa

    if isinstance(result, Mapping):
        columns = {str(name): as_column(values) for name, values in result.items()}
    elif hasattr(result, "columns"):
        table = pa.table(result)
        columns = dict(zip(table.column_names, table.columns, strict=True))
    else:
        raise Misuse(f"it returned {type(result).__name__}, not a dict of columns or a table")
    if not columns:
        raise Misuse("it returned no columns")
    for name, column in columns.items():
        if len(column) != rows:
            raise Misuse(f"it returned {len(column)} rows of `{name}` for a batch of {rows}")
    return pa.table(columns)


def answer(function: Callable[[Any], Any], message: bytes) -> Any:
    import pyarrow as pa

    batch = pa.ipc.open_stream(message).read_next_batch()
    table = as_table(function(batch), batch.num_rows)
    reply = pa.BufferOutputStream()
    with pa.ipc.new_stream(reply, table.schema) as stream:
        stream.write_table(table)
    return reply.getvalue()


def main() -> None:
    reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    setup = json.loads(receive(reader) or b"")
    try:
        import pyarrow  # noqa: F401

        # The file imports its neighbours, as if it were run as a script.
        sys.path[:] = [os.path.dirname(setup["file"]), *filter(None, sys.path)]
        function = load(setup)
    except BaseException as error:
        return send(writer, FAILED, describe(error))
    send(writer, DONE, b"")
    while (message := receive(reader)) is not None:
        try:
            reply = DONE, answer(function, message)
        except Exception as error:
            reply = FAILED, describe(error)
        send(writer, *reply)


if __name__ == "__main__":
    main()
