"""Kills, full disks, and decoders that hang or crash."""

import errno
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from morn.pipeline import MornError, extract, open_store
from morn.pipeline.encoders import flow
from morn.pipeline.media import worker_pool
from morn.pipeline.store import writer
from morn.pipeline.store.schema import NOT_DONE
from reference import making
from tests.decoding import decode_here, moody_decode
from tests.test_extraction import either_format, features


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, encoder):
    """Options to extract 60 clips, and their features."""
    folder = tmp_path_factory.mktemp("survival")
    options = {
        "dataset": "folder",
        "root": making.class_folders(folder / "data", clips=20),
        "encoder": encoder,
        "motion": "none",
    }
    return options, features(extract(**options, out=folder / "whole.zarr").store)


def finished(out):
    try:
        return int((open_store(out).done != NOT_DONE).sum())
    except MornError:
        return 0


def extract_and_die(options, out, change):
    """SIGKILL at the `change`-th rename, link or removal of a file."""
    changes = iter(range(change, -1, -1))

    def watch(event, _):
        if event in ("os.rename", "os.link", "os.remove", "os.rmdir") and not next(changes, 0):
            os.kill(os.getpid(), signal.SIGKILL)

    decode_here(pytest.MonkeyPatch())
    flow.describe_motion = lambda frames, model: np.ones(flow.FLOW_SHAPE)  # for speed
    writer.FLUSH_SECONDS = 0
    start_writing = writer.StoreWriter.__init__
    writer.StoreWriter.__init__ = lambda *arguments: (sys.addaudithook(watch), start_writing(*arguments))[1]
    extract(**options, out=out)


def is_killed(options, out, change):
    context = multiprocessing.get_context("forkserver")
    encoders = [f"morn.pipeline.encoders.{name}" for name in ("frames", "loading", "suite", "flow")]
    context.set_forkserver_preload([__name__, *encoders, "morn.pipeline.extraction.run", "zarr", "h5py"])
    process = context.Process(target=extract_and_die, args=(options, Path(out).absolute(), change))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@pytest.mark.parametrize("name", ["store.zarr", "store.h5"])
def test_a_kill_at_any_step_of_a_migration_loses_nothing(portable_encoder, name):
    fixtures = Path(__file__).parent / "fixtures" / "format-1-clips"
    options = {"dataset": "folder", "root": fixtures / "clips", "encoder": portable_encoder, "frames": 3}
    options |= {"views": 2, "patches": True}
    expected = features(fixtures / name)
    for change in itertools.count(0, 2):
        out = Path(shutil.copytree(fixtures, str(change), ignore=shutil.ignore_patterns("clips")), name)
        if not is_killed(options, out, change):
            break
        with open_store(out) as store:
            assert (
                dict(zip(store.catalog.clips.id, map(bytes, store.read("frames", range(12))), strict=True)) == expected
            )
            assert store.text().shape == (6, 16, 16)
    assert change > 12 and features(out) == expected
    for killed in (Path(str(step), name) for step in (2, 8, change - 2)):
        extract(**options, out=killed)
        assert features(killed, "patches", 1) == features(out, "patches", 1)


@either_format
def test_twenty_kills_lose_no_finished_work(dataset, out):
    options, expected = dataset
    rng, progress = random.Random(0), [0]
    for attempt in range(20):
        assert is_killed(options, out, rng.randrange(2 + 2 * attempt))
        progress.append(finished(out))
    assert progress == sorted(progress) and progress[-1] > 0
    assert extract(**options, out=out).extracted == 60 - progress[-1]
    assert features(out) == expected


@either_format
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_an_interrupted_extraction_is_refused_and_then_finished(dataset, cli, monkeypatch, out, fault):
    (options, expected), original, calls = dataset, writer.StoreWriter._write_rows, iter(range(20))

    def failing(*arguments):
        if next(calls, None) is None:
            raise fault
        original(*arguments)

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, MornError)):
        patch.setattr(writer, "FLUSH_SECONDS", 0)
        patch.setattr(writer.StoreWriter, "_write_rows", failing)
        extract(**options, out=out)
    assert "unfinished: 50 of 60" in cli.error("morn-eval", "--head", "proto", "--features", out, "--way", 3)
    assert extract(**options, out=out).extracted == 50 and features(out) == expected


def test_a_hang_or_a_crash_costs_one_clip(dataset, monkeypatch):
    options, expected = dataset
    monkeypatch.setattr(worker_pool, "decode_safely", moody_decode)
    reasons = [failure["reason"] for failure in extract(**options, out="s.zarr", timeout=5, workers=2).failed]
    assert reasons == ["decoding took over 5 s (morn-extract --timeout raises that)", "it crashed the decoder"]
    assert len(features("s.zarr")) == 58 and features("s.zarr").items() <= expected.items()


def test_ray_on_two_nodes_survives_a_killed_worker(dataset, monkeypatch, two_nodes):
    (options, expected), add, killed = dataset, writer.StoreWriter.add, []

    def add_and_kill(self, result):
        for process in [] if killed else psutil.Process().children(recursive=True):
            if process.status() != psutil.STATUS_ZOMBIE and "_Encode" in "".join(process.cmdline()[:1]):
                process.kill()
                killed.append(process)
        add(self, result)

    monkeypatch.setattr(writer.StoreWriter, "add", add_and_kill)
    assert extract(**options, out="s.zarr", ray=two_nodes).extracted == 60 and killed
    for name, data in features("s.zarr").items():
        np.testing.assert_allclose(*(np.frombuffer(x, np.float16) for x in (data, expected[name])), atol=2e-3)
