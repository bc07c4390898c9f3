"""Decoding in worker processes, where a hang or a crash costs one clip and nothing more."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.shared_memory import SharedMemory
from queue import Empty, SimpleQueue
from typing import Any, Self

from loky.backend import get_context

from morn.pipeline.errors import ClipError, MornError
from morn.pipeline.media import transport
from morn.pipeline.media.jobs import ClipData, Decoding, Job
from morn.pipeline.media.source import stamp

BASE_TIMEOUT_SECONDS = 60
TIMEOUT_SECONDS_PER_MB = 1
PREFETCH_PER_WORKER = 12  # jobs that may be queued, running, or finished and not yet consumed
MAX_ATTEMPTS = 2  # A worker may also be killed from outside.
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    # By default glibc returns each clip's buffers to the system, and the next clip's page faults cost as much as flow.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
}


@dataclass
class _Task:
    job: Job
    decoding: Decoding
    future: Future[ClipData] = field(default_factory=Future)
    crash_count: int = 0


class DecodePool:
    """Worker processes that start on demand. Each has a thread in this process, which feeds and supervises it.

    Args:
        max_workers: The number of processes at most.
        timeout: Seconds allowed for one job. By default it depends on the file's size.
        allocate: Provides the memory that decoded frames arrive in.
    """

    def __init__(
        self,
        max_workers: int,
        timeout: float | None = None,
        allocate: transport.Allocator = transport.allocate_pageable,
    ) -> None:
        self.max_workers = max_workers
        self._timeout = timeout
        self._allocate = allocate
        self._queue: SimpleQueue[list[_Task] | None] = SimpleQueue()
        self._workers: list[_Worker] = []
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
        for worker in self._workers:
            worker.close()
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def start_workers(self, count: int) -> None:
        """Have `count` workers, or `max_workers`, running or starting. Their imports then overlap the caller's work."""
        with self._lock:
            while not self._is_closed and len(self._workers) < min(count, self.max_workers):
                worker = _Worker(self._allocate)
                thread = threading.Thread(target=self._supervise_worker, args=(worker,), daemon=True)
                self._workers.append(worker)
                self._threads.append(thread)
                thread.start()

    def decode(self, jobs: Iterable[Job], decoding: Decoding, group_size: int = 1) -> Iterator[ClipData]:
        """Yield the results in order. Each `group_size` consecutive jobs go to one worker."""
        max_pending = self.max_workers * max(PREFETCH_PER_WORKER, 2 * group_size)
        pending: deque[Future[ClipData]] = deque()
        try:
            for group_count, group in enumerate(batched(jobs, group_size, strict=False), 1):
                self.start_workers(group_count)
                tasks = [_Task(job, decoding) for job in group]
                with self._lock:
                    if self._is_closed:
                        raise MornError("The decoding workers have been stopped.")
                    self._queue.put(tasks)
                pending += (task.future for task in tasks)
                while len(pending) > max_pending:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def _supervise_worker(self, worker: _Worker) -> None:
        """Run tasks until the queue gives None. The first `worker.in_flight_count` of `tasks` have been sent."""
        tasks: deque[_Task] = deque()
        is_stopping = False
        with suppress(MornError):  # The first task reports a worker that cannot start.
            worker.start()
        while tasks or not is_stopping:
            # A busy worker takes more only if that leaves work for all the others.
            can_prefetch = len(tasks) < transport.SLOT_COUNT and self._queue.qsize() >= self.max_workers
            if not is_stopping and (not tasks or can_prefetch):
                with suppress(Empty):
                    group = self._queue.get(block=not tasks)
                    is_stopping = group is None
                    tasks += (task for task in group or () if task.future.set_running_or_notify_cancel())
            if tasks:
                try:
                    result = self._run_first_task(worker, tasks)
                except BaseException as error:
                    worker.stop()
                    tasks.popleft().future.set_exception(error)
                else:
                    if result is not None:
                        tasks.popleft().future.set_result(result)
        worker.stop()

    def _run_first_task(self, worker: _Worker, tasks: deque[_Task]) -> ClipData | None:
        """Return the result of `tasks[0]`, or None if it is to be tried again."""
        task = tasks[0]
        worker.start()
        try:
            while worker.in_flight_count < min(len(tasks), transport.SLOT_COUNT):
                worker.send_task(tasks[worker.in_flight_count])
            timeout = self._timeout or BASE_TIMEOUT_SECONDS
            if not worker.wait_for_result(timeout):
                extension = 0 if self._timeout else _get_timeout_extension(task.job)
                if not worker.wait_for_result(extension):
                    worker.stop()
                    message = f"decoding took over {timeout + extension:.0f} s (morn-extract --timeout raises that)"
                    return ClipData(task.job, error=message)
            return worker.receive_result()
        except EOFError, OSError:
            worker.stop()
            task.crash_count += 1
            return ClipData(task.job, error="it crashed the decoder") if task.crash_count == MAX_ATTEMPTS else None


