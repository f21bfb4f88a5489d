import subprocess
from html.parser import HTMLParser

import pytest


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.tags:
            self.texts.append((*self.tags[-1], text))


@pytest.fixture
def browse(tmp_path):
    """Opens a file in Chromium, and returns the page as that has built it."""

    def run(path, *flags):
        browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
        browser += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", *flags]
        dom = subprocess.run([*browser, path.as_uri()], capture_output=True, check=True, timeout=120)
        return Page(dom.stdout.decode())

    return run
