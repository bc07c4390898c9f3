"""Clips, stores and encoders that tests and benchmarks make for themselves."""

import hashlib
import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from safetensors.torch import save_file

from morn.pipeline.store.importing import import_features

TEXT_TOWER = {"context_length": 40, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1}
TOWERS = {
    "vit": {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8},
    "resnet": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "head_width": 32, "patch_size": None},
}


def tiny_encoder(folder, kind="vit", seed=0):
    """An open_clip folder with random weights."""
    import open_clip

    config = {"embed_dim": 16, "vision_cfg": TOWERS[kind], "text_cfg": TEXT_TOWER}
    torch.manual_seed(seed)
    model = open_clip.CLIP(**config)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.uniform_(1, 2)
            module.running_var.uniform_(0.3, 0.7)
            module.running_mean.normal_(0, 0.1)
    return _save_encoder(folder, config, model.state_dict())


def portable_encoder(folder):
    """An open_clip folder whose weights follow a formula, so that its hash is the same with any version of torch."""
    import open_clip

    config = {"embed_dim": 16, "vision_cfg": TOWERS["vit"], "text_cfg": TEXT_TOWER}
    weights = {}
    for name, tensor in open_clip.CLIP(**config).state_dict().items():
        noise = np.frombuffer(hashlib.shake_128(name.encode()).digest(tensor.numel()), np.int8) / 512
        weights[name] = torch.from_numpy(noise + ("ln_" in name and name.endswith("weight"))).float().view(tensor.shape)
    return _save_encoder(folder, config, weights)


def open_clip_folder(folder, config, preprocessing=None):
    """Any architecture, with random weights."""
    import open_clip

    torch.manual_seed(0)
    model = (open_clip.CustomTextCLIP if config.get("custom_text") else open_clip.CLIP)(
        config["embed_dim"], config["vision_cfg"], config["text_cfg"]
    )
    return _save_encoder(folder, config, model.state_dict(), preprocessing)


def _save_encoder(folder, config, weights, preprocessing=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": config, "preprocess_cfg": preprocessing or {}})
    )
    save_file(weights, folder / "open_clip_model.safetensors")
    return str(folder)


def pictures(count=12, seed=0, colour=None, size=(48, 64)):
    """Frames that all differ: a bar that moves over a tinted pattern."""
    rng = np.random.default_rng(seed)
    base = np.kron(rng.integers(-20, 20, (4, 4, 3)), np.ones((-(-size[0] // 4), -(-size[1] // 4), 1)))
    base = base[: size[0], : size[1]] + (rng.integers(60, 200, 3) if colour is None else colour)
    frames = np.repeat(base.clip(0, 255).astype(np.uint8)[None], count, 0)
    for number, frame in enumerate(frames):
        frame[:, number % (size[1] - 4) :][:, :4] = 5 * number % 256
    return frames


def write_video(path, frames=None, codec="libx264", options=None, rate=10, tone=None, prepare=None, **how):
    frames = pictures() if frames is None else frames
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", **how) as container:
        stream = container.add_stream(codec, rate=rate, options=options or {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if prepare:
            prepare(stream)
        sound = container.add_stream("aac", rate=16000, layout="mono") if tone is not None else None
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
        if sound:
            _sing(container, sound, tone, len(frames) / rate)
    return path


def write_damaged_video(path, codec="libx264", options=None):
    """Some bytes in the middle of its first picture are zeroed, which decoders paint over."""
    noise = np.random.default_rng(0).integers(256, size=(12, 96, 128, 3), dtype=np.uint8)
    with av.open(write_video(path, noise, codec, options)) as container:
        first = bytes(next(container.demux(video=0)))
    content = bytearray(path.read_bytes())
    place = content.index(first[-len(first) // 4 :][:32])
    content[place : place + 200] = bytes(200)
    path.write_bytes(content)
    return path


def write_sound(path, tone=440, seconds=1.0, rate=16000, layout="mono"):
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = {".wav": "pcm_s16le", ".mp3": "libmp3lame", ".flac": "flac"}[path.suffix]
    with av.open(path, "w") as container:
        _sing(container, container.add_stream(codec, rate=rate, layout=layout), tone, seconds)
    return path


def _sing(container, stream, tone, seconds):
    rate, layout = stream.codec_context.rate, stream.codec_context.layout
    wave = 0.5 * np.sin(2 * np.pi * tone * np.arange(int(seconds * rate)) / rate)
    frame = av.AudioFrame.from_ndarray(np.float32([wave] * layout.nb_channels), "fltp", layout.name)
    frame.rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
    container.mux(stream.encode(frame))
    container.mux(stream.encode())


def class_folders(root, classes=3, clips=3, first=0, seed=0):
    """`root/<class>/<clip>.mp4`, with a colour for each class."""
    for label in range(first, first + classes):
        colour = np.random.default_rng(label).integers(30, 220, 3)
        for clip in range(clips):
            write_video(root / f"class{label}" / f"{clip}.mp4", pictures(seed=[seed, label, clip], colour=colour))
    return root


def synthetic_arrays(classes=(6, 5, 5), clips=8, frames=4, dim=16, noise=1.5, seed=0, patches=True):
    """Every modality is a noisy view of one cause, which a class shares."""
    rng, total = np.random.default_rng(seed), sum(classes)
    centres, to_audio = rng.normal(size=(total, dim)), rng.normal(size=(dim, 3 * dim)) / dim**0.5
    labels = np.repeat(np.arange(total), clips)
    cause = centres[labels] + noise * rng.normal(size=(len(labels), dim))
    names = np.array([f"action {n:02}" for n in range(total)])
    arrays = {
        "frames": cause[:, None] + 0.5 * rng.normal(size=(len(labels), frames, dim)),
        "audio": cause @ to_audio + 0.1 * rng.normal(size=(len(labels), 3 * dim)),
        "text": centres[:, None] + rng.normal(size=(total, 3, dim)),
        "classes": names,
        "labels": names[labels],
        "split": np.repeat(["train", "val", "test"], classes)[labels],
    }
    if patches:
        arrays["patches"] = arrays["frames"][:, :, None] + rng.normal(size=(len(labels), frames, 16, dim))
    return arrays


def store_of(path, arrays):
    path = Path(path)
    np.savez(path.with_suffix(".npz"), **arrays)
    import_features(path.with_suffix(".npz"), path)
    return path