def _get_timeout_extension(job: Job) -> float:
    try:
        return TIMEOUT_SECONDS_PER_MB * stamp(job.source.path)[1] / 1e6
    except ClipError:
        return 0


class _Worker:
    """One process, its pipe and its shared memory. Only `close` may be called from a second thread."""

    def __init__(self, allocate: transport.Allocator) -> None:
        self.in_flight_count = 0
        self._allocate = allocate
        self._process: Any = None
        self._next_slot = 0
        self._sent_decoding: Decoding | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def start(self) -> None:
        """Start the process unless it is running, and wait until it is ready: imports count against no timeout."""
        with self._lock:
            if self._is_closed:
                raise MornError("The decoding workers have been stopped.")
            if self._process is not None:
                return
            self._memory = transport.create_shared_slots()
            self._connection, child_connection = Pipe()
            arguments = (child_connection, self._memory and self._memory.name, os.getpid(), decode_safely)
            # Unlike multiprocessing's, loky's processes do not import the user's main script again.
            process = get_context("loky").Process(target=_serve, args=arguments, env=WORKER_ENVIRONMENT, daemon=True)
            with child_connection:
                process.start()
            self._process = process
        memory = self._memory
        try:
            self._connection.recv()
        except (EOFError, OSError) as error:
            self.stop()
            raise MornError("A decoding worker exited as it started. Check that av and cv2 can be imported.") from error
        finally:
            if memory:
                memory.unlink()  # Both processes have mapped it, and now no kill can leak it.

    def send_task(self, task: _Task) -> None:
        slot = (self._next_slot + self.in_flight_count) % transport.SLOT_COUNT
        is_new_decoding = task.decoding is not self._sent_decoding  # Pickling it costs more than the rest.
        self._connection.send((task.job, task.decoding if is_new_decoding else None, slot))
        self._sent_decoding = task.decoding
        self.in_flight_count += 1

    def wait_for_result(self, timeout: float) -> bool:
        return self._connection.poll(timeout)

    def receive_result(self) -> ClipData:
        result = transport.receive_result(self._connection, self._memory, self._next_slot, self._allocate)
        self._next_slot = (self._next_slot + 1) % transport.SLOT_COUNT
        self.in_flight_count -= 1
        return result

    def stop(self) -> None:
        """Kill the process. The next `start` makes a new one."""
        with self._lock:
            if self._process is not None:
                _kill_process(self._process)
                self._process.join()
                self._connection.close()
                self._process = None
                self._memory = None
                self._sent_decoding = None
                self.in_flight_count = 0

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._process is not None:
                _kill_process(self._process)


def _kill_process(process: Any) -> None:
    if process.is_alive():
        with suppress(ProcessLookupError):
            os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def decode_safely(job: Job, decoding: Decoding) -> ClipData:
    """Run `decode`, and turn any exception into the clip's `error`: one clip must not end the extraction."""
    from morn.pipeline.media.decode import decode

    try:
        return decode(job, decoding)
    except Exception as error:
        return ClipData(job, error=f"{type(error).__name__}: {error}")


def _serve(
    connection: Connection, memory_name: str | None, parent_pid: int, run_job: Callable[[Job, Decoding], ClipData]
) -> None:
    """The worker process's main function."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    memory = SharedMemory(memory_name) if memory_name else None
    import morn.pipeline.media.decode  # noqa: F401

    with suppress(EOFError, ConnectionError):
        connection.send(None)
        decoding = Decoding({})
        while True:
            job, new_decoding, slot = connection.recv()
            decoding = new_decoding or decoding
            transport.send_result(connection, memory, slot, run_job(job, decoding))


def _exit_with_parent(parent_pid: int) -> None:
    import psutil

    while psutil.pid_exists(parent_pid) and (os.name == "nt" or os.getppid() == parent_pid):
        time.sleep(0.5)
    os._exit(1)
