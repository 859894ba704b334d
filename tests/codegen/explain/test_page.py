"""The page in a browser: the jobs that a student or an engineer comes to do."""

import re
from dataclasses import replace

import numpy as np
import pytest

import codegen
import refimpl
from codegen import pipeline
from codegen.ir import stmt
from codegen.passes.gpu.barriers import BARRIER
from codegen.printers import expressions
from codegen.scheduling import loops
from refimpl import ops
from tests.codegen.explain.browsing import LAPTOP, PHONE, PROJECTOR, Page, browser, run, write_page
from tests.codegen.explain.models import IMAGE, SCRIPT, encoder, layer, medley

__all__ = ["browser"]
pytestmark = pytest.mark.thorough
SOFTMAX = "/encoder/layer.1/attention/self/Softmax"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The encoder's page."""
    return write_page(encoder(), tmp_path_factory.mktemp("encoder"), "--no-run", "--cpu=avx2")[0]


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """The page, with default options, of a norm that is too long for its check to see every fault."""
    x, small = refimpl.placeholder("x", (1, 32768)), refimpl.placeholder("small", (8, 8))
    outputs = {"t": ops.permute_dims(small), "y": ops.layer_norm(x, refimpl.constant(np.ones(32768, "f")))}
    path, status = write_page(refimpl.Program("norm", [x, small], outputs), tmp_path_factory.mktemp("norm"))
    assert status == 0
    return path


@pytest.fixture
def planting():
    pipeline._finished.cache_clear()
    yield
    pipeline._finished.cache_clear()


def emitted(page_path, *words):
    return run("emit", page_path.with_name("model.onnx"), "--cpu=avx2", *words).stdout


def test_the_keys_and_names_that_stay_text(browser, tmp_path):
    path, status = write_page(layer(SCRIPT, IMAGE, SCRIPT), tmp_path, "--cpu=generic", "--no-counters")
    assert status == 0
    with Page(browser, path) as page:
        assert page.texts("nav .name") == [SCRIPT, "product", "hidden", IMAGE]
        assert page.texts("nav .type") == ["float32[12, 8]"] + ["float32[12, 32]"] * 3
        assert page.texts("h1") == [SCRIPT] and browser.title.startswith(SCRIPT)
        assert len(page.texts("nav .taken")) == 2

        assert page.texts("#step-title") == ["plain"] and not page.texts("#diff .added")
        page.press("RIGHT")
        assert page.texts("#step-title") == ["inline('product')"]
        assert any("hidden[i, j] = relu(" in line for line in page.texts("#diff .added"))
        assert "temporary product: float32[12, 32]" in page.texts("#diff .removed")
        assert len(page.texts("#tile rect")) == 8 * 16
        page.press("r")
        assert not page.texts("#diff .removed")
        playing = "document.getElementById('play').click(); return document.querySelectorAll('.later').length"
        assert browser.execute_script(playing) == 8 * 16 - 1
        page.press("END")
        assert page.texts("#step-title") == page.texts("#step-list b")[-1:]
        browser.find_element("id", "previous").click()
        assert page.texts("#step-title") == page.texts("#step-list b")[-2:-1]

        page.press("j", "2")
        assert page.texts("#kernel") == [IMAGE] and len(page.texts("#stages .card")) > 1
        page.press("3", "b")
        c, cuda = page.texts("#code .listing")
        assert "static void" in c and "__global__" in cuda and "softmax" in cuda
        page.press("g")
        assert not page.texts("nav .name")
        page.press("g", "t", "1")
        assert "bind" in page.texts("#step-list b") and page.texts("#kernel") == [IMAGE]
        browser.refresh()
        assert "bind" in page.texts("#step-list b") and page.texts("#kernel") == [IMAGE]
        page.press("4")
        assert page.texts(".figures b")[0] == "pass" and IMAGE in page.texts("#results code")
        assert not page.texts(".heat")
        assert browser.execute_script("return [document.scripts.length, document.images.length]") == [2, 0]
        page.press("/", "onerror")
        assert IMAGE in page.texts("#hits code") and not page.texts("img")


