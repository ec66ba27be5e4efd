"""The evidence that commit 1aec90a wrote still opens, and can grow."""

import os
import shutil
import subprocess

import format1
import pytest
import varied_ledger
from format1 import ROOT
from harness import PATIENCE, Home

READERS = {
    name: f"tapstone:reader/{name}/v{n}" for name, n in [("ollama", 2), ("openai", 3), ("anthropic", 3), ("gemini", 3)]
}


def home_of_format1(path):
    home = Home(path)
    home.binary = format1.binary()
    return home


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    home = home_of_format1(tmp_path_factory.mktemp("written"))
    try:
        varied_ledger.write(home)
    finally:
        home.close()
    kinds = ["events/*.zst", "events/*.jsonl", "packs/*.zst", "packs/*.tar", "objects/sha256/*", "runs/*", "cache/*"]
    assert [kind for kind in kinds if not any(home.ledger.glob(kind))] == []
    return home.path


@pytest.fixture
def old(written, tapstone):
    """Commit 1aec90a, in the same home as `tapstone`, which holds a new copy of all that commit 1aec90a wrote."""
    # The harness reads a server's port from its output file, so it must not find an earlier one.
    shutil.copytree(written, tapstone.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("output-*"))
    return home_of_format1(tapstone.path)


def losses(old, new, path=""):
    """Names each key or value of `old` that `new` lacks. Only an object may gain something."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from losses(value, new[key], f"{path}/{key}") if key in new else [f"{path}/{key} is gone"]
    elif path.endswith("/reason") and isinstance(new, str) and new.startswith("the chosen part"):
        # A check of one session no longer claims that the rest verifies.
        yield from losses(old, new.replace("the chosen part", "the ledger"), path)
    elif path.endswith("/notes"):
        # Notes are sentences for people, so more may come and their order means nothing.
        yield from (f"{path} lacks {note!r}" for note in old if note not in new)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, value in enumerate(old):
            yield from losses(value, new[index], f"{path}/{index}")
    elif type(old) is not type(new) or old != new:
        yield f"{path} was {old!r} and is {new!r}"


def test_only_an_added_key_is_no_loss():
    before = [{"count": 1, "model": None, "parts": ["a"]}]
    assert list(losses(before, [before[0] | {"added": 2}])) == []
    assert list(losses(before, [{"count": True, "parts": ["a", "b"]}])) == [
        "/0/count was 1 and is True",
        "/0/model is gone",
        "/0/parts was ['a'] and is ['a', 'b']",
    ]


def correct(answers):
    """Puts the right values where commit 1aec90a's answers about the varied ledger were wrong."""
    # A call whose recorder was killed is a call, and its request names the model. One such run was recovered.
    killed = {"recovered": {"calls": 1, "failures": 1}, "interrupted": {"calls": 1, "failures": 0}}
    for row in (row for answer in answers.values() for row in answer):
        if row.get("session") in killed and row.get("url", "").endswith("/api/chat"):
            row |= {"model": "smol", "api": "ollama.chat", "kind": "chat"}
        # These readers now count cached tokens, and read more.
        if reader := (row.get("call") or {}).get("reader"):
            row["call"]["reader"] = READERS[reader.split("/")[1]]
    answers["log --model smol"] = [row for row in answers["log"] if row["type"] == "gap" or row["model"] == "smol"]
    answers["check --min-calls 8 --observed"][0]["assertions"][1]["detail"] = "13"
    for command in ["stats", "stats --by day", "stats --by session"]:
        (total,) = answers[command]
        total["other_exchanges"] -= len(killed)
        for group in [total, *total["groups"]]:
            name = group.get("name")
            has_both = group is total or name == "smol" or command == "stats --by day"
            for session in (session for session in killed if has_both or session == name):
                group["calls"] += killed[session]["calls"]
                group["failures"] += killed[session]["failures"]
                group["calls_without_counts"] += 1
            # It was the speed of the loopback. tests/e2e/frozen.rs holds the right value.
            del group["tokens_per_second"]


def assert_same_answers(old, tapstone, commands, code=0, correct=None):
    # Commit 1aec90a answers everything first, so that it never sees what today's program leaves in the cache.
    before = {command: old.objects(*command.split(), code=code) for command in commands}
    assert [command for command in commands if not before[command]] == []
    if correct:
        correct(before)
    after = {command: tapstone.objects(*command.split(), code=code) for command in commands}
    assert not (lost := list(losses(before, after))), "\n".join(lost)


def exchanges(home):
    return [entry for entry in home.objects("log") if entry["type"] == "exchange"]


def parts(folder):
    found = sorted(folder.glob("part-*-of-*/"))
    assert len(found) > 1
    return found


def test_the_ledger_reads_the_same(old, tapstone):
    commands = ["log", "log --outcome failed", "log --model smol", "sessions", "history", "sources"]
    commands += ["stats", "stats --by day", "stats --by session", "search smol", "search pong", "search capital"]
    commands += ["verify", "verify --expect-file head.txt", "check", "check --min-calls 8 --observed"]
    commands += ["check --session calls --max-calls 8"]
    commands += [f"show {exchange['id']}" for exchange in exchanges(old)]
    assert_same_answers(old, tapstone, commands, correct=correct)


