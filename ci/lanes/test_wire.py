"""Traffic is unaltered, and the ledger holds what crossed the wire."""

import json
import re
import sys

import pytest
from harness import CI, free_port


def bare(digest):
    return digest and digest.removeprefix("sha256:")


@pytest.mark.parametrize("policy", ["fail-open", "fail-closed"])
@pytest.mark.parametrize(("mode", "cases"), [("forward", 42), ("reverse", 40)])
def test_every_case_passes_and_is_recorded_once(tapstone, provtrail, mode, cases, policy):
    port = free_port()
    serve = tapstone.serve(f"127.0.0.1:{port}", "--quiet", "--policy", policy)
    flags = f"--mode {mode} --proxy 127.0.0.1:{serve.port} --origin-port {port} --transcript seen --patience 3"
    report = tapstone.run(sys.executable, CI / "wirecheck.py", *flags.split()).stdout
    assert len(re.findall("^pass", report, re.MULTILINE)) == cases, report
    serve.stop()

    log = tapstone.objects("log")
    complete = [seen for seen in map(json.loads, (tapstone.path / "seen").open()) if seen["complete"]]
    assert len(complete) > cases
    for seen in complete:
        hashes = (bare(seen["request_sha256"]), bare(seen["response_sha256"]))
        is_it = lambda entry: entry["method"] == "CONNECT" or seen["path"] in (entry["url"] or "")  # noqa: B023, E731
        same = [e for e in log if is_it(e) and (bare(e["request_body"]), bare(e["response_body"])) == hashes]
        assert len([entry for entry in same if entry["method"] == seen["method"]]) == 1, seen

    head = tapstone("head").stdout.strip()
    tapstone("compact")
    tapstone("export", "--format", "provtrail", "--with-secrets", "all.jsonl")
    tapstone.run(provtrail, "verify", "all.jsonl")
    tapstone("verify", "--complete", "--expect", head)
