"""Runs `morn-extract`, and prints the CPU seconds of its per-clip stages as JSON on the last line of standard error."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import psutil

from morn.cli.commands.extract import main
from morn.pipeline.encoders.frames import FrameEncoder
from morn.pipeline.extraction import update

cpu_seconds: Counter[str] = Counter()


def read_cpu_clocks() -> dict[str, float]:
    """Return the CPU seconds of this process, and of its children, whether they are running or have exited."""
    process = psutil.Process()
    exited = sum(process.cpu_times()[2:4])
    running = sum(sum(child.cpu_times()[:2]) for child in process.children() if child.is_running())
    return {"main": time.process_time(), "workers": exited + running}


def instrument(owner: Any, name: str, read_clocks: Callable[[], dict[str, float]]) -> None:
    """Add the time that passes on `read_clocks` during each call of `owner.name` to `cpu_seconds`."""
    function = getattr(owner, name)

    def call_and_measure(*arguments: Any) -> Any:
        before = read_clocks()
        result = function(*arguments)
        cpu_seconds.update({clock: seconds - before[clock] for clock, seconds in read_clocks().items()})
        return result

    setattr(owner, name, call_and_measure)


if __name__ == "__main__":
    instrument(update, "take_inventory", read_cpu_clocks)
    instrument(update, "_run_jobs", read_cpu_clocks)
    instrument(FrameEncoder, "encode", lambda: {"device": time.thread_time()})
    main(standalone_mode=False)
    cpu_seconds["main"] -= cpu_seconds["device"]
    print(json.dumps(cpu_seconds), file=sys.stderr)
