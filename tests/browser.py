"""Pages in a real browser: the system's Chromium, driven by Playwright."""

import contextlib
import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@contextlib.contextmanager
def opened(url, width=1280):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.goto(url)
        yield page
        browser.close()


def assert_readable(page):
    """Nothing is wider than the page, no word in a table is broken, and pictures have loaded."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    broken_words = page.evaluate("""() => {
        const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
        for (let node; node = texts.nextNode();) {
            if (!node.parentElement.closest("td, th")) continue;
            for (const word of node.data.matchAll(/[\\w%.]{2,16}/g)) {
                const range = new Range();
                range.setStart(node, word.index);
                range.setEnd(node, word.index + word[0].length);
                const lines = new Set([...range.getClientRects()].map(box => box.top));
                if (lines.size > 1) broken.push(word[0]);
            }
        }
        return broken;
    }""")
    assert not broken_words
    eager = "[...document.images].filter(image => image.src && image.loading != 'lazy')"
    assert page.evaluate(f"{eager}.every(image => image.naturalWidth > 0)")
