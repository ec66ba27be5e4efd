"""The reader's place: where a screen opens, and where it stays while things change."""

import json
import threading

import pytest
from harness import eventually
from looking import PANE_TOP, ROWS_IN_VIEW, SCROLL_LIST, go, open_tab, scroll_pane, top_of
from playwright.sync_api import expect
from stage import calling, last_token, token, user, whole

SELECTED = "() => String(getSelection())"
SELECT = "it => getSelection().setBaseAndExtent(it.firstChild, 0, it.firstChild, 4)"
TALL = "".join(f"Line {n}.\n\n" for n in range(60))


def run_agent(stage, turns, question="Mend it.", result=lambda n: f"Result {n}.\n" * (n % 9 + 1)):
    history = [user(question)]
    for n in range(turns):
        history = [*stage.chat(history, calling("run", command=f"step {n}")), {"role": "tool", "content": result(n)}]
    return history


def test_a_match_deep_in_a_tool_result_is_in_view(stage, page):
    def result(n):
        return "".join(
            f"line {at} {'heron' if (n, at) == (30, 1900) else ''}\n" for at in range(2000 if n == 30 else 30)
        )

    run_agent(stage, 40, result=result)
    stage.home.ended(40)
    page.goto(stage.view())
    page.fill("#search", "heron")
    page.click(".row:has(mark)")
    expect(page.locator("#matches")).to_contain_text("1 of 1 match")
    expect(page.locator("#pane .chart")).to_be_attached()
    expect(page.locator("mark.current")).to_be_in_viewport()
    scroll_pane(page, 0)
    page.click("#matches >> text=Next")
    expect(page.locator("mark.current")).to_be_in_viewport()

    page.fill("#search", "")
    expect(page.locator("#pane mark")).to_have_count(0)
    page.focus(".outline [data-turn='38']")
    page.keyboard.press("Enter")
    turn = page.locator(".turn[data-turn='38']")
    expect(turn).to_be_focused()
    page.reload()
    expect(page.locator("#pane .chart")).to_be_attached()
    expect(turn.locator(".turn-line")).to_be_in_viewport()


@pytest.mark.parametrize("view", ["conversations", "exchanges"])
def test_a_tall_answer_is_followed_until_the_reader_scrolls_away(stage, page, view):
    steps = [threading.Event() for _ in range(4)]
    parts = [part for n, step in enumerate(steps) for part in (token(f"{TALL}End {n}.\n\n"), step)]
    connection = stage.begin("Go on.", *parts, last_token("Done."))
    page.goto(f"{stage.view()}#{view}")
    page.click(".row:has(.running)")
    for n in range(2):
        expect(page.locator(f"p:text-is('End {n}.')")).to_be_in_viewport()
        steps[n].set()
    expect(page.locator("p:text-is('End 2.')")).to_be_in_viewport()
    scroll_pane(page, 700)
    steps[2].set()
    expect(page.locator("p:text-is('End 3.')")).to_be_attached()
    assert page.evaluate(PANE_TOP) == 700
    scroll_pane(page, 1e7)
    steps[3].set()
    expect(page.locator("p:text-is('Done.')")).to_be_in_viewport()
    connection.close()


def test_a_running_agent_is_followed(stage, page):
    history = run_agent(stage, 12)
    page.goto(stage.view())
    page.click(".row:has-text('12 turns')")
    for n in range(13, 17):
        history = [*stage.chat(history, calling("run", command=f"more {n}")), {"role": "tool", "content": "Ok.\n" * 10}]
        expect(page.locator(f".turn pre:text-is('more {n}')")).to_be_in_viewport()


@pytest.fixture
def busy(stage):
    """Calls keep arriving, and one answer keeps growing."""
    stop = threading.Event()
    words = [step for n in range(1500) for step in (token(f"word{n} "), 0.04)]
    table = "|" + "|".join(f"column{n}" for n in range(40)) + "|\n" + "|-" * 40 + "|\n\n"
    growing = stage.connect()
    body = {"model": "m", "messages": [user("Grow. " + "Long. " * 4000)]}
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n"
    stage.send(growing, "/api/chat", json.dumps(body).encode(), [head, token(f"Some **bold**.\n\n{table}"), *words])

    def traffic():
        for n in range(600):
            stage.chat(f"other {n}", model=f"model-{n % 14}")
            if n > 14 and stop.wait(0.1):
                return

    sender = threading.Thread(target=traffic)
    sender.start()
    yield
    stop.set()
    sender.join()
    growing.close()


