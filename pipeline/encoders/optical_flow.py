"""Optical flow between consecutive frames, relative to the camera's motion.

Both estimators return `[pair, FIELD_SIDE, FIELD_SIDE, 2]`: rightward and downward displacements, in 1 / `UNIT_SIDE` of
the picture's side.
"""

from itertools import pairwise

import cv2
import numpy as np

FIELD_SIDE = 36
UNIT_SIDE = 144
REFINED_SIDE = 2 * FIELD_SIDE
REFINEMENT_ITERATIONS = 3
REFINEMENT_WINDOW = 5
REFINEMENT_DAMPING = 20.0  # in squared grey levels per pixel. It keeps the coarse flow where there is no texture.
ERROR_WINDOW = 3
NOISE_LEVEL = 2.0  # in grey levels
CENTRAL_DIFFERENCE = np.array([-0.5, 0, 0.5], np.float32)
IDENTITY_KERNEL = np.array([0, 1, 0], np.float32)


def estimate_flow_dis(frames: np.ndarray) -> np.ndarray:
    """Dense inverse search with variational refinement, on uint8 RGB `[frame, UNIT_SIDE, UNIT_SIDE, 3]`."""
    search = _create_search(finest_scale=1, variational_iterations=2)
    gray = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    fields = (search.calc(before, after, None) for before, after in pairwise(gray))  # type: ignore[call-overload]
    flow = np.stack([cv2.resize(field, (FIELD_SIDE, FIELD_SIDE), interpolation=cv2.INTER_AREA) for field in fields])
    return flow - np.median(flow, axis=(1, 2), keepdims=True)


def estimate_flow_dis_lk(frames: np.ndarray) -> np.ndarray:
    """Dense inverse search at half size, then Lucas-Kanade steps, on uint8 luma `[frame, REFINED_SIDE, REFINED_SIDE]`.

    Each vector is scaled by how much better it explains the change between the frames than the camera's motion does.
    That removes the outliers which variational refinement would smooth away, at a fraction of its cost.
    """
    pair_count = len(frames) - 1
    search = _create_search(finest_scale=0, variational_iterations=0)
    coarse_frames = _resize_stack(frames, FIELD_SIDE, cv2.INTER_AREA)
    coarse_flow = np.stack([search.calc(a, b, None) for a, b in pairwise(coarse_frames)])  # type: ignore[call-overload]
    coarse_flow *= REFINED_SIDE / FIELD_SIDE

    pairs = _FramePairs(frames)
    right, down = (_resize_stack(coarse_flow[..., axis], REFINED_SIDE, cv2.INTER_LINEAR) for axis in range(2))
    pairs.refine_flow(right, down)
    camera_right, camera_down = (
        np.median(component[:, ::4, ::4].reshape(pair_count, -1), axis=1)[:, None, None] for component in (right, down)
    )
    flow_error = _blur_stack(np.abs(pairs.compute_residual(right, down)), ERROR_WINDOW)
    camera_error = _blur_stack(np.abs(pairs.compute_residual(camera_right, camera_down)), ERROR_WINDOW)
    confidence = np.sqrt(np.maximum(camera_error - flow_error, 0) / (camera_error + NOISE_LEVEL))
    relative = [(right - camera_right) * confidence, (down - camera_down) * confidence]
    fields = [_resize_stack(component, FIELD_SIDE, cv2.INTER_AREA) for component in relative]
    return np.stack(fields, axis=-1) * (UNIT_SIDE / REFINED_SIDE)


class _FramePairs:
    """Each frame with its successor. All arrays are float32 `[pair, row, column]`."""

    def __init__(self, frames: np.ndarray) -> None:
        levels = frames.astype(np.float32)
        self.before = levels[:-1]
        self.after = levels[1:]
        self.side = frames.shape[-1]

    def compute_residual(self, right: np.ndarray, down: np.ndarray) -> np.ndarray:
        """Return each frame less its successor, sampled at the displaced positions."""
        coordinates = np.arange(self.side, dtype=np.float32)
        first_rows = self.side * np.arange(len(self.before), dtype=np.float32)[:, None, None]
        columns = np.broadcast_to(right + coordinates, self.before.shape)
        rows = np.broadcast_to((down + coordinates[:, None]).clip(0, self.side - 1) + first_rows, self.before.shape)
        image, column_map, row_map = (array.reshape(-1, self.side) for array in (self.after, columns, rows))
        warped = cv2.remap(image, column_map, row_map, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return self.before - warped.reshape(self.before.shape)

    def refine_flow(self, right: np.ndarray, down: np.ndarray) -> None:
        """Update `right` and `down` in place by damped Lucas-Kanade steps."""
        gradient_x = _filter_stack(self.before, CENTRAL_DIFFERENCE, IDENTITY_KERNEL)
        gradient_y = _filter_stack(self.before, IDENTITY_KERNEL, CENTRAL_DIFFERENCE)
        gradient_y[:, [0, -1]] = 0  # These rows were compared with other frames.
        xx = _blur_stack(gradient_x * gradient_x, REFINEMENT_WINDOW) + REFINEMENT_DAMPING
        yy = _blur_stack(gradient_y * gradient_y, REFINEMENT_WINDOW) + REFINEMENT_DAMPING
        xy = _blur_stack(gradient_x * gradient_y, REFINEMENT_WINDOW)
        determinant = xx * yy - xy * xy
        for _ in range(REFINEMENT_ITERATIONS):
            residual = self.compute_residual(right, down)
            along_x = _blur_stack(gradient_x * residual, REFINEMENT_WINDOW)
            along_y = _blur_stack(gradient_y * residual, REFINEMENT_WINDOW)
            right += (yy * along_x - xy * along_y) / determinant
            down += (xx * along_y - xy * along_x) / determinant


def _create_search(finest_scale: int, variational_iterations: int) -> cv2.DISOpticalFlow:
    """The preset's own scale and patch size miss the limbs of a small actor in a wide shot."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(finest_scale)
    search.setPatchSize(6)
    search.setGradientDescentIterations(8)
    search.setVariationalRefinementIterations(variational_iterations)
    return search


# One OpenCV call on `[image, side, side]` as a single tall image costs far less than a call for each image. A filter
# then reads up to two rows of the neighbouring images at the top and bottom edges.


def _resize_stack(images: np.ndarray, side: int, interpolation: int) -> np.ndarray:
    tall_image = np.ascontiguousarray(images).reshape(-1, images.shape[-1])
    return cv2.resize(tall_image, (side, side * len(images)), interpolation=interpolation).reshape(-1, side, side)


def _filter_stack(images: np.ndarray, x_kernel: np.ndarray, y_kernel: np.ndarray) -> np.ndarray:
    return cv2.sepFilter2D(images.reshape(-1, images.shape[-1]), -1, x_kernel, y_kernel).reshape(images.shape)


def _blur_stack(images: np.ndarray, window: int) -> np.ndarray:
    kernel = np.full(window, 1 / window, np.float32)
    return _filter_stack(images, kernel, kernel)
