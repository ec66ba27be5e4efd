"""Every screen on a real Ollama's traffic, and what the viewer must never do."""

import http.client
import json
import os
import urllib.error
import urllib.request

import pytest
from harness import CI
from looking import alter_content, copied_by, open_tab
from playwright.sync_api import expect
from stage import PIXEL, link

HOSTILE = "<img src=x onerror=alert(1)></script><script>alert(2)</script><b>'&"


def begin(serve, *turns, model="smol", path="/api/chat", headers=None, tokens=6, window=None, **last):
    messages = [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(turns)]
    messages[-1] |= last
    # Several threads would spin against the browser, and take far longer than one.
    body = {"model": model, "messages": messages, "options": {"num_predict": tokens, "num_thread": 1}}
    body["options"] |= {"num_ctx": window} if window else {}
    connection = http.client.HTTPConnection("127.0.0.1", serve.port)
    connection.request("POST", path, json.dumps(body), headers or {})
    return connection


def chat(serve, *turns, **more):
    return begin(serve, *turns, **more).getresponse().read()


def start(home, *flags):
    return home.serve(os.environ["OLLAMA"], "--policy", "fail-closed", *flags)


def test_live_update_filter_search_and_every_tab(home, page):
    serve = start(home, "--ui")
    page.goto(link(serve))
    expect(page.locator(".welcome")).to_contain_text(f"OLLAMA_HOST={serve.url}")
    page.click("#to-exchanges")
    chat(serve, "Name a river.")
    answer = chat(serve, "Name a river.", "The Nile.", "And a lake?")
    chat(serve, "Look.", model="absent", images=[PIXEL])
    expect(page.locator(".row")).to_have_count(3)
    expect(page.locator(".row").nth(1)).to_contain_text("And a lake?")

    page.keyboard.press("j")
    expect(page.locator(".message img")).to_have_js_property("naturalWidth", 1)
    page.keyboard.press("j")
    expect(page.locator(".history summary")).to_contain_text("2 earlier messages")
    expect(page.locator(".message.answer")).to_be_visible()
    assert copied_by(page, page.get_by_label("Copy answer")) == home.json("show", "last~1")["text"]
    for tab, words in [
        ("heads", "POST /api/chat"),
        ("timing", "Generation"),
        ("diff", "messages[2]"),
        ("bytes", "done"),
    ]:
        expect(open_tab(page, tab)).to_contain_text(words)
    page.locator("button:text-is('hex')").last.click()
    expect(page.locator("pre.hex")).to_contain_text("00000000  7b 22")
    with page.expect_download() as download:
        page.locator("a:text-is('Download')").last.click()
    assert download.value.path().read_bytes() == answer
    open_tab(page, "evidence")
    expect(page.locator(".graph .observed .event-node").first).to_have_css("border-top-style", "solid")
    expect(page.locator(".graph .declared .event-node")).to_have_css("border-top-style", "dashed")

    page.keyboard.press("/")
    page.keyboard.type("RIVER")
    expect(page.locator(".row")).to_have_count(2)
    page.fill("[name=text]", "")
    page.click("#more-filters")
    page.select_option("[name=outcome]", "failed")
    expect(page.locator(".row")).to_have_count(1)
    page.select_option("[name=outcome]", "")
    expect(page.locator(".row")).to_have_count(3)
    page.click("#to-overview")
    expect(page.locator("[data-dimension=chain]")).to_contain_text("verified")
    expect(page.locator(".models tr:has-text('absent') td").nth(1)).to_have_text("1")


def test_what_ollama_left_out_is_greyed(home, page):
    serve = start(home, "--ui")
    long = " ".join(f"Fact number {n} is about a river." for n in range(60))
    chat(serve, long, "Noted.", "Which was the first?", window=256)
    chat(serve, f"THE START. {long} THE END.", window=256)
    page.goto(link(serve))
    page.click(".row:has-text('THE START')")
    expect(page.locator(".turn .warning").first).to_contain_text("prompt-cut")
    expect(page.locator(".unseen")).to_contain_text("THE START")
    expect(page.locator(".message.user .text").last).to_contain_text("THE END")
    page.keyboard.press("j")
    expect(page.locator(".turn .warning").first).to_contain_text("history-dropped")
    expect(page.locator(".message.unseen").first).to_contain_text("Fact number 0")
    expect(page.locator(".message.user:not(.unseen)")).to_contain_text("Which was the first?")


