"""Opens pages in headless Chromium. Every test fails on a script error or a network request."""

from itertools import count

import pytest
from helpers.machine import require
from playwright.sync_api import sync_playwright

from profcore.formats.html.page import render

FLAME_ROW, FLAME_MARGIN = 20, 6
DESKTOP = {"width": 1300, "height": 900}


class Viewer:
    """What a user sees and does."""

    def __init__(self, page):
        self.page = page

    def text(self, selector):
        return " ".join(self.page.inner_text(selector).split())

    def texts(self, selector):
        texts = self.page.eval_on_selector_all(selector, "all => all.map(each => each.innerText)")
        return [" ".join(text.split()) for text in texts]

    def box(self, selector):
        return self.page.eval_on_selector(selector, "each => each.getBoundingClientRect().toJSON()")

    def is_whole(self, selector):
        """Whether all of the first such element's text is in sight."""
        script = """element => {
            const {left, right, top, bottom} = element.getBoundingClientRect();
            const isOnTop = x => element.contains(document.elementFromPoint(x, (top + bottom) / 2));
            const fits = element.scrollWidth <= element.clientWidth;
            return fits && isOnTop(left + 1) && isOnTop(right - 1);
        }"""
        return self.page.eval_on_selector(selector, script)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def pick(self, name, label):
        self.page.click(f'.picker[data-name="{name}"] > button')
        if self.page.is_visible(".menu input"):
            self.page.fill(".menu input", label)
        self.page.click(f".option >> text={label}")

    def options(self, name):
        self.page.click(f'.picker[data-name="{name}"] > button')
        options = self.texts(".option")
        self.press("Escape")
        return options

    def search(self, text):
        self.page.evaluate("() => document.activeElement.blur()")
        self.press("/")
        self.page.keyboard.type(text)

    def select(self, name):
        """Selects a function by way of the search, which it then clears."""
        self.search(name)
        self.press("Enter", "Escape")

    def address(self):
        return self.page.evaluate("() => location.href")

    def go(self, steps):
        """Moves through the history, without leaving the page."""
        script = "steps => new Promise(done => ((onpopstate = () => done()), history.go(steps)))"
        self.page.evaluate(script, steps)

    def pasted(self):
        """What is on the clipboard."""
        self.page.evaluate("""() => {
            const area = document.body.appendChild(document.createElement("textarea"));
            window.pasted = new Promise(done => (area.oninput = () => done(area.value)));
            area.focus();
        }""")
        self.press("Control+v")
        return self.page.evaluate("() => pasted.finally(() => document.activeElement.remove())")

    def pickers(self):
        return self.page.eval_on_selector_all(".picker", "all => all.map(p => p.dataset.name)")

    def rows(self, table):
        """`(name, *figures)` for each row in sight, without the shares."""
        self.page.click(f'[data-view="{table}"]')
        cells = "r => [r.querySelector('.label'), ...r.querySelectorAll('.cell:not(.share)')]"
        script = f"rows => rows.map({cells}).map(cells => cells.map(c => c.textContent))"
        return list(map(tuple, self.page.eval_on_selector_all(f"#{table} .row", script)))

    def functions(self, language):
        self.page.click('[data-view="functions"]')
        self.page.click(f'[data-list="{language}"]')
        return self.rows("functions")

    def names(self, table="functions"):
        return [row[0] for row in self.rows(table)]

    def tracks(self):
        return self.texts(".track .clip")

    def flame_point(self, share, depth):
        box = self.box("#flame canvas")
        return box["x"] + share * box["width"], box["y"] + FLAME_MARGIN + (depth + 0.5) * FLAME_ROW

    def flame_name(self, share, depth):
        """The name in the tooltip of the box there."""
        self.page.mouse.move(*self.flame_point(share, depth))
        return self.text("#tooltip h2") if self.page.is_visible("#tooltip") else None

    def flame_zoom(self, share, depth):
        self.page.mouse.dblclick(*self.flame_point(share, depth))

    def flame_colour(self, share, depth):
        """As red, green, blue and alpha."""
        script = """(canvas, [share, y]) =>
            [...canvas.getContext('2d').getImageData(share * canvas.width, y, 1, 1).data]"""
        y = FLAME_MARGIN + depth * FLAME_ROW + 2
        return tuple(self.page.eval_on_selector("#flame canvas", script, [share, y]))

    def drag_range(self, start, end):
        box = self.box("#axis")
        self.page.mouse.move(box["x"] + start * box["width"], box["y"] + 10)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + end * box["width"], box["y"] + 10)
        self.page.mouse.up()


# Not for the session: Playwright's event loop must be gone before other tests run their own.
@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium")
    with sync_playwright() as playwright:
        # Chromium's own services would look up their hosts.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def page(browser):
    return browser.new_page()


@pytest.fixture
def trouble(page):
    found = []
    listeners = {
        "pageerror": lambda error: found.append(str(error)),
        "console": lambda message: message.type == "error" and found.append(message.text),
        "dialog": lambda dialog: (found.append(dialog.message), dialog.dismiss()),
        "request": lambda request: request.url.startswith("file:") or found.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield found
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert found == []


@pytest.fixture
def show(page, trouble, tmp_path):
    """Opens tables, or finished HTML, and gives a `Viewer`."""
    numbers = count()

    def open_page(content, *, ready="body[data-ready]", at="", size=DESKTOP):
        path = tmp_path / f"{next(numbers)}.html"
        path.write_text(content if isinstance(content, str) else render(content), encoding="ascii")
        page.set_viewport_size(size)
        page.goto(path.as_uri() + at)
        page.wait_for_selector(ready)
        return Viewer(page)

    return open_page
