"""No command touches what MORN did not write."""

import shutil
from contextlib import chdir, suppress
from pathlib import Path

import h5py
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from morn.heads import FewShotClassifier, ablate, report, train
from morn.pipeline import MornError, extract, open_store
from morn.pipeline.store.importing import import_features
from morn.pipeline.store.maintenance import convert, prune
from reference import making
from tests.decoding import decode_here

QUICK = {"episodes": 4, "val_episodes": 0, "test_episodes": 10, "head": "trx"}
STORES = ["s.zarr", "s.h5", "converted.h5", "converted.zarr", "imported.zarr"]
BESIDE_STORES = [f"{store}.{role}" for store in STORES for role in ("staging", "scratch", "lock")]
IN_A_RUN = ["run.json", "best.safetensors", ".lock", ".run.json.partial", ".best.safetensors.partial", "report.html"]
NAMES = [
    *STORES,
    *BESIDE_STORES,
    *(f".{store}.scratch-abcdefgh" for store in STORES),
    *(f"run/{name}" for name in IN_A_RUN),
    *(f"tables/grid{number}.{suffix}" for number in ("", "-2") for suffix in ("md", "csv", "tex", "svg")),
    *("runs/synthetic-trx", "page.html", ".page.html.partial", "saved.safetensors", ".saved.safetensors.partial"),
]


def contents(paths):
    return {file: file.read_bytes() for path in paths for file in (path, *path.rglob("*")) if file.is_file()}


def write_everything(store, encoder):
    """Every call that writes. Each may refuse."""
    making.class_folders(Path("data"), classes=2, clips=2)
    extractions = [lambda out=out: extract("folder", root="data", out=out, encoder=encoder) for out in STORES[:2]]
    calls = [
        *extractions,
        Path("data/class0/0.mp4").unlink,
        *extractions,
        *(lambda out=out: prune(out) for out in STORES[:2]),
        *(lambda out=out: convert(store, out) for out in STORES[2:4]),
        lambda: import_features(store.with_suffix(".npz"), STORES[4]),
        lambda: train(store, **QUICK),
        lambda: train(store, out="run", resume=True, **QUICK),
        lambda: report("run"),
        lambda: report(out="page.html"),
        lambda: ablate(store, grid={"head": ["proto"]}, test_episodes=10, out="tables"),
        lambda: FewShotClassifier(encoder=encoder).fit("data").save("saved.safetensors"),
    ]
    finished = 0
    for call in calls:
        with suppress(MornError):
            call()
            finished += 1
    return finished


def test_every_writer_keeps_a_users_files_under_every_name(tmp_path_factory, store, encoder, monkeypatch):
    decode_here(monkeypatch)
    forms = st.sampled_from(["file", "folder", "store"])

    @settings(max_examples=5)
    @given(st.dictionaries(st.sampled_from(NAMES), forms, min_size=6))
    @example(dict.fromkeys(NAMES, "file"))
    @example({name: "store" for name in NAMES if "staging" in name or "scratch" in name})
    @example({name: "file" for name in NAMES if "partial" in name or name.endswith(("html", "md", "scratch"))})
    def check(seeded):
        with chdir(tmp_path_factory.mktemp("seeded")):
            for name, form in seeded.items():
                if form == "store" and name not in STORES:
                    shutil.copytree(store, name)
                else:
                    file = Path(name, "mine.txt") if form != "file" else Path(name)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_text(f"my own {name}")
            before = contents(map(Path, seeded))
            write_everything(store, encoder)
            assert contents(map(Path, seeded)).items() >= before.items()

    check()
    assert write_everything(store, encoder) == 16  # in an empty folder, none refuses


def test_only_an_unchanged_report_is_replaced(store):
    run = train(store, **QUICK).run
    assert report(run).path == report(run, seed=1).path == run / "report.html"
    (run / "report.html").write_text((run / "report.html").read_text().replace("Accuracy and", "My notes on"))
    assert report(run).path == run / "report-2.html"
    with pytest.raises(MornError, match="did not write it"):
        report(run, out=run / "report.html")


def test_a_second_grid_keeps_the_first_ones_table(store):
    grids = [{"head": ["proto"]}, {"head": ["text"]}, {"head": ["proto"]}]
    stems = [ablate(store, grid=grid, test_episodes=10)[0].stem.name for grid in grids]
    assert stems == ["grid", "grid-2", "grid"] and "head=proto" in Path("ablations/grid.md").read_text()


def test_an_unrelated_staging_store_is_not_read_as_the_store(store):
    shutil.copytree(store, "s.zarr")
    making.store_of("other.zarr", making.synthetic_arrays(clips=3)).rename("s.zarr.staging")
    assert prune("s.zarr")["clips"] == len(open_store("s.zarr")) == 128 and Path("s.zarr.staging").exists()


def test_what_a_user_put_in_a_store_is_not_rewritten_away(encoder, monkeypatch):
    decode_here(monkeypatch)
    making.class_folders(Path("data"), classes=1)
    for out in STORES[:2]:
        extract("folder", root="data", out=out, encoder=encoder)
    Path("s.zarr/notes.txt").write_text("mine")
    with h5py.File("s.h5", "r+") as file:
        file["my scores"] = [1, 2]
    Path("data/class0/0.mp4").unlink()
    extract("folder", root="data", out="s.zarr", encoder=encoder)
    with pytest.raises(MornError, match=r"holds notes\.txt"):
        prune("s.zarr")
    with pytest.raises(MornError, match="holds my scores"):
        extract("folder", root="data", out="s.h5", encoder=encoder)
