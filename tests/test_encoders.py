import socket
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import adaptive_max_pool2d

from morn.pipeline import FRAME_KINDS, MornError, extract, open_store
from morn.pipeline.datasets.names import TEMPLATES, plain_words, prompts
from morn.pipeline.encoders import loading
from morn.pipeline.encoders.audio import AudioEncoder
from morn.pipeline.encoders.frames import FrameEncoder
from morn.pipeline.encoders.loading import load_image_model
from morn.pipeline.encoders.text import LanguageModel
from morn.pipeline.features.kinds import AudioSettings, FrameSettings
from reference import making
from reference.making import pictures
from tests.decoding import wrap_frames

CPU = torch.device("cpu")


def close(ours, theirs):
    ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
    assert ours.shape == theirs.shape and (ours - theirs).abs().max() < 5e-3 * theirs.abs().max()


def stock_patches(visual, images):
    """The last feature map as open_clip's own forward pass makes it, pooled and projected."""
    seen, resnet = [], hasattr(visual, "attnpool")
    (visual.layer4 if resnet else visual.transformer).register_forward_hook(lambda *call: seen.append(call[2]))
    visual(images)
    if resnet:
        return visual.attnpool.c_proj(visual.attnpool.v_proj(adaptive_max_pool2d(seen[0], 4).flatten(2).mT))
    return visual.ln_post(seen[0][:, 1:]) @ visual.proj  # the tiny model's grid is 4 x 4 already


@pytest.mark.parametrize("kind", ["encoder", "resnet"])
@pytest.mark.parametrize("shown", [[0, 1, 2, 3], [0, 1, 1, 2], [0, 0, 0, 0]])
def test_features_are_open_clips_own(request, kind, shown):
    folder = request.getfixturevalue(kind)
    images = [Image.fromarray(frame) for frame in pictures(max(shown) + 1, size=(90, 130))]
    Path("data/BrushHair/clip").mkdir(parents=True)
    for number, image in enumerate(images):
        image.save(f"data/BrushHair/clip/{number}.png")
    store = open_store(
        extract("folder", root="data", encoder=folder, frames=4, patches=True, precision="float32").store
    )
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    tokens = open_clip.get_tokenizer(f"local-dir:{folder}")([t.replace("{}", "brush hair") for t in TEMPLATES])
    with torch.no_grad():
        batch = torch.stack(list(map(transform, images)))
        close(store.read("frames", [0])[0], model.eval().encode_image(batch)[shown])
        close(store.read("patches", [0])[0], stock_patches(model.visual, batch)[shown])
        close(store.text()[0], model.encode_text(tokens))


def test_names_become_plain_words_and_stay_text():
    assert list(map(plain_words, ["brush_hair", "ApplyEyeMakeup", "air  drumming"])) == [
        "brush hair",
        "apply eye makeup",
        "air drumming",
    ]
    assert prompts(["{}", "{0} 50%s"], ["a {} {x}"]) == ["a {} {x}", "a {0} 50%s {x}"]


def test_a_prompt_is_never_cut_silently(encoder):
    with pytest.raises(MornError, match="too long"):
        load_image_model(encoder).language(["word " * 50])


@pytest.mark.parametrize(("name", "message"), [("RN51", "Choose from: RN50"), ("RN50@absent.bin", "does not exist")])
def test_an_unknown_encoder(name, message):
    with pytest.raises(MornError, match=message):
        load_image_model(name)


def test_a_batch_of_clips_with_repeated_frames_equals_each_frame_alone(resnet):
    encoder = FrameEncoder(FrameSettings(model=resnet, frames=3, precision="float32"), CPU)
    frames = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)
    index = np.array([[0, 0, 0], [0, 2, 2], [2, 2, 3]])
    together, alone = (
        encoder.encode([wrap_frames(clip) for clip in frames[index]], FRAME_KINDS),
        load_image_model(resnet)(torch.tensor(frames), FRAME_KINDS),
    )
    for kind in FRAME_KINDS:
        close(together[kind], alone[kind][index])


def test_a_timm_model_gives_timms_own_features():
    torch.manual_seed(0)
    model = timm.create_model("test_resnet.r160_in1k").eval()
    save_file(model.state_dict(), "weights.safetensors")
    ours, pixels = load_image_model("timm:test_resnet.r160_in1k@weights.safetensors"), pictures(2, size=(160, 160))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0})
    images = torch.stack([transform(Image.fromarray(frame)) for frame in pixels])
    with torch.no_grad():
        close(ours(torch.tensor(pixels))["frames"], model.forward_head(model.forward_features(images), pre_logits=True))
    assert ours.language is None and ours.framing.size == 160


