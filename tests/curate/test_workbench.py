"""The workbench: its messages in the kernel, and a whole review in the real JupyterLab."""

import json
import time

import nbformat
import numpy as np
import pytest
from browser import CHROMIUM, QUIET, jupyterlab, restart_and_run_all, run_all_cells
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from mgce import Review, Workbench, export, update

CELL = """
import pathlib, sys, time
from mgce import Workbench
if pathlib.Path("hang").exists():  # a round then falls silent halfway
    sys.modules["mgce.curate.update"].bind = lambda *_: time.sleep(999)
Workbench("run", precision="float32", workers=1)
"""


class Page:
    """Stands where the browser does."""

    def __init__(self, bench):
        self.bench, self.heard, self.state = bench, [], bench.opening
        bench.send = lambda content, buffers=None: self.heard.append(json.loads(json.dumps(content)))

    def ask(self, kind, **message):
        self.bench._receive({"type": kind, "id": "1", "view": self.state["view"], **message})
        return self.heard[-1]

    def act(self, action, **message):
        return self.ask("act", action=action, version=self.state["version"], **message)


def test_an_action_chosen_in_an_older_state_is_not_taken(blobs):
    page = Page(Workbench(blobs))
    page.state = page.ask("show", view={"tab": "questions"})
    assert "error" not in page.act("answer", target=None)
    assert "nothing was done" in page.act("answer", target=None)["error"]
    assert len((blobs / "review.jsonl").read_text().splitlines()) == 1
    assert Workbench(blobs).opening["view"]["tab"] == "questions"


def test_a_refusal_and_a_failed_round_are_shown(blobs):
    with pytest.raises(ValueError, match="would lose the work"):
        Workbench(Review(blobs))
    page = Page(bench := Workbench(blobs, epochs=-1))
    assert "cannot be a name" in page.act("name", category="ant", target="-1")["error"]
    page.ask("round")
    while not any(said.get("finished") for said in page.heard):
        time.sleep(0.01)
    assert any("the round failed, and no decision is lost: epochs=-1" in said.get("error", "") for said in page.heard)
    assert bench.review.folder == blobs


def test_a_second_notebook_follows_a_round_that_was_made_elsewhere(blobs):
    page = Page(Workbench(blobs))
    update(blobs, blobs.with_name("next"), verbose=False)
    answer = page.act("junk", rows=[40])
    assert (answer["round"], "nothing was done" in answer["error"]) == (2, True)
    earlier = Page(Workbench(blobs, round=1))
    assert "round 1 takes no action" in earlier.act("junk", rows=[40])["error"]
    assert "already follows" in earlier.ask("round")["error"]
    assert not list(blobs.parent.glob("*/review.jsonl"))


def test_a_class_is_shown_by_a_labelled_image_whatever_else_was_put_into_it(blobs):
    (review := Review.open(blobs)).merge(review.table.category[[30, 45]], "ant")
    covers = {category["name"]: category["cover"] for category in Workbench(blobs).opening["categories"]}
    assert covers["ant"] in range(4)


def test_a_name_that_is_no_text_goes_to_the_page_and_back(blobs):
    Review.open(blobs).name("ant", "R\udcf6tel")
    page = Page(Workbench(blobs))
    assert page.state["view"]["category"] == "Rötel"
    answer = page.act("move", rows=[40], target="Rötel")
    assert (answer["said"], len(answer["rows"])) == ("Moved 1 image to Rötel.", 16)


