"""Run by the viewer lane, in Playwright's own environment and on a real Ollama's traffic."""

import http.client
import json
import os
import shutil
import urllib.error
import urllib.request

import pytest
from harness import CI, Home
from playwright.sync_api import expect, sync_playwright

HOSTILE = "<img src=x onerror=alert(1)></script><script>alert(2)</script><b>'&"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    page, wrongs = browser.new_page(), []
    page.on("dialog", lambda dialog: wrongs.append(dialog))
    page.on("pageerror", lambda error: wrongs.append(error))
    page.on("console", lambda message: "Content Security" in message.text and wrongs.append(message.text))
    page.on("request", lambda it: it.url.startswith(("http://127.0.0.1", "data:", "file:")) or wrongs.append(it.url))
    yield page
    page.close()
    assert not wrongs


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    yield home
    home.close()


def begin(serve, *turns, model="smol", path="/api/chat", headers=None, tokens=6, **last):
    messages = [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(turns)]
    messages[-1] |= last
    body = {"model": model, "messages": messages, "options": {"num_predict": tokens}}
    connection = http.client.HTTPConnection("127.0.0.1", serve.port)
    connection.request("POST", path, json.dumps(body), headers or {})
    return connection


def chat(serve, *turns, **more):
    return begin(serve, *turns, **more).getresponse().read()


def start(home, *flags):
    return home.serve(os.environ["OLLAMA"], "--policy", "fail-closed", *flags)


def link(running):
    return running.wait_for(r"http://127\.0\.0\.1:\d+/\w{32}/")[0]


def test_live_update_filter_search_and_every_tab(home, page):
    serve = start(home, "--ui")
    page.goto(link(serve))
    expect(page.locator("#rows")).to_contain_text("Nothing is recorded yet")
    chat(serve, "Name a river.")
    answer = chat(serve, "Name a river.", "The Nile.", "And a lake?")
    chat(serve, "Look.", model="absent", images=[PIXEL])
    expect(page.locator(".row")).to_have_count(3)
    expect(page.locator(".row").nth(1)).to_contain_text("And a lake?")

    page.keyboard.press("j")
    expect(page.locator(".message img")).to_have_js_property("naturalWidth", 1)
    page.keyboard.press("j")
    expect(page.locator(".history summary")).to_contain_text("sent again")
    expect(page.locator(".message.answer .text")).to_have_text(home.json("show", "last~1")["text"])
    for tab, words in [
        ("heads", "POST /api/chat"),
        ("timing", "First byte"),
        ("diff", "messages[2]"),
        ("bytes", "done"),
    ]:
        page.click(f".tabs a:text-is('{tab}')")
        expect(page.locator(f".tab.{tab}")).to_contain_text(words)
    page.locator("button:text-is('hex')").last.click()
    expect(page.locator("pre.hex")).to_contain_text("00000000  7b 22")
    with page.expect_download() as download:
        page.locator("a:text-is('Download')").last.click()
    assert download.value.path().read_bytes() == answer
    page.click(".tabs a:text-is('evidence')")
    expect(page.locator(".graph .observed .event-node").first).to_have_css("border-top-style", "solid")
    expect(page.locator(".graph .declared .event-node")).to_have_css("border-top-style", "dashed")

    page.keyboard.press("/")
    page.keyboard.type("RIVER")
    expect(page.locator(".row")).to_have_count(2)
    page.fill("[name=text]", "")
    page.click("#filters summary")
    page.select_option("[name=outcome]", "failed")
    expect(page.locator(".row")).to_have_count(1)
    page.select_option("[name=outcome]", "")
    page.click("#to-overview")
    expect(page.locator("[data-dimension=chain]")).to_contain_text("verified")
    expect(page.locator(".chart").first).to_contain_text("1 failed")