def test_a_program_with_no_kernel(browser, tmp_path):
    x = refimpl.placeholder("x", (0, 3), "float32")
    path, _ = write_page(refimpl.Program("empty", [x], {"y": -x}), tmp_path, "--no-run")
    with Page(browser, path) as page:
        page.press("j", "1", "RIGHT", "3", "t", "p")
        assert page.texts("nav .name") == ["x", "y"] and "needs no kernel" in page.texts(".title")[0]


@pytest.mark.parametrize(
    ("target", "card", "file"), [("c", "#text-0", "encoder.c"), ("cuda", "#text-1", "encoder.cu")]
)
def test_copy_and_download_give_what_emit_prints(browser, written, tmp_path, target, card, file):
    from selenium.webdriver.support.wait import WebDriverWait

    text = emitted(written, "--target", target)
    browser.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    with Page(browser, written, f"#{target}/3/code") as page:
        page.click(f"{card} .line.own")
        page.control("ac")
        assert page.clipboard() == text
        page.click(f"{card} button", "Copy with helpers")
        standalone = page.clipboard()
        assert standalone == emitted(written, "--target", target, "--standalone")
        page.click(f"{card} button", "Copy")
        assert page.clipboard() == text
        for label, name, content in [("Download", file, text), ("exactop.h", "exactop.h", None)]:
            page.click(f"{card} button", label)
            WebDriverWait(tmp_path / name, 20, 0.05).until(lambda path: path.exists() and path.stat().st_size)
            assert (tmp_path / name).read_text() == (
                content or standalone.removesuffix(text.partition("\n")[2])
            )


def test_a_selection_keeps_its_indentation_and_has_no_removed_line(browser, written):
    with Page(browser, written) as page:
        page.press("RIGHT")
        kept = page.each("#diff .line:not(.removed)", "x.textContent")
        assert page.texts("#diff .removed") and any(line.startswith("    ") for line in kept)
        page.click("#diff .added")
        page.control("ac")
        assert page.clipboard().splitlines() == kept
        page.script(
            """const [first, ...rest] = document.querySelectorAll("#diff .line:not(.removed) code");
            getSelection().setBaseAndExtent(first.lastChild, 0, rest.at(-1).firstChild, 2)"""
        )
        page.control("c")
        first, *middle, last = page.clipboard().split("\n")
        assert kept[0].endswith(first) and first != kept[0] and (middle, last) == (kept[1:-1], "  ")


def find_softmax(page, name):
    page.press("/", name)
    assert page.texts("#hits code")[0] == name
    page.press("ENTER")
    assert [text.startswith("softmax" + name) for text in page.in_sight("nav .chosen .row.found")] == [True]
    assert page.script("return find(arguments[0], true, false, true)", name)
    assert page.cut("nav, nav .row, nav .name, #kernel") == []


def test_search_by_node_tensor_or_op(browser, written):
    with Page(browser, written) as page:
        find_softmax(page, SOFTMAX)
        page.press("/", "tanh_7", "ENTER")
        assert page.texts("#kernel") == ["pooled"] and page.texts("nav .found .origin") == ["node Tanh_7"]
        page.press("/", "layernormalization")
        assert page.texts("#hits b")[0] == "layer_norm"
        page.press("ESCAPE", "/", "softmax", "DOWN")
        assert page.texts("#hits b")[:2] == ["softmax"] * 2 and page.texts(
            "[role=option][aria-selected=true] code"
        ) == [SOFTMAX]
        page.press("ESCAPE", "/", "w1")
        page.click("#hits li")
        assert page.texts("nav .found b") == ["matmul"] and "layer.1" in page.texts("#kernel")[0]
        page.press("/", "layer.0 Shape_")
        assert "no code" in page.texts("#hits .place")
        page.press("ESCAPE", "/", "jkt(")
        assert page.texts("#hit-count") == ["No node, tensor or op matches."] and page.place.startswith("#c/")


