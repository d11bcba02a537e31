import re
import shutil
from pathlib import Path

import pytest
from browser import CHROMIUM, QUIET
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from mgce import MGCE, discover
from mgce.curate import findings
from mgce.curate.report import _address, write_report
from mgce.runs.folder import Run

in_a_browser = pytest.mark.skipif(not CHROMIUM, reason="the report's tests need a browser: install chromium")
WIDTHS = "images => Promise.all(images.map(i => i.decode().then(() => i.naturalWidth)))"


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


def test_only_the_misfiled_image_looks_wrong(first_round, class_names):
    finished = Run.read(first_round / "run")
    suspects = findings.suspect_labels(finished)
    assert finished.assignments.path[suspects.index].tolist() == ["-1/red1.png"]
    assert suspects.looks_like.tolist() == [class_names["red"]]


def test_a_count_says_how_many_of_its_pictures_are_shown(first_round, tmp_path):
    run = Run.read(first_round / "run")
    for name, count in (("new-001", 6), ("new-002", 2)):
        run.assignments.loc[run.assignments.category == name, "confidence"] = [0.1] * count + [1] * (16 - count)
    write_report(run, [], tmp_path)
    assert {"4 of 6", "2"} <= set(re.findall("Doubtful: (.*)</h4>", (tmp_path / "report.html").read_text()))


@in_a_browser
def test_the_page_stands_alone(chromium, first_round, class_names, tmp_path):
    report, events, page = (
        shutil.copy(first_round / "run/report.html", tmp_path / "alone.html"),
        [],
        chromium.new_page(),
    )
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: events.append(error))
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    page.goto(report.as_uri())
    assert page.inner_text("h1") == "2 new categories, beside 3 known classes"
    widths = page.locator("img").evaluate_all(WIDTHS)
    assert len(widths) > 5 * 9  # each category has a cover and a sheet
    assert min(widths) > 0
    assert page.locator("article h3", has_text=class_names["red"]).count() == 1
    assert page.locator("article.new .near").count() == 2
    assert "-1/red1.png" in page.inner_text("#labels ~ .cards")
    assert page.inner_text("#unreadable ~ ul") == "=1+1/broken.jpg"
    page.locator(".map a.new.picture").first.dispatch_event("click")
    assert page.text_content("article:target h3").startswith("new-00")
    assert events == [report.as_uri()]


@in_a_browser
def test_opening_enlarging_searching_and_copying(chromium, home, first_round):
    page = chromium.new_page()
    page.goto((home / "run/report.html").as_uri())
    page.locator("article.new summary").first.click()
    expect(opened := page.locator("details img")).to_have_count(16)
    assert opened.evaluate_all(WIDTHS) == [48] * 16

    page.fill("#search", "<SCRIPT>")
    expect(page.locator("#found figcaption")).to_contain_text('unlabelled/"><script>alert(2)#%.png')
    page.locator("#found img").click()
    assert page.locator("dialog[open] img").evaluate_all(WIDTHS) == [48]
    assert page.locator("dialog img").bounding_box()["height"] > 400
    page.get_by_role("button", name="Copy the name", exact=True).click()
    page.keyboard.press("Escape")
    page.fill("#search", "")
    page.keyboard.press("Control+V")
    assert page.input_value("#search") == 'unlabelled/"><script>alert(2)#%.png'

    shutil.rmtree(home / "photos")
    page.reload()
    page.locator("article.known figure img").first.click()
    expect(page.locator("dialog")).to_contain_text("The originals are out of reach")
    assert page.locator("dialog img").evaluate_all(WIDTHS) == [112]

    page.on("dialog", lambda dialog: dialog.accept(str(first_round / "photos")))
    page.get_by_role("button", name="Give their folder").click()
    page.locator("article.known figure img").first.click()
    assert page.locator("dialog img").evaluate_all(WIDTHS) == [48]


@in_a_browser
def test_a_report_of_tiffs_has_pictures_and_the_true_reason(chromium, photos, tiny, tmp_path):
    (tmp_path / "tiffs").mkdir()
    for file in photos[0][:48]:
        Image.open(file).save(tmp_path / "tiffs" / f"{file.stem}.tif")
    discover(tmp_path / "tiffs", tmp_path / "run", **tiny | {"epochs": 0, "report": True})
    page = chromium.new_page()
    page.goto((tmp_path / "run/report.html").as_uri())
    page.locator("article summary").first.click()
    expect(page.locator("details[open]")).to_contain_text("This browser cannot show TIF files")
    expect(page.locator("details[open] img[src^=data]")).to_have_count(page.locator("details[open] li").count())


def test_the_report_holds_no_absolute_path(first_round, photos, tiny, tmp_path):
    assert first_round.parent.name not in (first_round / "run/report.html").read_text()
    files, labels, _ = photos
    MGCE(**tiny | {"epochs": 0, "report": True}).fit(files, labels, out=tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert "<li>red0.png</li>" in page
    assert files[0].parent.parent.name not in page


@pytest.mark.parametrize("runs", ["/home/bob/runs", "/scratch/runs"])
def test_the_way_to_the_originals_does_not_spell_out_a_home_folder(monkeypatch, runs):
    monkeypatch.setenv("HOME", "/home/alice")
    assert _address(Path("/home/alice/photos"), Path(runs)) is None
    assert _address(Path("/home/alice/photos"), Path("/home/alice/runs/a")) == "../../photos/"
