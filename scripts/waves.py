"""Runs programs that time something on one card: they prepare together, and are timed one at a time.

A program prints `waiting` and reads a line twice: before its timing and after it. It leaves the card alone while it
waits at such a gate. Its other lines are JSON.
"""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

REST_SECONDS = 0.2  # before each timing, so that the last one's power draw does not hold the clocks down


class Job:
    """One process. After `run_wave` it has `results`, or else an `error`."""

    def __init__(self, command: Sequence[str | Path], timeout: float) -> None:
        self.command = command
        self.timeout = timeout
        self.results: list[dict[str, Any]] = []
        self.error = ""
        self.messages = ""
        self.timed_out = False
        self.seconds: list[float] = []  # of each step: preparing, timing, finishing

    def start(self, cleanup: contextlib.ExitStack) -> None:
        self.lines: list[str] = []
        self.log = cleanup.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        pipe = subprocess.PIPE
        # In a group of its own, so that its children can be ended with it.
        process = subprocess.Popen(self.command, 0, stdin=pipe, stdout=pipe, stderr=self.log, start_new_session=True)
        self.process = cleanup.enter_context(process)
        cleanup.callback(self.kill)

    def kill(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def give_up(self) -> None:
        self.timed_out = True
        self.kill()

    def advance(self) -> None:
        """Lets the process go on, and returns when it waits again or has ended."""
        if self.process.returncode is not None:
            return
        assert self.process.stdin and self.process.stdout
        start = time.monotonic()
        watchdog = threading.Timer(self.timeout, self.give_up)
        watchdog.daemon = True
        watchdog.start()
        if self.seconds:
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.write(b"\n")
        while (line := self.process.stdout.readline()) not in (b"waiting\n", b""):
            self.lines.append(line.decode(errors="replace"))
        self.seconds.append(time.monotonic() - start)
        if not line:
            self.read_outcome(self.process.wait())
        watchdog.cancel()

    def read_outcome(self, status: int) -> None:
        self.log.seek(0)
        self.messages = self.log.read().strip()
        if self.timed_out:
            self.error = f"no answer in {self.timeout:g} s"
        elif status in (0, 1) and self.lines and len(self.seconds) == 3:  # 1 is a wrong result, which the lines show
            self.results = [json.loads(line) for line in self.lines if line.startswith("{")]
        if not self.results and not self.error:
            ending = signal.strsignal(-status) if status < 0 else f"ended with status {status}"
            self.error = self.messages if self.messages and status > 0 else f"{self.messages} {ending}".strip()


def run_wave(jobs: list[Job]) -> None:
    # The processes are ended first, which frees the threads that read from them.
    with ThreadPoolExecutor(len(jobs)) as threads, contextlib.ExitStack() as cleanup:
        for job in jobs:
            job.start(cleanup)
        list(threads.map(Job.advance, jobs))
        for job in jobs:
            if not job.error:
                time.sleep(REST_SECONDS)
                job.advance()
        list(threads.map(Job.advance, jobs))
