"""Object storage, Parquet, spans, metrics and HAR, each read by the programs that a team would use."""

import http.server
import json
import re
import threading
import time

import pytest
from harness import CI, TOOLS, eventually, free_port, installed

SQL = "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall(), default=str))"
SPANS = """
import json, sys
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
def value(it):
    found = getattr(it, it.WhichOneof("value"))
    return [value(item) for item in found.values] if it.HasField("array_value") else found
request = ExportTraceServiceRequest.FromString(open(sys.argv[1], "rb").read())
print(json.dumps([
    {"name": span.name, "kind": span.kind, "trace": span.trace_id.hex(), "parent": span.parent_span_id.hex(),
     "status": span.status.code, "nanos": span.end_time_unix_nano - span.start_time_unix_nano}
    | {pair.key: value(pair.value) for pair in span.attributes}
    for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans]))
"""
METRICS = """
import json, sys, urllib.request
from prometheus_client.parser import text_string_to_metric_families as parse
families = parse(urllib.request.urlopen(sys.argv[1]).read().decode())
print(json.dumps({sample.name: sample.value for family in families for sample in family.samples}))
"""
FLOWS = """
def response(flow):
    print(flow.request.method, flow.response.status_code, flow.response.content.hex())
"""


@pytest.fixture
def tool(tapstone):
    return lambda script, *words: json.loads(
        tapstone.run(installed("fleet") / "bin/python", "-c", script, *words).stdout
    )


def chat(tapstone, serve, text="Hello", model="smol", *flags):
    body = {"model": model, "messages": [{"role": "user", "content": text}], "options": {"num_predict": 4, "seed": 7}}
    return tapstone.run("curl", "-sS", f"{serve.url}/api/chat", "-d", json.dumps(body), *flags).stdout


class Seaweed:
    def __init__(self, tapstone):
        installed("fleet")
        self.tapstone, parts = tapstone, ["master", "volume", "filer", "s3"]
        self.ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ["", ".grpc"]}
        self.url = f"http://127.0.0.1:{self.ports['s3.port']}"
        keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret", "AWS_REGION": "us-east-1"}
        tapstone.environment |= keys | {"AWS_ENDPOINT_URL": self.url}
        (tapstone.path / "weed").mkdir()

    def ask(self, path, *flags):
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "test:test-secret"]
        unsigned = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--max-time", "10"]
        return self.tapstone.run("curl", "-sf", *signing, *unsigned, f"{self.url}/{path}", *flags, code=None)

    def start(self):
        flags = "-dir=weed -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -master.telemetry=false -master.volumeSizeLimitMB=64"
        flags += " -volume.max=100 -s3.port.iceberg=0 -master.electionTimeout=1s"
        ports = [f"-{name}={port}" for name, port in self.ports.items()]
        self.running = self.tapstone.spawn(TOOLS / "seaweedfs/bin/weed", "server", *flags.split(), *ports)

        def is_ready():
            assert self.running.process.poll() is None, self.running.said()[-2000:]
            time.sleep(0.3)
            self.ask("evidence", "-X", "PUT")
            return self.ask("evidence/ready", "-X", "PUT", "-d", "yes").returncode == 0

        eventually("SeaweedFS takes an object", is_ready)


def test_three_proxies_push_to_a_store_that_is_killed_meanwhile(tapstone, ollama, tool):
    store, names = Seaweed(tapstone), ["a", "b", "c"]
    store.start()
    flags = "--push s3://evidence/prod --push-every 300ms --max-stall 60s".split()
    proxies = [tapstone.serve(ollama.url, "--ledger", name, *flags) for name in names]

    def traffic(expected):
        for serve in proxies:
            assert '"done":true' in chat(tapstone, serve)
        for serve in proxies:
            serve.wait_for(expected)

    traffic("pushed to")
    store.running.process.kill()
    traffic("cannot push")
    store.start()
    tapstone.run("sh", "-c", f"head -c 20000000 /dev/urandom | curl -sS --data-binary @- {proxies[0].url}/api/embed")
    traffic("(?s)cannot push.*pushed to")
    chat(tapstone, proxies[0], model="absent")
    urls = [re.findall(r"pushed to (\S+)", serve.stop())[-1] for serve in proxies]

    assert [report["ok"] for report in tapstone.objects("verify", "s3://evidence/prod", "--complete")] == [True] * 3
    for name, url in zip(names, urls, strict=True):
        tapstone("pull", url, f"copy-{name}")
        assert tapstone("head", f"copy-{name}").stdout == tapstone("head", name).stdout

    keys = re.findall("<Key>(.*?)</Key>", store.ask("evidence?list-type=2").stdout)
    for key in (key for key in keys if key.endswith(".parquet")):
        assert store.ask(f"evidence/{key}".replace("=", "%3D"), "--create-dirs", "-o", key).returncode == 0
    stats = [tapstone.json("stats", "--ledger", name) for name in names]
    totals = [sum(each[key] for each in stats) for key in ["calls", "input_tokens", "output_tokens"]]
    sums = "SELECT count(kind), sum(input_tokens), sum(output_tokens) FROM "
    assert tool(SQL, sums + "'prod/*/parquet/*/*.parquet'") == [totals] and totals[2] > 0
    for name in names:
        tapstone("export", "--ledger", f"copy-{name}", "--format", "parquet", f"{name}.parquet")
    assert tool(SQL, sums + "'?.parquet'") == [totals]
    queries = re.findall("```sql\n(.*?)```", (CI.parent / "docs/fleet.md").read_text(), re.DOTALL)
    assert len(queries) == 3 and all(tool(SQL, query.replace("s3://evidence/", "")) for query in queries)

    pack = next(key for key in keys if "/packs/" in key)
    assert store.ask(f"evidence/{pack}", "-X", "PUT", "-d", "something else").returncode == 0
    reports = tapstone("verify", "s3://evidence/prod", "--json", code=1).stdout.splitlines()
    assert sorted(json.loads(report)["ok"] for report in reports) == [False, True, True]


