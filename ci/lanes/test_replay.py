"""Record once against a real Ollama, then test without it."""

import http.client
import http.server
import os
import threading

SUITE = """
import json, pathlib
import ollama, openai

def same_as_first_time(name, answer):
    path = pathlib.Path(name + ".seen")
    if not path.exists():
        path.write_text(json.dumps(answer))
    assert json.loads(path.read_text()) == answer

def ask(prompt):
    return [{"role": "user", "content": prompt}]

def test_stream():
    for n in range(2):
        parts = ollama.chat("smol", ask("Name a colour."), stream=True, options={"num_predict": 12, "temperature": 2})
        same_as_first_time(f"stream{n}", [part.message.content for part in parts])

def test_embed():
    same_as_first_time("embed", list(ollama.embed("minilm", "hello").embeddings[0]))

def test_openai():
    client = openai.OpenAI(api_key="none")
    answer = client.chat.completions.create(model="smol", messages=ask("Name a fish."), max_tokens=8)
    same_as_first_time("openai", answer.to_dict())
"""


def test_a_suite_recorded_once_passes_from_git_without_ollama(tapstone, ollama, python):
    suite = tapstone.path / "test_app.py"
    suite.write_text(SUITE)
    pytest = [python, "-B", "-m", "pytest", "-q", "test_app.py"]
    urls = {"OLLAMA_HOST": ollama.url, "OPENAI_BASE_URL": f"{ollama.url}/v1"}
    tapstone("run", "--ledger", "project/recordings", "--", *pytest, **urls)
    tapstone("check", "project/recordings", "--min-calls", 4, "--only-model", "smol,minilm", "--no-failures")
    tapstone("log", "--ledger", "project/recordings")
    git = "git -c core.autocrlf=true -c user.name=test -c user.email=test@example.invalid"
    commit = f"cd project && {git} init -q && {git} add . && {git} commit -qm . && {git} clone -q . ../clone"
    tapstone.run("sh", "-c", commit)
    assert not (tapstone.path / "clone/recordings/cache").exists()

    # Permissions do not bind root, and a read-only mount does.
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    read_only = ["unshare", "--mount", *as_root, "sh", "-c", 'mount --bind -o ro clone clone && exec "$@"', "-"]
    replay = [*read_only, tapstone.binary, "run", "--replay", "clone/recordings", "--"]
    ollama.stop()
    try:
        for words in ["verify --complete", "log", "search fish", "show last", "check --no-gaps"]:
            assert tapstone.run(*read_only, tapstone.binary, *words.split(), "--ledger", "clone/recordings").stdout
        assert "3 passed" in tapstone.run(*replay, *pytest).stdout
        assert "4 answers; 0 missed" in tapstone.run(*replay, *pytest, **urls).stderr

        suite.write_text(SUITE.replace("a fish", "a bird"))
        failed = tapstone.run(*replay, *pytest, code=1, **urls)
        assert "1 failed, 2 passed" in failed.stdout and "messages[0].content" in failed.stdout
        assert 'messages[0].content: was "Name a fish.", now "Name a bird."' in failed.stderr
        assert "MISS" in tapstone.run(*replay, "sh", "-c", 'curl -s "$OLLAMA_HOST/api/tags"; true', code=1).stderr
        assert not tapstone.ledger.exists()
    finally:
        ollama.start()


def test_the_curl_command_repeats_the_request_whatever_it_holds(tapstone):
    seen = []

    class Origin(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, sorted(pair for pair in self.headers.items() if pair[0] != "Host"), body))
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    with http.server.HTTPServer(("127.0.0.1", 0), Origin) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        serve = tapstone.serve(f":{server.server_port}", "--policy", "fail-closed")
        headers = {"X-A": b"'$(touch owned)\xff", "X-Empty": "", "Authorization": "Bearer hush"}
        for body in ["@'; touch owned; '$(touch owned)`touch owned`\\\n\r\x1b[2J\u202eé\n".encode(), bytes(range(256))]:
            connection = http.client.HTTPConnection("127.0.0.1", serve.port)
            connection.request("PUT", "/a/../[1]?x='$b'&y", body, headers)
            connection.getresponse()
            command = tapstone("show", "last", "--curl").stdout
            assert "\x1b" not in command and "hush" not in command
            script = f'tapstone() {{ "{tapstone.binary}" "$@"; }}\n{command}'
            tapstone.run("sh", "-c", script, HEADER_AUTHORIZATION="hush")
            assert seen.pop() == seen.pop() and not (tapstone.path / "owned").exists()
        server.shutdown()


def test_twenty_calls_are_sent_again_with_another_setting_and_compared(tapstone, ollama, python):
    program = """
import ollama
for n in range(20):
    messages = [{"role": "user", "content": f"What is {n} plus 2?"}]
    ollama.chat("smol", messages, options={"temperature": 0, "num_predict": 1, "num_thread": 1})
"""
    tapstone("run", "--session", "before", "--", python, "-c", program, OLLAMA_HOST=ollama.url)
    resend = ["resend", "--session", "before", "--set", "options.num_predict=2", "--as", "after"]
    assert f"sending 20 calls to {ollama.url}" in tapstone(*resend, OLLAMA_HOST=ollama.url).stderr
    *pairs, summary = tapstone.objects("diff", "--session", "before", "--session", "after")
    change = {"path": "settings.options.num_predict", "before": 1, "after": 2}
    assert len(pairs) == 20 and all(pair["request_changes"] == [change] for pair in pairs)
    assert summary["answers_changed"] == 20 and summary["prompts_changed"] == 0
    assert [summary[side]["output_tokens"] for side in ["before", "after"]] == [20, 40]
