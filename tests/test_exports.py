"""Each format of `--out`, read back by its own library; and the review page, in Chromium."""

import json
import shutil
from pathlib import Path

import pympi
import pytest
import webvtt
from playwright.sync_api import expect, sync_playwright

from morn.heads import FewShotClassifier
from morn.pipeline import MornError, given

pytestmark = pytest.mark.usefixtures("warm_cache")
NAME = '=1+1 </script><img src=x onerror="document.title=1"> & --> é'


@pytest.fixture
def named(footage, encoder):
    """One class has an awkward name, and one example of it is really of the other."""
    right, down = (sorted((footage / "examples" / name).iterdir()) for name in ("right", "down"))
    with FewShotClassifier(encoder=encoder) as classifier:
        yield classifier.fit({NAME: [*right, down[0]], "down": down[1:]})


def test_each_format_reads_back(named, footage):
    shutil.copy(footage / "long.mp4", "long.mp4")
    for suffix in ("json", "csv", "vtt", "eaf", "ls.json"):
        events = named.events("long.mp4", out=f"out/events.{suffix}")
    expected = [(event.start, event.end, event.label) for event in events]
    assert {event.label for event in events} == {NAME, "down"}
    assert json.loads(Path("out/events.json").read_text()) == [event.summary() for event in events]
    assert [(own.start, own.end, label) for label, own in given.by_row(Path("out/events.csv"))] == expected
    cues = webvtt.read("out/events.vtt")
    assert [(c.start_in_milliseconds / 1000, c.end_in_milliseconds / 1000, c.text) for c in cues] == expected
    notes = pympi.Eaf("out/events.eaf").get_annotation_data_for_tier("events")
    assert [(start / 1000, end / 1000, label) for start, end, label in notes] == expected
    ((prediction,),) = [task["predictions"] for task in json.loads(Path("out/events.ls.json").read_text())]
    assert [own["value"] for own in prediction["result"]] == [
        {"ranges": [{"start": int(10 * start) + 1, "end": round(10 * end)}], "timelinelabels": [label]}
        for start, end, label in expected
    ]


def test_only_our_own_unchanged_output_is_replaced(finder, footage):
    for name in ("a/long.mp4", "b/long.mp4"):
        Path(name).parent.mkdir()
        shutil.copy(footage / "long.mp4", name)
    for _ in range(2):
        finder.events(["a", "b"], out="events.vtt")
    assert sorted(file.name for file in Path().glob("*.vtt")) == ["events.long-2.vtt", "events.long.vtt"]
    Path("events.long.vtt").write_text("WEBVTT, corrected by hand")
    for out, message in (("events.vtt", "did not write it"), ("events.txt", "names no format")):
        with pytest.raises(MornError, match=message):
            finder.events(["a", "b"], out=out)
    assert Path("events.long.vtt").read_text().endswith("by hand")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_review_survives_a_reload_and_becomes_examples(named, footage):
    events = named.events(footage / "long.mp4", out="review.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request)
        )
        page.goto(Path("review.html").absolute().as_uri())
        suspects, cards = page.locator("#suspects .card"), page.locator("#moments .card")
        expect(suspects.locator(".note").first).to_have_text("looks like down")
        assert suspects.locator(".label").first.text_content() == NAME and page.title() == "MORN review"
        assert page.locator(".track i").count() == cards.count() >= len(events)
        assert cards.locator("img").first.evaluate("image => image.decode().then(() => image.naturalHeight)") == 8 * 128
        suspects.first.locator("select").select_option("down")
        page.select_option("#order", "time")
        cards.first.focus()
        for key in "a2ru":
            page.keyboard.press(key)
        cards.last.locator(".reject").click()
        page.reload()
        expect(page.locator("#progress")).to_have_text(f"3 of {cards.count()} moments reviewed")
        with page.expect_download() as download:
            page.click("#download")
        download.value.save_as("downloads/corrections.csv")
    rows = given.by_row(Path("downloads/corrections.csv"))
    reviewed = sorted((source.start, label) for label, source in rows if source.is_segment)
    assert not faults and [label for _, label in reviewed] == [NAME, "down", "none"]
    assert named.fit("downloads/corrections.csv").support.sizes == [7, 7, 1]
