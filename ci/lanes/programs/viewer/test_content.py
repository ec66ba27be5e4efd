"""Nothing that was recorded is lost on its way to the screen, and what the list finds can be seen."""

import base64
import gzip
import json
import random
import re
import socket
import threading

from looking import copied_by, go, open_tab
from playwright.sync_api import expect
from stage import PIXEL, assistant, calling, last_token, token, user, whole
from varied_ledger import UPGRADE

KEY = "ghp_" + "".join(random.Random(2).choices("abcdefghijklmnopqrstuvwxyz0123456789", k=36))


def open_last(stage, page, count):
    page.goto(f"{stage.view()}#exchanges?seq={stage.home.ended(count)[-1]['seq']}")


def test_a_silent_stream_says_so_until_its_recorder_is_killed(stage, page):
    waiting = stage.begin("Think.", token("One "), 0.04, token("two"), threading.Event())
    page.goto(f"{stage.view()}#conversations")
    page.click(".row:has(.running)")
    silent = re.compile(r"silent for \d+\.\d s")
    expect(page.locator(".turn")).to_contain_text(silent)
    page.click("a:text-is('Turn 1')")
    expect(open_tab(page, "timing")).to_contain_text(silent)
    stage.recorder.process.kill()
    waiting.close()
    expect(page.locator("#pane")).to_contain_text("stops before its end")
    for tab in ["timing", "conversation", "bytes"]:
        expect(open_tab(page, tab).locator("h3").first).to_be_visible()
        expect(page.locator("#pane")).not_to_contain_text(re.compile("arriving|silent"))
    stage.record()
    expect(page.locator(".row.gap")).to_contain_text("the recorder stopped without warning")


