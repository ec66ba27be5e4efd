"""The manual's commands, run as printed."""

import functools
import http.server
import random
import re
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from harness import CI

ROOT = CI.parent
AUTHOR = {f"GIT_{who}_{what}": "test@example.invalid" for who in ["AUTHOR", "COMMITTER"] for what in ["NAME", "EMAIL"]}

PAGES = [str(page.relative_to(ROOT)) for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]]
PAGES_WITH_OUTPUT = [page for page in PAGES if "```console" in (ROOT / page).read_text() and "evidence" not in page]


def blocks(page):
    return re.findall("```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def examples(text):
    """Each command in the `console` blocks, with the output that is shown for it."""
    for block in re.findall("```console\n(.*?)```", text, re.DOTALL):
        yield from (example.split("\n", 1) for example in re.split(r"(?m)^\$ ", block)[1:])


def without_what_varies(text):
    for varies in [
        r"(file://)?/(tmp|home)/\S+",
        r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
        r"[\d.]+ (µs|ms|s|B|KiB|GiB|records?|artifacts?|files?)\b",
        r"\b[0-9a-f]{8,}\b",
        r"(?<=127\.0\.0\.1:)\d+",
        r"\d+\.\d+",
        r"\d+ tokens out, finish reason \w+|(?<=slowest   turn ).*",
    ]:
        text = re.sub(varies, "_", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def check_example(home, command, shown, **variables):
    said = home.run("sh", "-c", f"exec 2>&1; {command}", code=int("# exits 1" in command), **variables).stdout
    lines = ["(.*\n)*?" if line == "..." else re.escape(line) + "\n" for line in without_what_varies(shown)]
    assert re.fullmatch("".join(lines), "".join(f"{line}\n" for line in without_what_varies(said))), (
        f"{command}\n{said}"
    )


def search_path(home):
    return f"{Path(home.binary).parent}:{Path(sys.executable).parent}:{home.environment['PATH']}"


def shell(home, script, **variables):
    return home.run(
        "sh", "-ec", script, **{"PATH": f"{Path(home.binary).parent}:{home.environment['PATH']}"} | variables
    )


def record_a_body(tapstone, size):
    folder = tapstone.path / "served"
    folder.mkdir(exist_ok=True)
    (folder / "index.html").write_text(random.Random(1).randbytes(size).hex())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        tapstone("run", "--", "curl", "-sSf", f"http://127.0.0.1:{server.server_port}/")


@pytest.mark.parametrize(("size", "after_format"), [(100, None), (300_000, None), (100, 1)])
def test_standard_tools_check_a_ledger_and_get_a_body_back(tapstone, size, after_format):
    if after_format:
        shutil.copytree(ROOT / f"tests/format-{after_format}/ledger", tapstone.ledger)
    record_a_body(tapstone, 50_000)
    tapstone("erase", "last", "--yes")
    record_a_body(tapstone, size)
    tools = tapstone.path / "tools"
    tools.mkdir()
    for name in "sh zstd tar jq sha256sum sed grep head tail wc cat xargs mktemp rm".split():
        (tools / name).symlink_to(shutil.which(name))
    (script,) = blocks("docs/format.md")
    for prepare in ["verify", "compact"]:
        tapstone(prepare)
        assert shell(tapstone, f"cd ledger\n{script}", PATH=tools).stdout == tapstone("head").stdout
        assert (tapstone.path / "body").read_text() == tapstone("cat", "last", "response").stdout != ""

    body = (tapstone.path / "body").read_text()
    for folder, old, new in [("events", "http.response", "http.Response"), ("packs", body[100:140], "g" * 40)]:
        copy = shutil.copytree(tapstone.ledger, tapstone.path / f"altered-{folder}")
        for file in (copy / folder).iterdir():
            plain = subprocess.run(["zstd", "-dcf", file], capture_output=True, check=True).stdout
            file.write_bytes(plain.replace(old.encode(), new.encode()))
        assert "is damaged" in tapstone.run("sh", "-c", f"cd {copy}\n{script}", code=1, PATH=tools).stderr


def test_the_walk_from_capture_to_a_third_party(tapstone, ollama, models):
    variables = {"OLLAMA_HOST": ollama.url, "PATH": search_path(tapstone), **AUTHOR}
    shell(tapstone, "mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519")
    for block in re.findall("```\\w+\n.*?```", (ROOT / "docs/evidence.md").read_text(), re.DOTALL):
        for command, shown in examples(block):
            check_example(tapstone, command, shown, **variables)
        # A timestamp authority is somebody else's server.
        if block.startswith("```sh") and "TSA_URL" not in block:
            shell(tapstone, block[6:-3], **variables)
    assert "Erased." in shell(tapstone, "".join(blocks("docs/erasing.md"))).stdout


@pytest.mark.parametrize("kind", ["package", "proof"])
def test_the_note_beside_evidence_checks_it_and_catches_a_change(tapstone, kind):
    for size in [100, 50_000]:
        record_a_body(tapstone, size)
    tapstone.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "sender")
    (tapstone.path / "published.checkpoint").write_text(tapstone("head", "--checkpoint", "--key", "sender").stdout)
    name = "it's mine"
    flags = ["--checkpoint", "published.checkpoint"] if kind == "proof" else []
    tapstone("export", "--format", kind, "--id", "last", *flags, name)
    if kind == "package":
        tapstone("sign", name, "--key", "sender")
    with_tapstone, without = blocks(tapstone.path / f"{name}.README.md")
    assert "OK" in shell(tapstone, with_tapstone).stdout
    said = tapstone.run("sh", "-c", without).stdout
    assert said.endswith("OK\n") and (kind == "package" or "response-body" in said)

    for file in (path for path in (tapstone.path / name).rglob("*") if path.is_file()):
        if kind == "proof" and (
            file.name.endswith(("checkpoint", "-proof"))
            or file.parent.name == "content"
            and f"{file.name}\n" not in said
        ):
            continue
        sound = file.read_bytes()
        file.write_bytes(sound + b" ")
        assert tapstone.run("sh", "-c", without, code=None).stdout != said, file
        file.write_bytes(sound)


@pytest.mark.parametrize("page", PAGES_WITH_OUTPUT)
def test_the_output_that_a_page_shows_is_real(tapstone, ollama, models, page):
    (program,) = re.findall("```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    (tapstone.path / "app.py").write_text(program)
    variables = {"OLLAMA_HOST": ollama.url, "TMPDIR": tapstone.path, "PATH": search_path(tapstone)}
    if page not in ("README.md", "docs/tutorial.md", "docs/comparing.md"):
        tapstone("demo", **variables)
        next(tapstone.path.glob("tapstone-demo-*")).rename(tapstone.ledger)
    for command, shown in examples((ROOT / page).read_text()):
        check_example(tapstone, command, shown, **variables)


def test_the_page_for_agents(tapstone):
    script = "".join(block for block in blocks("docs/agents.md") if not block.startswith(("claude", "ln ")))
    said = shell(tapstone, script).stdout
    assert "Found 1 declared source" in said and "PRESENT" in said


APP = """
import json, os, urllib.request
messages = []
for question in ["What is 1 plus 1?", "And 2 plus 2?"]:
    messages.append({"role": "user", "content": question})
    request = {"model": "llama3.2", "messages": messages, "user": "user-1", "stream": False}
    body = json.dumps(request | {"options": {"num_predict": 4}}).encode()
    messages.append(json.load(urllib.request.urlopen(os.environ["OLLAMA_HOST"] + "/api/chat", body))["message"])
"""
# These need a toolchain, root, Docker or a terminal. Other lanes run what can be run of them.
ELSEWHERE = ("cargo ", "sudo ", "cp packaging", "launchctl ", "tapstone tui")
UNTIL_STOPPED = ("tapstone serve", "tapstone ui")


@pytest.fixture(scope="module")
def models(ollama):
    """The pages name models that people have."""
    variables = {"OLLAMA_HOST": ollama.url, "HOME": str(ollama.folder)}
    for name in ["llama3.2", "qwen3"]:
        subprocess.run([ollama.cli, "cp", "smol", name], env=variables, check=True)
    yield
    subprocess.run([ollama.cli, "rm", "llama3.2", "qwen3"], env=variables, check=True)


def test_the_pages_for_everyday_work(tapstone, ollama, models):
    (tapstone.path / "app.py").write_text(APP)
    (tapstone.path / ".env").write_text("DOOR_CODE=correct-horse-battery\n")
    (tapstone.path / "agent").write_text("#!/bin/sh\nexec python app.py\n")
    (tapstone.path / "agent").chmod(0o755)
    variables = {"OLLAMA_HOST": ollama.url, "AGENT": "./agent", "WHO": "user-1", "TAPSTONE_LISTEN": ":0"}
    variables["PATH"] = search_path(tapstone)
    pages = "debug coding-agents team conversations warnings comparing viewer secrets".split()
    said = ""
    for page in ["README.md", *(f"docs/{name}.md" for name in pages)]:
        lines = [line for block in blocks(page) for line in block.splitlines()]
        for line in (line for line in lines if line and not line.startswith(("#", *ELSEWHERE))):
            if line.startswith(UNTIL_STOPPED) and "-link" not in line:
                running = tapstone.spawn(tapstone.binary, *shlex.split(line, comments=True)[1:], **variables)
                running.wait_for(r"http://127\.0\.0\.1:\d+/#?\S+" if "ui" in line else "listening on")
                running.stop()
            else:
                said += shell(tapstone, line, **variables).stdout
    assert "What is 1 plus 1?" in said and "PASS" in said and "user-1" in said


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())]
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert len(links) > 100 and broken == []
