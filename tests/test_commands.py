"""The commands as a user meets them."""

import base64
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from morn.heads.ablation import trials
from morn.heads.ablation.tables import choose_tables
from morn.pipeline.datasets import benchmarks
from morn.pipeline.datasets.benchmarks import published_classes
from reference import making

NAMES = ["<script>alert(1)</script>", "=1+1", "50%_& $x^$", "{}", "_動画\x1b[31m"]
SHORT = ("--episodes", 4, "--test-episodes", 20, "--set", "val_episodes=0")


@pytest.mark.parametrize("name", ["ablate", "cache", "evaluate", "extract", "predict", "pride", "train"])
def test_help_imports_nothing_heavy(name):
    script = f"import sys, morn.cli.commands.{name}; assert not {{'torch', 'numpy', 'pydantic'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_three_lines_on_a_partial_something_something(cli, encoder):
    facts, entries, number = published_classes("ssv2"), {"train": [], "validation": []}, 0
    for split in ("train", "val", "test"):
        for label in [name for name, (own, _) in facts.items() if own == split][:6]:
            for clip in range(7):
                number += 1
                entry = {"id": str(number), "label": "a leak", "template": label.replace("something", "[something]")}
                entries["train" if split == "train" else "validation"].append(entry)
                if clip:
                    path = Path(f"data/ssv2/20bn-something-something-v2/{number}.webm")
                    making.write_video(path, making.pictures(4, number, size=(16, 16)), "libvpx-vp9")
    Path("data/ssv2/labels").mkdir()
    for part, rows in entries.items():
        Path(f"data/ssv2/labels/{part}.json").write_text(json.dumps(rows))
    extracted = cli.json("morn-extract", "--dataset", "ssv2", "--encoder", encoder)
    assert (extracted["store"], extracted["clips"], extracted["coverage"]["test"]["expected"]) == (
        "cache/ssv2.zarr",
        108,
        2857,
    )
    trained = cli("morn-train", "--features", "cache/ssv2.zarr", *SHORT)
    assert (
        "36 of 2857" in trained.stdout and "Not comparable" in trained.stdout and "Next: morn-pride" in trained.stderr
    )
    (run,) = cli.json("morn-pride", "report")["runs"]
    assert {"run", "pride", "accuracy", "per_class"} <= run.keys() and len(run["per_class"]) == 6
    result = cli.json("morn-eval", "--episodes", 20)
    assert result["accuracy"] == run["accuracy"] and result["baselines"].keys() == {"text", "proto", "proto-text"}
    assert {"head", "ci95", "ci95_clips", "source_disjoint", "coverage", "episodes", "way", "shot"} <= result.keys()
    assert {"id", "path", "class", "split", "group", "status", "frame_index"} <= cli.json(
        "morn-cache", "clips", "cache/ssv2.zarr"
    )[0].keys()
    assert "108 done" in cli("morn-cache", "info", "cache/ssv2.zarr").stdout


def test_a_benchmark_reports_the_source_disjoint_figure_too(cli, encoder):
    for label in ("Diving", "Surfing"):
        for group in range(3):
            frames = making.pictures(seed=[len(label), group])
            for clip in range(3):
                making.write_video(
                    Path(f"data/ucf101/UCF-101/{label}/v_{label}_g0{group}_c0{clip}.avi"), frames, "mpeg4"
                )
    cli("morn-extract", "--dataset", "ucf101", "--encoder", encoder)
    result = cli.json(
        "morn-eval", "--head=proto", "--features=cache/ucf101.zarr", "--way=2", "--shot=1", "--episodes=999"
    )
    assert result["accuracy"] > result["source_disjoint"] + 5 and not result["comparable"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("morn-extract --dataset ssv3", "Choose from: ssv2"),
        ("morn-extract --dataset ssv2", "data/ssv2 is not a folder"),
        ("morn-extract --dataset folder", "needs --root"),
        ("morn-extract --dataset demo --out a.txt", "ends in .zarr or .h5"),
        ("morn-extract --dataset demo --frames 100000", "less than or equal to 64"),
        ("morn-train", "--features"),
        ("morn-train --features absent.zarr", "no store at absent.zarr"),
        ("morn-train --features STORE --head mron", "Choose from: morn"),
        ("morn-train --features STORE --head instant", "needs no training"),
        ("morn-train --features STORE --set lambada=1", "Choose from: lambda"),
        ("morn-train --features STORE --set lambda", "KEY=VALUE"),
        ("morn-train --features STORE --set features=x", "Unknown setting 'features'"),
        ("morn-train --features STORE --set tuples=9", "need 9 frames"),
        ("morn-train --features STORE --config absent.toml", "not a file"),
        ("morn-train --features STORE --device tpu", "--device cpu"),
        ("morn-train --features STORE --finetune", "imported"),
        ("morn-train --features STORE --out file/run", "Could not create"),
        ("morn-eval", "no run in runs/"),
        ("morn-eval --head trx --features STORE", "must be trained"),
        ("morn-eval --head proto --features STORE --way 1000 --shot 100", "way x shot"),
        ("morn-eval --head proto --features STORE --encoder RN50", "--encoder"),
        ("morn-eval --support a", "--test"),
        ("morn-eval --support a --test b --way 3", "--way"),
        ("morn-predict --classes a,b absent.mp4", "absent.mp4 does not exist"),
        ("morn-pride report file", "not a run"),
        ("morn-ablate --features STORE --table table9", "Choose from: table"),
        ("morn-ablate --features STORE --grid way=50,60", "No row could run"),
        ("morn-cache info file", "not a MORN store"),
    ],
)
def test_a_mistake_names_its_cause(cli, store, line, message):
    Path("file").touch()
    assert message in cli.error(*(store if word == "STORE" else word for word in line.split()))


