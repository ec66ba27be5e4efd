"""Lists, searches, the address, the keyboard and a narrow screen."""

import base64
import json
import random

from harness import eventually
from looking import ROWS_IN_VIEW, SCROLL_LIST, go
from playwright.sync_api import expect
from stage import PIXEL, assistant, calling, user, whole


def test_the_list_stays_put_and_the_address_holds_the_view(stage, page):
    for n in range(3000):
        stage.post(f"/item/{n}", b"", whole(b""))
    stage.home.ended(3000)
    page.goto(stage.view())
    page.click("#more-filters")
    page.fill("[name=path]", "/item")
    expect(page.locator(".chip")).to_have_text("path: /item")
    oldest = page.locator(".row:has(.what:text-is('POST /item/0'))")
    eventually("the oldest is reached", lambda: page.evaluate(SCROLL_LIST, 1e7) or oldest.count())
    expect(page.locator(".tally")).to_have_text("3,000 exchanges match")
    page.evaluate(SCROLL_LIST, 1e7)
    expect(oldest).to_be_in_viewport()
    oldest.click()
    page.click("[data-tab=heads]")
    rows = page.evaluate(ROWS_IN_VIEW)
    stage.post("/item/new", b"", whole(b""))
    expect(page.locator(".tally")).to_have_text("3,001 exchanges match")
    assert page.evaluate(ROWS_IN_VIEW) == rows and page.locator(".row").count() < 60

    page.fill("#search", "item")
    expect(page.locator(".row mark").first).to_be_visible()
    page.evaluate(SCROLL_LIST, 2000)
    eventually("the place is in the address", lambda: "at=" in page.evaluate("() => location.hash"))
    top = page.evaluate(ROWS_IN_VIEW)[0][0]
    page.reload()
    eventually("the same row is at the top", lambda: [key for key, _ in page.evaluate(ROWS_IN_VIEW)[:1]] == [top])
    expect(page.locator("#search")).to_have_value("item")
    expect(page.locator(".chip")).to_have_text("path: /item")
    expect(page.locator(".tab.heads")).to_contain_text("POST /item/0 ")
    page.evaluate(SCROLL_LIST, 0)
    expect(page.locator(".row").first).to_contain_text("/item/new")


def test_enter_opens_what_was_typed_and_every_match_is_shown(stage, page):
    filler = "Some words that do not matter.\n" * 900
    history = stage.chat("Where is it?", calling("look") | {"reasoning_content": "Perhaps the blue heron."})
    result = {"role": "tool", "content": f"{filler}A BLUE\nheron."}
    stage.chat([*history, result], "It is the *blue* heron.")
    stage.chat("Something unrelated.")
    stage.home.ended(3)
    url = stage.view()
    for view, matches in [("conversations", 3), ("exchanges", 3)]:
        go(page, f"{url}#{view}")
        expect(page.locator(".row").first).to_contain_text("unrelated")
        page.evaluate("() => document.getElementById('search').focus()")
        page.keyboard.type("blue heron\n")
        expect(page.locator("#matches")).to_contain_text(f"1 of {matches} matches")
        for _ in range(matches):
            expect(page.locator("mark.current")).to_be_in_viewport()
            page.keyboard.press("n")
        mark, row = (page.locator(it).first.bounding_box() for it in [".row mark", ".row"])
        assert mark["x"] + mark["width"] < row["x"] + row["width"]
    expect(page.locator(".tally")).to_have_text("2 exchanges match")


def test_an_id_opens_its_exchange(stage, page):
    stage.chat("the first")
    stage.chat("the second")
    first, second = stage.home.ended(2)
    url = stage.view()
    page.goto(f"{url}#{first['id'][:8]}")
    expect(page.locator(".tab.conversation")).to_contain_text("the first")
    page.fill("#search", second["id"][:8])
    page.keyboard.press("Enter")
    expect(page.locator(".tab.conversation")).to_contain_text("the second")
    go(page, f"{url}#{'0' * 16}")
    expect(page.locator("#pane .problem")).to_contain_text("no exchange has an id")


def test_the_live_and_the_saved_page_find_the_same_rows(stage, page):
    history = stage.chat("A phrase across\n  two lines.", calling("grep", pattern="ΟΔΟΣ", depth=7))
    stage.chat([*history, {"role": "tool", "content": "~1 café"}], tools=[{"name": "grep", "description": "Seeks."}])
    stage.chat("Think.", assistant("Done.", reasoning_content="Quietly."))
    stage.post("/plain", b"", whole(b"filler " * 2000 + b"a needle at the end"))
    stage.post("/json", b'{"note": "caf\\u00e9"}', whole(b"{}"))
    stage.recorder.stop()
    phrases = {"reasoning": 0, "tool_calls": 0, "across two": 2, "needle": 1, "CAFÉ": 2, "οδος": 2, "seeks": 1}
    phrases |= {"quietly": 1, "/plain": 1, '"depth":7': 2, "~1": 1}
    found = []
    for url in [stage.view(), stage.save()]:
        found.append([])
        for view in ["exchanges", "conversations"]:
            for phrase, count in phrases.items():
                page.goto("about:blank")
                page.goto(f"{url}#{view}?text={phrase}")
                expect(page.locator(".tally")).to_be_visible()
                rows = page.locator(".row").evaluate_all("rows => rows.map((row) => row.dataset.key)")
                assert view == "conversations" or len(rows) == count, (url, phrase)
                found[-1].append(rows)
    assert found[0] == found[1]


