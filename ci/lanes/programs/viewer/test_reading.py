"""Transcripts, bodies and comparisons, and whether everyone can read them."""

import base64
import gzip
import os
import threading
from pathlib import Path

import pytest
from looking import copied_by, go, open_tab
from playwright.sync_api import expect
from stage import PIXEL, calling, last_token, token, user, whole

MARKDOWN = """## Findings

1. **Bold** and `code`
2. A [link](https://example.com/x)

| Name | Size |
|---|--:|
| a.py | 12 |

```python
print("<b>")
```
"""
TOOLS = [{"type": "function", "function": {"name": name, "description": "Does it."}} for name in ["write", "run"]]
AXE = "async () => (await axe.run()).violations.map((it) => [it.impact, it.id, it.nodes.map((node) => node.html)])"


def run_agent(stage, second_command="pytest"):
    history = stage.chat([user("Mend the test.")], calling("write", path="a.py", text="one\ntwo"), tools=TOOLS)
    written = {"role": "tool", "content": "x" * 20_000}
    history = stage.chat([*history, written], calling("run", command=second_command), tools=TOOLS)
    stage.chat([*history, {"role": "tool", "content": "Error: no such file"}], MARKDOWN, tools=TOOLS)


def test_an_agents_run_is_one_transcript(stage, page):
    run_agent(stage)
    stage.home.ended(3)
    page.goto(stage.view())
    expect(page.locator(".row")).to_have_count(1)
    page.click(".row:has-text('Mend the test.')")
    expect(page.locator(".outline button")).to_contain_text(["write a.py", "run pytest✕", "Findings"])
    expect(page.locator(".turn-line").first).to_contain_text("100 in, 10 out$0.15")
    write, run = page.locator(".tool-call").all()
    assert write.locator(".field.lines pre").text_content() == "one\ntwo"
    assert len(write.locator(".result pre").text_content()) < 2000
    assert copied_by(page, write.get_by_label("Copy result")) == "x" * 20_000
    expect(run.locator(".result.failed")).to_contain_text("no such file")

    expect(page.locator(".markdown h4")).to_have_text("Findings")
    expect(page.locator(".markdown li")).to_have_text(["Bold and code", "A link (https://example.com/x)"])
    expect(page.locator(".markdown td").last).to_have_css("text-align", "right")
    assert copied_by(page, page.get_by_label("Copy code")) == 'print("<b>")\n'
    assert copied_by(page, page.get_by_label("Copy answer")) == MARKDOWN
    assert copied_by(page, page.get_by_label("Copy transcript")).count("Mend the test.") == 1
    page.click("a:text-is('Turn 3')")
    expect(page.locator(".tools > summary")).to_have_text("2 tools on offer: write, run")
    page.keyboard.press("Escape")
    expect(page.locator(".outline [aria-current=true]")).to_contain_text("Findings")


def test_a_running_answer_grows(stage, page):
    second, third = threading.Event(), threading.Event()
    connection = stage.begin("Tell a story.", token("Once "), second, token("upon "), third, last_token("a time."))
    page.goto(f"{stage.view()}#conversations")
    page.click(".row:has(.running)")
    for words, event in [("Once", second), ("Once upon", third)]:
        expect(page.locator(".answer .markdown")).to_have_text(words)
        event.set()
    connection.getresponse().read()
    expect(page.locator(".answer .markdown")).to_have_text("Once upon a time.")
    expect(page.locator("main .running")).to_have_count(0)
    stage.chat(
        [user("Tell a story."), {"role": "assistant", "content": "Once upon a time."}, user("More.")], "The end."
    )
    expect(page.locator(".answer .markdown")).to_have_text(["Once upon a time.", "The end."])


def test_plain_bodies_are_readable(stage, page):
    bodies = [
        (b'{"z":1.50,"a":[]}', ["Content-Type: application/json"], '{\n  "z": 1.50,\n  "a": []\n}'),
        (b"q=Andr%E9+noir", ["Content-Type: application/x-www-form-urlencoded"], "André noir"),
        (b'<meta charset="latin1">\xe9', ["Content-Type: text/html"], '<meta charset="latin1">é'),
        (b"<?xml encoding='ISO-8859-1'?>\xe9", ["Content-Type: text/xml"], "<?xml encoding='ISO-8859-1'?>é"),
        ("日本語".encode("shift_jis"), ["Content-Type: text/plain; charset=Shift_JIS"], "日本語"),
        ("\ufeffwide".encode("utf-16-le"), [], "wide"),
        (gzip.compress(b"packed"), ["Content-Encoding: gzip"], "packed"),
        (b"\0\1\2", [], "00000000  00 01 02".ljust(59) + "...\n"),
    ]
    undecodable = [
        (b"not gzip at all", ["Content-Encoding: gzip"], "cannot be decompressed: invalid gzip header"),
        (b"\xff\xfd", ["Content-Type: text/plain; charset=klingon"], "its charset, klingon, is not one"),
    ]
    for body, fields, _ in [*bodies, *undecodable, (base64.b64decode(PIXEL), [], "")]:
        stage.post("/thing", b"", whole(body, *fields))
    url = stage.view()
    places = iter(f"{url}#exchanges?seq={row['seq']}" for row in stage.home.ended(11))
    for _, _, text in bodies:
        go(page, next(places))
        expect(page.locator(".body pre")).to_have_js_property("textContent", text)
    for _, _, reason in undecodable:
        go(page, next(places))
        expect(page.locator(".body .notice")).to_contain_text(reason)
        expect(page.locator("pre.hex")).to_be_visible()
    go(page, next(places))
    expect(page.locator(".body img")).to_have_js_property("naturalWidth", 1)


def record_two_runs(stage):
    for session, command in [("old", "pytest"), ("new", "pytest -x")]:
        stage.recorder.stop()
        stage.record("--session", session)
        if session == "new":
            stage.chat("Give it a title.", user="ann@example.com")
        run_agent(stage, command)
    stage.recorder.stop()


def test_two_runs_stand_side_by_side(stage, page):
    record_two_runs(stage)
    page.goto(stage.view())
    page.click("#to-compare")
    page.select_option("select[name=a]", "session:old")
    page.select_option("select[name=b]", "session:new")
    verdicts = ["the same answer", "the answers differ", "the same answer", "only in the second run"]
    expect(page.locator(".pair > .bar")).to_have_text(verdicts)
    page.click("text=The words that differ")
    expect(page.locator("ins")).to_contain_text("-x")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_axe_finds_nothing_serious(stage, new_page, width, scheme):
    page, url = new_page(width=width, color_scheme=scheme), stage.view()
    page.add_init_script(Path(os.environ["AXE"]).read_text())

    def check(place, shown):
        page.goto(url + place)
        expect(page.locator(shown).first).to_be_visible()
        assert [found for found in page.evaluate(AXE) if found[0] in ("serious", "critical")] == [], place

    check("", ".welcome .code")
    record_two_runs(stage)
    last = stage.home.objects("log")[-1]
    check("#conversations?model=m&text=test", ".row mark")
    check(f"#conversations?open={last['conversation']}", ".markdown")
    check("#overview", ".dimensions")
    check("#compare?a=session:old&b=session:new", ".pair")
    check(f"#exchanges?seq={last['seq']}", ".answer")
    for tab, shown in [
        ("bytes", "pre"),
        ("heads", "pre"),
        ("timing", ".split"),
        ("diff", "ins"),
        ("evidence", ".node"),
        ("context", "table"),
    ]:
        expect(open_tab(page, tab).locator(shown).first).to_be_visible()
        check(f"#exchanges?seq={last['seq']}&tab={tab}", f".tab {shown}")
