import gc
import json
import logging
import time
from importlib.metadata import entry_points
from importlib.util import find_spec

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings

from morn.cli.command import GC_ALLOCATIONS
from morn.heads import FewShotClassifier
from morn.pipeline import extract
from morn.pipeline.cluster import connected
from morn.pipeline.features.flow import FLOW_SHAPE
from reference import making
from tests.footage import write_footage

gc.set_threshold(GC_ALLOCATIONS)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MORN_CACHE", str(tmp_path / "user-cache"))
    yield
    log = logging.getLogger("morn")  # a command takes this logger over
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return making.tiny_encoder(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def portable_encoder(tmp_path_factory):
    return making.portable_encoder(tmp_path_factory.mktemp("portable"))


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    return making.tiny_encoder(tmp_path_factory.mktemp("resnet"), "resnet")


@pytest.fixture(scope="session")
def audio_encoder(tmp_path_factory):
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("whisper")
    sizes = dict.fromkeys(("encoder_layers", "decoder_layers", "encoder_attention_heads", "decoder_attention_heads"), 1)
    config = transformers.WhisperConfig(
        d_model=8, encoder_ffn_dim=8, decoder_ffn_dim=8, max_source_positions=100, **sizes
    )
    transformers.set_seed(0)
    transformers.WhisperModel(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(chunk_length=2).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_vjepa2(tmp_path_factory):
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("vjepa2")
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "pred_num_hidden_layers": 1}
    transformers.set_seed(0)
    model = transformers.VJEPA2Model(transformers.VJEPA2Config(crop_size=48, initializer_range=0.1, **sizes))
    model.save_pretrained(folder)
    return str(folder), model.eval()


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Synthetic features of 6 train, 5 val and 5 test classes. Do not change it."""
    return making.store_of(tmp_path_factory.mktemp("store") / "synthetic.zarr", making.synthetic_arrays())


@pytest.fixture(scope="session")
def motion_store(tmp_path_factory):
    """The same with random `flow`."""
    arrays = making.synthetic_arrays()
    arrays["flow"] = np.random.default_rng(0).random((len(arrays["frames"]), *FLOW_SHAPE)) ** 8
    return making.store_of(tmp_path_factory.mktemp("motion-store") / "synthetic.zarr", arrays)


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Three classes of four clips in each of train, val and test. Do not change them."""
    root = tmp_path_factory.mktemp("videos")
    for number, split in enumerate(("train", "val", "test")):
        making.class_folders(root / split, clips=4, first=3 * number)
    return root


@pytest.fixture(scope="session")
def video_store(tmp_path_factory, videos, resnet):
    path = tmp_path_factory.mktemp("video-store") / "videos.zarr"
    extract("folder", root=videos, out=path, encoder=resnet, frames=3, patches=True, views=2)
    return path


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    """`examples/` of two classes, and `long.mp4`. Do not change them."""
    return write_footage(tmp_path_factory.mktemp("footage"))


@pytest.fixture
def warm_cache(footage, own_folder, monkeypatch):
    """One user's cache for several tests."""
    monkeypatch.setenv("MORN_CACHE", str(footage / "user-cache"))


@pytest.fixture(scope="session")
def finder(footage, encoder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MORN_CACHE", str(footage / "user-cache"))
        classifier = FewShotClassifier(encoder=encoder).fit(footage / "examples")
    with classifier:
        yield classifier


@pytest.fixture
def two_nodes():
    """The address of a Ray cluster of two nodes, on loopback and with reporting off."""
    if not find_spec("ray"):
        pytest.skip("Ray is not installed")
    with connected("local") as ray:
        address = ray.get_runtime_context().gcs_address
        assert address.startswith("127.0.0.1:")
        from ray.cluster_utils import Cluster

        cluster = Cluster()  # a head of its own making would report that reporting is off
        cluster.head_node, cluster.redis_password = ray._private.worker._global_node, None
        second = cluster.add_node(wait=False, num_cpus=1)
        try:
            while len(ray.nodes()) < 2:
                assert second.remaining_processes_alive()
                time.sleep(0.2)
            yield address
        finally:
            second.kill_all_processes(check_alive=False)


class Commands:
    """Runs an installed command's entry point in this process."""

    def __call__(self, name, *arguments, status=0):
        (point,) = entry_points(group="console_scripts", name=name)
        result = CliRunner().invoke(point.load(), list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, name, *arguments, status=0):
        return json.loads(self(name, *arguments, "--json", status=status).stdout)

    def error(self, name, *arguments):
        return self(name, *arguments, status=1).stderr


@pytest.fixture
def cli():
    return Commands()
