"""Connecting to Ray, or starting it on this machine."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType

from morn.pipeline.errors import MornError
from morn.pipeline.extras import import_extra

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback only. Read as Ray is imported.
    "RAY_AUTH_MODE": "token",  # other users of this machine cannot submit work
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@contextmanager
def connected(address: str) -> Iterator[ModuleType]:
    """The `ray` module, connected for the block. Its errors become `MornError`."""
    with ExitStack() as stack:
        stack.enter_context(_environment(PRIVATE if address == "local" else {}))
        ray = import_extra("ray", "ray", "--ray")
        try:
            if not ray.is_initialized():
                _start(stack, ray, address)
            yield ray
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), MornError):
                raise cause from None
            raise MornError(f"Ray could not finish the job: {str(error).strip().splitlines()[-1]}") from error


def _start(stack: ExitStack, ray: ModuleType, address: str) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address != "local":
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise MornError(f"No Ray cluster answers at {address}. --ray local starts one here.") from error
    else:
        # A long path would break Ray's sockets.
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(dir="/tmp" if os.name == "posix" else None, ignore_cleanup_errors=True)
        )
        # Without this file in its home, Ray asks cloud metadata servers where it is, even with reporting off.
        # It has no setting against that, so its daemons get a home of their own, and its workers the real one.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        own_home = dict.fromkeys(("HOME", "USERPROFILE"), str(Path.home()))
        with _environment(dict.fromkeys(own_home, folder) | {"PYTHONUSERBASE": site.getuserbase()}):
            ray.init(
                "local",
                include_dashboard=False,
                _temp_dir=folder,
                runtime_env={"env_vars": own_home},
                **quiet,
            )
    stack.callback(ray.shutdown)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Ray's processes take their settings only from the environment that they inherit."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def gpus_to_use(ray: ModuleType, device: str | None) -> int:
    """Ray counts GPUs of every make, so a task asks torch whether they are CUDA's."""
    gpus = 0 if device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
    if gpus and not ray.get(ray.remote(num_cpus=0, num_gpus=1)(_has_cuda).remote()):
        gpus = 0
    if not gpus and device not in (None, "cpu"):
        raise MornError(f"The Ray cluster has no CUDA GPU for --device {device}.")
    return gpus


def _has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()
