"""Independent pieces of work, each on threads of its own.

The threads of one torch operation wait for each other at its end, so one busy core stalls them all. Streams do not
wait for each other.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

import torch

MOST_CPU_STREAMS = 32  # past this, they would wait for Python's lock
CUDA_STREAMS = 3  # one computes while the others gather and copy


def in_streams[T, R](work: Callable[[T], R], pieces: Iterable[T], device: torch.device) -> Iterator[R]:
    """`map(work, pieces)`. Gradients are recorded in the streams if they are in the caller."""
    threads = torch.get_num_threads()
    most = {"cpu": min(threads, MOST_CPU_STREAMS), "cuda": CUDA_STREAMS}.get(device.type, 1)
    first = list(islice(pieces := iter(pieces), most))
    streams, pieces = len(first), chain(first, pieces)  # a few pieces share all the threads
    if streams <= 1:
        yield from map(work, pieces)
        return
    modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()  # torch keeps these for each thread

    def in_callers_modes(piece: T) -> R:
        with torch.inference_mode(modes[0]), torch.set_grad_enabled(modes[1]):
            return work(piece)

    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(streams, initializer=_use_threads, initargs=(max(1, threads // streams),))
    try:
        for piece in pieces:
            pending.append(pool.submit(in_callers_modes, piece))
            while pending and (pending[0].done() or len(pending) > 2 * streams):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        with ThreadPoolExecutor(1) as spare:  # torch also keeps the last setting as the default of new threads
            spare.submit(_use_threads, threads)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call sets it up, and would undo the next line
    torch.set_num_threads(count)