def test_what_failed_a_check_still_fails_it(old, tapstone):
    commands = ["verify --complete", "check --no-gaps", "check --no-failures", "check --session calls --max-calls 7"]
    commands += ["verify package --signer receiver.pub", "verify call --complete"]
    assert_same_answers(old, tapstone, commands, code=1)


def test_cat_gives_the_same_bytes(old, tapstone):
    (script,) = [run["id"] for run in old.objects("sessions") if run["session"] == "script"]
    asked = [(script, "stdout"), (script, "stderr")]
    for exchange in exchanges(old):
        asked += [(exchange["id"], side, *form) for side in ["request", "response"] for form in [(), ("--wire",)]]

    def cat(home, words):
        # Bytes, since reading text would change the line ends.
        done = subprocess.run([home.binary, "cat", *words], env=home.environment, capture_output=True, timeout=PATIENCE)
        return done.returncode, done.stdout

    before = {words: cat(old, words) for words in asked}
    assert {(0, varied_ledger.LARGE_BODY), (0, b"to stderr\n"), (1, b"")} <= set(before.values())
    assert [words for words in asked if cat(tapstone, words) != before[words]] == []


def test_the_exported_evidence_verifies_the_same(old, tapstone):
    (receipt,) = old.path.glob("inbox/*/receipt")
    (pushed,) = (old.path / "store").iterdir()
    commands = [
        "verify bundle",
        "verify package --signer sender.pub --git-repo anchors",
        "verify split",
        *[f"verify split/{part.name}" for part in parts(old.path / "split")],
        "verify disclosure --package call",
        "verify outbox --signer sender.pub",
        f"verify {receipt.relative_to(old.path)} --transfer outbox --package call --signer receiver.pub",
        "verify theirs",
        f"verify {pushed.as_uri()} --expect-file head.txt",
    ]
    assert_same_answers(old, tapstone, commands)


def test_the_package_can_be_signed_disclosed_and_handed_on(old, tapstone):
    tapstone("sign", "call", "--key", "receiver")
    old("verify", "call", "--signer", "receiver.pub")
    tapstone("redact", "call", "new-disclosure", "--source", "response", "--text", "assistant")
    old("verify", "new-disclosure", "--package", "call")
    tapstone(*"transfer send package new-outbox --from lab --to press --key sender".split())
    receive = "transfer receive new-outbox new-inbox --as press --signer sender.pub --key receiver --ledger theirs"
    received = tapstone(*receive.split()).stdout.strip()
    old("verify", f"{received}/receipt", "--transfer", "new-outbox", "--package", "package", "--signer", "receiver.pub")
    tapstone("verify", "theirs")


def test_the_ledger_grows_and_release_1_still_verifies_its_exports(old, tapstone):
    before = exchanges(old)
    varied_ledger.record_traffic(tapstone)
    tapstone("record", "--value", "Reviewed again")
    # Each recording of the traffic has one binary body, in which a text cannot be ruled out.
    assert tapstone("erase", "--containing", "4417-KESTREL", "--yes", code=1).stderr.count("may still be in") == 2
    tapstone("erase", before[0]["id"], "--yes")
    tapstone("compact")
    assert not any(tapstone.ledger.glob("runs/*")) and not any(tapstone.ledger.glob("packs/*.tar"))
    tapstone("export", "--format", "package", "new-package")
    tapstone("sign", "new-package", "--key", "sender")
    tapstone("export", "--format", "package", "--max-files", 300, "new-split")
    pushed = tapstone("push", (tapstone.path / "store").as_uri()).stdout.strip()

    assert "erased" in tapstone("cat", before[0]["id"], "request", code=1).stderr
    for ledger in [tapstone.ledger, pushed]:
        report = tapstone.json("verify", ledger, "--expect-file", "head.txt")
        assert report["exchange_count"] == len(before) + varied_ledger.TRAFFIC_EXCHANGES
    assert "format" in old("log", code=1).stderr
    for home in [tapstone, old]:
        home("verify", "new-package", "--signer", "sender.pub")
        for part in parts(home.path / "new-split"):
            home("verify", part)


def test_a_request_whose_parameters_release_1_masked_is_still_replayed(tapstone):
    target = "/download?sort_key=name&code=US"
    with varied_ledger.serving(home_of_format1(tapstone.path), "masked") as proxy:
        varied_ledger.post(proxy, target, b"everything", "large")
        proxy.stop()
    assert tapstone.json("log")["url"].endswith("?sort_key=***&code=***")
    replay = tapstone.listening(tapstone.binary, "replay", "--listen", ":0")
    assert varied_ledger.send(replay, target, b"everything", "").getresponse().read() == varied_ledger.LARGE_BODY
    assert varied_ledger.send(replay, target + "&page=2", b"everything", "").getresponse().status == 422


def test_commit_1aec90a_fails_the_forgery_test():
    """A test of forgeries that commit 1aec90a passed would be too weak to show that its faults are gone."""
    name = "forgery::tampered_evidence_never_passes_as_the_original"
    # With --workspace, the features are those of the build that `cargo test --workspace` has made.
    command = ["cargo", "test", "--workspace", "--test", "e2e", "--", "--exact", name]
    environment = os.environ | {"TAPSTONE_VERIFIER": format1.binary()}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert f"test {name} ... FAILED" in done.stdout, done.stdout + done.stderr
    assert "these passed with other content" in done.stdout, done.stdout
