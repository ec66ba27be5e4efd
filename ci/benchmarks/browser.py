"""Times the viewer in Chromium. It runs in Playwright's own environment, and prints milliseconds as JSON."""

import json
import shutil
import sys
import time

from playwright.sync_api import Page, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# From a click to the frame after the one that shows each result.
TIMED = """async ([click, ...results]) => {
  const [began, frame] = [performance.now(), () => new Promise(requestAnimationFrame)];
  document.querySelector(click).click();
  const times = [];
  for (const result of results) {
    while (!document.querySelector(result)) await frame();
    await frame();
    times.push(performance.now() - began);
  }
  return times;
}"""
# The 95th percentile of the time between 600 frames.
SCROLL = """async (id) => {
  const frames = [await new Promise(requestAnimationFrame)];
  for (let n = 0; n < 600; n++) {
    document.getElementById(id).scrollTop += 150;
    frames.push(await new Promise(requestAnimationFrame));
  }
  return frames.slice(1).map((time, n) => time - frames[n]).sort((a, b) => a - b)[569];
}"""


def first_page(page: Page, link: str) -> float:
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(link)
    page.wait_for_function("() => document.querySelector('.row')")
    return (time.perf_counter() - began) * 1000


with sync_playwright() as playwright:
    few, many, chat, turns = sys.argv[1:]
    page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page(bypass_csp=True)
    rounds = [[first_page(page, link) for link in (few, many)] for _ in range(15)]
    first_page(page, f"{many}#exchanges")
    times = {"list frame": page.evaluate(SCROLL, "scroller")}
    first_page(page, chat)
    times["first turns"], times["all turns"] = page.evaluate(TIMED, [".row", ".answer", f".turn[data-turn='{turns}']"])
    times["transcript frame"] = page.evaluate(SCROLL, "pane")
    print(json.dumps([{"few": [pair[0] for pair in rounds], "many": [pair[1] for pair in rounds]}, times]))
