"""Images read as a clip: a folder of frames, a stack or an animation, or a single picture."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from morn.pipeline import limits
from morn.pipeline.errors import ClipError
from morn.pipeline.media.picture import Picture
from morn.pipeline.media.source import Source, frame_files

_REDUCED, _SUBFILE_TYPE, _BITS_PER_SAMPLE = 1, 254, 258  # of TIFF 6.0


class Stills:
    """In a folder, a source's `start` and `end` count frames."""

    def __init__(self, source: Source) -> None:
        self.source, self.is_folder = source, Path(source.path).is_dir()
        if self.is_folder:
            self.frames = [(file, 0) for file in frame_files(source.path)]
        else:
            self.frames = [(source.path, page) for page in pages_of(source.path)]
        if not self.frames:
            raise ClipError("the folder holds no images")

    def get_frame_range(self) -> range:
        return range(len(self.frames))[int(self.source.start or 0) : int(self.source.end or len(self.frames))]

    def iter_frames(self, indices: Sequence[int]) -> Iterator[Picture]:
        for file, own in groupby(indices, lambda index: self.frames[index][0]):
            if self.is_folder and len(pages_of(file)) > 1:
                raise ClipError(f"{Path(file).name} is a clip by itself, and lies among single frames")
            with _opened(file) as image:
                for index in own:
                    image.seek(self.frames[index][1])
                    yield Picture(_pixels(file, image))


def pages_of(path: str) -> list[int]:
    """The frames of an image file. A photo's preview or depth map is none."""
    with _opened(path) as image:
        if image.format == "TIFF":
            tags = (page.tag_v2.get(_SUBFILE_TYPE, 0) for page in ImageSequence.Iterator(image))  # type: ignore[attr-defined]
            return [number for number, kind in enumerate(tags) if not kind & _REDUCED] or [0]
        return [0] if image.format == "MPO" else list(range(getattr(image, "n_frames", 1)))


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > limits.PIXELS:
                raise ClipError(f"{image.size} is past the limit of {limits.PIXELS:,} pixels")
            yield image
    except (OSError, EOFError, Image.DecompressionBombError) as error:
        raise ClipError(f"{Path(path).name} is not a readable image ({error})") from error


def _pixels(path: str, image: Image.Image) -> np.ndarray:
    """Upright `[height, width, 3]`: uint8, or the file's own numbers where it has more than 8 bits."""
    if image.mode in ("RGB", "RGBA") and _has_16_bits(image):  # Pillow would keep only the upper 8
        import cv2

        flags, page = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB, image.tell()
        read, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), flags, range=(page, page + 1))
        if not read:
            raise ClipError(f"{Path(path).name} is not a readable image")
        return pages[0]
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(("I", "F")):
        return np.array(upright)[..., None].repeat(3, axis=-1)
    return np.array(upright.convert("RGB"))


def _has_16_bits(image: Image.Image) -> bool:
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(_BITS_PER_SAMPLE, ())  # type: ignore[attr-defined]
    return image.format == "PNG" and ";16" in image.png.im_rawmode  # type: ignore[attr-defined]
