"""What a screen says must be so: of counts, verdicts, times, numbers and evidence."""

import json
import os
import re
import socket
import threading
from datetime import UTC, datetime, timedelta, timezone

from harness import eventually
from looking import alter_content, copied_by, open_tab
from playwright.sync_api import expect
from stage import assistant, calling, last_token, token, user, whole
from varied_ledger import CLIENT_FRAMES, SERVER_FRAMES, UPGRADE


def figure(page, name):
    return page.locator(f".figures div:has(dt:text-is('{name}')) dd").first


def test_overview_counts_live_and_its_verdict_has_a_time_and_can_be_repeated(stage, page):
    stage.chat("a remarkable prompt")
    stage.home.ended(1)
    page.goto(stage.view() + "#overview")
    expect(figure(page, "Calls")).to_have_text("1")
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"No violation .* as of .*\d\d:\d\d:\d\d"))
    stage.chat("another")
    expect(figure(page, "Calls")).to_have_text("2")
    expect(figure(page, "Cost")).to_have_text("$0.30")
    expect(page.locator(".verdict")).to_contain_text("newer record")
    stage.recorder.stop()
    alter_content(stage.home, "remarkable")
    page.click("text=Verify again")
    expect(page.locator(".verdict")).to_contain_text("1 violation")
    expect(page.locator("[data-dimension=artifacts]")).to_contain_text("failed")
    page.click("#pane .problem a:has-text('Open record') >> nth=-1")
    expect(page.locator(".artifact:has(.bad)").first).to_contain_text("detail")
    altered = stage.home.objects("log")[0]["id"][:8]
    expect(page.locator("#pane")).to_contain_text(altered)
    page.go_back()
    named = re.search(r"sha256:\w{64}", page.locator("#pane .problem").first.text_content())[0]
    page.evaluate("id => location.assign(`#exchanges?id=${id}`)", named)
    expect(page.locator("#pane .bar").first).to_contain_text(altered)


def test_overview_owns_up_to_every_violation_and_model(stage, page):
    for n in range(1020):
        stage.chat(f"remarkable {n}", model=f"model-{n % 16}")
    stage.recorder.stop()
    page.goto(stage.view() + "#overview")
    expect(page.locator("h2:text-is('16 models')")).to_be_visible()
    page.click("text=Show all 16")
    expect(page.locator(".models tbody tr")).to_have_count(16)
    expect(page.locator(".verdict")).to_contain_text("No violation")
    alter_content(stage.home, "remarkable")
    report = stage.home.objects("verify", code=1)[0]
    listed, unlisted = len(report["violations"]), report["violations_not_listed"]
    assert unlisted > 0
    page.click("text=Verify again")
    expect(page.locator(".verdict")).to_contain_text(f"{listed + unlisted:,} violations")
    page.click(f"text=Show all {listed:,}")
    expect(page.locator("#pane .problem")).to_have_count(listed)
    expect(page.locator("#pane")).to_contain_text(f"counted {unlisted:,} more")


def test_a_killed_call_is_not_running_and_partial_has_its_reason(stage, page):
    page.goto(stage.view() + "#conversations?model=slow")
    waiting = stage.begin("A long story.", token("Once "), threading.Event(), model="slow")
    page.click(".row:has(.running)")
    expect(page.locator(".answer")).to_contain_text("Once")
    stage.recorder.process.kill()
    waiting.close()
    expect(page.locator(".row")).to_contain_text("interrupted")
    expect(page.locator(".turn")).to_contain_text("interrupted")
    page.click("#to-exchanges")
    page.click(".row.open:has-text('interrupted')")
    expect(page.locator("#pane")).to_contain_text("stops before its end")
    expect(page.locator(".running")).to_have_count(0)
    assert stage.home.json("stats", "--model", "slow")["calls"] == 1

    stage.record()
    expect(page.locator(".row.failed")).to_contain_text("slow")
    page.click("#to-overview")
    expect(page.locator("[data-dimension=coverage]")).to_contain_text("partialIt declares 1 gap.")


def test_a_gap_of_two_days_names_both(stage, page):
    stage.chat("before")
    stage.home.ended(1)
    stage.recorder.process.kill()
    stage.recorder.process.wait()
    later = datetime.now(UTC) + timedelta(days=2)
    # The recorder that declares the gap lives two days ahead.
    stage.home.run("faketime", "-f", "+2d", stage.home.binary, "run", "--", "true")
    gap = next(entry for entry in stage.home.objects("log") if entry["type"] == "gap")
    days = [datetime.fromisoformat(gap[end]).astimezone().day for end in ["time", "until"]]
    assert datetime.fromisoformat(gap["until"]) >= later
    page.goto(stage.view())
    expect(page.locator(".row.gap")).to_contain_text(re.compile(rf"2\.0 days.*{days[0]} \w+ .* to {days[1]} \w+ "))


