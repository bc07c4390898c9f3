"""What motion features cost. These use real weights."""

import os
from functools import partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.speed import clips_folder, row
from benchmarks.timing import DEVICE, Rows, fresh, seconds_of
from morn.heads import FewShotClassifier
from morn.pipeline import Source
from morn.pipeline.encoders.vjepa2 import DEVIATION, MEAN, Vjepa2Encoder, pool
from morn.pipeline.features.kinds import Vjepa2Settings
from morn.pipeline.media.decode import decode
from morn.pipeline.media.inputs import Pictures
from morn.pipeline.media.jobs import Decoding, Job

CHOICES = {"RN50": ("none", "flow", "vjepa2"), "ViT-B-32": ("flow", "vjepa2"), "ViT-B-16": ("flow",)}
TIMED_CLIPS, ROUNDS = 6, 3


def seconds_a_clip(work: Path, data: Path | None) -> Rows:
    """Labelling further clips, decoding included. The choices for one encoder take turns."""
    paths, rows = sorted(clips_folder(work, data, TIMED_CLIPS).glob("*/*")), []

    def predict_anew(classifier: FewShotClassifier) -> None:
        os.environ["MORN_CACHE"] = str(fresh(work, "cache"))
        classifier.predict(paths, always_label=True)

    for encoder, motions in CHOICES.items():
        classifiers = [
            FewShotClassifier(encoder=encoder, motion=motion).fit({"a": paths[:1], "b": paths[1:2]})
            for motion in motions
        ]
        rounds = [[seconds_of(partial(predict_anew, own)) for own in classifiers] for _ in range(ROUNDS)]
        for motion, classifier, times in zip(motions, classifiers, zip(*rounds, strict=True), strict=True):
            rows.append({"encoder": encoder, "motion": motion, "seconds a clip": f"{median(times) / len(paths):.2f}"})
            classifier.close()
    return rows


@torch.inference_mode()
def vjepa2_speed(work: Path, data: Path | None) -> Rows:
    """Ours against the float32 forward pass of transformers, without its predictor, on the same frames."""
    from transformers import AutoModel

    ours = Vjepa2Encoder(Vjepa2Settings(), torch.device(DEVICE))
    theirs = AutoModel.from_pretrained(ours.settings.model, crop_size=ours.settings.size).to(DEVICE).eval()
    found, times, cosines = {}, [], []
    for path in sorted(clips_folder(work, data, TIMED_CLIPS).glob("*/*")):
        job = Job(0, Source(str(path.absolute())), (("vjepa2", 0),))
        (pixels,) = decode(job, Decoding({"vjepa2": Pictures(ours.needs.frames, ours.framing)})).arrays.values()
        video = ((torch.from_numpy(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION))[None].to(DEVICE)

        def forward(name: str, video: torch.Tensor = video) -> None:
            found[name] = (
                ours.model(video) if name == "ours" else theirs(video.permute(0, 1, 4, 2, 3), skip_predictor=True)[0]
            )

        times.append([seconds_of(partial(forward, name)) for name in ("ours", "theirs")])
        pair = found["ours"], found["theirs"].view_as(found["ours"])
        stored = torch.cosine_similarity(*(pool(tokens).flatten() for tokens in pair), 0)
        cosines.append((stored.item(), torch.cosine_similarity(*pair, -1).mean().item()))
    rates = [1 / median(own) for own in zip(*times[1:], strict=True)]
    stored, tokens = (f"{min(own):.4f}" for own in zip(*cosines, strict=True))
    lowest = {"lowest cosine, stored feature": stored, "lowest mean cosine of tokens": tokens}
    return [row(f"V-JEPA 2 in {ours.precision}", "clips/s", *rates) | lowest]
