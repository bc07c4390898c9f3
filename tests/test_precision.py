"""Each precision against float32, and a store that is continued on other hardware."""

import shutil
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from morn.pipeline import MornError, extract, open_store
from morn.pipeline.encoders import precision
from morn.pipeline.encoders.engines.winograd import WinogradConvolution, WinogradMode
from morn.pipeline.encoders.frames import FrameEncoder
from morn.pipeline.features.kinds import FrameSettings
from morn.pipeline.streams import in_streams
from reference import making
from tests.decoding import wrap_frames

CPU = torch.device("cpu")


def encoded(model, asked):
    encoder = FrameEncoder(FrameSettings(model=model, precision=asked, frames=4), CPU)
    with torch.inference_mode():
        frames = making.pictures(4, size=(encoder.needs.framing.size,) * 2)
        return encoder.encode([wrap_frames(frames)], ["frames", "patches"])


@pytest.mark.parametrize("natively", [True, False])
@pytest.mark.parametrize(("model", "asked"), [("resnet", "int8"), ("resnet", "bfloat16"), ("encoder", "bfloat16")])
def test_a_lower_precision_stays_close(request, monkeypatch, model, asked, natively):
    if natively and not precision._has(CPU, asked):
        pytest.skip(f"this processor has no {asked}")
    if not natively:
        monkeypatch.setattr(precision, "_has", lambda device, name: name == "float32")
    exact, rough = (encoded(request.getfixturevalue(model), own) for own in ("float32", asked))
    for kind in exact:
        assert torch.cosine_similarity(exact[kind], rough[kind].float(), -1).min() > 0.98
        assert not torch.equal(exact[kind], rough[kind].float())


def test_a_prepared_encoder_is_the_same_and_follows_its_file(encoder):
    model = shutil.copytree(encoder, Path("model").absolute())
    first = encoded(str(model), "float32")["frames"]
    assert "model" not in vars(FrameEncoder(FrameSettings(model=str(model)), CPU))
    assert torch.equal(encoded(str(model), "float32")["frames"], first)
    making.tiny_encoder(model, seed=1)
    assert not torch.allclose(encoded(str(model), "float32")["frames"], first)


def test_a_store_is_continued_in_its_own_precision(resnet, monkeypatch):
    asked = {"root": making.class_folders(Path("clips"), 2, 1), "encoder": resnet, "motion": "none"}
    path = extract("folder", precision="int8", **asked).store
    monkeypatch.setattr(precision, "_has", lambda device, name: name == "float32")
    making.class_folders(Path("clips"), 1, 1, first=2)
    assert extract("folder", **asked).extracted == 1
    assert open_store(path).features.kinds["frames"].precision == "int8"
    with pytest.raises(MornError, match="precision: int8 against float32"):
        extract("folder", precision="float32", **asked)


def test_streams_work_side_by_side_and_keep_the_order(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    both = threading.Barrier(2, timeout=30)
    assert list(in_streams(lambda piece: (both.wait(), piece)[1], range(10), CPU)) == list(range(10))


def test_a_lone_piece_gets_the_callers_threads_and_streams_its_gradient_mode(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    assert list(in_streams(lambda _: threading.current_thread(), iter([0]), CPU)) == [threading.current_thread()]
    for mode in (False, True):
        with torch.set_grad_enabled(mode):
            assert set(in_streams(lambda _: torch.is_grad_enabled(), range(4), CPU)) == {mode}


@given(height=st.integers(1, 10), width=st.integers(1, 10), images=st.integers(1, 3))
def test_winograds_convolution_is_the_direct_one(height, width, images):
    torch.manual_seed(0)
    weight, bias, pixels = torch.randn(7, 5, 3, 3), torch.randn(7), torch.randn(images, 5, height, width)
    direct = torch.nn.functional.conv2d(pixels, weight, bias, padding=1).relu()
    torch.testing.assert_close(WinogradConvolution(weight, bias)(pixels), direct, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("capabilities", "resnet_precision", "other_precision"),
    [
        ([], "float32", "float32"),
        (["avx2"], "int8", "float32"),
        (["avx2", "avx512_bf16"], "int8", "bfloat16"),
        (["avx2", "avx512_bf16", "amx_bf16"], "bfloat16", "bfloat16"),
    ],
)
def test_auto_follows_the_processor_and_the_model(monkeypatch, capabilities, resnet_precision, other_precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities, True))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: "avx512_bf16" in capabilities)
    assert precision.choose_precision("auto", CPU, supports_int8=True) == resnet_precision
    assert precision.choose_precision("auto", CPU) == other_precision


@pytest.mark.parametrize("stride", [1, 2])
def test_winograd_mode_keeps_outputs_and_gradients(monkeypatch, stride):
    monkeypatch.setattr(WinogradConvolution, "suits", lambda weight: True)
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(5, 6, 3, stride, padding=1, bias=False)
    images = torch.randn(32, 5, 7, 7, requires_grad=True)
    expected = layer(images)
    with WinogradMode():
        actual = layer(images)
    assert torch.equal(actual, expected) == (stride == 2)  # Only stride 1 takes Winograd's route.
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(output.square().sum(), (images, layer.weight)) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=5e-3, rtol=1e-4)
