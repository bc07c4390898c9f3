"""Files from the model hub: cached ones without the network, and a quick failure where it is out of reach."""

from collections.abc import Callable
from pathlib import Path

from huggingface_hub import constants, get_session, try_to_load_from_cache

from morn.pipeline.errors import gist

PATIENCE_SECONDS = 10


def fetch(repository: str | None, file: str, download: Callable[[], str]) -> Path:
    """`file` from the cache, or else whatever `download` brings. A few old weights are in no repository."""
    if repository:
        if isinstance(cached := try_to_load_from_cache(repository.rstrip("/"), file), str):
            return Path(cached)
        if not isinstance(try_to_load_from_cache(repository.rstrip("/"), "open_clip_pytorch_model.bin"), str):
            check_hub()
    return Path(download())


def check_hub() -> None:
    """Call this before a download. The hub's own client would try again for a minute."""
    try:
        get_session().head(constants.ENDPOINT, timeout=PATIENCE_SECONDS)
    except Exception as error:  # the hub's client has changed its HTTP library, and with it these types
        raise ConnectionError(f"it is not cached, and {constants.ENDPOINT} does not answer: {gist(error)}") from error
