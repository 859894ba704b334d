"""One headless Chromium, and a page of `exactop explain` in it."""

import json
import os
import shutil
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

import refimpl
from codegen.cli import main

LAPTOP, PROJECTOR, PHONE = (1400, 880), (960, 540), (390, 760)


@pytest.fixture(scope="module")
def browser():
    chromium, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not on PATH: apt-get install chromium chromium-driver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update disable-dev-shm-usage window-size=1400,900"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def write_page(model, folder, *words):
    """The page's path, and the exit status."""
    (onnx.save if isinstance(model, onnx.ModelProto) else refimpl.save)(model, folder / "model.onnx")
    return folder / "page.html", run(
        "explain", folder / "model.onnx", "-o", folder / "page.html", *words
    ).exit_code


class Page:
    """A file in the browser, with no choices kept. It must log nothing, and ask for nothing but itself."""

    def __init__(self, browser, path, place="", size=LAPTOP):
        self.browser, self.address, self._place, self._size = (
            browser,
            Path(path).resolve().as_uri(),
            place,
            size,
        )
        self.script = browser.execute_script

    def __enter__(self):
        self.browser.get("data:,")
        self.browser.get_log("performance")
        metrics = {"width": self._size[0], "height": self._size[1], "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.prefer("light")
        self.browser.get(self.address + self._place)
        return self

    def __exit__(self, *raised):
        self.script("localStorage.clear()")
        assert self.browser.get_log("browser") == []
        events = [json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance")]
        asked = {x["params"]["request"]["url"] for x in events if x["method"] == "Network.requestWillBeSent"}
        assert {url for url in asked if not url.startswith(("data:", "chrome:", "blob:"))} <= {self.address}

    def prefer(self, scheme):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})

    def _act(self, actions):
        """It waits for a frame, by which a link that was followed has taken effect."""
        from selenium.webdriver import ActionChains

        actions(ActionChains(self.browser, duration=0)).perform()
        self.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")

    def press(self, *keys):
        from selenium.webdriver import Keys

        self._act(lambda chain: chain.send_keys(*(getattr(Keys, key, key) for key in keys)))

    def control(self, letters):
        from selenium.webdriver import Keys

        self._act(lambda chain: chain.key_down(Keys.CONTROL).send_keys(letters).key_up(Keys.CONTROL))

    def _seen(self, selector, text):
        script = """const found = [...document.querySelectorAll(arguments[0])]
          .find(x => x.checkVisibility() && x.textContent.includes(arguments[1]));
          found.scrollIntoView({block: "nearest"}); return found"""
        return self.script(script, selector, text)

    def click(self, selector, text=""):
        self._act(lambda chain: chain.click(self._seen(selector, text)))

    def hover(self, selector, text=""):
        self._act(lambda chain: chain.move_to_element(self._seen(selector, text)))

    def back(self):
        self.browser.back()
        self._act(lambda chain: chain)

    def each(self, selector, expression):
        """For each element `x` that can be seen."""
        script = "return [...document.querySelectorAll(arguments[0])].filter(x => x.checkVisibility())"
        return self.script(f"{script}.map(x => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "x.textContent.trim()")

    def in_sight(self, selector):
        """The texts of the elements whose middle is on the screen, and not covered."""
        middle = "(b => document.elementFromPoint(b.x + b.width / 2, b.y + b.height / 2))"
        middle += "(x.getBoundingClientRect())"
        return [
            x for x in self.each(selector, f"x.contains({middle}) ? x.textContent : null") if x is not None
        ]

    def cut(self, selector):
        """The texts of the elements that are too small for them."""
        return [x for x in self.each(selector, "x.scrollWidth > x.clientWidth + 1 && x.textContent") if x]

    @property
    def place(self):
        return self.script("return location.hash")

    def clipboard(self):
        self.browser.execute_cdp_cmd(
            "Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
        )
        return self.browser.execute_async_script("navigator.clipboard.readText().then(arguments[0])")

    def background(self):
        return self.script("return getComputedStyle(document.body).backgroundColor")
