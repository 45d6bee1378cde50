"""Drives a headless Chromium through its debugging pipe."""

import base64
import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]


@contextmanager
def chromium(profile):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs chromium on the PATH")
    flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    # Chromium reads commands from descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()


class Tab:
    def __init__(self, process):
        self._process, self._unread, self._session, self.events = process, b"", {}, []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", **target, flatten=True)
        self._call("Page.enable")
        self._call("Network.enable")

    def open(self, path, width):
        """Load a page, and return the addresses that it asked for."""
        self._call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.events.clear()
        self._call("Page.navigate", url=path if isinstance(path, str) else path.as_uri())
        while not any(event.get("method") == "Page.loadEventFired" for event in self.events):
            self._receive()
        return [e["params"]["request"]["url"] for e in self.events if e.get("method") == "Network.requestWillBeSent"]

    def printed(self):
        """Return the PDF that the print dialog's defaults give, which leave out backgrounds."""
        return base64.b64decode(self._call("Page.printToPDF")["data"])

    def picture(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    def press(self, *keys):
        """Press keys as a person does: letters, or Enter, Tab and Escape."""
        for key in keys:
            code = {"Enter": 13, "Tab": 9, "Escape": 27}.get(key, 0)
            text = {"Enter": "\r"}.get(key, "" if code else key)
            self._call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text, windowsVirtualKeyCode=code)
            self._call("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not self.value(f"Boolean({condition})"):
            assert time.monotonic() < deadline, f"{condition} never came: {self.value('document.body.innerText')}"
            time.sleep(0.05)

    def value(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, attribute):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(node => node.{attribute})")

    def _call(self, method, **params):
        self._process.stdin.write(json.dumps({"id": 1, "method": method, "params": params} | self._session).encode())
        self._process.stdin.write(b"\0")
        self._process.stdin.flush()
        while "id" not in (message := self._receive()):
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            self._unread += (more := self._process.stdout.read1())
            assert more, "Chromium has stopped"
        text, self._unread = self._unread.split(b"\0", 1)
        self.events.append(json.loads(text))
        return self.events[-1]
