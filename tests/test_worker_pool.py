"""The decoding workers, and the frames that they hand to the device."""

import errno
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from morn.pipeline import Framing, Pictures
from morn.pipeline.encoders.resizing import resize_on_device
from morn.pipeline.media import decode as decode_module
from morn.pipeline.media import transport, worker_pool
from morn.pipeline.media.decode import decode
from morn.pipeline.media.inputs import NativePictures
from morn.pipeline.media.jobs import Decoding, Job
from morn.pipeline.media.source import Source
from morn.pipeline.media.worker_pool import DecodePool
from reference.making import pictures, write_video
from tests.decoding import moody_decode

DECODING = Decoding({"frames": Pictures(8, Framing(size=64))})  # large enough for shared memory
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits shared memory by /dev/shm")


@pytest.fixture
def jobs():
    paths = [write_video(Path(f"{seed}.mp4"), pictures(seed=seed)).absolute() for seed in range(4)]
    return [Job(row, Source(str(paths[row % 4])), (("frames", 0),)) for row in range(24)]


def assert_results_match(results, jobs):
    assert [result.job for result in results] == jobs
    for result in results:
        np.testing.assert_array_equal(result.arrays["frames", 0], decode(result.job, DECODING).arrays["frames", 0])


def decode_and_count_transfers(jobs, group_size=1):
    sizes = []
    with DecodePool(2, allocate=lambda size: sizes.append(size) or transport.allocate_pageable(size)) as pool:
        assert_results_match(list(pool.decode(jobs, DECODING, group_size)), jobs)
    return len(sizes)


@pytest.mark.parametrize("group_size", [1, 5])
def test_results_arrive_in_order_through_shared_memory(jobs, group_size):
    assert decode_and_count_transfers(jobs, group_size) == len(jobs)


@needs_linux
def test_small_dev_shm_falls_back_to_the_pipe(jobs, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**20))
    assert decode_and_count_transfers(jobs) == 0


@needs_linux
def test_failed_reservation_leaves_no_shared_memory_behind(monkeypatch):
    reserved_paths = []

    def refuse_reservation(descriptor, offset, size):
        reserved_paths.append(Path(f"/proc/self/fd/{descriptor}").readlink())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2**40))
    monkeypatch.setattr(os, "posix_fallocate", refuse_reservation)
    assert transport.create_shared_slots() is None
    assert not reserved_paths[0].exists()


def test_hang_and_crash_fail_only_their_own_jobs_in_a_group(jobs, monkeypatch):
    monkeypatch.setattr(worker_pool, "decode_safely", moody_decode)
    with DecodePool(1, timeout=3) as pool:
        results = list(pool.decode(jobs, DECODING, group_size=8))
    assert [result.job.row for result in results if result.error] == [5, 9]
    assert_results_match([r for r in results if not r.error], [job for job in jobs if job.row not in (5, 9)])


def test_closing_the_pool_ends_a_hung_worker(jobs, monkeypatch):
    monkeypatch.setattr(worker_pool, "decode_safely", moody_decode)
    with DecodePool(1) as pool:
        results = pool.decode(jobs[4:], DECODING)
        next(results)
        worker_pid = pool._workers[0]._process.pid
    assert not psutil.pid_exists(worker_pid)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("framing", [Framing(size=32), Framing(size=96, squash=True, filter="bilinear")], ids=str)
def test_resizing_on_the_device_matches_pillow(monkeypatch, framing, is_large):
    if is_large:
        monkeypatch.setattr(decode_module, "MAX_NATIVE_BYTES", 0)
    path = write_video(Path("a.mp4"), pictures(3, size=(60, 90)), prepare=lambda s: s.set_display_rotation(90))
    decoding = Decoding({"native": NativePictures(6, framing), "resized": Pictures(6, framing)}, flip=True)
    pieces = tuple((kind, view) for kind in decoding.needs for view in range(4))
    arrays = decode(Job(0, Source(str(path.absolute())), pieces), decoding).arrays
    pixels, rows = resize_on_device([arrays["native", view] for view in range(4)], framing, torch.device("cpu"))
    assert len(pixels) == 4 * 3  # Each frame is sampled twice, and resized once.
    expected = np.stack([arrays["resized", view] for view in range(4)])
    assert np.abs(pixels[rows].numpy() - expected.astype(int)).max() <= 2
