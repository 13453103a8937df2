"""The host's time for PyTorch's own call."""

from pathlib import Path

from surveyed.host_calls import call_of, host_microseconds


def microseconds(arguments: list[str], library: Path | None) -> float:
    return host_microseconds(call_of(arguments, ours=False))


def warm_up(arguments: list[str], library: Path | None) -> None:
    call_of(arguments, ours=False)()
