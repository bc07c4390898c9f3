"""Decoding in local workers while this process encodes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

from morn.pipeline.features.choice import FeatureChoice
from morn.pipeline.features.specs import FeatureSet
from morn.pipeline.media.jobs import ClipData, Job

if TYPE_CHECKING:
    import torch

    from morn.pipeline.encoders.suite import EncoderSuite
    from morn.pipeline.media.worker_pool import DecodePool

MAX_DEFAULT_WORKERS = 64  # The main process cannot take in the frames of more.


def create_decode_pool(
    device: torch.device, worker_count: int | None = None, timeout: float | None = None, pool_count: int = 1
) -> DecodePool:
    """Return one of `pool_count` pools that share `worker_count` workers, and deliver frames ready for `device`.

    By default an accelerator gets a worker for each core. A CPU encoder is far slower than decoding, and needs them.
    """
    from joblib import cpu_count

    from morn.pipeline.encoders.resizing import allocate_pinned
    from morn.pipeline.media.transport import allocate_pageable
    from morn.pipeline.media.worker_pool import DecodePool

    default_count = min(MAX_DEFAULT_WORKERS, cpu_count() // 4 if device.type == "cpu" else cpu_count())
    allocate = allocate_pinned if device.type == "cuda" else allocate_pageable
    return DecodePool(max(1, (worker_count or default_count) // pool_count), timeout, allocate)


def kinds_in(jobs: Sequence[Job]) -> set[str]:
    return {kind for job in jobs for kind, _ in job.pieces}


class Extractor:
    """Turns jobs into features. Models load and workers start when they are first needed."""

    def __init__(
        self,
        choice: FeatureChoice,
        device: str | None = None,
        workers: int | None = None,
        timeout: float | None = None,
    ) -> None:
        self.choice, self.device, self.workers, self.timeout = choice, device, workers, timeout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if pool := vars(self).pop("pool", None):
            pool.__exit__()

    @cached_property
    def suite(self) -> EncoderSuite:
        from morn.pipeline.encoders.suite import EncoderSuite

        return EncoderSuite(self.choice, self.device)

    @cached_property
    def pool(self) -> DecodePool:
        from morn.pipeline.devices import choose_device

        return create_decode_pool(choose_device(self.device), self.workers, self.timeout)

    def warm_up(self, job_count: int = 1) -> None:
        """Start the workers for `job_count` jobs, so that their imports overlap the loading of the models."""
        self.pool.start_workers(job_count)

    def run(self, jobs: Sequence[Job], features: FeatureSet, flip: bool = False) -> Iterator[ClipData]:
        """Results in order."""
        decoding = self.suite.plan_decoding(kinds_in(jobs), features, flip)
        return self.suite.encode_clips(self.pool.decode(jobs, decoding), decoding)