def test_a_row_that_no_longer_matches_leaves(stage, page):
    go_on = threading.Event()
    first = stage.begin("the first", token("a"), go_on, last_token("b"))
    # It is then on the second page.
    others = [stage.begin(f"other {n}", threading.Event()) for n in range(101)]
    eventually("all are open", lambda: len(stage.home.objects("log", "--outcome", "open")) == 102)
    page.goto(stage.view() + "#exchanges?outcome=open")
    expect(page.locator(".tally")).to_have_text("At least 100 exchanges match")
    page.evaluate("() => { document.getElementById('scroller').scrollTop = 1e6; }")
    expect(page.locator(".tally")).to_have_text("102 exchanges match")
    go_on.set()
    first.getresponse().read()
    expect(page.locator(".tally")).to_have_text("101 exchanges match")
    for connection in others:
        connection.close()
    expect(page.locator(".tally")).to_have_text("No exchange matches.")


def test_filters_read_times_in_the_zone_of_the_rows(stage, new_page):
    stage.chat("in Kathmandu")
    there = datetime.fromisoformat(stage.home.ended(1)[0]["time"]).astimezone(timezone(timedelta(hours=5, minutes=45)))
    page = new_page(timezone_id="Asia/Kathmandu")
    minute = there.strftime("%Y-%m-%d %H:%M")
    page.goto(f"{stage.view()}#exchanges?since={minute}&until={minute}")
    expect(page.locator(".row time")).to_contain_text(there.strftime("%H:%M"))


def test_a_long_number_keeps_its_digits(stage, page):
    number = 1234567890123456789
    history = stage.chat("Find the order.", calling("order", id=number, within={"ids": [number]}), seed=number)
    stage.chat([*history, {"role": "tool", "content": "Found."}], seed=number + 1)
    stage.recorder.stop()
    for url in [stage.view(), stage.save()]:
        page.goto(url)
        page.click(".row")
        expect(page.locator(".tool-call .fields")).to_have_text(f'id{number}within{{"ids":[{number}]}}')
        assert json.loads(copied_by(page, page.get_by_label("Copy arguments")))["id"] == number
        page.click("a:text-is('Turn 2')")
        page.click("summary:text-is('Settings')")
        expect(page.locator(".settings")).to_contain_text(str(number + 1))
        expect(open_tab(page, "diff").locator("del")).to_have_text(str(number))
        expect(open_tab(page, "bytes")).to_contain_text(f'"seed": {number + 1}')


def test_diff_shows_the_changed_words_wherever_they_are(stage, page):
    def system(manner):
        return {"role": "system", "content": f"You help.\nBe {manner}.\nNever guess."}

    start = "Some words. " * 2500
    history = stage.chat([system("brief"), user(start + "The end is near.")], "An answer like no other.")
    stage.chat([system("thorough"), user(start + "The end is far."), history[-1], user("Go on.")])
    stage.chat([system("kind"), user("Unrelated.")])
    rows = stage.home.ended(3)
    page.goto(f"{stage.view()}#exchanges?seq={rows[1]['seq']}&tab=diff")
    expect(page.locator("del")).to_have_text(["brief.", "near."])
    expect(page.locator(".changed:has(del) ins")).to_have_text(["thorough.", "far."])
    expect(page.locator("del").last).to_be_in_viewport()
    page.click(".row >> nth=0")
    expect(open_tab(page, "diff").locator("ins").first).to_have_text("kind.")


def test_a_hang_before_a_cut_is_the_longest_pause_and_each_has_its_place(stage, page):
    words = [step for word in "one two three four five".split() for step in (token(word + " "), 0.01)]
    connection = stage.begin("Count.", *words, 1.5, token("six "), 0.01, token("seven"), 3.0, None)
    page.goto(f"{stage.view()}#exchanges?seq={stage.home.ended(1)[0]['seq']}&tab=timing")
    connection.close()
    expect(figure(page, "Longest pause")).to_have_text(re.compile(r"^(2\.9|[3-9]\.\d) s"))
    expect(page.locator(".paused")).to_have_text(re.compile(r"five [\d.]+ ssix .*seven[\d.]+ s, then it was cut$"))