@pytest.mark.parametrize(("size", "lines"), [(PROJECTOR, 12), (PHONE, 6)])
def test_a_link_opens_on_its_code_and_panes_fold(browser, written, size, lines):
    with Page(browser, written, "#cuda/4/steps/999", size) as page:
        assert len(page.in_sight("#diff .line")) >= lines and not page.texts("nav")
        assert page.each(
            "#diff", "x.clientHeight / innerHeight > 0.5 && x.clientWidth / innerWidth > 0.75"
        ) == [True]
        assert page.cut("html, main, button") == []
        for button, pane in [("Visits", "#tile"), ("List", ".timeline"), ("Graph", "nav")]:
            before = bool(page.texts(pane))
            page.click("[data-choice]", button)
            assert bool(page.texts(pane)) != before
        assert page.each("#play", "x.offsetHeight < 30") == [True]
        page.click("nav .group", "kernel 5")
        assert page.place == "#cuda/5/steps/1" and page.in_sight("#diff .line")
    with Page(browser, written, "#c/5/code", size) as page:
        assert len(page.in_sight("#code .line.own")) >= lines / 2


def test_back_returns_and_choices_are_kept(browser, measured):
    with Page(browser, measured) as page:
        light = page.background()
        page.press("4")
        page.click("#results .bars a", "kernel 2")
        page.press("RIGHT", "d", "g", "r")
        assert page.place == "#c/2/steps/2"
        page.back()
        assert (
            page.texts(
                "#results h3",
            )[-1]
            == "Where the time goes"
        )
        browser.forward()
        browser.refresh()
        assert page.texts("#step-count")[0].startswith("2 of") and page.background() != light
        assert not page.texts("nav, #diff .removed")
        page.script("localStorage.clear()")
        browser.refresh()
        assert page.background() == light
        page.prefer("dark")
        page.press("x")
        assert page.background() != light


def test_steps_count_as_the_address_does_and_lead_on_to_the_text(browser, written):
    with Page(browser, written, "#c/3/steps/2") as page:
        assert page.texts("#step-count")[0].startswith("2 of") and page.texts("[aria-current=step] i") == [
            "2"
        ]
        page.press("END")
        last = page.place
        assert page.texts("#step-count") == ["{0} of {0}".format(last.rpartition("/")[2])]
        page.click("#next", "The C")
        assert page.place == "#c/3/code" and any("static void" in x for x in page.in_sight("#text-0 .own"))
        page.press("LEFT")
        assert page.place == last
        page.click("#facts a", "called at")
        assert re.match(r"  \w+_kernel\(", page.in_sight("#text-0 .sought")[0])


def there_and_back(page):
    """From every kernel of both targets."""
    return page.script(
        """const key = (key) => ["keydown", "keyup"].forEach(
          (type) => document.body.dispatchEvent(new KeyboardEvent(type, {key, bubbles: true})));
        const shown = () => ["facts", "step-count"].map((id) => window[id].textContent).join();
        const changed = [];
        for (const move of ["j", "k"]) {
          for (let count = 0; count < arguments[0]; count++) {
            key("ArrowRight");
            const before = shown();
            key("t");
            const between = shown();
            key("t");
            if (shown() !== before || between === before) changed.push(before);
            key(move);
          }
          key("t");
        }
        return changed""",
        6,
    )


def test_the_other_target_and_back_is_the_same_kernel(browser, written):
    with Page(browser, written, "#c/1/steps/1") as page:
        assert there_and_back(page) == []


def test_a_shared_kernel_says_whose_names_it_shows(browser, written):
    with Page(browser, written) as page:
        page.press("/", SOFTMAX.replace("Softmax", "MatMul"), "ENTER")
        (notice,) = page.in_sight("#shared summary")
        assert notice.startswith("The names below are those of kernel") and "layer.0" in notice
        page.click("#shared summary b")
        assert any("layer.0" in x and "layer.1" in x for x in page.texts("#shared tr"))
        page.click("#shared summary a")
        assert "layer.0" in page.texts("#kernel")[0] and "this one's" in page.texts("#shared summary")[0]


def two_layers():
    x, w = refimpl.placeholder("x", (3, 10)), refimpl.constant(np.eye(10, dtype="f"), name="w")
    product = ops.matmul(ops.abs(x, name="size"), w, name="product")
    return refimpl.Program("layers", [x], {"y": ops.negative(ops.subtract(product, 1.0, name="less"))})


