"""The same decoding and encoding on Ray Data: tasks decode, and one actor for each GPU encodes."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from types import ModuleType
from typing import Any

from morn.pipeline.cluster import connected, gpus_to_use
from morn.pipeline.encoders.suite import EncoderSuite
from morn.pipeline.errors import MornError
from morn.pipeline.extraction.local import Extractor, kinds_in
from morn.pipeline.features.choice import FeatureChoice
from morn.pipeline.features.specs import FeatureSet
from morn.pipeline.media.jobs import ClipData, Decoding, Job
from morn.pipeline.media.worker_pool import DecodePool

VIEWS_IN_A_ROW = {"cpu": 8, "cuda": 32}
CPUS_FOR_AN_ACTOR = 4
Row = dict[str, bytes]


class ClusterExtractor(Extractor):
    """This process loads no model, since it may run on a head node with no GPU. It connects when it first must."""

    def __init__(self, choice: FeatureChoice, device: str | None, timeout: float | None, address: str) -> None:
        super().__init__(choice, device, timeout=timeout)
        self.address, self.stack = address, ExitStack()

    def __exit__(self, *error: Any) -> None:
        self.stack.__exit__(*error)

    @cached_property
    def ray(self) -> ModuleType:
        return self.stack.enter_context(connected(self.address))

    @cached_property
    def gpus(self) -> int:
        return gpus_to_use(self.ray, self.device)

    @cached_property
    def suite(self) -> Any:
        remote = self.ray.remote(num_cpus=0, num_gpus=min(self.gpus, 1))(EncoderSuite)
        return _Remote(self.ray, remote.remote(self.choice, "cuda" if self.gpus else "cpu"))

    def warm_up(self, job_count: int = 1) -> None:
        """There are no local workers."""

    def run(self, jobs: Sequence[Job], features: FeatureSet, flip: bool = False) -> Iterator[ClipData]:
        """Results in any order. Every node must see the videos at the same paths."""
        ray, gpus, kinds = self.ray, self.gpus, kinds_in(jobs)
        decoding = self.suite.plan_decoding(kinds, features, flip)
        ray.kill(vars(self).pop("suite").actor)  # its GPU is wanted
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        device = "cuda" if gpus else "cpu"
        spare = int(ray.cluster_resources().get("CPU", 0)) * 3 // 4  # actors that hold every CPU starve the tasks
        smallest = min(int(node["Resources"]["CPU"]) for node in ray.nodes() if node["Resources"].get("CPU"))
        cpus = 0 if gpus else min(CPUS_FOR_AN_ACTOR, smallest, spare)
        views = 1 + max(view for job in jobs for _, view in job.pieces)
        step = max(1, VIEWS_IN_A_ROW[device] // views)
        rows = [{"clips": pickle.dumps(jobs[start : start + step])} for start in range(0, len(jobs), step)]
        encoded = (
            ray.data.from_items(rows, override_num_blocks=len(rows))
            .map(
                _decode,
                fn_args=(decoding, self.timeout),
                num_cpus=1,
            )
            .map(
                _Encode,
                fn_constructor_args=(features.choice, features, decoding, device),
                compute=ray.data.ActorPoolStrategy(size=gpus or max(1, spare // max(1, cpus))),
                num_cpus=cpus,
                num_gpus=min(gpus, 1),
            )
        )
        for batch in encoded.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for clips in batch["clips"].to_pylist():
                yield from pickle.loads(clips)


class _Remote:
    """Calls an actor's methods as if it were here."""

    def __init__(self, ray: ModuleType, actor: Any) -> None:
        self.ray, self.actor = ray, actor

    def __getattr__(self, method: str) -> Callable:
        return lambda *arguments: self.ray.get(getattr(self.actor, method).remote(*arguments))


@cache
def _decoders(timeout: float | None) -> DecodePool:
    """Ray would retry a clip that hangs or crashes the decoder for ever, so the local guard is kept."""
    return DecodePool(1, timeout)


def _decode(row: Row, decoding: Decoding, timeout: float | None) -> Row:
    return {"clips": pickle.dumps(list(_decoders(timeout).decode(pickle.loads(row["clips"]), decoding)))}


class _Encode:
    def __init__(self, choice: FeatureChoice, features: FeatureSet, decoding: Decoding, device: str) -> None:
        self.suite = EncoderSuite(choice, device)
        self.decoding = decoding
        if differences := features.differences(self.suite.describe(decoding.needs)):
            raise MornError(f"A node has other models than this machine ({'; '.join(differences)}).")

    def __call__(self, row: Row) -> Row:
        return {"clips": pickle.dumps(list(self.suite.encode_clips(pickle.loads(row["clips"]), self.decoding)))}