def test_every_control_keeps_its_state_while_calls_arrive(stage, page, busy):
    def after_updates(changing):
        for _ in range(2):
            before = page.locator(changing).first.text_content()
            eventually(
                "the page is updated", lambda before=before: page.locator(changing).first.text_content() != before
            )

    url = stage.view()
    page.goto(f"{url}#conversations?model=m")
    page.click(".row:has-text('Grow.')")
    page.click(".user >> text=Show all")
    page.locator(".answer .wide").evaluate("it => { it.scrollLeft = 200; }")
    page.locator(".markdown > p").last.evaluate(SELECT)
    page.get_by_label("Copy answer").evaluate("it => it.focus({ preventScroll: true })")
    after_updates(".answer")
    assert page.evaluate(SELECTED) == "word"
    expect(page.get_by_label("Copy answer")).to_be_focused()
    expect(page.locator(".answer .wide")).to_have_js_property("scrollLeft", 200)
    page.click(".answer >> text=Source")
    page.click(".outline > summary")
    after_updates(".answer")
    expect(page.locator(".answer .text")).to_contain_text("**bold**")
    expect(page.locator(".user .more, .outline[open]")).to_have_count(0)

    page.click("a:text-is('Turn 1')")
    response = open_tab(page, "bytes").locator(".body").last
    response.get_by_text("hex", exact=True).click()
    after_updates(".body >> nth=-1 >> .facts")
    expect(response.locator("pre.hex")).to_be_visible()
    expect(response.get_by_text("hex", exact=True)).to_be_focused()
    open_tab(page, "evidence").locator(".artifact > summary").first.click()
    after_updates(".graph")
    expect(page.locator(".artifact[open]")).to_have_count(1)

    go(page, f"{url}#overview")
    page.click("text=/Show all 1[45]/")
    page.click(".chart-values > summary >> nth=0")
    page.locator(".usage h2").first.evaluate(SELECT)
    page.locator("a:text-is('by user')").evaluate("it => it.focus()")
    after_updates(".figures")
    expect(page.locator("a:text-is('by user')")).to_be_focused()
    expect(page.locator(".models tbody tr")).to_have_count(15)
    expect(page.locator(".chart-values table")).to_be_visible()

    go(page, f"{url}#exchanges")
    page.locator(".row.complete").first.evaluate("it => it.focus()")
    page.keyboard.press("ArrowDown")
    chosen = page.locator(".row[aria-current=true]")
    expect(chosen).to_be_focused()
    eventually("it is pushed far down", lambda: top_of(chosen) > 1700)
    expect(chosen).to_be_focused()
    page.click("#more-filters")
    page.locator("[name=model]").press_sequentially("model-*", delay=120)
    after_updates(".tally")
    expect(page.locator("[name=model]")).to_have_value("model-*")
    expect(page.locator("[name=model]")).to_be_focused()


def test_the_oldest_row_survives_a_reload_in_a_live_list(stage, page):
    for n in range(3000):
        stage.post(f"/item/{n}", b"", whole(b""))
    stage.home.ended(3000)
    page.goto(stage.view() + "#exchanges?path=/item")
    oldest = page.locator(".row:has(.what:text-is('POST /item/0'))")
    eventually("the oldest is reached", lambda: page.evaluate(SCROLL_LIST, 1e7) or oldest.count())
    oldest.click()
    eventually(
        "the place is in the address",
        lambda: f"at={page.evaluate(ROWS_IN_VIEW)[0][0]}" in page.evaluate("() => location.hash"),
    )
    rows = page.evaluate(ROWS_IN_VIEW)
    page.reload()
    expect(page.locator(".tally")).to_have_text("3,000 exchanges match")
    assert page.evaluate(ROWS_IN_VIEW) == rows
    expect(oldest).to_be_in_viewport(ratio=0.95)
    page.evaluate(SCROLL_LIST, 0)
    stage.post("/item/new", b"", whole(b""))
    expect(page.locator(".row").first).to_contain_text("/item/new")


def test_back_and_escape_return_to_the_same_place(stage, page):
    for question in ["The first.", "The second."]:
        run_agent(stage, 30, question)
    first, second = (row["conversation"] for row in stage.home.ended(60)[::30])
    url = stage.view()
    for place in [f"conversations?open={first}", f"compare?a={first}&b={second}"]:
        go(page, f"{url}#{place}")
        link = page.locator("a:text-is('Turn 20')").first
        # Nothing is busy before the first drawing either.
        expect(link).to_be_attached()
        expect(page.locator("#pane [aria-busy]")).to_have_count(0)
        link.evaluate("it => it.scrollIntoView({ block: 'center' })")
        scroll_pane(page, page.evaluate(PANE_TOP) + 37)
        top = top_of(link)
        for way_back in [lambda: page.evaluate("() => history.back()"), lambda: page.keyboard.press("Escape")]:
            # Before a click with the mouse, Playwright scrolls Firefox to the link.
            link.evaluate("it => it.click()")
            expect(page.locator(".tabs")).to_be_visible()
            way_back()
            expect(link).to_be_in_viewport()
            expect(page.locator("#pane [aria-busy]")).to_have_count(0)
            # Firefox rounds the place to which it scrolls.
            assert abs(top_of(link) - top) <= 1