def test_direction_marks_and_colours_are_read_and_reorder_nothing(stage, page):
    date = "١٢\u200f/٣\u200f/٢٠٢٦"
    history = stage.chat(date, calling("run", command="make"), model="שלום\u2069\u2067")
    result = {"role": "tool", "content": "\x1b[1;31mFAILED\x1b[0m\x1b[K \x1b[8mhidden\x1b[0m a\u202egnp.exe"}
    stage.chat([*history, result], model="שלום\u2069\u2067")
    stage.home.ended(2)
    page.goto(stage.view())
    page.click(".row")
    assert page.locator(".user .text").text_content() == date
    expect(page.locator(".result pre")).to_have_text("FAILED hidden a\\u{202e}gnp.exe")
    expect(page.locator(".result .colour-1.bold")).to_have_text("FAILED")
    for line in [".row .facts", ".turn-line >> nth=0"]:
        lefts = [fact.bounding_box()["x"] for fact in page.locator(line).locator(".fact").all()]
        assert len(lefts) > 2 and lefts == sorted(lefts)


def test_show_more_twice_shows_nothing_twice(stage, page):
    text = "".join(f"line {n}\n" for n in range(100_000))
    stage.post("/log", b"", whole(text.encode(), "Content-Type: text/plain"))
    page.goto(f"{stage.view()}#exchanges?seq={stage.home.ended(1)[0]['seq']}")
    page.locator("text=Show more").evaluate("button => { button.click(); button.click(); }")
    expect(page.locator("pre.text")).to_contain_text("line 5000")
    shown = page.locator("pre.text").text_content()
    assert text.startswith(shown) and len(shown) < len(text)
    assert copied_by(page, page.get_by_label("Copy response body")) == text


def test_a_websocket_has_its_bytes(stage, page):
    upgraded = b"HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE + b"\r\n"
    stage.scripts.append([upgraded, 0.3, SERVER_FRAMES, 0.3, None])
    with socket.create_connection(("127.0.0.1", stage.recorder.port)) as client, client.makefile("rb") as answer:
        client.sendall(b"GET /socket HTTP/1.1\r\nHost: localhost\r\nX-Script: 0\r\n" + UPGRADE + b"\r\n")
        assert answer.read(len(upgraded)) == upgraded
        client.sendall(CLIENT_FRAMES)
        assert answer.read(len(SERVER_FRAMES)) == SERVER_FRAMES
    stage.home.ended(1)
    page.goto(stage.view())
    page.click(".row")
    expect(page.locator(".tab.messages")).to_contain_text("pong")
    sizes = [f"{len(frames)} B" for frames in (CLIENT_FRAMES, SERVER_FRAMES)]
    expect(open_tab(page, "bytes").locator(".fact:first-child")).to_have_text(sizes)
    expect(page.locator("pre.hex").last).to_contain_text("81 04 70 6f")


def test_a_package_shows_what_was_erased_declared_and_altered(stage, page):
    home = stage.home
    stage.chat("kept")
    stage.chat("a secret", assistant("Noted."))
    stage.recorder.stop()
    home("erase", "--yes", "last")
    home("record", "--value", "Reviewed and approved", "--actor", "qa")
    home("export", "--format", "package", "package")
    page.goto(stage.view("package") + "#exchanges")
    page.click(".row.event:has(.declared)")
    expect(page.locator(".tab.content")).to_contain_text(re.compile("by qa.*Reviewed and approved"))
    page.click(".row:has-text('erased') >> nth=-1")
    expect(open_tab(page, "evidence").locator(".artifact:has-text('detail')").first).to_contain_text("erased")
    expect(page.locator("#pane")).not_to_contain_text("hash only")
    expect(page.locator("#pane .badge.good").first).to_be_visible()

    event = next(
        it for it in (home.path / "package/evidence/events/sha256").iterdir() if b'"record"' in it.read_bytes()
    )
    os.chmod(event, 0o644)
    event.write_bytes(event.read_bytes().replace(b"DECLARED", b"OBSERVED"))
    page.goto(stage.view("package") + "#exchanges")
    expect(page.locator("#notices")).to_contain_text("1 event is altered or missing")
    expect(page.locator("#notices")).to_contain_text(event.stem)
    page.click(".row:has-text('kept')")
    expect(open_tab(page, "evidence")).to_contain_text("hash fits")
    expect(page.locator(".badge.good")).to_have_count(0)