def test_a_store_without_patches_gives_the_command_that_adds_them(cli, encoder):
    making.class_folders(Path("my clips"), classes=2, clips=1)
    cli("morn-extract", "--dataset=folder", "--root=my clips", "--encoder", encoder, "--frames=2")
    message = cli.error("morn-train", "--features=cache/my clips.zarr", "--head=strm")
    cli(*shlex.split(message.partition("with: ")[2]))
    assert "patches" in cli.json("morn-cache", "info", "cache/my clips.zarr")["features"]["kinds"]


def test_a_missing_extra_gives_the_command_that_installs_it(cli, videos, encoder, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install ".[hf]"' in cli.error(
        "morn-extract", "--dataset=folder", "--root", videos, "--encoder", encoder, "--audio"
    )


def test_a_closed_pipe_is_quiet(store):
    command = [Path(sys.executable).with_name("morn-cache"), "clips", store]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_class_names_stay_text_in_a_report(cli):
    arrays = making.synthetic_arrays(patches=False)
    arrays["classes"] = np.array([*arrays["classes"][:-5], *NAMES])
    arrays["labels"] = arrays["classes"].repeat(8)
    making.store_of("s.zarr", arrays)
    for head in ("trx", "morn"):
        cli("morn-train", "--features=s.zarr", "--head", head, "--out", head, *SHORT)
    shown = cli("morn-pride", "report", "trx", "morn", "--out", "pages/r.html").stdout
    assert "\x1b" not in shown and all(name in shown for name in NAMES[:4]) and "correlation" in shown
    page = Path("pages/r.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "http" not in page
    plots = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)', page)]
    assert len(plots) == 9 and set(NAMES[:4]) <= set(plots[0].itertext())


def test_every_table_runs_and_shared_rows_run_once(cli, store, video_store, monkeypatch):
    tables = ["--table=morn", "--table=have-net", "--table=have-net-shots", "--table=have-net-modalities"]
    given = ("morn-ablate", "--features", store, *tables, *SHORT, "--set=shot=2", "--set=way=3", "--set=gan_steps=2")
    results = {result["name"]: result for result in cli.json(*given)}
    assert {name: len(r["lines"]) for name, r in results.items()} == {
        **{"table1": 6, "table2": 4, "table3": 4, "table4": 4, "table5": 6, "table6": 2, "figure1": 3, "figure5": 12},
        **{"have-net": 10, "have-net-shots": 4, "have-net-modalities": 7},
    }
    first, second, *_ = results["table1"]["lines"]
    assert second["lead"] == pytest.approx(second["accuracy"] - first["accuracy"]) and second["paper"] is None
    assert second["runs"] == results["table5"]["lines"][0]["runs"]
    shutil.rmtree(first["runs"][0])
    original, trained = trials.train, []
    monkeypatch.setattr(trials, "train", lambda *a, **k: trained.append(original(*a, **k)))
    assert cli.json(*given) == list(results.values()) and len(trained) == 1
    (sixth,) = cli.json("morn-ablate", "--features", video_store, "--table=6", *SHORT, "--set=shot=2", "--set=way=3")
    assert [line["encoder"] for line in sixth["lines"]] == ["frozen"] * 2 + ["text tuned"] * 2
    assert all(len(row.paper) in (0, 4) for table in choose_tables(["morn"], {}).values() for row in table.rows)