def test_a_wrong_fused_kernel_opens_on_its_node_and_its_text(browser, tmp_path, monkeypatch, planting):
    monkeypatch.setitem(expressions._ARITHMETIC, "subtract", ("+", expressions.SUM))
    (tmp_path / "mine.py").write_text(
        "import codegen\ndef schedule(p): return codegen.schedule(p).inline('product').inline('less')"
    )
    path, status = write_page(two_layers(), tmp_path, f"--schedule={tmp_path}/mine.py", "--no-counters")
    with Page(browser, path) as page:
        assert (status, page.place, page.texts("nav .faulty .name")) == (1, "#c/2/code", ["less"])
        assert page.texts("#fault a") == ["less", "kernel 2", "printing or compiling the C"]
        page.click("#fault button")
        assert (
            "less = subtract(" in page.texts(".report")[0] and "cannot inline" not in page.texts(".report")[0]
        )
        page.click("#fault a", "less")
        assert page.place == "#c/2/steps/1"


def test_a_wrong_directive_is_marked_and_linked(browser, tmp_path, monkeypatch, planting):
    def tail_cut_short(*args):
        stage = right(*args)
        return replace(stage, guard=tuple(test - 1 for test in stage.guard))

    right = loops.divided
    monkeypatch.setattr(loops, "divided", tail_cut_short)
    (tmp_path / "mine.py").write_text(
        "import codegen\ndef schedule(program):\n"
        "  return codegen.schedule(program).unroll('y', 'i').unroll('less', 'i').split('less', j=4)"
    )
    path, _ = write_page(
        two_layers(), tmp_path, f"--schedule={tmp_path}/mine.py", "--backend=loops", "--no-counters"
    )
    with Page(browser, path, size=PROJECTOR) as page:
        assert page.place == "#c/3/steps/3" and page.texts("#step-list .faulty b") == ["split"]
        assert page.script("return document.querySelector('nav .chosen .badge').textContent") == "wrong"
        assert page.texts("#step-fault")[0].startswith("This is the first wrong step; after it:")
        page.press("j", "3")
        page.click("#fault a", "3, split")
        assert page.texts("#step-title") == ["split('less', j=4)"]


def test_the_heat_map_gives_the_index_and_the_axes(browser, tmp_path):
    x = refimpl.placeholder("x", (2, 5, 67, 70))
    (tmp_path / "off.py").write_text("def f(x):\n  y = -x\n  y[1, 2, 63, 41:43] = 1e9, 1e8\n  return y")
    path, status = write_page(
        refimpl.Program("p", [x], {"y": -x}), tmp_path, f"--backend={tmp_path}/off.py:f", "--no-counters"
    )
    with Page(browser, path) as page:
        assert (status, page.texts(".figures b")[0], page.texts("#fault a")) == (1, "wrong", ["y"])
        assert page.texts(".heat span.axis") == ["axis 0: 1", "axis 1: 2", "axis 2: 63", "axis 3: 41 to 42"]
        assert {"axis 3 →", "axes 0–2", "[1, 2, 0, :]"} <= set(page.texts(".heat text"))
        page.hover(".heat rect")
        assert page.texts(".heat output")[0].startswith("y[0, 0, 0, 0]: 0% of the bound")
        page.hover(".heat .heat7")
        assert page.texts(".heat output")[0].startswith("y[1, 2, 63, 41]: got 1e+09, exact ")
        page.click(".heat .heat7")
        page.press("RIGHT")
        assert page.texts(".heat output")[0].startswith("y[1, 2, 63, 42]: got 1e+08")


def test_the_counters_stand_beside_their_lines(browser, measured):
    from codegen import emulator

    kernel = codegen.compile(refimpl.load(measured.with_name("model.onnx")), "cuda-emulated")
    counters = emulator.count(kernel, np.ones((1, 32768), "f"), np.ones((8, 8), "f"))
    expected = {line.text: counts.sectors for line, counts in counters if counts.sectors}
    with Page(browser, measured, "#cuda/1/code") as page:
        cells = page.each(
            "#text-1 .line:has(.counts)", "[x.textContent.trim(), x.lastChild.firstChild.title]"
        )
        shown = {line: int(title.split()[0].replace(",", "")) for line, title in cells if title}
        assert shown == expected and page.in_sight(".counter-heads abbr") == [
            "sectors",
            "conflicts",
            "divergent",
        ]
        page.press("n")
        assert not page.texts(".counts")


