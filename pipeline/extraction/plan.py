"""The catalog that an extraction should end with."""

from collections import Counter

from morn.pipeline.datasets import names
from morn.pipeline.datasets.listing import SPLITS, Listing
from morn.pipeline.datasets.seeded import split_by_seed
from morn.pipeline.extraction.options import ExtractOptions
from morn.pipeline.features.choice import FeatureChoice
from morn.pipeline.progress import log
from morn.pipeline.store.schema import NOT_DONE, Catalog, ClassInfo, ClipTable
from morn.pipeline.textfiles import printable


def plan_catalog(
    options: ExtractOptions,
    choice: FeatureChoice,
    listing: Listing,
    splits: dict[str, str | None],
    table: ClipTable,
    old: Catalog,
) -> Catalog:
    """Templates, class names and a seeded split stay as they were unless the options change them."""
    splits = {printable(label): split for label, split in splits.items()}
    before = {info.name: info for info in old.classes}
    seed = old.split_seed if options.seed is None else options.seed
    if None in splits.values():
        # A class whose folder was renamed keeps its place too.
        renamed = {new: was for new, was in zip(table.label, old.clips.label, strict=False) if new not in before}
        placed = {label: before[was].split for label in splits if (was := renamed.get(label, label)) in before}
        splits = dict(split_by_seed(splits, seed, placed if seed == old.split_seed else {}))
        sizes = Counter(splits.values())
        log.info(
            "No split was given, so classes are split by seed %d: %s.",
            seed,
            ", ".join(f"{sizes[split]} {split}" for split in SPLITS),
        )
    expected = Counter(printable(clip.label) for clip in listing.clips if clip.label)
    if listing.published:
        expected |= {label: size for label, (_, size) in listing.published.items()}
    else:
        # A clip that vanished is expected until it is pruned. A list may be counting it already.
        unfound = Counter(printable(clip.label) for clip in listing.clips if clip.source is None)
        gone = Counter(label for label, state in zip(table.label, table.state, strict=True) if state == "gone")
        expected += Counter({label: n for label, n in (gone - unfound).items() if label in before})
    words = {label: before[label].words for label in expected if label in before}
    if options.class_names:
        words = names.read_class_names(options.class_names, expected)
    catalog = Catalog(
        dataset=options.dataset,
        root=printable(str(listing.root.resolve())),
        command=_command(options, choice),
        benchmark=bool(listing.published),
        split_seed=seed,
        templates=names.read_templates(options.templates)
        if options.templates
        else old.templates or list(names.TEMPLATES),
        classes=[
            ClassInfo(
                name=label,
                split=splits.get(label) or before[label].split,
                words=words.get(label) or names.plain_words(label),
                expected=size,
            )
            for label, size in sorted(expected.items())
        ],
        clips=table,
    )
    catalog.text_checksum = old.text_checksum if prompts_of(catalog) == prompts_of(old) else NOT_DONE
    return catalog


def prompts_of(catalog: Catalog) -> list[str]:
    return names.prompts([info.words for info in catalog.classes], catalog.templates)


def _command(options: ExtractOptions, choice: FeatureChoice) -> list[str]:
    """The options that must be repeated to update the store. It remembers the others."""

    def flags(chosen: FeatureChoice) -> dict[str, object]:
        frames = chosen.kinds["frames"]
        named = {"--encoder": frames["model"], "--frames": frames["frames"]}
        return named | {"--decoder": chosen.decoder, "--text-encoder": chosen.text_encoder}

    defaults = flags(FeatureChoice.from_options())
    given: dict[str, object] = {"--dataset": options.dataset, "--root": options.root.resolve()}
    given |= {"--splits": options.splits.resolve()} if options.splits else {}
    given |= {flag: value for flag, value in flags(choice).items() if value != defaults[flag]}
    given |= {} if "flow" in choice.kinds else {"--motion": "none"}
    return [part for flag, value in given.items() for part in (flag, printable(str(value)))]
