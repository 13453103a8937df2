"""usage: run_peer.py ADAPTER.py LIBRARY ARGUMENT... Times a Python peer for scripts/sweep.py. LIBRARY may be empty.

It waits at the two gates as `crosswave-bench run --gate` does, and then prints a line of JSON. An adapter of
perf/layers/ is our own side of a case, and its `warm_up` returns the rest of that line. `microseconds`
returns a time, or a dict of `us` and of further keys for the line.
"""

import gc
import json
import os
import runpy
import sys
from pathlib import Path
from typing import TextIO


def wait_at_gate(to_sweep: TextIO) -> None:
    gc.collect()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    print("waiting", file=to_sweep, flush=True)
    if not sys.stdin.readline():
        sys.exit("the sweep has ended")


def main(adapter: str, library: str, *arguments: str) -> None:
    to_sweep = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the peer prints is kept apart
    sys.dont_write_bytecode = True
    sys.path += [str(Path(adapter).parent), str(Path(__file__).parent / "peers")]
    try:
        functions = runpy.run_path(adapter)
        path = Path(library) if library else None
        details = functions["warm_up"](list(arguments), path) if "warm_up" in functions else None
        wait_at_gate(to_sweep)
        timed = functions["microseconds"](list(arguments), path)
        line = timed if isinstance(timed, dict) else {"us": float(timed)}
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    wait_at_gate(to_sweep)
    print(json.dumps(line | (details if isinstance(details, dict) else {})), file=to_sweep, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
