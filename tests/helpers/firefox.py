"""A stock Firefox, driven by WebDriver BiDi, with as much of Playwright's `Page` as tests need.

Playwright itself needs a patched Firefox, or commands that the ESR does not have.
"""

import contextlib
import json
import socket
from itertools import count
from subprocess import DEVNULL
from types import SimpleNamespace

import websocket
from programs.processes import wait_until

from helpers.machine import require

_OFFLINE = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "browser.startup.page": 0,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
}
_KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Shift": "\ue008",
    "Control": "\ue009",
    "Escape": "\ue00c",
    "End": "\ue010",
    "Home": "\ue011",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}
_FIND = """selector => {
    const [css, text = ""] = selector.split(" >> text=");
    return [...document.querySelectorAll(css)].filter(e => e.textContent.includes(text));
}"""
_MIDDLE = """element => {
    element.scrollIntoView({block: "nearest"});
    const {x, y, width, height} = element.getBoundingClientRect();
    return [x + width / 2, y + height / 2];
}"""


@contextlib.contextmanager
def firefox_page(run):
    """Firefox ends with `run`."""
    profile = run.folder / "firefox"
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _OFFLINE.items())
    (profile / "user.js").write_text("".join(lines))
    run.start(
        require("firefox-esr"),
        *("--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"),
        stdout=DEVNULL,
        stderr=DEVNULL,
        HOME=run.folder,
        MOZ_CRASHREPORTER_DISABLE="1",
        MOZ_DISABLE_NONLOCAL_CONNECTIONS="1",
    )
    server = profile / "WebDriverBiDiServer.json"
    wait_until(lambda: server.exists() and "}" in server.read_text(), "Firefox did not start")
    port = json.loads(server.read_text())["ws_port"]
    # With a socket of its own, the client asks no proxy.
    with socket.create_connection(("127.0.0.1", port), timeout=120) as link:
        url = f"ws://127.0.0.1:{port}/session"
        yield FirefoxPage(websocket.create_connection(url, socket=link, suppress_origin=True))


class FirefoxPage:
    def __init__(self, connection):
        self._connection, self._ids, self._listeners = connection, count(1), {}
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self.keyboard = SimpleNamespace(press=self._press, type=self._type)
        down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        to = lambda x, y: {"type": "pointerMove", "x": round(x), "y": round(y)}  # noqa: E731
        self.mouse = SimpleNamespace(
            move=lambda x, y: self._perform("pointer", to(x, y)),
            down=lambda: self._perform("pointer", down),
            up=lambda: self._perform("pointer", up),
            click=lambda x, y: self._perform("pointer", to(x, y), down, up),
            dblclick=lambda x, y: self._perform("pointer", to(x, y), down, up, down, up),
        )

    def _send(self, method, **params):
        number = next(self._ids)
        self._connection.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._connection.recv())).get("id") != number:
            self._report(message["method"], message["params"])
        assert message["type"] == "success", message
        return message["result"]

    def _report(self, method, event):
        if method == "log.entryAdded":
            kind, fields = "console", {"type": event["level"], "text": event["text"]}
        else:
            kind, fields = "request", {"url": event["request"]["url"]}
        # The page's own icon is a data address, which Playwright does not call a request.
        if kind in self._listeners and not fields.get("url", "").startswith("data:"):
            self._listeners[kind](SimpleNamespace(**fields))

    def _perform(self, device, *actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send("input.performActions", context=self._context, actions=[source])

    def _press(self, chord):
        keys = [_KEYS.get(key, key) for key in chord.split("+")]
        downs = ({"type": "keyDown", "value": key} for key in keys)
        self._perform("key", *downs, *({"type": "keyUp", "value": key} for key in keys[::-1]))

    def _type(self, text):
        kinds = ("keyDown", "keyUp")
        self._perform("key", *({"type": kind, "value": key} for key in text for kind in kinds))

    def on(self, event, listener):
        self._listeners[event] = listener

    def remove_listener(self, event, listener):
        del self._listeners[event]

    def set_viewport_size(self, size):
        self._send("browsingContext.setViewport", context=self._context, viewport=size)

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", context=self._context, wait="complete")

    def evaluate(self, function, argument=None):
        call = f"(async () => JSON.stringify(await ({function})({json.dumps(argument)})))()"
        target = {"context": self._context}
        reply = self._send("script.evaluate", expression=call, target=target, awaitPromise=True)
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"].get("value", "null"))

    def eval_on_selector_all(self, selector, function, argument=None):
        script = f"([selector, argument]) => ({function})(({_FIND})(selector), argument)"
        return self.evaluate(script, [selector, argument])

    def eval_on_selector(self, selector, function, argument=None):
        script = f"([first], argument) => ({function})(first, argument)"
        return self.eval_on_selector_all(selector, script, argument)

    def is_visible(self, selector):
        return self.eval_on_selector(selector, "element => Boolean(element?.checkVisibility())")

    def wait_for_selector(self, selector):
        wait_until(lambda: self.is_visible(selector), f"{selector} did not appear")

    def inner_text(self, selector):
        return self.eval_on_selector(selector, "element => element.innerText")

    def text_content(self, selector):
        return self.eval_on_selector(selector, "element => element.textContent")

    def click(self, selector):
        self.wait_for_selector(selector)
        self.mouse.click(*self.eval_on_selector(selector, _MIDDLE))

    def fill(self, selector, text):
        self.eval_on_selector(selector, "input => (input.focus(), input.select())")
        self._type(text)
