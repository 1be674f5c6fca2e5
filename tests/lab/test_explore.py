import html.parser
import io
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import emberjit as ej
from emberjit.cli import commands
from emberjit.lab.explore import Page, Pane, Row, explore, native
from emberjit.lab.explore.page import MOST_ROWS

SQUARES = """\
local function square(x)
  return x * x
end
local total = 0.0
for i = 1, 1000 do
  total = total + square(i + 0.5)
end
print(total)
"""

MARKUP = "</script><script>window.hacked=1</script><img src=x onerror=window.hacked=1><!-- ${style} $data &lt;"
HOSTILE = f"""\
local text = "{MARKUP}" -- {MARKUP}
local object = {{["{MARKUP}"] = function() return "\u2028\u202e\\0" end}} -- \x1b[2J \udcff
object["{MARKUP}"]()
load("error(...)", "=" .. text)(text)
"""

OFFLINE_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def squares():
    return explore(SQUARES, stdout=io.StringIO(), engine="native")


def texts(page, title, line):
    (pane,) = (pane for pane in page.panes if pane.title == title)
    return " ".join(row.text for row in pane.rows if row.line == line)


def test_every_stage_knows_its_lines(squares):
    products = {"Source": "x * x", "Stack code": "MUL", "Fused code": "MUL_RR", "Register code": "MUL"}
    products |= {"Three-address IR": "mul.number", "LLVM IR": "fmul double", "Assembly": "mul"}
    assert [pane.title for pane in squares.panes] == list(products)
    for title, product in products.items():
        assert product in texts(squares, title, 2) and product not in texts(squares, title, 4), title


def test_heat_depths_and_opcodes_are_exact(squares):
    source, stack = squares.panes[:2]
    assert [(row.heat, row.depth) for row in stack.rows if row.line == 2] == [(1000, depth) for depth in (1, 2, 3, 2)]
    assert source.rows[1].heat == 4000 and squares.selected_line == 6
    assert squares.histogram == ej.count_instructions(SQUARES, stdout=io.StringIO()).by_opcode


def test_each_page_has_its_own_timeline(squares):
    for page in (squares, explore(SQUARES, stdout=io.StringIO(), engine="native")):
        assert {"main chunk", "square"} == {span.label for span in page.timeline.compilations}
        times, fuel = zip(*page.timeline.progress, strict=True)
        assert list(times) == sorted(times) and list(fuel) == sorted(fuel) and f"{fuel[-1]:,}" == page.facts[0].value


def test_output_appears_once():
    explore("print('once')", stdout=(output := io.StringIO()))
    assert output.getvalue() == "once\n"


def test_programs_without_source_or_native_code_get_pages():
    text = ej.compile("return 1").disassemble()
    bare = ej.assemble("\n".join(line for line in text.split("\n") if not line.startswith((".source", ".line"))))
    assert not explore(bare).panes[0].rows and explore("").to_html()
    assert "not compiled: it is too large" in texts(explore("x = 1 " * 3000), "Assembly", 0)


def test_the_selected_line_is_compiled_however_cold(monkeypatch):
    monkeypatch.setattr(native, "_MOST_OPERATIONS", 1)
    page = explore("local function fail(x)\n  return x * nil\nend\nfor i = 1, 1000 do end\nfail(2)")
    assert page.selected_line == 2 and texts(page, "Assembly", 2) and not texts(page, "Assembly", 4)


def test_a_long_pane_is_cut():
    assert len(Page("long", [Pane("Rows", [Row("x" * 10)] * 4 * MOST_ROWS)]).to_html()) < 60 * MOST_ROWS


@pytest.mark.parametrize(
    "ending, status, problem",
    [("", 0, ""), ("error('late')", 1, "late"), ("os.exit(7)", 7, ""), ("while true do end", 3, "fuel limit")],
)
def test_the_command_writes_a_page_however_the_script_ends(tmp_path, ending, status, problem):
    (script := tmp_path / "echo.lua").write_text(f"print(io.read(), ...) io.stderr:write('note') {ending}")
    result = CliRunner().invoke(commands, ["explore", str(script), "--fuel", "1M", "word"], input="given\n")
    assert (result.exit_code, result.stdout) == (status, "given\tword\n")
    assert result.stderr.startswith("note") and not result.stderr.startswith("notenote") and problem in result.stderr
    assert f'"problem":"{script}:1: {problem}' in (tmp_path / "echo.html").read_text() or not problem


