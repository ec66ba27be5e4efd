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


def blocks(page):
    return re.findall("```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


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
    # A timestamp authority is somebody else's server.
    script = "".join(block for block in blocks("docs/evidence.md") if "TSA_URL" not in block)
    setup = "mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519\n"
    said = shell(tapstone, setup + script, OLLAMA_HOST=ollama.url, **AUTHOR).stdout
    assert "signature  VERIFIED" in said and "anchor     VERIFIED" in said and "Erased." in said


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
    (tapstone.path / ".env").write_text("DB_PASSWORD=correct-horse-battery\n")
    (tapstone.path / "agent").write_text("#!/bin/sh\nexec python app.py\n")
    (tapstone.path / "agent").chmod(0o755)
    variables = {"OLLAMA_HOST": ollama.url, "AGENT": "./agent", "WHO": "user-1", "TAPSTONE_LISTEN": ":0"}
    variables["PATH"] = f"{Path(tapstone.binary).parent}:{Path(sys.executable).parent}:{tapstone.environment['PATH']}"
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
    pages = [ROOT / "README.md", ROOT / "ARCHITECTURE.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())]
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert len(links) > 100 and broken == []
