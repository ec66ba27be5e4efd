"""`save_har.py URL REQUEST FILE` asks Ollama from a page, prints the answer, and has Chromium's DevTools save a HAR."""

import shutil
import socket
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

ASK = "async (body) => (await fetch('/api/generate', { method: 'POST', body })).text()"
LOGGED = "(await import('./models/logs/logs.js')).NetworkLog.NetworkLog.instance().requests()"
SAVE = f"""async () => {{
  const {{ Writer }} = await import("./models/har/har.js");
  const {{ Progress }} = await import("./core/common/common.js");
  let text = "";
  const file = {{ write: async (part) => (text += part), close: async () => {{}} }};
  await Writer.Writer.write(file, {LOGGED}, {{ sanitize: false }}, new Progress.ProgressProxy());
  return text;
}}"""

url, request, file = sys.argv[1:]
with socket.create_server(("127.0.0.1", 0)) as free:
    address = f"127.0.0.1:{free.getsockname()[1]}"
with sync_playwright() as playwright:
    flags = [f"--remote-debugging-port={address.split(':')[1]}", f"--remote-allow-origins=http://{address}"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    page, tools = browser.new_page(), browser.new_page()
    page.goto(url)
    target = page.context.new_cdp_session(page).send("Target.getTargetInfo")["targetInfo"]["targetId"]
    tools.goto(f"http://{address}/devtools/devtools_app.html?panel=network&ws={address}/devtools/page/{target}")
    for _ in range(300):
        page.reload()
        if tools.evaluate(f"async () => {LOGGED}.length"):
            break
        tools.wait_for_timeout(100)
    print(page.evaluate(ASK, request), end="")
    for _ in range(300):
        if tools.evaluate(f"async () => {LOGGED}.some((it) => it.url().endsWith('generate') && it.finished)"):
            break
        tools.wait_for_timeout(100)
    Path(file).write_text(tools.evaluate(SAVE))
