"""Run by the mcp lane, in the official client's own environment and beside a live `serve`."""

import asyncio
import base64
import hashlib
import json
import os
import re
import urllib.request
from pathlib import Path

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client, types


def with_server(use, cwd=None, **variables):
    async def run():
        environment = os.environ | {"HOME": str(Path("../home").resolve())} | variables
        server = StdioServerParameters(command=os.environ["BINARY"], args=["mcp"], env=environment, cwd=cwd)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()

            async def call(name, fails=False, **arguments):
                urllib.request.urlopen(f"{os.environ['PROXY']}/api/version").read()
                result = await session.call_tool(name, arguments)
                assert result.is_error == fails, result
                assert len(result.content[0].text) < 40_000
                called.add(name.replace(".", "_"))
                return result.content[0].text if fails else result.structured_content

            called = set()
            await use(session, call, called)

    asyncio.run(run())


def test_every_tool_and_resource():
    async def use(session, call, called):
        async def read(uri):
            return (await session.read_resource(uri)).contents[0]

        recorded = await call("provenance.record", actor="me", operation="http.response", value={"said": [1, "é"]})
        core = json.loads((await read(recorded["resource_uri"])).text)["core"]
        receipt = json.loads((await read(f"provenance://event/{recorded['receipt_event_identity']}")).text)["core"]
        assert (core["evidence_class"], core["operation"], receipt["evidence_class"]) == (
            "DECLARED",
            "record",
            "OBSERVED",
        )
        found = await call("provenance.inspect", identity=recorded["artifact_identity"])
        assert json.loads(base64.b64decode((await read(found["resource_uri"])).blob))["value"] == {"said": [1, "é"]}
        hidden = await call("provenance.record", actor="me", operation="o", value="gone", retainContent=False)
        assert "DIGEST_ONLY" in (await read(f"provenance://artifact/{hidden['artifact_identity']}")).text

        Path("large.bin").write_bytes(content := os.urandom(700_000))
        source = await call("provtrail_add", content_path="large.bin", kind="file")
        assert source["content_hash"] == f"sha256:{hashlib.sha256(content).hexdigest()}"
        uri, pages = f"provenance://artifact/{source['content_hash']}", []
        while uri:
            page = await read(uri)
            uri, pages = (page.meta or {}).get("next_uri"), [*pages, base64.b64decode(page.blob)]
        assert b"".join(pages) == content and len(pages) == 29

        ids, cursor = [], None
        for _ in range(2):
            page = await call("provenance.search", text="VERSION", limit=2, cursor=cursor)
            ids, cursor = ids + [hit["id"] for hit in page["results"]], page["next_cursor"]
        assert len(set(ids)) == 4
        assert (await call("provenance.inspect", identity=ids[0]))["exchange"]["url"].endswith("/api/version")
        assert (await call("provenance.inspect"))["other_exchanges"] > 4
        assert (await call("provenance.verify"))["ok"] and (await call("provtrail_verify"))["ok"]

        manifest = await call("provenance.finalize")
        assert json.loads((await read(manifest["resource_uri"])).text)["core"]["scope"] == manifest["scope"] == "open"
        await call("provenance.export", destination="bundle")
        package = Path((await call("provenance.package", destination="package"))["destination"])
        custody = next((package / "custody/sha256").iterdir())
        assert (await read(f"provenance://custody/sha256:{custody.stem}")).text == custody.read_text()

        request = {"model": "smol", "stream": False, "options": {"num_ctx": 128, "num_predict": 2}}
        request["messages"] = [{"role": "user", "content": "Count the stones. " * 5000}]
        urllib.request.urlopen(f"{os.environ['PROXY']}/api/chat", json.dumps(request).encode()).read()
        while not (warned := (await call("provenance_search", warning="prompt-cut"))["results"]):
            await asyncio.sleep(0.1)
        assert "num_ctx" in warned[0]["warning_details"][0]["message"]
        (listed,) = (await call("provenance_conversations"))["results"]
        (turn,) = (await call("provenance_transcript", id=listed["id"]))["turns"]
        assert listed["question"].startswith("Count the") and turn["messages"][0]["text"].endswith("has all of it)")
        assert (await call("provenance_inspect", identity=listed["id"]))["next_offset"]

        parts = (await call("provenance_context", id=listed["id"]))["context"]
        assert max(parts, key=lambda it: it["tokens"])["part"] == "user"

        tools = (await session.list_tools()).tools
        assert {tool.name for tool in tools} == called and len(called) == 12
        for tool in tools:
            assert re.fullmatch("[a-zA-Z0-9_-]{1,64}", tool.name) and tool.description
            assert all(
                argument["type"] and argument["description"] for argument in tool.input_schema["properties"].values()
            )
        assert len((await session.list_resource_templates()).resource_templates) == 4
        for _ in range(60):
            await call("provenance.search", limit=1)
        page = await call("provenance_search", limit=100)
        rest = await call("provenance_search", limit=1, cursor=page["next_cursor"])
        assert 20 < len(page["results"]) < 60 and rest["results"][0]["seq"] < page["results"][-1]["seq"]
        first = await session.list_resources()
        second = await session.list_resources(params=types.PaginatedRequestParams(cursor=first.next_cursor))
        assert not {it.uri for it in first.resources} & {it.uri for it in second.resources}
        assert "event_identity" in (await read(second.resources[-1].uri)).text

    with_server(use)


def test_a_caller_stays_inside_its_folders():
    Path("../outside").write_text("private")
    Path("link").symlink_to("../outside")
    Path(".env").write_text("private")
    Path("id").write_text("-----BEGIN OPENSSH PRIVATE KEY-----")

    async def use(session, call, _):
        for path in ["../outside", str(Path("../outside").resolve()), "link", ".env", "id", "ledger/FORMAT"]:
            await call("provtrail_add", fails=True, content_path=path)
        for destination in ["../escaped", str(Path("escaped").resolve()), "a/b", "", ".."]:
            await call("provenance.export", fails=True, destination=destination)
        assert "no argument" in await call("provenance.verify", fails=True, ledger="elsewhere")
        assert "fraction" in await call("provenance.record", fails=True, actor="a", operation="o", value=0.5)
        with pytest.raises(Exception, match="provenance://KIND"):
            await session.read_resource("provenance://artifact/../../outside")

    with_server(use)
    assert not Path("escaped").exists()


def test_a_configured_provtrail_file_gets_the_sources():
    async def use(_, call, __):
        assert (await call("provtrail_add", content_path="large.bin"))["session_id"] == "now"
        assert (await call("provtrail_verify"))["record_count"] == 1

    with_server(use, PROVTRAIL_LEDGER="plain.jsonl", CLAUDE_CODE_SESSION_ID="now")


@pytest.mark.parametrize("folder", ["/", "../home", ".."])
def test_the_root_and_the_home_folder_are_never_allowed_by_default(folder):
    (private := Path("../home/notes.txt").resolve()).parent.mkdir(exist_ok=True)
    private.write_text("private")

    async def use(_, call, __):
        assert "--allow-dir" in await call("provtrail_add", fails=True, content_path=str(private))
        await call("provtrail_add", content="public")

    with_server(use, cwd=folder)
