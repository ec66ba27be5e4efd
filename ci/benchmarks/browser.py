"""Times the viewer in Chromium. It runs in Playwright's own environment, and prints milliseconds as JSON."""

import json
import shutil
import sys
import time

from playwright.sync_api import Page, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# From an action to the frame after the one that shows its result.
TIMED = """async ([click, until]) => {
  const [began, frame] = [performance.now(), () => new Promise(requestAnimationFrame)];
  document.querySelector(click).click();
  while (!document.querySelector(until)) await frame();
  await frame();
  return performance.now() - began;
}"""
SCROLL = """async () => {
  const frames = [await new Promise(requestAnimationFrame)];
  for (let n = 0; n < 120; n++) {
    document.getElementById("pane").scrollTop += 300;
    frames.push(await new Promise(requestAnimationFrame));
  }
  return frames.slice(1).map((time, n) => time - frames[n]).sort((a, b) => a - b)[113];
}"""


def first_page(page: Page, link: str) -> float:
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(link)
    page.wait_for_function("() => document.querySelector('.row')")
    return (time.perf_counter() - began) * 1000


with sync_playwright() as playwright:
    few, many, chat = sys.argv[1:]
    page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page(bypass_csp=True)
    rounds = [[first_page(page, link) for link in (few, many)] for _ in range(15)]
    first_page(page, chat)
    long_chat = {
        "open the last turn": page.evaluate(TIMED, [".row", ".message.answer"]),
        "unfold its history": page.evaluate(TIMED, [".history summary", ".history .message"]),
        "draw a frame of it (p95)": page.evaluate(SCROLL),
    }
    print(json.dumps([{"few": [pair[0] for pair in rounds], "many": [pair[1] for pair in rounds]}, long_chat]))
