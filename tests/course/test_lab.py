"""The course as a student meets it: in the real JupyterLab, in a real browser."""

import nbformat
import pytest
from browser import CHROMIUM, QUIET, jupyterlab, run_all_cells
from playwright.sync_api import expect, sync_playwright

from mgce.studies.execute import notebooks

LAPTOP = {"width": 1366, "height": 768}


@pytest.mark.skipif(not CHROMIUM, reason="the JupyterLab test needs a browser: install chromium")
def test_a_notebook_on_a_laptops_screen(tmp_path, tiny):
    content = nbformat.read(notebooks()[1], 4)
    (parameters,) = (cell for cell in content.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source += f"\ndataset, per_class, image_size, backbone = 'fashion', 10, 32, {tiny['backbone']!r}"

    with jupyterlab(tmp_path) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page(viewport=LAPTOP)
        page.set_default_timeout(120_000)
        run_all_cells(page, address, tmp_path, content)

        expect(page.get_by_text("Right.", exact=True)).to_be_visible()
        assert not page.locator(".jp-OutputArea-output", has_text="the best single move").count()  # an answer

        widget = page.locator(".widget-vbox", has=page.locator("img.widget-image")).first
        picture = widget.locator("img.widget-image")
        before, shown = picture.screenshot(), picture.get_attribute("src")
        handle = widget.locator(".noUi-handle").first
        handle.hover()
        page.mouse.down()
        page.mouse.move(handle.bounding_box()["x"] - 50, handle.bounding_box()["y"], steps=5)
        page.mouse.up()
        expect(picture).not_to_have_attribute("src", shown, timeout=60_000)
        picture.evaluate("image => image.decode()")
        assert picture.screenshot() != before
