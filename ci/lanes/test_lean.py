"""The Lean model: its proofs, and its agreement with the Rust."""

import json
import os
import random
import re
import shutil
import subprocess

import format1
import pytest
from format1 import ROOT
from harness import installed, sha256
from test_proofs import ask, model  # noqa: F401 (a fixture)

FORMAL = ROOT / "tests/formal"
LEANS_OWN = {"propext", "Quot.sound", "Classical.choice"}
CASES = 400

# The file, a rule as it is written there, and a plausible mistake in it.
MISTAKES = [
    (
        "proxy/recorder/src/accounts/mod.rs",
        "[oldest_unwritten, oldest_lost]",
        "[oldest_unwritten, oldest_lost.and(None)]",
    ),
    ("store/src/recover.rs", "record.watermark().or(self.watermark)", "record.watermark().or(None)"),
    ("verify/src/chain.rs", "if previous != link.previous", "if previous.is_some() != link.previous.is_some()"),
    ("core/src/chain.rs", ", expected == end))", ", expected.len() == end.len()))"),
]


def lake(folder, *words, **arguments):
    environment = os.environ | {"PATH": f"{installed('lean') / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(["lake", *words], cwd=folder, env=environment, capture_output=True, text=True, **arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = shutil.copytree(FORMAL, tmp_path_factory.mktemp("lean") / "formal", ignore=shutil.ignore_patterns(".lake"))
    lake(folder, "build")
    return folder


def answers(built, questions):
    return lake(built, "exe", "model", input="".join(f"{it}\n" for it in questions)).splitlines()


def axioms(built):
    lines = sorted(lake(built, "env", "lean", "Axioms.lean").splitlines())
    return {name.removeprefix("Tapstone."): set(used.split()) for name, used in (it.split(":") for it in lines)}


def test_every_theorem_rests_on_leans_own_axioms_alone(built, capsys):
    found = axioms(built)
    with capsys.disabled():
        print("", *(f"{name}: {' '.join(sorted(used)) or 'none'}" for name, used in found.items()), sep="\n")
    assert {name: used for name, used in found.items() if used - LEANS_OWN} == {}
    written = [
        name for path in FORMAL.glob("Tapstone/*") for name in re.findall(r"(?m)^theorem (\S+)", path.read_text())
    ]
    documented = re.findall(r"(?m)^\| `([a-z_]+)` \|", (ROOT / "docs/formal.md").read_text())
    assert len(documented) == 9 and set(documented) <= set(written) <= set(found)


def test_an_axiom_of_our_own_would_be_seen(built, tmp_path):
    copy = shutil.copytree(built, tmp_path / "formal")
    with (copy / "Tapstone.lean").open("a") as root:
        root.write("axiom wish : False\ntheorem Tapstone.anything : 1 = 2 := wish.elim\n")
    lake(copy, "build", "Tapstone")
    assert axioms(copy)["anything"] == {"wish"}


def cases(workspace, output, count):
    """Each question, and the answer of the Rust in `workspace`."""
    done = format1.cargo(workspace, output, "build", "--locked", "--workspace", "--example", "cases")
    assert done.returncode == 0, done.stderr
    printed = subprocess.run(
        [output / "debug/examples/cases", str(count)], stdout=subprocess.PIPE, text=True, check=True
    )
    return zip(*(line.split("\t") for line in printed.stdout.splitlines()), strict=True)


def test_the_model_answers_as_the_rust_does(built, tmp_path):
    questions, ours = cases(ROOT, tmp_path, CASES)
    assert answers(built, questions) == list(ours)
    assert min(ours.count("passes"), ours.count("fails")) > CASES / 5
    assert sum(bool(re.search(r"gap:.* abandoned \d", answer)) for answer in ours) > CASES / 5


def test_each_mistake_in_the_rust_makes_them_disagree(built, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns("target", ".*"), copy_function=shutil.copy)
    for name, rule, mistake in MISTAKES:
        original = (source / name).read_text()
        assert original.count(rule) == 1, f"{name} has changed, so this mistake needs writing again"
        (source / name).write_text(original.replace(rule, mistake))
        questions, ours = cases(source, tmp_path / "output", 100)
        assert answers(built, questions) != list(ours), mistake
        (source / name).write_text(original)


def test_the_commands_do_to_a_ledger_what_the_models_actions_do(built, tapstone, model):  # noqa: F811
    rng, actions, lines, named = random.Random(22), [], [], set()

    def note_new_lines():
        now = tapstone.run("sh", "-c", "zstd -dcf ledger/events/*").stdout.splitlines(keepends=True)
        for line in now[len(lines) :]:
            record, start = json.loads(line), line.rpartition(',"seq":')[0].encode().hex()
            is_erasure = record["events"][0]["op"] == "erasure"
            in_line = [it["id"] for event in record["events"] for it in event.get("artifacts", [])]
            ids = [it[7:] for it in [*in_line, record.get("detail")] if it]
            actions.append(":".join(["erase" if is_erasure else "record", start, *ids]))
            named.update(ids)
        lines[:] = now

    def chat(word):
        serve = tapstone.serve(model)
        ask(serve, word)
        serve.stop()

    chat("first")
    note_new_lines()
    changes = [chat, lambda word: tapstone("record", "--value", word)]
    changes.append(lambda word: tapstone("erase", "--containing", word, "--yes", code=None))
    views = ["log", "show last", "stats", "search kestrel", "history", "verify", "head", "sessions"]
    for _ in range(60):
        if rng.random() < 0.5:
            rng.choice(changes)(rng.choice(["kestrel", "heron", "sparrow"]))
            note_new_lines()
        else:
            # What these do is not looked at. The model says that they change nothing, and the end must agree.
            words = rng.choice([*views, "compact", "compact"])
            before = tapstone("head").stdout
            tapstone(*words.split(), code=None)
            assert tapstone("head").stdout == before, words
            actions.append("compact" if words == "compact" else "present")
    assert {action.split(":")[0] for action in actions} == {"record", "erase", "compact", "present"}

    final = tapstone.run("sh", "-c", "zstd -dcf ledger/events/*").stdout
    classes = [event["class"] for line in final.splitlines() for event in json.loads(line)["events"]]
    held = sorted(it for it in named if tapstone("cat", f"sha256:{it}", code=None).returncode == 0)
    assert set(classes) == {"OBSERVED", "DECLARED"} and 0 < len(held) < len(named)
    expected = f"lines {sha256(final)[7:]} classes {' '.join(classes)} content {' '.join(held)}"
    assert answers(built, [f"history {' '.join(actions)}"]) == [expected]
