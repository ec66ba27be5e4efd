"""The official Python MCP client, while `serve` writes to the same ledger."""

from pathlib import Path

from harness import Home, installed


def test_the_official_client(tapstone, ollama, provtrail):
    (tapstone.path / "project").mkdir()
    project = Home(tapstone.path / "project")
    serve = tapstone.serve(ollama.url, "--ledger", project.ledger, "--policy", "fail-closed")
    client = Path(__file__).parent / "programs/test_mcp_client.py"
    project.run(installed("mcp") / "bin/python", "-B", "-m", "pytest", client, BINARY=tapstone.binary, PROXY=serve.url)
    serve.stop()
    for evidence in ["ledger", "tapstone-exports/bundle", "tapstone-exports/package"]:
        project("verify", evidence)
    project.run(provtrail, "verify", "plain.jsonl", "--check-files")