def test_curls_upload_shows_its_fields_and_files(stage, page):
    home = stage.home
    (home.path / "dot.png").write_bytes(base64.b64decode(PIXEL))
    (home.path / "large.bin").write_bytes(random.Random(1).randbytes(300_000))
    (home.path / "notes.txt").write_text(f"première ligne\n{KEY}\n")
    stage.scripts.append(whole(b""))
    parts = ["picture=@dot.png", "data=@large.bin", "notes=@notes.txt", "purpose=fine-tune"]
    home.run(
        "curl", "-s", "-HX-Script: 0", "-HExpect:", *(f"-F{part}" for part in parts), f"{stage.recorder.url}/files"
    )
    open_last(stage, page, 1)
    names = ["picture (dot.png, image/png, 70 B)", "data (large.bin", "notes (notes.txt", "purpose"]
    expect(page.locator(".field .name")).to_contain_text(names)
    expect(page.locator(".field img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".field pre")).to_contain_text(["première ligne", "fine-tune"])
    shown = home("show").stdout
    assert all(words in shown for words in ["large.bin", "première ligne", "purpose: fine-tune"]), shown
    assert KEY not in page.content() + shown


def test_graphql_has_its_operation_and_errors_and_raw_is_unchanged(stage, page):
    asked = json.dumps({"query": "query Who { user { name } }", "variables": {"id": 7}}).encode()
    packed = gzip.compress(b'{"data": null, "errors": [{"message": "Not allowed", "path": ["user"]}]}')
    stage.post("/graphql", asked, whole(packed, "Content-Encoding: gzip"))
    open_last(stage, page, 1)
    expect(page.locator(".field pre")).to_have_text(
        ["query Who", "query Who { user { name } }", "Not allowed (at user)"]
    )
    assert page.locator(".field pre").nth(1).text_content().count("\n") == 4
    page.click("button:text-is('raw') >> nth=-1")
    expect(page.locator("pre.raw")).to_contain_text("\\u{1f}\\x8b")
    shown = stage.home("show").stdout
    assert "operation: query Who" in shown and "error: Not allowed (at user)" in shown


def test_binary_websocket_messages_show_their_content(stage, page):
    upgraded = b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE + b"\r\n"
    frames = b"\x82\x05caf\xc3\xa9\x82\x03\x08\x96\x01"
    stage.scripts.append([upgraded, 0.2, frames, 0.2, None])
    with socket.create_connection(("127.0.0.1", stage.recorder.port)) as client, client.makefile("rb") as answer:
        client.sendall(b"GET /socket HTTP/1.1\r\nHost: localhost\r\nX-Script: 0\r\n" + UPGRADE + b"\r\n")
        assert answer.read(len(upgraded + frames)) == upgraded + frames
    open_last(stage, page, 1)
    expect(page.locator(".message .text")).to_have_text(["café", "08 96 01"])
    assert all(words in stage.home("show").stdout for words in ["café", "08 96 01"])


def test_what_the_list_finds_the_transcript_marks(stage, page):
    tools = [{"type": "function", "function": {"name": "seek", "description": "Finds a kingfisher."}}]
    stage.chat("Well?", "All **tests** `pass`, see [the log](http://a/b).", tools=tools)
    stage.chat("Unrelated.")
    stage.home.ended(2)
    page.goto(stage.view())
    for phrase in ["All tests pass", "see the log", "**tests**", "kingfisher"]:
        page.fill("#search", phrase)
        page.keyboard.press("Enter")
        expect(page.locator(".row")).to_have_count(1)
        expect(page.locator("#matches")).to_contain_text("1 of 1 match")
        expect(page.locator("#pane mark.current")).to_be_in_viewport()
        expect(page.locator("#pane mark.current")).to_contain_text(phrase[:3])
    page.click(".hit a")
    expect(page.locator(".tool-definition mark.current")).to_be_in_viewport()
    page.focus("#search")
    page.keyboard.press("Escape")
    expect(page.locator(".row")).to_have_count(2)
    expect(page.locator("#search")).to_have_value("")


def test_markdown_and_copying_lose_nothing(stage, page):
    kept = ["2*3*4", "__init__.py", r"C:\Users\me\.ssh", "| a || b | the last cell |"]
    text = f"**Note** {' '.join(kept[:3])}\n\n| x | y |\n|-|-|\n{kept[3]}\n\n- واحد\n- اثنان\n"
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    asked = {"role": "user", "content": [{"type": "text", "text": "Look."}, image]}
    history = stage.chat([asked], assistant(text, reasoning_content="Let me think."))
    failing = json.dumps({"model": "m", "messages": [*history, user("More.")]}).encode()
    stage.post("/v1/chat/completions", failing, whole(b'{"error": {"message": "Overloaded"}}', status=529))
    stage.home.ended(2)
    page.goto(stage.view())
    page.click(".row")
    for words in kept:
        expect(page.locator(".markdown")).to_contain_text(words)
    item, whole_list = page.locator(".markdown li").first.bounding_box(), page.locator(".markdown ul").bounding_box()
    assert item["x"] == whole_list["x"] and item["width"] < whole_list["width"]
    copied = copied_by(page, page.get_by_label("Copy transcript"))
    assert all(words in copied for words in [text, "Let me think.", "[image: image/png", "turn 2 failed", "Overloaded"])


def test_an_altered_record_and_erased_content_are_named_with_working_links(stage, page):
    home = stage.home
    stage.chat("before")
    stage.begin("A story.", token("Once "), 1.5, last_token("upon.")).getresponse().read()
    stage.chat("after")
    stage.recorder.stop()
    home("erase", "--yes", "last")
    home("export", "--format", "package", "package")
    page.goto(stage.view("package") + "#overview")
    page.click(".notice:has-text('1 exchange was erased') a")
    expect(page.locator("#pane")).to_contain_text("Its content was erased")

    story = home.objects("log")[1]["id"]
    segment = min((home.ledger / "events").iterdir())
    home.run("sh", "-c", f"zstdcat -f {segment} > plain && rm {segment}")
    lines = (home.path / "plain").read_bytes().splitlines(keepends=True)
    last = max(at for at, line in enumerate(lines) if story.encode() in line)
    lines[last] = lines[last].replace(b'"status":200', b'"status":201')
    segment.with_name(segment.name.removesuffix(".zst")).write_bytes(b"".join(lines))
    page.goto(stage.view() + "#exchanges")
    page.click(".row:has-text('altered')")
    expect(page.locator("#pane .problem").first).to_contain_text("was altered")
    expect(open_tab(page, "evidence").locator(".event-node").first).to_be_visible()
    expect(page.locator("main")).not_to_contain_text(re.compile("interrupted|verified"))
    page.click("#pane a:text-is('See Overview')")
    page.click("#pane .problem a:has-text('Open record') >> nth=0")
    expect(page.locator("#pane h2", has_text="was altered")).to_be_visible()
    page.click("text=Open the exchange before it")
    expect(page.locator("#pane .bar").first).to_contain_text(story[:8])


def test_a_cut_prompt_is_greyed_by_tokens_and_not_by_characters(stage, page):
    prose, numbers = "The river runs past the mill. " * 100, "1 2 3 4 5 6 7 8 9 0 " * 50
    asked = {"model": "m", "messages": [user(prose + numbers)], "options": {"num_ctx": 256}, "stream": False}
    reply = {"model": "m", "message": assistant("Yes."), "done": True, "prompt_eval_count": 256, "eval_count": 1}
    stage.post("/api/chat", json.dumps(asked).encode(), whole(json.dumps(reply).encode()))
    open_last(stage, page, 1)
    page.click(".unseen >> text=Show all")
    expect(page.locator(".unseen")).to_contain_text(prose + numbers[:100])
    expect(page.locator(".doubtful")).to_contain_text("The cut is somewhere in this part")


def test_comparing_is_exact_and_finds_any_conversation(stage, page):
    stage.chat("北京", "今天天气很好，我们去公园。")
    stage.begin("Cut.", token("Same."), None)
    stage.home.ended(2)
    stage.chat("上海", "今天天气很差，我们去公园。")
    stage.begin("Cut.", token("Same."), last_token(""), model="n").getresponse().read()
    for n in range(110):
        stage.chat(f"later {n}")
    ids = [row["conversation"] for row in stage.home.ended(114)]
    url = stage.view()
    page.goto(f"{url}#compare")
    for key, words, chosen in [("a", "北京", ids[0]), ("b", "上海", ids[2])]:
        page.fill(f"[name=find-{key}]", words)
        page.select_option(f"select[name={key}]", chosen)
    page.click("text=The words that differ")
    expect(page.locator("del, ins")).to_have_text(["好", "差"])
    go(page, f"{url}#compare?a={ids[1]}&b={ids[3]}")
    expect(page.locator(".pair > .bar")).to_have_text("an answer did not finish")


def test_overview_links_and_values_need_no_mouse(stage, page):
    (stage.home.path / "tapstone.toml").write_text('[[price]]\nmodel = "*"\ninput = 9976.0\noutput = 0.0\n')
    vectors = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 10}}
    stage.post("/v1/embeddings", b'{"model": "embedder", "input": "a"}', whole(json.dumps(vectors).encode()))
    stage.home.ended(1)
    page.goto(stage.view() + "#overview")
    page.locator(".chart-values > summary").last.press("Enter")
    expect(page.locator(".chart-values td")).to_have_text("$0.0998")
    page.click(".models a")
    expect(page.locator(".row")).to_contain_text("embedder")


