"""A network namespace that has only loopback, where the vendors' names lead to stand-ins."""

import json
import os
import subprocess
from typing import Any

from harness import CI, TOOLS, Home

PROGRAMS = CI / "lanes/programs"
HOSTS = ["api.openai.com", "api.anthropic.com", "team.openai.azure.com", "gateway.test", "localhost"]

Outcome = tuple["subprocess.CompletedProcess[str]", list[Any]]


class Island:
    """The namespace. Calling it runs a command there, and returns how that went and what the stand-ins were asked."""

    def __init__(self, home: Home, stand_ins: str = "stand_ins.py") -> None:
        self.home = home
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
        home.run(*new, *"-subj /CN=root -addext keyUsage=keyCertSign -keyout root.key -out root.pem".split())
        names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in HOSTS)
        leaf = f"-subj /CN=origin -addext {names} -addext basicConstraints=CA:FALSE -CA root.pem -CAkey root.key"
        home.run(*new, *leaf.split(), *"-keyout origin.key -out origin.pem".split())
        (home.path / "hosts").write_text(f"127.0.0.1 {' '.join(HOSTS)}\n::1 ip6-localhost\n")

        is_root = os.geteuid() == 0
        unshare = ["unshare", "--net", "--mount", *([] if is_root else ["--map-root-user"])]
        setup = 'PATH=$PATH:/usr/sbin ip link set lo up && mount --bind hosts /etc/hosts && exec "$@"'
        servers = home.spawn(*unshare, "sh", "-c", setup, "-", "python3", PROGRAMS / stand_ins)
        servers.wait_for("ready")
        self.enter: list[object] = ["nsenter", "--target", servers.process.pid, "--net", "--mount", "--wd"]
        self.enter += [] if is_root else ["--user", "--preserve-credentials"]
        devices = home.run(*self.enter, "cat", "/proc/net/dev").stdout.splitlines()[2:]
        routes = home.run(*self.enter, "cat", "/proc/net/route").stdout.splitlines()[1:]
        assert devices[0].split()[0] == "lo:" and not routes

    def __call__(self, *words: object, code: int | None = 0, **variables: object) -> Outcome:
        log = self.home.path / "requests.jsonl"
        log.write_text("")
        usual: dict[str, object] = dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], self.home.path / "root.pem")
        usual |= dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "sk-never-kept")
        usual |= {"NODE_PATH": TOOLS / "frameworks/node_modules"}
        usual |= dict.fromkeys(["LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"], "True")
        done = self.home.run(*self.enter, *words, code=code, **usual | variables)
        return done, [json.loads(line) for line in log.read_text().splitlines()]

    def run(self, *words: object, **options: Any) -> Outcome:
        return self(self.home.binary, "run", *words, **options)
