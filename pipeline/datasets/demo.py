"""A small synthetic dataset of real video files, whose classes differ by object and direction."""

from pathlib import Path

import numpy as np

from morn.pipeline.datasets.folders import read_folder
from morn.pipeline.datasets.listing import Listing, Request
from morn.pipeline.outputs import replacing
from morn.pipeline.progress import log

SIZE, FRAMES, CLIPS = 224, 16, 10
# Corners, the radius of every second corner, and colour.
OBJECTS = {
    "red ball": (48, 1.0, (215, 40, 40)),
    "blue square": (4, 1.0, (40, 70, 215)),
    "green triangle": (3, 1.0, (30, 160, 60)),
    "purple hexagon": (6, 1.0, (140, 50, 180)),
    "yellow star": (10, 0.45, (240, 200, 20)),
}
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}


def read_demo(request: Request) -> Listing:
    """Render whichever demo videos are not yet under the root, then read it as a folder."""
    log.info("The demo data is synthetic: its figures say nothing about real footage.")
    for kind, shape in enumerate(OBJECTS):
        for way, direction in enumerate(DIRECTIONS):
            number = kind * len(DIRECTIONS) + way
            split = "train" if number < 8 else "val" if number < 14 else "test"
            for clip in range(CLIPS):
                path = request.root / split / f"{shape} moving {direction}" / f"{clip:02}.mp4"
                if not path.exists(follow_symlinks=False):
                    _render(path, shape, direction, np.random.default_rng([number, clip]))
    return read_folder(request)


def _render(path: Path, shape: str, direction: str, rng: np.random.Generator) -> None:
    import av
    from PIL import Image, ImageDraw

    corners, inner, colour = OBJECTS[shape]
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + rng.uniform(-0.3, 0.3) + np.pi / 4
    radii = rng.uniform(28, 38) * np.where(np.arange(corners) % 2, inner, 1)
    outline = radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    centre = SIZE / 2 + rng.uniform(-15, 15, size=2)
    travel = np.array(DIRECTIONS[direction]) * rng.uniform(150, 180)
    background = tuple(int(level) for level in rng.integers(170, 230) + rng.integers(-12, 12, size=3))
    with replacing(path) as place, av.open(place.absolute(), "w") as container:
        # With its macroblock tree on, x264 writes other bytes from run to run.
        stream = container.add_stream("libx264", 12, {"mbtree": "0"}, width=SIZE, height=SIZE)
        for moment in np.linspace(-0.5, 0.5, FRAMES):
            image = Image.new("RGB", (SIZE, SIZE), background)
            ImageDraw.Draw(image).polygon((outline + centre + moment * travel).ravel().tolist(), fill=colour)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
