"""What several tests do to a page or to a ledger."""

from typing import Any

from harness import Home, eventually

# The clipboard is the desktop's, and a headless browser guards it.
WATCH_CLIPBOARD = (
    "() => { navigator.clipboard.writeText = async (text) => { window.copied = text; }; window.copied = null; }"
)
SCROLL_LIST = "top => { document.getElementById('scroller').scrollTop = top; }"
ROWS_IN_VIEW = """() => {
  const { top, bottom } = document.getElementById("scroller").getBoundingClientRect();
  const places = [...document.querySelectorAll(".row")].map((row) => [row.dataset.key, row.getBoundingClientRect()]);
  return places.filter(([, box]) => box.bottom > top && box.top < bottom).map(([key, box]) => [key, box.top]);
}"""


PANE_TOP = "() => document.getElementById('pane').scrollTop"
SCROLL_PANE = "top => { document.getElementById('pane').scrollTop = top; }"


def top_of(element: Any) -> int:
    return round(float(element.bounding_box()["y"]))


def scroll_pane(page: Any, top: float) -> None:
    """Scrolls, and waits until the page has heard of it."""
    page.evaluate(SCROLL_PANE, top)
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def copied_by(page: Any, button: Any) -> str:
    page.evaluate(WATCH_CLIPBOARD)
    button.click()
    return str(eventually("something is copied", lambda: page.evaluate("() => window.copied")))


def open_tab(page: Any, name: str) -> Any:
    page.click(f".tabs a[data-tab={name}]")
    return page.locator(f".tab.{name}")


def alter_content(home: Home, word: str) -> None:
    """Changes the first letter of a word wherever a stopped ledger keeps it."""
    for pack in (home.ledger / "packs").glob("*.tar*"):
        home.run("sh", "-c", f"zstdcat -f {pack} | sed s/{word}/{word.capitalize()}/g > plain && rm {pack}")
        (home.path / "plain").rename(pack.with_name(pack.name.split(".")[0] + ".tar"))


def go(page: Any, url: str) -> None:
    """In Firefox, `goto` waits for a load even if only the part after the `#` changes."""
    if page.url.split("#")[0] == url.split("#")[0]:
        page.evaluate("url => location.assign(url)", url)
    else:
        page.goto(url)
