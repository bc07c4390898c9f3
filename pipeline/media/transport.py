"""Passing a worker's results to the main process, with the large arrays in shared memory."""

import os
import pickle
import shutil
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from typing import Any

import numpy as np

SLOT_COUNT = 2  # The worker fills one slot while the main process empties the other.
SLOT_BYTES = 16 * 2**20
MIN_SHARED_BYTES = 2**16  # Smaller arrays go through the pipe.
SHARED_MEMORY_DIRECTORY = Path("/dev/shm")

type Allocator = Callable[[int], np.ndarray]
"""Returns a writable uint8 array of the given length."""


def allocate_pageable(byte_count: int) -> np.ndarray:
    return np.empty(byte_count, np.uint8)


def create_shared_slots() -> SharedMemory | None:
    """Return one worker's slots, or None if shared memory is short. All results then go through the pipe."""
    size = SLOT_COUNT * SLOT_BYTES
    memory = None
    try:
        if sys.platform == "linux" and shutil.disk_usage(SHARED_MEMORY_DIRECTORY).free < 2 * size:
            return None
        memory = SharedMemory(create=True, size=size)
        if sys.platform == "linux":  # Writing to an unreserved page of a full tmpfs raises SIGBUS.
            with (SHARED_MEMORY_DIRECTORY / memory.name).open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, size)
    except OSError:
        if memory:
            memory.unlink()
        return None
    return memory


def send_result(connection: Connection, memory: SharedMemory | None, slot: int, result: Any) -> None:
    """Pickle `result`, and write those of its arrays that fit into `slot` out of band."""
    buffer_sizes: list[int] = []

    def write_buffer(buffer: pickle.PickleBuffer) -> bool:
        """Return whether `buffer` has to stay in band."""
        data = buffer.raw()
        offset = sum(buffer_sizes)
        if memory is None or not MIN_SHARED_BYTES <= len(data) <= SLOT_BYTES - offset:
            return True
        _view_slot(memory, slot)[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
        buffer_sizes.append(len(data))
        return False

    pickled = pickle.dumps(result, protocol=5, buffer_callback=write_buffer)
    connection.send((pickled, buffer_sizes))


def receive_result(connection: Connection, memory: SharedMemory | None, slot: int, allocate: Allocator) -> Any:
    """Return what `send_result` sent. Its arrays are copied to memory from `allocate`, so `slot` is free again."""
    pickled, buffer_sizes = connection.recv()
    buffers = []
    offset = 0
    for size in buffer_sizes:
        assert memory is not None
        buffers.append(allocate(size))
        buffers[-1][:] = _view_slot(memory, slot)[offset : offset + size]
        offset += size
    return pickle.loads(pickled, buffers=buffers)


def _view_slot(memory: SharedMemory, slot: int) -> np.ndarray:
    assert memory.buf is not None
    return np.frombuffer(memory.buf, np.uint8, SLOT_BYTES, slot * SLOT_BYTES)