def test_a_grid_over_seeds_keeps_names_as_text(cli, store):
    odd = shutil.copytree(store, "=50%_&<b>.zarr")
    (result,) = cli.json(
        "morn-ablate", "--features", store, "--features", odd, "--grid=head=proto,trx", "--seeds=2", *SHORT
    )
    assert [len(line["runs"]) for line in result["lines"]] == [0, 0, 2, 2] and result["lines"][2][
        "seed_deviation"
    ] is not None
    texts = {suffix: Path(f"ablations/grid.{suffix}").read_text() for suffix in ("csv", "tex", "md", "svg")}
    assert (
        ",'=50%_&<b>" in texts["csv"]
        and r"=50\%\_\&" in texts["tex"]
        and r"\<b\>" in texts["md"]
        and "&lt;b&gt;" in texts["svg"]
    )


def test_ray_gives_the_same_table(cli, store):
    given = ("morn-ablate", "--features", store, "--grid=lambda=0.2,0.8", "--set=head=morn", *SHORT)
    here, there = cli.json(*given)[0], cli.json(*given, "--out=on-ray", "--ray=local")[0]
    assert [line["pride"] for line in there["lines"]] == pytest.approx(
        [line["pride"] for line in here["lines"]], abs=0.01
    )


def test_only_the_whole_published_splits_are_comparable(cli, encoder, monkeypatch):
    facts = {"wave": ("train", 3), "clap": ("train", 3), "kick": ("test", 3), "run": ("test", 3)}
    monkeypatch.setattr(benchmarks, "published_classes", lambda dataset: facts)
    for number, (label, clip) in enumerate(itertools.product(facts, range(3))):
        making.write_video(Path(f"data/hmdb51/{label}/{label}{clip}.mp4"), making.pictures(seed=number))
    extraction, shape = ("morn-extract", "--dataset=hmdb51", "--encoder", encoder), ("--way=2", "--shot=1")
    training = ("morn-train", "--features=cache/hmdb51.zarr", "--head=trx", *shape, *SHORT)
    untrained = ("morn-eval", "--head=proto", "--features=cache/hmdb51.zarr", *shape, "--episodes=9")

    late = Path("data/hmdb51/wave/wave0.mp4").rename("late.mp4")
    cli(*extraction)
    assert cli.json(*untrained)["comparable"] and not cli.json(*training, "--out=partial")["test"]["comparable"]
    late.rename("data/hmdb51/wave/wave0.mp4")
    cli(*extraction)
    assert not cli.json("morn-eval", "partial", "--episodes=9")["comparable"]
    assert cli.json(*training)["test"]["comparable"] and not cli.json(*untrained, "--split=train")["comparable"]

    Path("lists").mkdir()  # other classes in each split, with the published totals
    for split, labels in (("train", ("wave", "run")), ("test", ("kick", "clap"))):
        Path(f"lists/{split}.txt").write_text("\n".join(f"{c}/{c}{n}" for c in labels for n in range(3)))
    cli(*extraction, "--splits=lists")
    assert "Not comparable" in cli(*untrained).stdout


@pytest.mark.parametrize("given", ["--set=head=morn", "--set=preset=trx-m", "--grid=mpe=attention,average"])
def test_a_setting_cannot_run_one_head_under_every_rows_name(cli, store, given):
    assert "named for their own" in cli.error("morn-ablate", "--features", store, "--table=table1", given, *SHORT)


def test_an_untrained_row_keeps_its_modality(cli, store):
    given = ("--grid=head=proto,instant", "--set=modality=audio")
    assert "needs pictures" in cli.error("morn-ablate", "--features", store, *given, *SHORT)


def test_a_run_does_not_go_with_a_head(cli, videos):
    given = ("--support", videos / "test", "--test", videos / "test")
    assert "brings its own head" in cli.error("morn-eval", "runs/any", "--head=instant", *given)


def test_the_hints_after_extraction_work_as_they_are_pasted(cli, videos, encoder):
    """The store has three classes of four clips in each split, which is too few for the usual episodes."""
    result = cli("morn-extract", "--dataset=folder", "--root", videos, "--encoder", encoder, "--motion=none")
    words = shlex.split(result.stderr.rpartition("Next: ")[2])
    assert words[0] == "morn-train" and words[-4:] == ["--way", "3", "--shot", "3"]
    result = cli(*words, "--episodes=4", "--val-episodes=10", "--test-episodes=10")
    cli(*shlex.split(result.stderr.rpartition("Next: ")[2]))
    advice = cli.error("morn-eval", "--head=instant", "--features", words[2], "--way=3")
    assert "--shot" in advice and "--query" not in advice
