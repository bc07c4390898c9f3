"""A square that crosses a pattern, as clips and as a recording."""

import numpy as np

from reference import making

STEPS = {"right": (0, 1), "down": (1, 0), "up": (-1, 0), "still": (0, 0)}
EVENTS = [("right", 2, 4), ("down", 7, 9), ("down", 12, 14), ("right", 17, 19)]


def action(name, seed, count=20):
    """Ten frames make a second."""
    rng = np.random.default_rng(seed)
    scene, square = (
        rng.integers(*own, (n, n, 3), np.uint8).repeat(4, 0).repeat(4, 1) for own, n in (((60, 120), 24), ((0, 256), 6))
    )
    frames, step = np.repeat(scene[None], count, 0), np.array(STEPS[name])
    middle, pace = 36 + rng.integers(-6, 7, 2), rng.uniform(1.5, 3)
    for number, frame in enumerate(frames):
        row, column = middle + step * round(pace * (number - count / 2))
        frame[row : row + 24, column : column + 24] = square
    return frames


def write_footage(root):
    for name in ("right", "down"):
        for seed in range(6):
            making.write_video(root / f"examples/{name}/{seed}.mp4", action(name, [seed, len(name)]))
    parts, clock = [], 0
    for seed, (name, start, end) in enumerate(EVENTS, 100):
        parts += [action("still", seed, 10 * (start - clock)), action(name, seed)]
        clock = end
    making.write_video(root / "long.mp4", np.concatenate([*parts, action("still", 0)]))
    return root