def test_the_timed_run_reads_the_same_input(tmp_path):
    (script := tmp_path / "asked.lua").write_text("local function asked() end if io.read() == 'yes' then asked() end")
    CliRunner().invoke(commands, ["explore", "--engine", "native", str(script)], input="yes\n")
    assert '{"label":"asked"' in (tmp_path / "asked.html").read_text()


@pytest.mark.parametrize("words", [["a.lua", "-o", "a.lua"], ["a.lua", "-o", "absent/a.html"], ["-"]])
def test_nowhere_to_write(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    Path("a.lua").write_text("print(1)")
    result = CliRunner().invoke(commands, ["explore", *words])
    assert (result.exit_code, result.stdout, Path("a.lua").read_text()) == (2, "", "print(1)")


class Parsed(html.parser.HTMLParser):
    def __init__(self, document):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(document)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_program_in_a_notebook():
    shown = Parsed(ej.compile(SQUARES, "squares.lua")._repr_html_()).text
    assert all(part in shown for part in ("squares.lua", "function 1 square", "2: return x * x", "MUL"))
    hostile = Parsed(ej.compile(HOSTILE, MARKUP)._repr_html_())
    assert hostile.tags == {"div", "pre", "table", "tr", "td"} and MARKUP in hostile.text and hostile.text.encode()
    assert len(ej.compile("x = 1\n" * 5000)._repr_html_()) < 100_000


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a document, which must ask for nothing else and raise no complaint."""
    tab, path, requests, complaints = browser.new_page(), tmp_path / "page.html", [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", complaints.append)
    tab.on("pageerror", complaints.append)

    def show(document):
        path.write_text(document, "utf-8")
        tab.goto(path.as_uri())
        return tab

    yield show
    tab.close()
    assert (requests, complaints) == ([path.as_uri()], [])


SELECTED_AND_IN_VIEW = """panes => panes.map(pane => {
    const view = pane.querySelector(".rows").getBoundingClientRect(), rows = [...pane.querySelectorAll(".selected")];
    const isInView = ({ top, bottom }) => top >= view.top - 1 && bottom <= view.bottom + 1;
    return [rows.length, rows.some(row => isInView(row.getBoundingClientRect()))];
})"""


def test_selecting_a_line_shows_it_in_every_pane(show, squares):
    tab = show(squares.to_html())

    def check(line):
        expected = [[sum(row.line == line for row in pane.rows), True] for pane in squares.panes]
        assert tab.locator(".pane").evaluate_all(SELECTED_AND_IN_VIEW) == expected

    check(6)
    tab.click('[aria-label="Source"] [data-line="2"]')
    check(2)
    tab.click('[aria-label="Assembly"] [data-line="6"]')
    check(6)
    tab.keyboard.press("ArrowUp")
    check(5)
    assert tab.url.endswith("#L5")
    tab.evaluate("new Promise(done => { addEventListener('hashchange', done); location.hash = 'L2' }).then(() => 0)")
    check(2)


def test_the_charts_are_drawn_and_panes_can_be_hidden(show, squares):
    tab = show(squares.to_html())
    widths = tab.locator("#histogram .bar").evaluate_all("bars => bars.map(bar => bar.offsetWidth)")
    assert len(widths) == len(squares.histogram) and widths == sorted(widths, reverse=True) and widths[0] > widths[-1]
    assert tab.locator(".compilation").count() == 2 and tab.locator("#timeline path").is_visible()
    assert tab.locator('[aria-label="Source"] [data-line="2"] .heat').get_attribute("title") == "4,000 fuel"
    tab.click('button:text("LLVM IR")')
    assert tab.locator(".pane:visible").count() == len(squares.panes) - 1


def test_script_text_stays_text(show):
    tab = show(explore(ej.compile(HOSTILE, MARKUP), engine="native").to_html())
    assert tab.evaluate("[window.hacked, document.scripts.length, document.images.length]") == [None, 2, 0]
    assert tab.title().startswith(MARKUP) and tab.text_content("#title") == MARKUP
    assert MARKUP in tab.text_content("#problem summary")
    first, second, *_ = tab.locator('[aria-label="Source"] .text').all_text_contents()
    assert first == HOSTILE.split("\n")[0] and r"\u2028\u202e" in second and second.endswith(r"\x1b[2J \xff")


def test_a_page_of_any_panes_in_a_notebook(show):
    page = Page(MARKUP, [Pane(MARKUP, [Row("i32.add", 1, MARKUP)], MARKUP), Pane("Other", [Row("add", 1)])])
    frame = show(page._repr_html_()).frame_locator("iframe")
    frame.locator('[aria-label="Other"] .row').click()
    assert frame.locator(".selected").count() == 2 and frame.locator("#title").text_content() == MARKUP
