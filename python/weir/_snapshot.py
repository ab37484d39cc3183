"""Turns a PyTorch memory snapshot into a log for `weir replay`."""

import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ._errors import InvalidArgument

_ACTIONS = {"alloc": "allocate", "free_completed": "free"}
_HOW = "Write one with torch.cuda.memory._dump_snapshot()"


class _Event(NamedTuple):
    action: str
    pointer: int
    size: int
    stream: int
    microseconds: int = 0


class _DataOnly(pickle.Unpickler):
    """A pickle runs code only through the globals that it names, and a snapshot names none."""

    def find_class(self, module: str, name: str, /) -> NoReturn:
        raise InvalidArgument(
            f"it asks for the Python object {f'{module}.{name}'[:100]!r}, and a snapshot has only "
            f"data. Nothing was run. {_HOW}"
        )


def _load(path: str) -> object:
    try:
        with open(path, "rb") as file:
            return _DataOnly(file).load()
    except InvalidArgument:
        raise
    except OSError as error:
        raise InvalidArgument(f"cannot read it: {error.strerror}") from None
    except Exception as error:  # Damage can raise nearly anything.
        cause = str(error)[:100] or type(error).__name__
        raise InvalidArgument(f"it is not a pickle, or is cut off ({cause!r}). {_HOW}") from None


def _field(record: object, key: str, kind: type, where: str, default: object = None) -> Any:  # noqa: ANN401
    value = record.get(key, default) if isinstance(record, dict) else None
    # PyTorch writes some handles as signed numbers.
    if type(value) is not kind or (isinstance(value, int) and not -(2**63) <= value < 2**64):
        raise InvalidArgument(f"{where} has no valid `{key}`, so this is no snapshot. {_HOW}")
    return value


def _event(action: str, pointer: int, size: int, stream: int, where: str) -> _Event:
    if size < 0:
        raise InvalidArgument(f"{where} has a negative size. {_HOW}")
    return _Event(action, pointer % 2**64, size, stream % 2**64)


def _history(trace: object, device: int) -> Iterator[_Event]:
    if not isinstance(trace, list):
        raise InvalidArgument(f"the history of GPU {device} is not a list. {_HOW}")
    for index, entry in enumerate(trace):
        where = f"event {index} of GPU {device}"
        if action := _ACTIONS.get(_field(entry, "action", str, where)):
            pointer, size, stream = (
                _field(entry, k, int, where) for k in ("addr", "size", "stream")
            )
            time = _field(entry, "time_us", int, where, 0)
            yield _event(action, pointer, size, stream, where)._replace(microseconds=time)


def _live_at_end(snapshot: object, device: int) -> Iterator[_Event]:
    for index, segment in enumerate(_field(snapshot, "segments", list, "the file", [])):
        where = f"segment {index}"
        if _field(segment, "device", int, where, 0) != device:
            continue
        stream = _field(segment, "stream", int, where)
        address = _field(segment, "address", int, where)
        for block in _field(segment, "blocks", list, where):
            inside = f"a block of {where}"
            size = _field(block, "size", int, inside)
            address = _field(block, "address", int, inside, address)
            if _field(block, "state", str, inside) != "inactive":
                requested = _field(block, "requested_size", int, inside, size)
                yield _event("allocate", address, requested, stream, inside)
            address += size


def _choose(histories: list[list[_Event]], device: int | None) -> int:
    used = [ordinal for ordinal, history in enumerate(histories) if history]
    if not used:
        raise InvalidArgument(
            "it has no history of allocations. "
            "Call torch.cuda.memory._record_memory_history() before the work"
        )
    if device is None and len(used) == 1:
        return used[0]
    if device is None or device not in used:
        problem = "several GPUs have history" if device is None else f"GPU {device} has no history"
        raise InvalidArgument(f"{problem}. Pass --device with one of: {', '.join(map(str, used))}")
    return device


def _events(snapshot: object, device: int | None) -> list[_Event]:
    traces = _field(snapshot, "device_traces", list, "the file")
    histories = [list(_history(trace, ordinal)) for ordinal, trace in enumerate(traces)]
    device = _choose(histories, device)
    history = histories[device]
    # A block is older than the history if the first that is heard of it is its free, or nothing.
    first: dict[int, _Event] = {}
    for event in history:
        first.setdefault(event.pointer, event)
    older = [event for event in first.values() if event.action == "free"]
    older += [event for event in _live_at_end(snapshot, device) if event.pointer not in first]
    start = history[0].microseconds
    return [e._replace(action="allocate", microseconds=start) for e in older] + history


def _lines(events: list[_Event]) -> Iterator[str]:
    yield "Thread,Time,Action,Pointer,Size,Stream\n"
    for event in events:
        seconds, fraction = divmod(max(event.microseconds - events[0].microseconds, 0), 10**6)
        time = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
        yield f"1,{time},{event.action},{event.pointer:#x},{event.size},{event.stream:#x}\n"


def convert(snapshot: str, log: str, device: int | None) -> None:
    """Raises InvalidArgument for bad input, before it has written anything."""
    try:
        events = _events(_load(snapshot), device)
    except InvalidArgument as error:
        raise InvalidArgument(f"{snapshot}: {error}") from None
    if log == "-":
        sys.stdout.writelines(_lines(events))
        sys.stdout.flush()
        return
    if Path(log).exists() and os.path.samefile(snapshot, log):
        raise InvalidArgument(f"{log} is the snapshot itself. Give the log another name")
    with open(log, "w", encoding="ascii") as file:
        file.writelines(_lines(events))
