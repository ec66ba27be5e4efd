"""tapstone beside provtrail itself, which is used only from outside."""

import gzip
import hashlib
import http.server
import itertools
import json
import random
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import CI

# One interpreter answers many cases, since starting it costs far more than any of them.
ORACLE = """
import contextlib, importlib.metadata, io, json, os, sys
programs = {entry.name: entry for entry in importlib.metadata.entry_points(group="console_scripts")}
for line in sys.__stdin__:
    sys.argv, given, variables = json.loads(line)
    sys.stdin, out = io.StringIO(given), io.StringIO()
    os.environ.update(variables)
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
            code = programs[sys.argv[0]].load()()
    except SystemExit as leaving:
        code = leaving.code
    except Exception:
        code = "crash"
    for name in variables:
        del os.environ[name]
    print(json.dumps([code or 0, out.getvalue()]), flush=True)
"""
GONE = object()
ODD = [GONE, None, "", " ", "x", 0, 5, -1, True, 2.5, [], {}, {"a": 1}, "sha256:" + "a" * 64]
TIMES = ["2024-01-01t00:00:60z", "2024-06-01T00:00:00.123456789+23:59", "2024-02-30T00:00:00Z", "2024-01-01 00:00:00Z"]
PATHS = ["f", "./d/../f", "../x", "/f", "C:f", "..\\f", ".", "d", "absent", "out", "in", "other", "f/"]
FIELDS = "schema seq id captured_at kind source_url content_hash prev_hash record_hash title path extra session_id z"


@pytest.fixture
def both(tapstone, provtrail):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    where = {"cwd": tapstone.path, "env": tapstone.environment}

    def both(*words, given="", **variables):
        theirs = ["provtrail-stop-hook"] if words[0] == "hook" else ["provtrail", *words]
        print(json.dumps([theirs, given, variables]), file=oracle.stdin, flush=True)
        answer = json.loads(oracle.stdout.readline())
        place = where | {"env": tapstone.with_variables(variables)}
        ours = subprocess.run([tapstone.binary, *words], input=given, capture_output=True, text=True, **place)
        return [ours.returncode, ours.stdout], answer

    with subprocess.Popen([provtrail.with_name("python"), "-c", ORACLE], **pipes, **where) as oracle:
        yield both


def any_json(rng, depth=0):
    bits = struct.unpack("d", struct.pack("Q", rng.getrandbits(64) & ~(1 << 52)))[0]
    numbers = [bits, 1e16, 1e-7, -0.0, rng.random() * 10 ** rng.randint(-9, 22), rng.getrandbits(200), 2**50 + 0.25]
    text = "".join(rng.choices('aé"\\/\n\x00\x1f\x7f\u2028～😀', k=3))
    if depth < 3 and rng.random() < 0.5:
        return rng.choice([{text[n:]: any_json(rng, depth + 1) for n in range(3)}, [any_json(rng, depth + 1), bits]])
    return rng.choice([*numbers, text, None, True])


def spoil(rng, record):
    for _ in range(rng.choice([1, 1, 2, 6])):
        key = rng.choice(FIELDS.split())
        record[key] = rng.choice({"captured_at": TIMES * 3 + ODD, "path": PATHS * 2 + ODD}.get(key, ODD))
        if record[key] is GONE:
            del record[key]