def test_forty_turns_with_one_image_are_saved_with_it_once(stage, page):
    image = base64.b64encode(base64.b64decode(PIXEL) + random.Random(1).randbytes(1_500_000)).decode()
    parts = [
        {"type": "text", "text": "Look."},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}},
    ]
    history = [{"role": "user", "content": parts}]
    for n in range(40):
        clock = {"role": "system", "content": f"It is minute {n}."}
        history = [*stage.chat([clock, *history], f"Answer {n}.")[1:], user(f"Question {n}.")]
    stage.recorder.stop()
    page.goto(stage.save())
    assert (stage.home.path / "page.html").stat().st_size < 2 * len(image)
    page.click(".row")
    expect(page.locator(".turn")).to_have_count(40)
    page.click(".thumbnail")
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 1)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)


def test_a_saved_page_gives_away_nothing_of_the_calls_that_it_leaves_out(stage, page):
    history = stage.chat("The first question.", "The first answer.")
    stage.chat([*history, user("A private matter.")], "A private answer.")
    stage.recorder.stop()
    page.goto(stage.save("--id", stage.home.objects("log")[0]["id"]))
    expect(page.locator(".row")).to_contain_text("The first question.")
    assert "private" not in (stage.home.path / "page.html").read_text()


def test_the_keyboard_reaches_and_scrolls_the_pane(stage, page):
    for n in range(120):
        stage.chat(f"question {n}", model=f"model-{n}")
    stage.home.ended(120)
    page.goto(stage.view())
    expect(page.locator(".row").first).to_contain_text("question 119")
    page.focus("#search")
    for key in ["Tab", "Tab", "ArrowDown", "ArrowDown"]:
        page.keyboard.press(key)
    expect(page.locator("#pane h2")).to_have_text("question 118")
    page.keyboard.press("Tab")
    expect(page.locator("#pane")).to_be_focused()
    page.focus(".row[aria-current=true]")
    page.keyboard.press("o")
    expect(page.locator(".models")).to_be_visible()
    page.keyboard.press("PageDown")
    eventually("it scrolls", lambda: page.evaluate("() => document.getElementById('pane').scrollTop"))


def test_a_narrow_screen_shows_dates_and_filters_whole(stage, new_page):
    question = user("A question that is far too long for a narrow screen to show all of it.")
    stage.chat([{"role": "system", "content": "Be brief. " * 99}, question], json.dumps(["x" * 300]))
    stage.home.ended(1)
    page = new_page(width=390)
    page.goto(stage.view() + "#overview?model=m&since=1h")
    expect(page.locator(".chart .axis span").last).to_be_visible()
    cut = "all => all.filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.textContent)"
    assert page.locator("html, #pane, .axis span").evaluate_all(cut) == []
    page.click("#to-conversations")
    expect(page.locator(".chip")).to_have_text(["model: m", "since: 1h"])
    for shown in [page.locator(".row time"), *page.locator(".chip").all()]:
        expect(shown).to_be_in_viewport(ratio=1)
    page.click(".row")
    expect(page.locator(".answer")).to_be_visible()
    assert page.locator("html, #pane").evaluate_all(cut) == []
    page.click(".chip >> nth=0")
    expect(page.locator(".chip")).to_have_count(1)


def test_a_secret_is_masked_until_it_is_revealed(stage, page):
    key = "ghp_" + "".join(random.Random(1).choices("abcdefghijklmnopqrstuvwxyz0123456789", k=36))
    stage.chat(f"Is {key} valid?")
    stage.home.ended(1)
    page.goto(stage.view())
    page.click(".row")
    expect(page.locator("#pane")).to_contain_text("*** valid?")
    assert key not in page.content()
    page.click("#reveal")
    expect(page.locator("#pane")).to_contain_text(key)
    page.click("#reveal")
    expect(page.locator("#pane")).to_contain_text("*** valid?")
    assert key not in page.content()


def test_a_search_says_what_it_could_not_read(stage, page):
    stage.post("/upload", b"%PDF-1.7 heron", whole(b""))
    stage.home.ended(1)
    page.goto(stage.view())
    page.fill("#search", "egret")
    expect(page.locator("#list-notes")).to_contain_text("could not be searched in full")
