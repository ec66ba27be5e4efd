"""A team's week with a folder of recordings: real Git, pytest, xdist, vitest, node:test, SDKs and Ollama."""

import http.server
import json
import os
import re
import shutil
import ssl
import threading
import time

import pytest
from harness import CI, TOOLS, install_plugin, installed

APP = """
import anthropic, ollama, openai

SHORT = {"num_predict": 12, "temperature": 0}

def user(prompt):
    return [{"role": "user", "content": prompt}]

def name(thing):
    parts = ollama.chat("smol", user(f"Name a {thing}."), stream=True, options=SHORT)
    return "".join(part.message.content for part in parts)

def riddle():
    client = openai.OpenAI(api_key="none")
    wild = {"max_tokens": 16, "temperature": 2, "stream": True}
    parts = client.chat.completions.create(model="smol", messages=user("Tell a riddle."), **wild)
    return "".join(part.choices[0].delta.content or "" for part in parts if part.choices)

def greet():
    try:
        client = anthropic.Anthropic(api_key="none")
        return client.messages.create(model="smol", messages=user("Say hello."), max_tokens=8).content[0].text
    except anthropic.APIError:
        return "Hello"
"""
SUITE = """
import subprocess, sys
import app, ollama, pytest

@pytest.fixture(scope="session")
def vector():
    return ollama.embed("minilm", "hello").embeddings[0]

@pytest.mark.parametrize("thing", ["fish", "bird"])
def test_name(thing, vector, tapstone_calls):
    assert app.name(thing) == tapstone_calls[0].text != ""
    assert [call.messages[0]["text"] for call in tapstone_calls] == [f"Name a {thing}."] and len(vector) == 384

def test_riddle():
    assert app.riddle()

def test_greet():
    assert app.greet()

def test_subprocess():
    program = "import ollama; ollama.generate('smol', 'Hi', options={'num_predict': 4})"
    subprocess.run([sys.executable, "-c", program], check=True)
"""
SCRIPT = """
import assert from "node:assert";
import { Ollama } from "ollama";
import OpenAI from "openai";
import { describe, test } from "RUNNER";
import { calls } from "tapstone";

const messages = [{ role: "user", content: "Name a tree." }];

describe("the app", () => {
  test("streams", async () => {
    const client = new Ollama({ host: process.env.OLLAMA_HOST });
    let text = "";
    const parts = await client.chat({ model: "smol", messages, stream: true, options: { num_predict: 6 } });
    for await (const part of parts) {
      text += part.message.content;
    }
    assert.equal((await calls())[0].text, text);
  });
});

test("swallows errors", async () => {
  const client = new OpenAI({ apiKey: "none" });
  await client.chat.completions.create({ model: "smol", messages, max_tokens: 4 }).catch(() => {});
});
"""
GIT = "git -c user.name=test -c user.email=test@example.invalid".split()
AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
NO_NETWORK = ["unshare", "--net", *AS_ROOT, "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def from_manual(first_line):
    """The block of docs/recordings.md that starts like this."""
    blocks = re.findall("```\\w+\n(.*?)```", (CI.parent / "docs/recordings.md").read_text(), re.DOTALL)
    return next(block for block in blocks if block.startswith(first_line))


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    return install_plugin("recordings", tmp_path_factory.mktemp("plugin"))


class Project:
    def __init__(self, home, plugin, url, name="project"):
        self.home, self.plugin, self.url, self.path = home, plugin, url, home.path / name
        self.path.mkdir(exist_ok=True)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def change(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def run(self, *words, code=0, live=True, **variables):
        """All that it prints. Unless it is `live`, it is in CI, and has no network and no address of a server."""
        urls = {"OLLAMA_HOST": self.url, "OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url}
        common = {"PYTHONPATH": self.plugin, "TAPSTONE_BINARY": self.home.binary, "NO_COLOR": 1}
        command = [*([] if live else NO_NETWORK), "env", "-C", self.path, *words]
        done = self.home.run(*command, code=code, **common | (urls if live else {"CI": "true"}) | variables)
        return done.stdout + done.stderr

    def pytest(self, *words, **options):
        return self.run(TOOLS / "recordings/bin/pytest", "-q", *words, **options)

    def install_npm_package(self):
        """Lays out the package as `ci/npm` does, beside the runners and SDKs."""
        self.run("node", CI.parent / "packaging/npm/stage.cjs", self.home.binary, self.home.path / "stage")
        shutil.copytree(self.home.path / "stage/main", self.path / "node_modules/tapstone")
        for package in (TOOLS / "vitest/node_modules").iterdir():
            (self.path / "node_modules" / package.name).symlink_to(package)

    def javascript(self, runner, suite):
        """Sets a runner up as the manual says, and returns the command that runs `suite`."""
        self.install_npm_package()
        node = TOOLS / "node26/bin/node" if runner == "node26" else "node"
        if runner == "jest":
            suite = re.sub('import (.*) from "tapstone";', r"const \1 = tapstone;", suite)
            suite = re.sub('import .* from "RUNNER";', "", suite)
            self.write("app.test.js", re.sub('import (.*) from (".*");', r"const \1 = require(\2);", suite))
            self.write("jest.config.js", from_manual("// jest.config.js"))
            return [node, "node_modules/jest/bin/jest.js", "--testTimeout=60000", "--transform={}"]
        module = "vitest" if runner == "vitest" else "node:test"
        self.write("setup.mjs", from_manual("// setup.mjs").replace('"vitest"', f'"{module}"'))
        self.write("app.test.mjs", suite.replace("RUNNER", module))
        settings = '{ test: { setupFiles: ["./setup.mjs"], testTimeout: 60000 }, cacheDir: ".cache" }'
        self.write("vitest.config.mjs", f"export default {settings};")
        if runner == "vitest":
            return [node, "node_modules/vitest/vitest.mjs", "run"]
        return [node, "--import", "./setup.mjs", "--test"]

    def git(self, *words):
        return self.run(*GIT, *words)

    def commit(self):
        """The recordings that it adds, changes or deletes."""
        self.git("add", "-A")
        changed = self.git("diff", "--cached", "--no-renames", "--name-status", "--", "*.http.toml")
        self.git("commit", "-qm", ".", "--allow-empty")
        return sorted(
            re.sub(r"\t.*recordings/|-\w{10}\.http\.toml", " ", line).strip() for line in changed.splitlines()
        )

    def recordings(self):
        return sorted(str(path.parent.relative_to(self.path)) for path in self.path.rglob("*.http.toml"))


def test_a_teams_week(tapstone, ollama, plugin):
    team = Project(tapstone, plugin, ollama.url)
    team.write("pyproject.toml", from_manual("[tool.pytest") + 'pythonpath = ["."]\n')
    team.write(".gitignore", "__pycache__\n")
    team.write("app.py", APP)
    team.write("tests/test_app.py", SUITE)
    team.git("init", "-qb", "main")

    # Record, with two workers that both need the session's fixture.
    assert "6 recorded, 0 missed" in team.pytest("-n2")
    first = team.commit()
    assert len(first) == 6 and "A _shared/embed-hello" in first
    assert "A tests/test_app/test_riddle/completions-tell-a-riddle" in first

    # Replay from a fresh clone, with Windows' line ends and no server.
    team.git("-c", "core.autocrlf=true", "clone", "-q", ".", "../clone")
    clone = Project(tapstone, plugin, None, "clone")
    assert all(b"\r\n" in path.read_bytes() for path in clone.path.rglob("*.http.toml"))
    said = clone.pytest("-n2", live=False)
    assert "5 passed" in said and "0 recorded, 0 missed, 0 unused" in said and "edited" not in said
    # An editor's button runs one test, from its folder.
    assert "1 passed" in clone.run(
        "env", "-C", "tests", TOOLS / "recordings/bin/pytest", "test_app.py::test_riddle", live=False
    )

    # Two branches each add a test.
    for branch in ["flower", "river"]:
        team.git("checkout", "-qb", branch, "main")
        team.write(f"tests/test_{branch}.py", f"import app\n\ndef test_it():\n    assert app.name('{branch}')\n")
        assert "1 recorded" in team.pytest(f"tests/test_{branch}.py")
        assert team.commit() == [f"A tests/test_{branch}/test_it/chat-name-a-{branch}"]
    team.git("checkout", "-q", "main")
    team.git("merge", "-qm", ".", "flower", "river")

    # A prompt changes. CI fails that test alone, and shows why.
    team.change("app.py", "Tell a riddle.", "Tell a short riddle.")
    said = team.pytest(live=False, code=1)
    assert "1 failed, 6 passed" in said and 'was "Tell a riddle.", now "Tell a short riddle."' in said
    said = team.pytest("-k", "riddle")
    assert "1 recorded, 0 missed, 1 unused" in said and re.search("unused .*completions-tell-a-riddle", said)
    team.commit()

    # Recording again touches only a file whose answer is another.
    assert "0 recorded and 2 unchanged" in team.pytest("-k", "fish", "--tapstone-record=all")
    team.pytest("-k", "riddle", "--tapstone-record=all")
    assert team.commit() == ["M tests/test_app/test_riddle/completions-tell-a-short-riddle"]

    # Stale files go: the old prompt's, a deleted test's, and a deleted file's.
    team.change("tests/test_app.py", "def test_subprocess", "def former_subprocess")
    (team.path / "tests/test_river.py").unlink()
    assert "3 dropped" in team.pytest("--tapstone-drop-unused", live=False)
    assert team.commit() == [
        "D tests/test_app/test_riddle/completions-tell-a-riddle",
        "D tests/test_app/test_subprocess/generate-hi",
        "D tests/test_river/test_it/chat-name-a-river",
    ]

    # The application breaks in its use of an answer, and in a request whose error it swallows.
    team.change("app.py", '"".join(part.message', '" ".join(part.message')
    team.change("app.py", "max_tokens=8", "max_tokens=0")
    said = team.pytest("-n2", live=False, code=1)
    assert "3 failed, 2 passed" in said and "max_tokens: was 8, now 0" in said


@pytest.mark.parametrize("runner", ["vitest", "jest", "node20", "node26"])
def test_javascript_runners_record_replay_and_fail_for_a_miss(tapstone, ollama, plugin, runner):
    app = Project(tapstone, plugin, ollama.url)
    node, *words = app.javascript(runner, SCRIPT)
    (suite,) = [path.name for path in app.path.glob("app.test.*")]

    assert app.run(node, *words).count("tapstone: recorded") == 2
    streams, swallows = sorted(app.recordings(), reverse=True)
    assert streams.startswith("tests/recordings/app.test/the-app-streams")
    assert swallows == "tests/recordings/app.test/swallows-errors"
    assert "tapstone:" not in app.run(node, *words, live=False)

    under_run = app.run(tapstone.binary, "run", "--recordings", "tests/recordings", "--", node, *words, live=False)
    assert "tapstone:" not in under_run

    if not runner.startswith("node"):
        app.change(suite, "swallows errors", "hides errors")
        assert (
            "tapstone: moved" in app.run(node, *words) and "tests/recordings/app.test/hides-errors" in app.recordings()
        )

    app.change(suite, "max_tokens: 4", "max_tokens: 5")
    said = app.run(node, *words, live=False, code=1, TAPSTONE_DROP_UNUSED=1)
    assert "max_tokens: was 4, now 5" in said and re.search(r"1 failed( \||,) 1 passed|pass 1\n. fail 1", said)
    said = app.run(node, *words, TAPSTONE_DROP_UNUSED=1)
    assert said.count("tapstone: recorded") == len(re.findall("tapstone: (dropped|moved)", said)) == 1
    assert len(app.recordings()) == 2


class Counting(http.server.BaseHTTPRequestHandler):
    """Answers each call with how many there have been."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.count += 1
        body = json.dumps({"response": str(self.server.count), "done": True}).encode()
        time.sleep(0.05)
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


@pytest.fixture
def counting(tapstone, plugin, fingerprint):
    """A project whose model is at an HTTPS address that its tests name themselves."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tapstone.path / "origin.pem", tapstone.path / "origin.key")
    tapstone.environment["TAPSTONE_UPSTREAM_CA"] = str(tapstone.path / "root.pem")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Counting) as server:
        server.socket, server.count = context.wrap_socket(server.socket, server_side=True), 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project = Project(tapstone, plugin, f"https://localhost:{server.server_port}")
        project.server = server
        project.write("pytest.ini", "[pytest]\ntapstone_recordings = rec\n")
        client = f"""
import json, urllib.request
def ask(prompt):
    body = json.dumps({{"model": "m", "prompt": prompt}}).encode()
    return json.load(urllib.request.urlopen("{project.url}/api/generate", body))["response"]
"""
        project.write("client.py", client)
        yield project
        server.shutdown()


def test_a_misspelt_setting_stops_the_suite_before_it_calls_a_model(counting):
    counting.write("pytest.ini", "[pytest]\ntapstone_recording = rec\n")
    counting.write("test_it.py", "from client import ask\ndef test_it():\n    ask('Hi')\n")
    stopped = counting.pytest(code=4)
    assert "only setting is tapstone_recordings" in stopped and "1 passed" not in stopped and "1 failed" not in stopped


def test_workers_agree_on_what_they_share_also_when_recording_again(counting):
    suite = """
import pytest
from client import ask

@pytest.fixture(scope="session")
def topic():
    yield ask("topic")
    ask("goodbye")

@pytest.mark.parametrize("n", range(6))
def test_it(topic, n):
    ask(f"about {topic}")
"""
    counting.write("test_shared.py", suite)
    for mode in ["missing", "all"]:
        counting.server.count = 100 * (mode == "all")
        counting.pytest("-n3", f"--tapstone-record={mode}", "--tapstone-drop-unused")
        assert counting.server.count % 100 == 8 and counting.recordings().count("rec/_shared") == 2
        assert "replayed 8 answers; 0 recorded, 0 missed, 0 unused" in counting.pytest(live=False)
    counting.change("test_shared.py", 'ask("goodbye")', "")
    assert "0 unused" in counting.pytest("-k", "1", live=False)
    assert "1 unused" in counting.pytest(live=False)


def test_nothing_is_dropped_for_a_test_that_did_not_run_or_did_not_pass(counting):
    suite = """
import os, pytest
from client import ask

def test_one():
    ask("one")

class TestMore:
    def test_two(self):
        {"skip": pytest.skip, "fail": pytest.fail}.get(os.environ.get("TWO"), str)("")
        ask("two")
"""
    counting.write("test_two.py", suite)
    counting.pytest()
    drop = "--tapstone-drop-unused"
    for words in [["-k", "one"], ["test_two.py::test_one"], ["--collect-only"], ["--setup-only"], ["-n1", "-k", "one"]]:
        counting.pytest(drop, *words)
    counting.pytest(drop, TWO="skip")
    counting.pytest(drop, TWO="fail", code=1)
    counting.pytest(drop, "--lf")
    assert len(counting.recordings()) == counting.server.count == 2
    assert "replayed 2 answers" in counting.run(
        counting.home.binary, "run", "--replay", "rec", TOOLS / "recordings/bin/pytest"
    )


def test_a_secret_or_a_miss_fails_its_test_whatever_the_test_does(counting):
    suite = """
import hashlib, pytest
from client import ask

def test_leak():
    ask("ghp_" + hashlib.sha256().hexdigest()[:36])

@pytest.mark.xfail
def test_expected():
    ask("new")

def test_innocent():
    pass
"""
    counting.write("test_bad.py", suite)
    said = counting.pytest("-k", "not expected", code=1)
    assert "1 failed, 1 passed" in said and "holds a secret: github-pat" in said and not counting.recordings()
    assert "2 failed, 1 passed" in counting.pytest(live=False, code=1)
    assert "cannot start /absent" in counting.pytest(code=4, TAPSTONE_BINARY="/absent")
    counting.write("rec/settings.toml", "ignore = 1")
    assert "settings.toml" in counting.pytest(code=4)


def test_node_tests_use_https_and_each_keeps_its_own_folder(counting):
    counting.install_npm_package()
    counting.write("setup.mjs", from_manual("// setup.mjs").replace('"vitest"', '"node:test"'))
    call = f"""fetch("{counting.url}/api/generate", {{ method: "POST", body: '{{"model": "m"}}' }})"""
    suite = f"""
import test from "node:test";
const ask = async () => (await {call}).json();
test("skips", (t) => (process.env.SKIP ? t.skip() : ask()));
test("twin", ask);
test("twin", ask);
test("outer", async (t) => {{
  await t.test("inner", ask);
  await ask();
}});
"""
    counting.write("a.test.mjs", suite)
    for node in ["node", TOOLS / "node26/bin/node"]:
        for skip in ["", "1"]:
            counting.run(node, "--import", "./setup.mjs", "--test", SKIP=skip, TAPSTONE_DROP_UNUSED=1)
            assert counting.server.count == len(set(counting.recordings())) == 5


TWINS = """
import pytest
from client import ask

def test_first(tapstone_calls):
    assert ask("same") == "1" == tapstone_calls[0].text

class TestMore:
    def test_second(self):
        assert ask("same") == "2"
"""


def test_a_plugins_suite_gives_the_same_results_under_run(counting):
    counting.write("test_twins.py", TWINS)
    run = [counting.home.binary, "run", "--recordings", "rec"]
    command = ["--", TOOLS / "recordings/bin/pytest", "-q"]
    assert "2 failed" in counting.run(*run, "--record", "none", *command, code=1) and counting.server.count == 0
    assert "2 recorded" in counting.run(*run, *command)
    recorded = counting.recordings()
    assert "2 passed" in counting.pytest(live=False)
    for more in [[], ["-n2"], ["-k", "second"]]:
        said = counting.run(*run, "--drop-unused", *command, *more, live=False)
        assert "0 missed, 0 dropped" in said and "warning" not in said and counting.recordings() == recorded


def test_a_renamed_test_takes_its_files_along_and_a_new_one_takes_none(counting):
    counting.write("test_twins.py", TWINS)
    counting.pytest()
    counting.change("test_twins.py", "test_first", "test_early")
    said = counting.pytest("--tapstone-drop-unused", live=False)
    assert "2 passed" in said and "a test that is gone" in said and "rec/test_twins/test_first" in counting.recordings()
    assert "moved rec/test_twins/test_first/" in counting.pytest("test_twins.py::test_early")
    (counting.path / "test_twins.py").rename(counting.path / "test_pair.py")
    assert counting.pytest().count("moved") == 2 and counting.server.count == 2
    assert all(folder.startswith("rec/test_pair/") for folder in counting.recordings())

    counting.write(
        "test_pair.py", f'{TWINS.replace("test_first", "test_early")}\ndef test_new():\n    assert ask("same") == "3"\n'
    )
    assert "1 recorded" in counting.pytest("test_pair.py::test_new")
    assert "3 passed" in counting.pytest(live=False)


def test_timing_comes_from_a_flag_a_variable_or_the_folder(counting):
    suite = 'import time\nfrom client import ask\ndef test_slow():\n    began = time.monotonic()\n    ask("a")\n'
    counting.write("test_slow.py", suite)
    counting.pytest()
    (file,) = counting.path.rglob("*.http.toml")
    file.write_text(re.sub(r"after-ms = \d+", "after-ms = 1500", file.read_text()))
    counting.write("test_slow.py", suite + "    assert time.monotonic() - began > 1.4\n")
    counting.pytest("--tapstone-timing=recorded", live=False)
    counting.pytest(live=False, TAPSTONE_TIMING="recorded")
    counting.write("rec/settings.toml", 'timing = "recorded"')
    counting.pytest(live=False)


def test_python_sdks_accept_what_is_scripted(tapstone, plugin):
    app = Project(tapstone, plugin, None)
    app.write("pytest.ini", "[pytest]\ntapstone_recordings = rec\n")
    app.write("test_sdks.py", (CI / "lanes/programs/scripted/test_sdks.py").read_text())
    app.write("test_manual.py", f"from app import summarise\n{from_manual('def test_it_retries')}")
    client = 'openai.OpenAI(api_key="none").responses'
    app.write("app.py", f'import openai\nsummarise = lambda text: {client}.create(model="m", input=text).output_text')
    assert "21 passed" in app.pytest(live=False) and not app.recordings()
    app.write("test_unused.py", "def test_it(tapstone_script):\n    tapstone_script.fail(500)\n")
    assert "status 500 was used 0 of 1 times" in app.pytest("test_unused.py", live=False, code=1)


@pytest.mark.parametrize("runner", ["vitest", "jest"])
def test_node_sdks_accept_what_is_scripted(tapstone, plugin, runner):
    app = Project(tapstone, plugin, None)
    command = app.javascript(runner, (CI / "lanes/programs/scripted/sdks.mjs").read_text().replace("vitest", "RUNNER"))
    assert "12 passed" in app.run(*command, live=False) and not app.recordings()


def test_the_npm_packages_types_fit_the_manual(tapstone, plugin):
    app = Project(tapstone, plugin, None)
    app.install_npm_package()
    wrong = '// @ts-expect-error\nawait script.fail("429");\n'
    app.write("a.mts", from_manual("// setup.mjs") + from_manual("import { calls") + wrong)
    app.write("app.mjs", "export const summarise = async (text) => text;")
    flags = "--noEmit --strict --skipLibCheck --allowJs --module nodenext --target es2023".split()
    app.run(installed("javascript") / "node_modules/.bin/tsc", *flags, "a.mts")


VCR_SUITE = """
import openai, pytest

pytestmark = pytest.mark.vcr

def ask(prompt, **more):
    messages = [{"role": "user", "content": prompt}]
    client = openai.OpenAI(api_key="sk-planted")
    return client.chat.completions.create(model="smol", messages=messages, max_tokens=5, **more)

@pytest.mark.parametrize("thing", ["fish", "a/b: c?"])
def test_stream(thing):
    assert "".join(part.choices[0].delta.content or "" for part in ask(thing, stream=True) if part.choices)

class TestWhole:
    def test_twice(self):
        assert ask("Hi").id != ask("Hi", temperature=1).id

def test_error():
    with pytest.raises(openai.NotFoundError):
        openai.OpenAI(api_key="none").embeddings.create(model="absent", input="a")
"""


@pytest.mark.parametrize("serializer", ["yaml", "json"])
def test_a_suite_of_pytest_recording_is_imported_and_passes_unchanged(tapstone, ollama, plugin, serializer):
    app = Project(tapstone, plugin, ollama.url)
    app.write("tests/test_app.py", VCR_SUITE)
    config = (
        f"import pytest\n@pytest.fixture(scope='module')\ndef vcr_config():\n    return dict(serializer='{serializer}')"
    )
    app.write("tests/conftest.py", config)
    assert "4 passed" in app.run(installed("vcr") / "bin/pytest", "--record-mode=once")
    for cassette in (app.path / "tests/cassettes").glob("*/test_stream*"):
        cassette.write_bytes(b"\xef\xbb\xbf" + cassette.read_bytes().replace(b"\n", b"\r\n"))

    assert "wrote 5 recordings" in app.run(tapstone.binary, *from_manual("tapstone import").split()[1:])
    assert "tests/recordings/tests/test_app/test_error" in app.recordings()
    assert not any("planted" in path.read_text() for path in app.path.rglob("*.http.toml"))
    shutil.rmtree(app.path / "tests/cassettes")
    app.write("pyproject.toml", from_manual("[tool.pytest"))
    said = app.pytest("--strict-markers", live=False, OPENAI_BASE_URL=f"{ollama.url}/v1")
    assert "4 passed" in said and "replayed 5 answers; 0 recorded, 0 missed, 0 unused" in said


def test_a_har_saved_by_chromium_is_imported_and_replays(tapstone, ollama, plugin):
    app = Project(tapstone, plugin, ollama.url)
    request = json.dumps({"model": "smol", "prompt": "Name a café.", "options": {"num_predict": 6}})
    program = CI / "lanes/programs/save_har.py"
    answer = tapstone.run(
        installed("browser") / "bin/python", program, ollama.url, request, app.path / "page.har"
    ).stdout
    saved = (app.path / "page.har").read_bytes()
    assert json.loads(saved)["log"]["creator"]["name"] == "WebInspector"
    (app.path / "notepad.har").write_bytes(b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n"))
    for name in ["page", "notepad"]:
        app.run(tapstone.binary, "import", f"{name}.har", "--to", name)
        ask = ["curl", "-sS", f"{ollama.url}/api/generate", "-d", request]
        assert app.run(tapstone.binary, "run", "--recordings", name, "--", *ask, live=False).startswith(answer)
    assert answer.count("\n") > 2
