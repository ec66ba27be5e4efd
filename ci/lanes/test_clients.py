"""Real clients of a real Ollama, recorded with no change to them."""

import json
import os
import signal

import pytest
from harness import TOOLS, eventually, is_listening

HELLO = 'model="smol", messages=[{"role": "user", "content": "Hello"}]'
PYTHON = {
    "ollama.chat": f'import ollama; print(ollama.chat({HELLO}, options={{"num_predict": 9}}).message.content)',
    "openai.chat": f"""import openai
print("".join(part.choices[0].delta.content or "" for part in
    openai.OpenAI().chat.completions.create({HELLO}, max_tokens=9, stream=True)))""",
    "anthropic.messages": f"""import anthropic
print(anthropic.Anthropic().messages.create({HELLO}, max_tokens=9).content[0].text)""",
}
MESSAGES = 'model: "smol", messages: [{ role: "user", content: "Hello" }]'
OPENAI_NODE = f"""new (require("openai").OpenAI)().chat.completions.create({{ {MESSAGES}, max_tokens: 9 }})
    .then((answer) => console.log(answer.choices[0].message.content))"""
OLLAMA_JS = f"""require("ollama").default.chat({{ {MESSAGES}, options: {{ num_predict: 9 }} }})
    .then((answer) => console.log(answer.message.content))"""
NODE_PATH = TOOLS / "node/node_modules"


@pytest.fixture
def run(tapstone, ollama, python):
    urls = {"OLLAMA_HOST": ollama.url, "OPENAI_BASE_URL": f"{ollama.url}/v1", "ANTHROPIC_BASE_URL": ollama.url}
    keys = {"OPENAI_API_KEY": "sk-never-kept", "ANTHROPIC_API_KEY": "sk-never-kept"}

    def run(api, *command):
        variables = urls | keys | {"NO_PROXY": "127.0.0.1", "NODE_PATH": NODE_PATH}
        printed = tapstone("run", "--session", "it", "--", *command, **variables).stdout
        shown = tapstone.json("show", "last")
        assert (shown["api"], shown["outcome"], shown["session"], shown["origin"]) == (
            api,
            "complete",
            "it",
            ollama.url,
        )
        tapstone("verify", "--complete")
        tapstone.run("grep", "-r", "sk-never-kept", "ledger", code=1)
        return printed, shown["text"]

    return run


@pytest.mark.parametrize("api", PYTHON)
def test_python_sdks(run, python, api):
    printed, recorded = run(api, python, "-c", PYTHON[api])
    assert printed == recorded + "\n"


def test_openai_node(run):
    printed, recorded = run("openai.chat", "node", "-e", OPENAI_NODE)
    assert printed == recorded + "\n"


def test_the_ollama_cli(run, ollama):
    printed, recorded = run("ollama.generate", ollama.cli, "run", "--nowordwrap", "smol", "Say hi in one word.")
    assert printed.strip() == recorded.strip()


def test_curl_with_a_fixed_address(run, ollama):
    body = '{"model": "smol", "prompt": "Hello", "stream": false, "options": {"num_predict": 9}}'
    printed, recorded = run("ollama.generate", "curl", "-sS", f"{ollama.url}/api/generate", "-d", body)
    assert json.loads(printed)["response"] == recorded


@pytest.fixture
def in_front(tapstone, ollama):
    """ollama-js knows no address but Ollama's usual one, so that port must be free on this machine."""
    path = f"{ollama.cli.parent}:{os.environ['PATH']}"
    command = [tapstone.binary, "ollama", "--allow-host", "gpu-box"]
    running = tapstone.listening(*command, PATH=path, OLLAMA_MODELS=ollama.folder / "models")
    assert running.port == 11434
    return running, int(running.wait_for(r" for http://127\.0\.0\.1:(\d+)\D")[1])


def test_ollama_js_under_tapstone_ollama(tapstone, in_front, python):
    running, private = in_front
    printed = tapstone.run("node", "-e", OLLAMA_JS, NODE_PATH=NODE_PATH).stdout
    assert "`tapstone ollama` is running on" in tapstone("ollama", code=1).stderr
    assert "systemctl stop ollama" in tapstone("ollama", "--listen", f":{private}", code=1).stderr
    running.stop()
    assert tapstone.json("show", "last")["text"] + "\n" == printed
    assert tapstone.json("sessions")["argv"] == ["ollama", "serve"] and not is_listening(private)
    tapstone("verify", "--complete")


def test_a_team_reaches_it_by_an_allowed_name_and_doctor_knows_the_set_up(tapstone, in_front):
    running, private = in_front

    def ask(host, port):
        return tapstone.run("curl", "-s", "-w%{http_code}", "-H", f"Host: {host}", f"127.0.0.1:{port}/").stdout

    assert ask("gpu-box", private) == "403"
    assert ask("gpu-box", running.port) == ask("localhost:11434", running.port) == "Ollama is running200"
    assert "--allow-host" in ask("other-box", running.port)
    findings = tapstone.objects("doctor")
    assert {finding["state"] for finding in findings if finding["check"] != "ledger"} == {"ok"}, findings
    assert "in front of Ollama" in str(findings) and "11435" not in str(findings)
    running.stop()
    urls = [entry["url"] for entry in tapstone.objects("log")]
    assert urls == ["http://gpu-box/", "http://localhost:11434/", "http://127.0.0.1:11434/"]


def test_ollama_does_not_outlive_a_killed_tapstone(in_front):
    running, private = in_front
    running.process.send_signal(signal.SIGKILL)
    eventually("Ollama stops", lambda: not is_listening(private))


def test_tapstone_fails_when_ollama_dies(tapstone, in_front):
    running, _ = in_front
    # Its other child is the shell that would end Ollama if tapstone were killed.
    children = tapstone.run("ps", "-o", "pid=,comm=", "--ppid", running.process.pid).stdout.splitlines()
    (server,) = [child.split()[0] for child in children if child.split()[1] == "ollama"]
    os.kill(int(server), signal.SIGKILL)
    assert running.process.wait(60) == 1 and "ended by itself" in running.said()
    assert tapstone.json("sessions")["signal"] == 9
