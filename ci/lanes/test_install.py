"""Each way of installing gives a program that records and verifies, outside the checkout.

The builds are unoptimised and share the checkout's target folder, so that only our own crates are compiled again.
"""

import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from harness import CI, installed

ROOT = CI.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))


def cargo(folder, *words, **variables):
    environment = os.environ | {"CARGO_TARGET_DIR": TARGET} | variables
    done = subprocess.run(["cargo", *map(str, words)], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def new_folder(home):
    """Cargo knows a build by its paths, and pytest gives a test the same path from one run to the next."""
    return Path(tempfile.mkdtemp(dir=home.path))


def install(home, *source):
    # A wrapper with a new path keeps Cargo from taking an earlier build of our crates for this one.
    wrapper = new_folder(home) / "env"
    wrapper.symlink_to(shutil.which("env"))
    flags = "--debug --features full --root installed".split()
    said = cargo(home.path, "install", *flags, *source, RUSTC_WORKSPACE_WRAPPER=wrapper)
    libraries = [*ROOT.glob("*/src/lib.rs"), *ROOT.glob("*/*/src/lib.rs")]
    assert said.count("Compiling tapstone") == len(libraries) + 1, said
    return home.path / "installed/bin/tapstone"


def records_and_verifies(home, binary, ollama):
    home.binary = binary
    body = '{"model": "smol", "prompt": "Hello", "options": {"num_predict": 2}}'
    answer = home("run", "--upstream", ollama.url, "--", "sh", "-c", f"curl -sS $OLLAMA_HOST/api/generate -d '{body}'")
    assert home("cat", "last", "response").stdout == answer.stdout and home.json("log")["outcome"] == "complete"
    assert home.json("verify", "--complete")["exchange_count"] == 1
    home("export", "--format", "parquet", "rows.parquet")
    assert "github-pat" in home("demo", TMPDIR=home.path).stdout


def test_cargo_install_from_git(tapstone, ollama):
    # Of the working tree, so that uncommitted changes are tested too.
    listed = "git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -cT -"
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.invalid commit -qm test"
    subprocess.run(
        f"mkdir source && (cd '{ROOT}' && {listed}) | tar -xC source", shell=True, cwd=tapstone.path, check=True
    )
    tapstone.run("sh", "-c", f"cd source && {commit}")
    binary = install(tapstone, "--locked", "--git", (tapstone.path / "source").as_uri(), "tapstone")
    records_and_verifies(tapstone, binary, ollama)


def test_the_packaged_crates(tapstone, ollama):
    cargo(ROOT, "package", "--quiet", "--workspace", "--exclude=tapstone-formal", "--allow-dirty", "--no-verify")
    crates = new_folder(tapstone)
    for crate in (TARGET / "package").glob("*.crate"):
        with tarfile.open(crate) as archive:
            archive.extractall(crates)
    folders = {folder.name.rsplit("-", 1)[0]: folder for folder in crates.iterdir()}
    main = folders.pop("tapstone")
    # A registry would supply these.
    patches = [f"--config=patch.crates-io.{name}.path='{folder}'" for name, folder in folders.items()]
    records_and_verifies(tapstone, install(tapstone, "--locked", "--path", main, *patches), ollama)


def test_the_release_archive_with_its_man_pages_and_completions(tapstone, ollama):
    installed("system")
    archive = subprocess.run([CI / "archive", tapstone.path], check=True, capture_output=True, text=True).stdout.strip()
    tapstone.run("tar", "-xf", archive, "--strip-components", "1")
    records_and_verifies(tapstone, tapstone.path / "tapstone", ollama)
    assert "fail-closed" in tapstone.run("man", "-l", "man/tapstone-serve.1", MANWIDTH=200).stdout
    press_tab = 'COMP_WORDS=(tapstone log --fol) COMP_CWORD=2; _tapstone tapstone --fol log; echo "${COMPREPLY[@]}"'
    assert tapstone.run("bash", "-c", f". completions/tapstone.bash; {press_tab}").stdout == "--follow\n"
