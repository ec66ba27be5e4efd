"""The manual's commands, run as printed."""

import re
import shutil
from pathlib import Path

from harness import CI

ROOT = CI.parent
AUTHOR = {f"GIT_{who}_{what}": "test@example.invalid" for who in ["AUTHOR", "COMMITTER"] for what in ["NAME", "EMAIL"]}


def blocks(page):
    return re.findall("```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(home, script, **variables):
    return home.run(
        "sh", "-ec", script, **{"PATH": f"{Path(home.binary).parent}:{home.environment['PATH']}"} | variables
    )


def test_a_body_comes_back_from_the_frozen_ledger_with_four_standard_tools(tapstone):
    shutil.copytree(ROOT / "tests/format-1/ledger", tapstone.ledger)
    tools = tapstone.path / "tools"
    tools.mkdir()
    for name in ["sh", "zstd", "tar", "jq", "sha256sum"]:
        (tools / name).symlink_to(shutil.which(name))
    (recipe,) = blocks("docs/format.md")
    for prepare in ["verify", "compact"]:
        tapstone(prepare)
        assert shell(tapstone, f"cd ledger\n{recipe}", PATH=tools).stdout == "../body: OK\n"
        last = [entry for entry in tapstone.objects("log") if entry.get("response_body")][-1]
        assert (tapstone.path / "body").read_text() == tapstone("cat", last["id"], "response").stdout != ""


def test_the_walk_from_capture_to_a_third_party(tapstone, ollama):
    # The page names a model that people have, and a timestamp authority is somebody else's server.
    tapstone.run(ollama.cli, "cp", "smol", "llama3.2", OLLAMA_HOST=ollama.url)
    script = "".join(block for block in blocks("docs/evidence.md") if "TSA_URL" not in block)
    setup = "mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519\n"
    try:
        said = shell(tapstone, setup + script, OLLAMA_HOST=ollama.url, **AUTHOR).stdout
    finally:
        tapstone.run(ollama.cli, "rm", "llama3.2", OLLAMA_HOST=ollama.url)
    assert "signature  VERIFIED" in said and "anchor     VERIFIED" in said and "Erased." in said


def test_the_page_for_agents(tapstone):
    script = "".join(block for block in blocks("docs/agents.md") if not block.startswith(("claude", "ln ")))
    assert "PRESENT" in shell(tapstone, script).stdout