def test_the_true_cut_is_within_the_doubtful_part(home, page):
    serve = start(home, "--ui")
    numbers = " ".join(str(n * 7919) for n in range(1, 70))
    prose = " ".join(["The river runs past the old mill and down to the sea."] * 25)

    def tokens(text):
        return json.loads(chat(serve, text, tokens=1, window=2048).splitlines()[-1])["prompt_eval_count"]

    template = tokens("a") - 1
    for name, text in [("First", f"{numbers} {prose}"), ("Second", f"{prose} {numbers}")]:
        chat(serve, f"{name} {text}", tokens=1, window=256)
        page.goto(link(serve))
        page.click(f".row:has-text('{name}')")
        doubtful, seen = (page.locator(f".user {it}").text_content() for it in [".doubtful .text", ".stack > .text"])
        assert tokens(seen) - template <= 256 <= tokens(doubtful + seen), (doubtful, seen)
        assert tokens(seen) > 256 / 2 and len(doubtful + seen) < len(text)


def test_timing_has_ollamas_own_times(home, page):
    serve = start(home, "--ui")
    last = json.loads(chat(serve, "Count to twenty.", tokens=30).splitlines()[-1])
    page.goto(f"{link(serve)}#exchanges?seq={home.ended(1)[0]['seq']}&tab=timing")
    shown = page.locator(".legend > span:has-text('Generation')").text_content().split()
    seconds = float(shown[1]) / {"s": 1, "ms": 1000}[shown[2]]
    assert seconds == pytest.approx(last["eval_duration"] / 1e9, rel=0.06)
    expect(page.locator(".phases")).to_contain_text("As the server declared it.")
    speed = float(page.locator(".figures div:has-text('Tokens a second') dd").text_content())
    assert speed == pytest.approx(last["eval_count"] / last["eval_duration"] * 1e9, abs=0.1)


def test_an_open_exchange_a_gap_and_a_tampered_artifact(home, page):
    serve = start(home)
    chat(serve, "a remarkable prompt")
    page.goto(link(home.spawn(home.binary, "ui")) + "#exchanges")
    running = begin(serve, "Write a very long story.", tokens=1900)
    expect(page.locator(".row.open")).to_contain_text("Write a very long story.")
    serve.process.kill()
    running.close()
    expect(page.locator("#notices")).to_contain_text("interrupted")
    start(home).stop()
    expect(page.locator(".row.gap")).to_contain_text("Gap of")

    alter_content(home, "remarkable")
    evidence = {path: path.read_bytes() for path in home.ledger.glob("[!c]*/*") if path.is_file()}
    page.click(".row.complete")
    expect(page.locator("#pane .problem").first).to_contain_text("Verification failed")
    open_tab(page, "evidence")
    expect(page.locator(".artifact:has(.bad)").first).to_contain_text("body")
    page.click("#pane a:text-is('Conversation')")
    page.click("text=Open its exchanges")
    expect(page.locator(".row.complete")).to_have_count(1)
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
        page.click(".row:has-text('failed')")
        expect(page.locator(".turns")).to_contain_text(HOSTILE)
        assert page.locator("main img, main b, main script").count() == 0
        page.click(".turn-line a >> nth=-1")
        for tab in ["conversation", "bytes", "heads", "diff"]:
            expect(open_tab(page, tab)).to_contain_text(HOSTILE)
            assert page.locator("main img, main b, main script").count() == 0
        expect(page.locator("#pane h2")).to_contain_text("<script>")
        page.keyboard.press("o")
        expect(page.locator(".legend")).to_contain_text(HOSTILE)
    expect(page.locator("#notices")).to_contain_text("a view, not evidence")


def test_another_programs_package_shows_its_events_and_custody(home, page):
    page.goto(link(home.spawn(home.binary, "ui", CI.parent / "tests/vectors/provenance/package")))
    expect(page.locator(".row.event")).to_have_count(4)
    page.click(".row.event:has-text('request.prepared')")
    open_tab(page, "evidence")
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
    expect(page.locator(".turns")).to_contain_text("the one to prove")


def test_an_erasure_leaves_the_screen(home, page):
    serve = start(home)
    chat(serve, "a remarkable prompt")
    serve.stop()
    page.goto(link(home.spawn(home.binary, "ui")) + "#exchanges")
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