def test_blind_spots_are_listed_and_lead_to_their_node(browser, measured):
    with Page(browser, measured, "#c/1/results") as page:
        assert "it divides by n - 1" in page.texts("#blind-spots td")
        page.click("#blind-spots a", "y")
        assert "blind spot" in page.texts("nav .chosen .badge")


@pytest.mark.parametrize("words", [pytest.param(["--backend=cuda-emulated"], marks=pytest.mark.slow), []])
def test_a_race_opens_on_its_two_threads_and_lines(browser, tmp_path, monkeypatch, planting, words):
    """It is found too when the emulator runs only for its counters."""
    right = pipeline.GPU_PASSES["synchronise"]
    without = lambda block: stmt.transform(right(block), lambda x: () if x == BARRIER else (x,))  # noqa: E731
    monkeypatch.setitem(pipeline.GPU_PASSES, "synchronise", without)
    x = refimpl.placeholder("x", (32, 32))
    path, status = write_page(refimpl.Program("p", [x], {"y": ops.permute_dims(x)}), tmp_path, *words)
    with Page(browser, path) as page:
        assert status == 1 and page.texts("#fault b") == ["Race on shared memory on cuda-emulated"]
        marked = dict(page.each("#text-1 .line.faulty", "[x.textContent.trim(), x.dataset.access]"))
        assert len(page.in_sight("#text-1 .line.faulty")) == 2
        assert sorted(re.match(r"thread .* of block \d+ (reads|writes)", x)[1] for x in marked.values()) == [
            "reads",
            "writes",
        ]
        page.press("1")
        assert page.texts("#idle .badge") == ["synchronise: wrong"]
        page.press("4")
        assert set(page.texts("#trap pre")) == set(marked) and len(set(page.texts("#trap b"))) == 2
        second = page.texts("#trap li + li pre")
        page.click("#trap li + li a")
        assert [x.strip() for x in page.in_sight(".line.sought")] == second


def test_loops_instructions_attention_and_weights_that_are_made_at_build_time(browser, tmp_path):
    path, _ = write_page(medley(), tmp_path, "--no-run", "--cpu=avx2")
    with Page(browser, path) as page:
        assert page.texts("nav .fixed .name") == ["grown"]
        assert page.texts("nav .control .type") == ["at each of 3 steps", "if y_taken", "unless y_taken"]
        page.press("/", "product", "ENTER", "2")
        fates = page.texts("#stages h3 span")
        assert {
            "map · computed once, at build time",
            "packed weights · rearranged once, at build time",
        } <= set(fates)
        page.press("t", "1")
        page.click("#step-list button", "tensorize")
        assert "tile of one instruction" in page.texts("#tile-about")[0]
        page.press("/", "weights", "ENTER")
        assert "tile_attention" in page.texts("#step-list b") and "attended" in page.texts(
            "nav .chosen .name"
        )
        page.press("/", "next", "ENTER")
        page.click("#facts a", "called at")
        assert "at each of 3 steps" in page.texts("#facts span")
        assert page.each(".line.sought", "x.textContent")[0].startswith("    LAUNCH(")


@pytest.mark.slow
def test_minilm(browser, tmp_path):
    from huggingface_hub import hf_hub_download

    model, path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path / "page.html"
    run("explain", model, "--dim=batch_size=1", "--dim=sequence_length=128", "--no-run", "-o", path)
    assert path.stat().st_size < 1_600_000
    with Page(browser, path, "#c/1/steps/1", LAPTOP) as page:
        assert there_and_back(page) == []
        find_softmax(page, "/encoder/layer.3/attention/self/Softmax")
        assert "layer.0" in page.texts("#shared summary")[0]
        place = page.place
    with Page(browser, path, place, PROJECTOR) as page:
        assert len(page.in_sight("#diff .line")) >= 12