def test_an_open_exchange_a_gap_and_a_tampered_artifact(home, page):
    serve = start(home)
    chat(serve, "a remarkable prompt")
    page.goto(link(home.spawn(home.binary, "ui")))
    running = begin(serve, "Write a very long story.", tokens=1900)
    expect(page.locator(".row.open")).to_contain_text("Write a very long story.")
    serve.process.kill()
    running.close()
    expect(page.locator("#notices")).to_contain_text("interrupted")
    start(home).stop()
    expect(page.locator(".row.gap")).to_contain_text("Gap in the record")

    for pack in (home.ledger / "packs").glob("*.tar*"):
        home.run("sh", "-c", f"zstdcat -f {pack} | sed s/remarkable/Remarkable/ > plain && rm {pack}")
        (home.path / "plain").rename(pack.with_name(pack.name.split(".")[0] + ".tar"))
    evidence = {path: path.read_bytes() for path in home.ledger.glob("[!c]*/*") if path.is_file()}
    page.click(".row.complete")
    expect(page.locator("#pane .problem").first).to_contain_text("Verification failed")
    page.click(".tabs a:text-is('evidence')")
    expect(page.locator(".artifact:has(.bad)").first).to_contain_text("body")
    page.keyboard.press("o")
    expect(page.locator("[data-dimension=artifacts]")).to_contain_text("failed")
    assert evidence == {path: path.read_bytes() for path in home.ledger.glob("[!c]*/*") if path.is_file()}


def test_markup_stays_text_live_in_a_package_and_in_a_saved_page(home, page):
    serve = start(home, "--ui")
    chat(serve, "first")
    path = "/api/chat?" + HOSTILE.replace(" ", "/")
    chat(serve, "first", HOSTILE, HOSTILE, model=HOSTILE, path=path, headers={"X-Hostile": HOSTILE})
    home("export", "--format", "package", "package")
    home("export", "--format", "html", "page.html")
    for url in [link(serve), link(home.spawn(home.binary, "ui", "package")), (home.path / "page.html").as_uri()]:
        page.goto(url)
        page.click(".row.failed")
        for tab in ["conversation", "bytes", "heads", "diff"]:
            page.click(f".tabs a:text-is('{tab}')")
            expect(page.locator(f".tab.{tab}")).to_contain_text(HOSTILE)
            assert page.locator("main img, main b, main script").count() == 0
        expect(page.locator("#pane h2")).to_contain_text("<script>")
        page.keyboard.press("o")
        expect(page.locator(".chart").first).to_contain_text(HOSTILE)
    expect(page.locator("#notices")).to_contain_text("a view, not evidence")


def test_another_programs_package_shows_its_events_and_custody(home, page):
    page.goto(link(home.spawn(home.binary, "ui", CI.parent / "tests/vectors/provenance/package")))
    expect(page.locator(".row.event")).to_have_count(4)
    page.click(".row.event:has-text('request.prepared')")
    page.click(".artifact summary")
    expect(page.locator(".artifact")).to_contain_text("captured by")


def test_a_proof_shows_its_one_exchange(home, page):
    serve = start(home)
    chat(serve, "of another")
    chat(serve, "the one to prove")
    serve.stop()
    home.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
    (home.path / "published").write_text(home("head", "--checkpoint", "--key", "key").stdout)
    home("export", "--format", "proof", "--id", "last", "--checkpoint", "published", "proof")
    page.goto(link(home.spawn(home.binary, "ui", "proof")))
    expect(page.locator(".row")).to_have_count(1)
    page.click(".row")
    expect(page.locator(".tab.conversation")).to_contain_text("the one to prove")


def test_an_erasure_leaves_the_screen(home, page):
    serve = start(home)
    chat(serve, "a remarkable prompt")
    serve.stop()
    page.goto(link(home.spawn(home.binary, "ui")))
    page.click(".row")
    expect(page.locator(".message.user")).to_contain_text("remarkable")
    home("erase", "--yes", "last")
    expect(page.locator("#pane")).to_contain_text("was erased")
    expect(page.locator("main")).not_to_contain_text("remarkable")


def test_only_the_link_reads_and_bytes_are_only_downloads(home):
    serve = start(home, "--ui")
    chat(serve, HOSTILE)
    url = link(serve)
    for wrong, headers in [(url[:-5] + "/", {}), (url[:-33] + "entries", {}), (url, {"Host": "rebound.example"})]:
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(urllib.request.Request(wrong, headers=headers))
    headers = urllib.request.urlopen(f"{url}download?seq={home.json('log')['seq']}&side=request").headers
    assert headers["Content-Type"] == "application/octet-stream" and "attachment" in headers["Content-Disposition"]
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "only on loopback" in home("ui", "--listen", "0.0.0.0:0", code=2).stderr