def test_rows_have_the_keys_of_log_and_text_only_when_asked(tapstone, ollama, tool):
    serve = tapstone.serve(ollama.url, "--policy", "fail-closed")
    chat(tapstone, serve, "a private prompt", "smol", "--url-query", "q=private")
    serve.process.kill()
    serve.process.wait()
    tapstone("push", "file://store")
    for name, flags in {"bare": [], "text": ["--with-text"]}.items():
        for kind in ["jsonl", "parquet"]:
            tapstone("export", "--format", kind, f"{name}.{kind}", *flags)
        rows = [json.loads(line) for line in (tapstone.path / f"{name}.jsonl").open()]
        assert {column[0] for column in tool(SQL, f"DESCRIBE '{name}.parquet'")} == set(rows[0]) | set(rows[1])
        assert ("a private prompt" in json.dumps(rows)) == bool(flags)
        for row, logged in zip(rows, tapstone.objects("log"), strict=True):
            assert logged.items() <= row.items()
            tapstone("verify", "--expect", f"{row['seq']}:{row['record_hash']}")

    private = "SELECT count(*), count_if(url LIKE '%private') FROM 'store/*/parquet/*/*.parquet'"
    assert tool(SQL, private) == [[2, 1]]
    tapstone("erase", "--yes", "--containing", "private")
    tapstone("push", "file://store")
    assert tool(SQL, private) == [[2, 0]]


@pytest.mark.parametrize("flags", [[], ["--otlp-content"]])
def test_spans_wait_for_the_collector_and_metrics_parse(tapstone, ollama, tool, flags):
    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            assert (self.path, self.headers["X-Team"]) == ("/v1/traces", "a b")
            with (tapstone.path / "spans").open("ab") as spans:
                spans.write(self.rfile.read(int(self.headers["Content-Length"])))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    port, trace, parent = free_port(), "ab" * 16, "cd" * 8
    flags = ["--otlp", f"http://127.0.0.1:{port}", "--metrics", ":0", *flags]
    serve = tapstone.serve(ollama.url, *flags, OTEL_EXPORTER_OTLP_HEADERS="x-team=a%20b")
    chat(tapstone, serve, "a private prompt", "smol", "-H", f"traceparent: 00-{trace}-{parent}-01")
    chat(tapstone, serve, model="absent")
    serve.wait_for("(?s)FAILED.*cannot send spans|cannot send spans.*FAILED")
    metrics_url = serve.wait_for(r"metrics at (\S+)\n")[1]
    metrics = tool(METRICS, metrics_url)
    assert [metrics[f"tapstone_{name}_total"] for name in ["exchanges", "failures", "gaps"]] == [2, 1, 0]
    assert metrics["tapstone_commit_seconds_count"] >= 2 and metrics["tapstone_queue_limit_bytes"] > 0
    assert tapstone.run("curl", "-sf", metrics_url.replace("metrics", "healthz")).stdout == "ok\n"
    with http.server.HTTPServer(("127.0.0.1", port), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        tapstone.run("curl", "-s", serve.url)
        serve.stop()
        collector.shutdown()

    (good, failed, other), logged = tool(SPANS, "spans"), tapstone.json("log")
    assert (good["name"], good["kind"], good["trace"], good["parent"]) == ("chat smol", 3, trace, parent)
    assert (good["gen_ai.provider.name"], good["gen_ai.request.seed"]) == ("ollama", 7)
    assert good["gen_ai.usage.output_tokens"] == logged["output_tokens"] and good["nanos"] > 0
    assert (failed["status"], failed["error.type"], failed["parent"], other["name"]) == (2, "404", "", "GET")
    assert (b"a private prompt" in (tapstone.path / "spans").read_bytes()) == ("--otlp-content" in flags)
    tapstone("verify", "--expect", f"{good['tapstone.seq']}:{good['tapstone.record_hash']}")


def test_mitmproxy_loads_the_har(tapstone, ollama):
    installed("fleet")
    serve = tapstone.serve(ollama.url, "--digest-only", "/api/tags")
    answer = chat(tapstone, serve, "é", "smol", "-H", "Authorization: Bearer hunter2")
    tapstone.run("curl", "-s", f"{serve.url}/api/tags")
    tapstone.run("curl", "-s", "-x", serve.url, "http://127.0.0.1:1/")
    serve.stop()
    tapstone("export", "--format", "har", "out.har")
    (tapstone.path / "flows.py").write_text(FLOWS)
    flows = tapstone.run(TOOLS / "mitmproxy/bin/mitmdump", "-qnr", "out.har", "-s", "flows.py").stdout.splitlines()
    assert flows == [f"POST 200 {answer.encode().hex()}", "GET 200 ", "GET 502 "]
    entries = json.loads((tapstone.path / "out.har").read_text())["log"]["entries"]
    assert [entry["request"]["_masked"] for entry in entries] == [True, False, False]
    assert [entry["response"]["_truncated"] for entry in entries] == [False, True, True]