def generate(rng, damage):
    lines, anchors, previous = [], [], None
    for seq in range(1, rng.randint(2, 6)):
        record = {"schema": "provtrail/v1", "seq": seq, "captured_at": f"2024-01-0{seq}T00:00:00Z", "kind": "file"}
        record |= {"content_hash": "sha256:" + hashlib.sha256(b"f").hexdigest(), "session_id": rng.choice("ab")}
        record |= {"path": rng.choice(PATHS) if rng.random() < damage else "f", "prev_hash": previous}
        record["extra"] = {"any": any_json(rng)}
        if rng.random() < damage:
            spoil(rng, record)
        hashed = {key: value for key, value in record.items() if key not in ("id", "record_hash")}
        canonical = json.dumps(hashed, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        previous = "sha256:" + hashlib.sha256(canonical.encode()).hexdigest()
        record |= {"id": f"ev_{previous[7:23]}", "record_hash": previous}
        if rng.random() < damage:
            spoil(rng, record)
        lines.append(json.dumps(record, ensure_ascii=rng.random() < 0.5).encode())
        anchors.append(f"{seq + (rng.random() < damage)}:{previous}")
    if rng.random() < 2 * damage:
        at = rng.randrange(len(lines))
        junk = [b"", b" \x0c", b"[]", b"{}", b"\xff", b'{"a":NaN}', lines[at][:-9], b"\xef\xbb\xbf" + lines[at]]
        lines[at : at + rng.randint(0, 1)] = rng.choice([[], [rng.choice(lines)], [rng.choice(junk)]])
    return rng.choice([b"\n", b"\r\n"]).join([*lines, b""]), anchors


def test_both_give_the_same_verdicts_on_generated_ledgers(tapstone, both):
    rng, codes = random.Random(1), set()
    tapstone.run("sh", "-c", "printf f > f; echo > other; mkdir d; ln -s f in; ln -s .. out")
    for case in range(500):
        ledger, anchors = generate(rng, 0.25 * (case % 4 > 0))
        (tapstone.path / "l.jsonl").write_bytes(ledger)
        flags = rng.choice([[], ["--check-files"]]) + ["--expect", rng.choice(anchors)]
        ours, theirs = both("verify", "l.jsonl", "--json", *flags)
        if theirs[0] == "crash":
            assert ours[0] == 1
            continue
        for answer in (ours, theirs):
            report = json.loads(answer[1])
            answer[1:] = report["record_count"], [(it["seq_or_line"], it["code"]) for it in report["violations"]]
        assert ours == theirs, (case, flags, ledger)
        codes |= {code for _, code in ours[2]}

        ours, theirs = both("head", "l.jsonl")
        assert ours == theirs
        window = [f"--{end}={rng.choice([*TIMES, '2024-01-02T00:00:00Z'])}" for end in ["since", "until"]]
        flags = rng.sample([*window, "--session-id=a", "--enforce"], rng.randint(0, 3))
        ours, theirs = both("check", rng.choice(["l.jsonl"] * 9 + ["no.jsonl"]), "--json", *flags)
        for answer in (ours, theirs):
            answer[1] = json.loads(answer[1]) | {"reason": ""}
        assert ours == theirs, (case, flags)
    assert len(codes) == 18


def test_add_accepts_and_refuses_the_same_and_writes_the_same_fields(tapstone, both):
    (tapstone.path / "f").write_text("é")
    (tapstone.path / "bad.jsonl").write_text("x\n")
    every = "--url=u --tool=t --query=q --title=-é --claim=c --snippet=s --archived-url=a --path=f --session-id=s"
    for flags in [
        *["", "--url=", "--url=u --kind=z", "--url=u --path=../x", "--content-file=absent", "--what"],
        *["--content-text=a --content-file=f", "--content-text=", "--content-file=f --kind=file", every],
        *["--url=u --title= --session-id=", "--url= --content-text=a", "--url=u --url=v"],
    ]:
        answers = both("add", "l.jsonl", *flags.split(), CLAUDE_CODE_SESSION_ID="now")
        for answer in answers:
            varying = ["seq", "id", "captured_at", "prev_hash", "record_hash"]
            answer[1] = answer[1] and {key: key in varying or value for key, value in json.loads(answer[1]).items()}
        assert answers[0] == answers[1], flags
    assert both("add", "bad.jsonl", "--url=u") == ([1, ""], [1, ""])
    assert [code for code, _ in both("verify", "l.jsonl")] == [0, 0]


def test_both_extend_one_file_at_the_same_time(tapstone, provtrail):
    programs = [tapstone.binary, provtrail] * 20
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda program: tapstone.run(program, "add", "l.jsonl", "--url", "é"), programs))
    assert tapstone.run(provtrail, "head", "l.jsonl").stdout == tapstone("head", "l.jsonl").stdout
    assert tapstone.json("head", "l.jsonl")["seq"] == 40


