"""Bringing a store up to date with a listing, by doing only the missing work."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np

from morn.pipeline.datasets.listing import Listing
from morn.pipeline.datasets.tables import check_segments
from morn.pipeline.errors import MornError, StoreError, some
from morn.pipeline.extraction.inventory import Inventory, picture_seed, take_inventory
from morn.pipeline.extraction.local import Extractor, kinds_in
from morn.pipeline.extraction.options import ExtractOptions
from morn.pipeline.extraction.plan import plan_catalog, prompts_of
from morn.pipeline.features.names import EncoderName
from morn.pipeline.features.specs import FeatureSet
from morn.pipeline.media.jobs import Job
from morn.pipeline.progress import progress_bar
from morn.pipeline.store.copying import publish
from morn.pipeline.store.reader import Store
from morn.pipeline.store.schema import NOT_DONE, Catalog, Manifest
from morn.pipeline.store.staging import discard
from morn.pipeline.store.writer import StoreWriter
from morn.pipeline.textfiles import printable


def update_store(
    path: Path,
    store: Store | None,
    extractor: Extractor,
    options: ExtractOptions,
    listing: Listing,
    class_splits: dict[str, str | None],
) -> int:
    """The caller holds the lock. Returns the number of clips extracted."""
    old = store.catalog if store else Catalog()
    inventory = take_inventory(listing, old.clips)
    if store:
        _check_root(store, listing, inventory)
    finished = {old.clips.id[row] for row in np.flatnonzero(store.status() == "done")} if store else set()
    check_segments(clip for clip in listing.clips if printable(clip.id) not in finished)
    catalog = plan_catalog(options, extractor.choice, listing, class_splits, inventory.table, old)
    manifest = _manifest(options, store, extractor, len(inventory.table))
    done = _surviving_marks(store, manifest, inventory)
    jobs = _jobs(listing, catalog, manifest, done)
    old_text = store.intact_text() if store else None
    if old_text is None:
        catalog.text_checksum = NOT_DONE
    needs_text = bool(manifest.features.text_encoder and catalog.classes) and catalog.text_checksum == NOT_DONE
    if store and (jobs or needs_text):
        _load_and_compare(store, extractor, kinds_in(jobs) | ({"frames"} if needs_text else set()))
    elif store and (store.manifest, store.catalog) == (manifest, catalog) and (done == store.done).all():
        publish(path)
        return 0
    known = {} if old_text is None else dict(zip(prompts_of(old), np.concatenate(old_text), strict=True))
    text = _encode_text(catalog, known, extractor) if needs_text else None
    if store:
        store.group.close()

    writer = StoreWriter(path, manifest, catalog, done)
    if text is not None:
        writer.write_text(text)
    _run_jobs(jobs, writer, extractor)
    if not (writer.done != NOT_DONE).any():
        if store is None:
            discard(path, writer.group.path)
        raise MornError(f"No clip could be read. {some((f'{f["path"]}: {f["reason"]}' for f in failures(catalog)), 3)}")
    writer.finish()
    return sum(catalog.clips.state[job.row] == "" for job in jobs)


def failures(catalog: Catalog) -> list[dict[str, str]]:
    clips = catalog.clips
    rows = [row for row, state in enumerate(clips.state) if state == "failed"]
    return [{"path": str(Path(catalog.root, clips.path[row])), "reason": clips.reason[row]} for row in rows]


def _manifest(options: ExtractOptions, store: Store | None, extractor: Extractor, clip_count: int) -> Manifest:
    """The store's manifest with what the options add. A model is loaded only if it is new or its name is in doubt."""
    if store is None:
        extractor.warm_up(clip_count)
        return Manifest(features=extractor.suite.describe(), views=options.views, flip=options.flip)
    old, features = store.manifest, store.features
    if options.flip and not old.flip and old.views > 1:
        raise StoreError(f"{store.path} has views made without --flip. Drop it, or choose another --out.")
    asked, stored = extractor.choice, features.choice
    in_doubt = {kind for kind, settings in asked.kinds.items() if settings != stored.kinds.get(kind)}
    local_hash = EncoderName.parse(asked.kinds["frames"]["model"]).local_hash()
    same_weights = local_hash in (None, features.encoder.weights)
    if not same_weights or (asked.decoder, asked.text_encoder) != (stored.decoder, stored.text_encoder):
        in_doubt.add("frames")
    if in_doubt:
        loaded = _load_and_compare(store, extractor, in_doubt)
        text_encoder = loaded.text_encoder or features.text_encoder
        features = features.model_copy(update={"kinds": features.kinds | loaded.kinds, "text_encoder": text_encoder})
    return Manifest(features=features, views=max(old.views, options.views), flip=old.flip or options.flip)