@pytest.fixture
def bert():
    """A folder with a tiny model and its tokenizer."""
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "video", "of", "waving"]
    transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained("bert")
    transformers.set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).eval()
    model.save_pretrained("bert")
    return model


def test_bert_is_averaged_over_the_prompt_and_not_its_padding(bert):
    with torch.no_grad():
        alone = bert(torch.tensor([[2, 8, 3]])).last_hidden_state.mean(1)[0]
    close(LanguageModel("bert")(["waving", "a video of waving"])[0], alone)


def test_a_siglip_model_squashes_its_pictures_and_brings_its_own_tokenizer(bert):
    vision = {"image_size": 160, "timm_model_name": "test_vit", "timm_pool": "map", "timm_proj": "none"}
    text = {**making.TEXT_TOWER, "hf_tokenizer_name": "bert", "no_causal_mask": True, "pool_type": "last"}
    config = {"embed_dim": 64, "custom_text": True, "vision_cfg": vision, "text_cfg": text | {"proj_bias": True}}
    folder = making.open_clip_folder(
        Path("bert"), config, {"resize_mode": "squash", "mean": [0.5] * 3, "std": [0.5] * 3}
    )
    Path("data/waving").mkdir(parents=True)
    (image := Image.fromarray(pictures(1, size=(90, 200))[0])).save("data/waving/clip.png")
    store = open_store(extract("folder", root="data", encoder=folder, frames=1).store)
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    with torch.no_grad():
        close(store.read("frames", [0])[0], model.eval().encode_image(transform(image)[None]))
        close(store.text()[0, :1], model.encode_text(open_clip.get_tokenizer(f"local-dir:{folder}")(["waving"])))


@pytest.fixture
def clap():
    transformers = pytest.importorskip("transformers")
    audio = {"patch_embeds_hidden_size": 8, "hidden_size": 64, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    text = {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.set_seed(0)
    model = transformers.ClapModel(transformers.ClapConfig(audio_config=audio, text_config=text, projection_dim=6))
    extractor = transformers.ClapFeatureExtractor(truncation="rand_trunc")
    model.save_pretrained("clap")
    extractor.save_pretrained("clap")
    return model.eval(), extractor


def test_clap_gives_its_own_audio_embedding(clap):
    (model, extractor), samples = clap, np.random.default_rng(0).normal(0, 0.1, 96_000).astype(np.float32)
    with torch.no_grad():
        theirs = model.get_audio_features(**extractor(samples, sampling_rate=48_000, return_tensors="pt")).pooler_output
    close(AudioEncoder(AudioSettings(model="clap"), CPU).encode([samples], ["audio"])["audio"], theirs)


def test_sound_just_over_a_window_is_not_padded_with_silence(clap):
    encoder, tone = (
        AudioEncoder(AudioSettings(model="clap"), CPU),
        np.tile(np.sin(np.arange(100, dtype=np.float32) * np.pi / 50), 4850),
    )
    whole, longer = encoder.encode([tone[:480_000], tone], ["audio"])["audio"]
    close(longer, whole)


@pytest.mark.parametrize(
    ("vision", "has_patches"),
    [
        ({"image_size": 64, "timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"}, True),
        ({"image_size": 64, "timm_model_name": "fastvit_t8", "timm_pool": "avg", "timm_proj": None}, True),
        (making.TOWERS["vit"] | {"attentional_pool": True, "attn_pooler_heads": 2}, False),
    ],
    ids=["convnext", "mobileclip", "coca"],
)
def test_other_image_models_work_or_say_that_they_have_no_patches(videos, vision, has_patches):
    folder = making.open_clip_folder(
        Path("model"), {"embed_dim": 16, "vision_cfg": vision, "text_cfg": making.TEXT_TOWER}
    )
    options = {"dataset": "folder", "root": videos / "test", "encoder": folder, "frames": 1}
    assert open_store(extract(**options).store).read("frames", [0]).shape == (1, 1, 16)
    if has_patches:
        assert open_store(extract(**options, patches=True).store).read("patches", [0]).shape == (1, 1, 16, 16)
    else:
        with pytest.raises(MornError, match="makes no patches"):
            extract(**options, patches=True)
        assert extract(**options).reused == 12


def test_a_hub_that_does_not_answer_is_asked_once(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.getsockname()[1]}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", "empty")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(loading, "download_pretrained", lambda release: pytest.fail("it would retry for a minute"))
    with pytest.raises(MornError, match=r"not cached.*does not answer.*RN50@"):
        load_image_model("RN50")
