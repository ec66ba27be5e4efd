"""SmolLM2 cut to one layer. It talks nonsense, but has the same tokenizer and reads a prompt 30 times as fast."""

import hashlib
import json
import re
import urllib.request
from pathlib import Path
from typing import Any

from harness import CI


def post(url: str, body: Any) -> Any:
    with urllib.request.urlopen(url, json.dumps(body).encode(), timeout=300) as answer:
        return json.load(answer)


def first_layer(weights: bytes) -> bytes:
    """A safetensors file is the length of a JSON header, the header, and the tensors."""
    start = 8 + int.from_bytes(weights[:8], "little")
    header, tensors = {}, bytearray()
    for name, tensor in json.loads(weights[8:start]).items():
        if "data_offsets" in tensor and not re.search(r"layers\.[1-9]", name):
            begin, end = tensor["data_offsets"]
            header[name] = tensor | {"data_offsets": [len(tensors), len(tensors) + end - begin]}
            tensors += weights[start + begin : start + end]
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + tensors


def create(url: str, downloads: Path, name: str, window: int) -> None:
    listed = (CI / "real-ollama.sh").read_text().split("CHAT_FILES='")[1].split("'")[0].split()
    files = {entry.split(":")[1]: (downloads / entry.split(":")[0]).read_bytes() for entry in listed}
    files["model.safetensors"] = first_layer(files["model.safetensors"])
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | {"num_hidden_layers": 1}).encode()
    digests = {file: "sha256:" + hashlib.sha256(content).hexdigest() for file, content in files.items()}
    for file, digest in digests.items():
        upload = urllib.request.Request(f"{url}/api/blobs/{digest}", files[file])
        # Ollama hangs up on the upload of a file that it has.
        if not (downloads.parent / "models/blobs" / digest.replace(":", "-")).exists():
            urllib.request.urlopen(upload).close()
    # Two threads that wait for each other are very slow on a busy machine.
    parameters = {"num_ctx": window, "num_thread": 1}
    template = post(f"{url}/api/show", {"model": "smol"})["template"]
    made = {"model": name, "files": digests, "template": template, "parameters": parameters, "stream": False}
    assert post(f"{url}/api/create", made)["status"] == "success"