def _load_and_compare(store: Store, extractor: Extractor, kinds: Collection[str]) -> FeatureSet:
    loaded = extractor.suite.describe(kinds)
    differences = store.features.differences(loaded)
    for kind in sorted(loaded.kinds.keys() & store.features.kinds.keys()):
        if (stored := store.features.kinds[kind].precision) != (asked := loaded.kinds[kind].precision):
            differences.append(f"{kind} precision: {stored} against {asked}")
    if differences:
        raise StoreError(
            f"{store.path} was made with other settings ({'; '.join(differences)}). "
            "Ask for the same ones, or choose another --out."
        )
    return loaded


def _check_root(store: Store, listing: Listing, inventory: Inventory) -> None:
    in_place = inventory.changed and store.catalog.root == printable(str(listing.root.resolve()))
    if (store.done != NOT_DONE).any() and not inventory.unchanged and not in_place:
        raise StoreError(
            f"No clip in {listing.root} is one that {store.path} holds (from {store.catalog.root or 'an import'}). "
            "Check --root, or choose another --out."
        )


def _surviving_marks(store: Store | None, manifest: Manifest, inventory: Inventory) -> np.ndarray:
    """`done` as it should start: the stored marks, less those of damaged data and of changed files."""
    done = np.zeros((len(inventory.table), *manifest.wanted.shape), np.uint32)
    if store:
        done[*map(slice, store.done.shape)] = np.where(store.damaged(), NOT_DONE, store.done)
    done[inventory.changed] = NOT_DONE
    for kind, spec in manifest.features.kinds.items():
        if spec.modality == "audio":
            done[inventory.changed_sound, :, manifest.marks.index(kind)] = NOT_DONE
    return done


def _jobs(listing: Listing, catalog: Catalog, manifest: Manifest, done: np.ndarray) -> list[Job]:
    lacking, kinds = manifest.wanted & (done == NOT_DONE), manifest.marks
    sources, clips = {printable(clip.id): clip.source for clip in listing.clips}, catalog.clips
    jobs = []
    for row in np.flatnonzero(lacking.any(axis=(1, 2))).tolist():
        if not clips.state[row] and (source := sources[clips.id[row]]):
            pieces = tuple((kinds[column], view) for view, column in np.argwhere(lacking[row]).tolist())
            jobs.append(Job(row, source, pieces, picture_seed(clips.signature[row])))
    return jobs


def _encode_text(catalog: Catalog, known: dict[str, np.ndarray], extractor: Extractor) -> np.ndarray:
    prompts = prompts_of(catalog)
    if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in known]:
        known = known | dict(zip(new, extractor.suite.encode_prompts(new), strict=True))
    return np.stack([known[prompt] for prompt in prompts]).reshape(len(catalog.classes), len(catalog.templates), -1)


def _run_jobs(jobs: list[Job], writer: StoreWriter, extractor: Extractor) -> None:
    if not jobs:
        return
    try:
        with progress_bar("Extracting", len(jobs), "clip") as bar:
            for result in extractor.run(jobs, writer.manifest.features, writer.manifest.flip):
                writer.add(result)
                bar.update()
    except BaseException:
        with suppress(OSError):
            writer.flush()
        raise
    writer.flush()
