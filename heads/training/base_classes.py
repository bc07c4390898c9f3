"""Showing a head the training classes, before the first episode."""

import numpy as np
import torch
from torch import Tensor

from morn.heads.data.features import FeatureSource
from morn.heads.data.sampler import TRAINING, Shape, most_queries, sample_episodes
from morn.heads.models.base import BaseClasses, Head
from morn.heads.models.episode import Episode, Features

MOST_CLIPS_OF_A_CLASS = 64  # in the episodes that a head asks for, so that its work does not grow with the store


@torch.no_grad()
def show_base_classes(head: Head, source: FeatureSource, seed: int) -> None:
    split, rng = source.split, np.random.default_rng(seed)
    sample = np.sort(rng.permutation(len(split))[: head.sample_clips])
    clips, labels = source.take(sample), np.searchsorted(split.starts, sample, side="right") - 1

    def episodes(classes: Tensor, shot: int, count: int) -> tuple[Features, Episode, Tensor]:
        chosen, disjoint = np.sort(classes.cpu().numpy()), True
        places = [np.arange(split.starts[c], split.starts[c + 1]) for c in chosen]
        places = [np.sort(rng.permutation(own)[:MOST_CLIPS_OF_A_CLASS]) for own in places]
        part = split.part(chosen, places)
        if most_queries(part, 1, disjoint).min() < 1:  # a class of one source
            disjoint = False
        shot = next(fits for fits in range(shot, 0, -1) if most_queries(part, fits, disjoint).min() > 0)
        sampled = sample_episodes(
            part, Shape(len(chosen), shot), count, (TRAINING, *rng.integers(2**31, size=2)), disjoint
        )
        used, support, query = sampled.clips()
        episode = source.episode(sampled.among(chosen), {}, support, query)
        return source.take(np.concatenate(places)[used]), episode, torch.from_numpy(sampled.labels).to(source.device)

    head.eval().prepare(clips)
    head.learn(BaseClasses(clips, torch.from_numpy(labels).to(source.device), episodes))