def test_a_missed_cache_the_window_and_a_secret_are_drawn(stage, page):
    history, sent = [user("Mend it.")], 0
    for n, minute in enumerate(["one", "one", "two", "two"]):
        system = {"role": "system", "content": f"It is minute {minute} now. " + "Be careful with files. " * 400}
        said = calling("edit", path="a.py", old_string=f"x = {n}", new_string=f"x = {n + 1}")
        cached, sent = 0 if n == 2 else sent, 2100 + 50 * n
        usage = {"prompt_tokens": sent, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": cached}}
        reply = {"choices": [{"index": 0, "message": said, "finish_reason": "tool_calls"}], "usage": usage}
        asked = {"model": "m", "messages": [system, *history]}
        stage.post("/v1/chat/completions", json.dumps(asked).encode(), whole(json.dumps(reply).encode()))
        history += [said, {"role": "tool", "content": f"Found {KEY}" if n == 1 else "Done."}]
    stage.chat("Harmless.")
    rows = stage.home.ended(5)
    page.goto(stage.view())
    expect(page.locator(".row:has(.badge:text-is('secret'))")).to_contain_text("Mend it.")
    page.click(".row:has-text('Mend it.')")
    expect(page.locator(".outline [data-turn='3']")).to_contain_text("system prompt changed")
    expect(page.locator(".explanation .bars > div")).to_have_text(["", "", "!", ""])
    expect(page.locator(".explanation .legend")).to_contain_text(["System prompt", "Model"])
    page.click(".explanation .bars > div >> nth=2")
    expect(page.locator(".turn[data-turn='3'] .warning :is(del, ins)")).to_have_text(["one", "two"])
    expect(page.locator(".edit").first.locator("del, ins")).to_have_text(["-x = 0", "+x = 1"])
    page.click("a:text-is('Turn 3')")
    expect(open_tab(page, "context").locator("tbody tr").first).to_contain_text("System prompt")
    page.click("#to-exchanges")
    expect(page.locator(".row:has(.badge:text-is('secret'))")).to_have_count(2)
    page.click("#to-overview")
    page.click(".problem:has-text('A secret was sent') a")
    expect(page.locator("#pane .bar").first).to_contain_text(rows[2]["id"][:8])
    assert KEY not in page.content()
    stage.save("--id", rows[2]["id"])
    assert "minute one" not in (stage.home.path / "page.html").read_text()


def test_the_link_for_totals_shows_charts_and_nothing_else(stage, page):
    stage.chat("A private question.", "A private answer.")
    stage.home.ended(1)
    ending = stage.home("ui", "--add-link", "finance", "--totals-only").stdout.strip()
    page.goto(stage.view()[:-34] + ending + "#conversations?text=private")
    expect(page.locator(".models")).to_contain_text("$0.15")
    expect(page.locator("#views a")).to_have_text(["overview"])
    expect(page.locator("#search, #pane .problem").locator("visible=true")).to_have_count(0)
    stage.home("ui", "--revoke-link", "finance")
    expect(page.locator("#status")).to_contain_text("revoked")