@pytest.mark.skipif(not CHROMIUM, reason="the JupyterLab test needs a browser: install chromium")
def test_a_whole_review_through_rounds_restarts_and_an_export(home, class_names):
    before = Review(home / "run").table.set_index("path").category
    yellow, grey = before[["unlabelled/yellow2.png", "unlabelled/grey2.png"]]
    cell = nbformat.v4.new_code_cell(CELL)
    (home / "hang").touch()
    content = nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": {"name": "python3", "display_name": ""}})

    with jupyterlab(home) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        page.set_viewport_size({"width": 1400, "height": 1000})
        page.set_default_timeout(120_000)
        bench, faults, hosts = page.locator(".mgce"), [], set()
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith("http") and hosts.add(request.url.split("/")[2]))

        def shows(selector, text):
            expect(bench.locator(selector).first).to_contain_text(text, timeout=120_000)

        def press(key, said):
            page.keyboard.press(key)
            shows("footer", said)

        def go(category):
            bench.locator(".item").filter(has=page.get_by_text(category, exact=True)).click()
            shows(".title", category)

        def menu(name, entry):
            page.get_by_role("menuitem", name=name, exact=True).click()
            page.locator(".lm-Menu").get_by_text(entry, exact=True).click()

        def tile(i):
            return bench.locator(f'.tile[data-index="{i}"]')

        def drag(*points):
            page.mouse.move(*points[0])
            page.mouse.down()
            for point in points[1:]:
                page.mouse.move(*point, steps=2)
            page.mouse.up()

        def middle(locator):
            box = locator.bounding_box()
            return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

        run_all_cells(page, address, home, content)
        page.on("pageerror", lambda error: faults.append(error))
        go("-1")
        page.set_viewport_size({"width": 1280, "height": 720})
        is_whole = "spans => spans.map(span => span.scrollWidth <= span.clientWidth)"
        assert bench.locator(".near button span").evaluate_all(is_whole) == [True] * 4
        page.set_viewport_size({"width": 1400, "height": 1000})
        misfiled = bench.locator(".tile", has=page.locator("img[alt='-1/red1.png']"))
        expect(misfiled).to_have_attribute("data-index", "16", timeout=60_000)  # the least typical comes last
        misfiled.hover()
        misfiled.get_by_label("Zoom").dblclick()
        shows(".large .path", "-1/red1.png")
        bench.locator(".large img[data-original]").wait_for()
        page.keyboard.press("Escape")
        misfiled.click()
        drag(middle(misfiled), middle(bench.locator(".item", has_text=class_names["red"])))
        shows("footer", f"Moved 1 image to {class_names['red']}.")
        shows(".title", "-1 16 images")

        go(yellow)
        tile(0).click()
        tile(2).click(modifiers=["Shift"])
        drag(middle(tile(4)), middle(tile(5)))
        shows(".count", "5 selected")
        press("s", f"Split 5 images off {yellow}, as new-003.")
        go("new-003")
        press("l", "")
        shows(".title", "More like new-003")
        tile(9).click()
        press("Enter", "Moved 10 images to new-003.")
        bench.get_by_role("tab", name="Images").click()
        shows(".title", "new-003 15 images")
        page.keyboard.press("n")
        page.keyboard.type("gold")
        press("Enter", "Gave new-003 the name gold: 15 images.")
        go(grey)
        bench.get_by_role("button", name="Reject").dblclick(delay=150)
        shows("footer", f"Rejected {grey}: 16 images")
        shows(".title", grey)

        bench.get_by_role("button", name="Next round").click()
        while not (home / "run-round-2/.unfinished").exists():
            page.wait_for_timeout(100)
        (home / "hang").unlink()
        menu("Kernel", "Restart Kernel…")
        page.get_by_role("button", name="Confirm Kernel Restart").click()
        shows("footer", "The round has stopped")
        expect(bench.locator(".busy")).to_be_hidden()
        menu("Run", "Run All Cells")  # as it advises
        shows("footer", f"Last time: Rejected {grey}")
        shows("footer", "Next round takes it up")
        bench.get_by_role("button", name="Undo").dblclick(delay=150)
        shows(".title", f"{grey} 16 images")
        tile(15).click()
        press("x", f"Ruled out {grey} for 1 image.")
        tile(0).click()
        press("j", "Marked 1 image as junk.")
        press("Enter", f"Confirmed 14 images in {grey}.")

        bench.get_by_role("tab", name="Map").click()
        box = bench.locator("canvas[data-ready=true]").bounding_box()
        left, top, right, bottom = box["x"] + 1, box["y"] + 1, box["x"] + box["width"], box["y"] + box["height"]
        drag((left, top), (right, top), (right, bottom), (left, bottom))
        shows(".title", "26 selected")  # of 79: not the 24 that came with a label, nor the 29 named or confirmed

        bench.get_by_role("tab", name="Questions").click()
        shows(".title", "Where does this image of no category belong?")
        expect(bench.locator(".choice", has_text=grey)).to_have_count(0)  # it was ruled out
        bench.locator(".choice").first.dblclick(delay=150)
        shows("footer", "Moved 1 image from no category")
        press("z", "Undone: Moved 1 image from no category")
        go(yellow)
        page.keyboard.press("g")
        page.keyboard.type("gold")
        press("Enter", f"Merged {yellow} into gold")
        go("gold")
        bench.get_by_role("button", name="Next round").click()
        expect(bench.locator(".busy progress")).to_be_visible(timeout=60_000)
        shows(".tally", "Round 2")
        shows(".title", "gold 16 images")

        # The review goes on in round 2, where unsteady hands do one thing each.
        go(grey)
        page.keyboard.press("n")
        page.keyboard.type("Speed 50")
        press("Enter", "the name Speed 50")
        go("=1+1")
        tile(15).click()
        page.keyboard.press("m")
        page.keyboard.type("Speed 5")
        press("Enter", "Moved 1 image to Speed 5.")
        page.keyboard.press("Enter")
        tile(14).click()
        page.keyboard.press("m")
        bench.locator(".dialog .item", has_text="gold").dblclick(delay=300)
        shows("footer", "Moved 1 image to gold.")
        shows(".count", "0 selected")
        bench.locator(".tile", has_not_text="label").first.click()
        press("Enter", "Confirmed 1 image in =1+1.")
        page.wait_for_timeout(300)
        page.keyboard.press("Enter")

        restart_and_run_all(page)
        shows(".tally", "Round 2")
        shows("footer", "Last time: Confirmed 1 image in =1+1.")
        export(home / "run", home / "sorted")
        for i in range(7):
            pixels = np.random.default_rng(i).normal((230, 40 + 3 * i, 230), 25, (40, 48, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(home / f"photos/magenta{i}.png")
        bench.get_by_role("button", name="Next round").click()
        shows(".tally", "Round 3")
        shows("footer", "The 7 added images went to new-004 (7).")
        shows(".title", "new-004 7 images")
        assert page.locator(".jp-Cell").count() == 2  # no key reached the notebook
        assert (faults, hosts) == ([], {address.split("/")[2]})

        page = page.context.browser.new_page()  # JupyterLab does not let a page with an unsaved notebook go
        page.goto(f"{address}lab/workspaces/report/tree/run-round-2/report.html?token=test")
        report = page.frame_locator(".jp-HTMLViewer iframe")  # where no script runs
        expect(report.locator(".unscripted")).to_be_visible(timeout=60_000)
        widths = report.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
        assert len(widths) > 5 * 9
        assert min(widths) > 0
        page.get_by_role("button", name="Trust HTML").click()
        expect(report.locator("#search")).to_be_visible(timeout=60_000)
        report.locator("article summary").first.click()
        expect(report.locator("details[open]")).to_contain_text("Inside JupyterLab")
        expect(report.locator("details[open] img[src^=data]")).to_have_count(14)

    assert len((home / "run/review.jsonl").read_text().splitlines()) == 12  # a double click is one action
    assert len((home / "run-round-2/review.jsonl").read_text().splitlines()) == 4
    sizes = {"Speed 50": 14, "Speed 5": 1, "gold": 17, "=1+1": 14, "-1": 16}
    assert {name: len(list((home / "sorted" / name).iterdir())) for name in sizes} == sizes
    after = Workbench(home / "run").review
    assert after.folder == home / "run-round-3"
    assert after.categories.to_dict() == sizes | {"new-004": 7, class_names["red"]: 16}
    assert after.table.status.value_counts()[["junk", "outlier"]].tolist() == [1, 1]