def test_the_two_stop_hooks_agree_over_every_mode_scope_and_state(tapstone, both):
    def entry(year, content="hi", **more):
        return {"type": "user", "timestamp": f"{year}-01-01T00:00:00.000Z", "message": {"content": content}} | more

    def outcome(answer):
        reply = json.loads(answer[1] or "{}")
        states = [state for state in ["MISSING", "UNKNOWN"] if state in answer[1]]
        return answer[0], sorted(reply), reply.get("decision"), states

    tapstone("add", "l.jsonl", "--url", "u", "--session-id", "s")
    (tapstone.path / "bad.jsonl").write_text("x\n")
    not_prompts = [entry(2999, [{"type": "tool_result"}]), entry(2999, isMeta=True), entry(2999, isSidechain=True)]
    for name, entries in {
        "this-turn": [[], entry(2000), *not_prompts],
        "earlier": [entry(2000), entry(2999, [])],
    }.items():
        (tapstone.path / name).write_text("".join(json.dumps(each) + "\n" for each in entries))
    seen = set()

    def compare(config, payload, **variables):
        (tapstone.path / ".provtrail.json").write_text(config if isinstance(config, str) else json.dumps(config))
        ours, theirs = map(outcome, both("hook", "stop", given=json.dumps(payload), **variables))
        assert ours == theirs and ours[0] == 0, (config, payload, variables)
        seen.add(str(ours))

    for mode, scope, ledger, session, transcript, active in itertools.product(
        ["report", "enforce", "strict"],
        ["session", "turn"],
        ["l.jsonl", "bad.jsonl", "new.jsonl", "no/folder.jsonl"],
        ["s", "other", None],
        ["this-turn", "earlier", "absent"],
        [False, True],
    ):
        payload = {"session_id": session, "transcript_path": transcript, "stop_hook_active": active}
        compare({"ledger": ledger, "mode": mode, "scope": scope}, payload | {"cwd": str(tapstone.path)})
    for extra, variable in itertools.product(
        [{}, {"mode": "strict"}, {"enforce": True}, {"mode": "z"}, {"mode": "strict", "scope": "z"}, {"ledger": ""}],
        ["X=", "MODE=report", "MODE=strict", "MODE=Z", "ENFORCE=1", "ENFORCE=yes", "SCOPE=turn", "LEDGER=bad.jsonl"],
    ):
        name, value = variable.split("=")
        compare({"ledger": "l.jsonl"} | extra, {"session_id": "other"}, **{f"PROVTRAIL_{name}": value})
    compare("{", {}, PROVTRAIL_MODE="strict")
    assert len(seen) == 7


def test_the_shipped_hook_works_on_a_tapstone_ledger_and_under_provtrails_name(tapstone):
    settings = json.loads((CI.parent / "packaging/claude-code/settings.json").read_text())
    (tapstone.path / ".provtrail.json").write_text('{"ledger": "ledger", "mode": "enforce"}')
    (tapstone.path / "tapstone.toml").write_text("broken")
    for name in ["tapstone", "provtrail-stop-hook"]:
        (tapstone.path / name).symlink_to(tapstone.binary)
    tapstone("add", "--url", "u", "--config", "/dev/null", CLAUDE_CODE_SESSION_ID="s")
    for command in [settings["hooks"]["Stop"][0]["hooks"][0]["command"], "provtrail-stop-hook"]:
        said = [tapstone.run("sh", "-c", f"""echo '{{"session_id": "{it}"}}' | ./{command}""").stdout for it in "sx"]
        assert said[0] == "" and json.loads(said[1])["decision"] == "block"


def test_sources_are_told_from_fetches_and_export_as_a_provtrail_file(tapstone, provtrail):
    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if self.path == "/gone" else 200)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(gzip.compress(b"the page"))

    with http.server.HTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        url = f"http://localhost:{site.server_port}"
        for flags in [
            f"--url {url.upper()}/a?key=hunter2#part",
            f"--url {url} --content-file page --title é",
            f"--url {url} --content-text invented",
            f"--url {url}/gone",
            f"--url {url}/made-up",
        ]:
            (tapstone.path / "page").write_text("the page")
            tapstone("add", *flags.split())
        assert tapstone.json("check", "--enforce")["state"] == "PRESENT"
        assert "FAIL  observed" in tapstone("check", "--observed", code=1).stdout
        tapstone("run", "--", "curl", "-s", "--compressed", f"{url}/a?key=hunter2", url, f"{url}/gone")
        site.shutdown()
    tapstone("check", "--observed")
    fetches = ["observed", "observed", "other-content", "failed", "not-seen"]
    assert [source["fetch"] for source in tapstone.objects("sources")] == fetches
    assert {event["evidence_class"] for event in tapstone.objects("history")[1:]} == {"DECLARED"}
    tapstone.run("grep", "-r", "hunter2", "ledger", code=1)

    tapstone("export", "--format", "provtrail", "out/sources.jsonl")
    assert "8 record" in tapstone.run(provtrail, "verify", "out/sources.jsonl", "--check-files").stdout
    next((tapstone.path / "out/sources-content").iterdir()).write_text("changed")
    tapstone.run(provtrail, "verify", "out/sources.jsonl", "--check-files", code=1)
