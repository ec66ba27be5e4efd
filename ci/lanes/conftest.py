import signal
import subprocess

import pytest
from harness import CI, TOOLS, Home, free_port, installed, sha256

# A shell's background job ignores Ctrl-C, and so would the programs under test. A handled signal is not inherited.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def tapstone(tmp_path):
    home = Home(tmp_path)
    yield home
    home.close()


class Ollama:
    folder = TOOLS / "ollama"
    cli = folder / "env/bin/ollama"

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        subprocess.run([CI / "real-ollama.sh", "start", self.folder, str(self.port)], check=True)

    def stop(self):
        subprocess.run([CI / "real-ollama.sh", "stop", self.folder], check=True)

    def log(self):
        return (self.folder / "server.log").read_text(errors="replace")


@pytest.fixture(scope="session")
def ollama():
    server = Ollama()
    server.stop()
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def python():
    """Python 3.13 with the model SDKs."""
    return installed("clients") / "bin/python"


@pytest.fixture(scope="session")
def provtrail():
    return installed("provtrail") / "bin/provtrail"


@pytest.fixture
def fingerprint(tapstone):
    """Makes root.pem, and origin.pem under it."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
    tapstone.run(*new, *"-subj /CN=root -addext keyUsage=keyCertSign -keyout root.key -out root.pem".split())
    leaf = "-subj /CN=origin -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    tapstone.run(*new, *leaf.split(), *"-CA root.pem -CAkey root.key -keyout origin.key -out origin.pem".split())
    tapstone.run(*new, *"-subj /CN=own -addext subjectAltName=DNS:localhost -keyout own.key -out own.pem".split())
    tapstone.run(*"openssl x509 -in origin.pem -outform DER -out origin.der".split())
    return sha256((tapstone.path / "origin.der").read_bytes())
