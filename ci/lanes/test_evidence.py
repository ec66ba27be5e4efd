"""ssh-keygen and git agree with what tapstone signs and anchors."""

import json
import shutil

import pytest
from harness import CI, eventually

VECTORS = CI.parent / "tests/vectors/provenance"
AUTHOR = {f"GIT_{who}_{what}": "test@example.invalid" for who in ["AUTHOR", "COMMITTER"] for what in ["NAME", "EMAIL"]}


@pytest.fixture
def package(tapstone):
    tapstone("record", "--value", "some evidence")
    tapstone("export", "--format", "package", "p")
    for name in ["sender", "receiver"]:
        tapstone.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name)


def openssh_accepts(tapstone, record, message, key, namespace):
    (tapstone.path / "sig").write_text(json.loads((tapstone.path / record).read_text())["core"]["signature"])
    (tapstone.path / "allowed").write_text(f"someone {(tapstone.path / key).read_text()}")
    check = f"ssh-keygen -Y verify -f allowed -I someone -n {namespace} -s sig < {message}"
    return tapstone.run("sh", "-c", check, code=None).returncode == 0


def test_a_signature_is_trusted_only_for_a_key_that_was_named(tapstone, package):
    assert "signature is required" in tapstone("verify", "p", "--signer", "sender.pub", code=1).stdout
    fingerprint = tapstone("sign", "p/", "--key", "sender").stdout.split()[2].rstrip(";")
    assert fingerprint in tapstone.run("ssh-keygen", "-lf", "sender.pub").stdout
    assert not openssh_accepts(tapstone, "p.signature.json", "p/package.json", "receiver.pub", "provenance")
    assert openssh_accepts(tapstone, "p.signature.json", "p/package.json", "sender.pub", "provenance")

    assert tapstone.json("verify", "p")["dimensions"]["signature"] == "UNKNOWN"
    assert "unknown key" in tapstone("verify", "p").stdout
    for signer in [fingerprint, "sender.pub", "allowed"]:
        assert tapstone.json("verify", "p", "--signer", signer)["dimensions"]["signature"] == "VERIFIED"
    assert "UNTRUSTED_SIGNER" in tapstone("verify", "p", "--signer", "receiver.pub", code=1).stdout
    key = (tapstone.path / "sender.pub").read_text()
    for options, code in [('namespaces="git,prov*"', 0), ('namespaces="git"', 1), ('valid-before="20200101"', 2)]:
        (tapstone.path / "allowed").write_text(f"someone {options} {key}")
        tapstone("verify", "p", "--signer", "allowed", code=code)

    tapstone("export", "--format", "package", "later")
    assert "BAD_SIGNATURE" in tapstone("verify", "later", "--signature", "p.signature.json", code=1).stdout


def test_signing_with_a_passphrase_or_an_agent_and_not_with_another_kind_of_key(tapstone, package):
    tapstone.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "open sesame", "-f", "locked")
    (tapstone.path / "ask").write_text("#!/bin/sh\necho open sesame\n")
    (tapstone.path / "ask").chmod(0o700)
    asking = {"SSH_ASKPASS": tapstone.path / "ask", "SSH_ASKPASS_REQUIRE": "force"}
    tapstone("sign", "p", "--key", "locked", "-o", "asked.json", **asking)

    tapstone.spawn("ssh-agent", "-D", "-a", "agent")
    eventually("the agent listens", (tapstone.path / "agent").exists)
    tapstone.run("ssh-add", "locked", SSH_AUTH_SOCK="agent", **asking)
    (tapstone.path / "locked").unlink()
    tapstone("sign", "p", "--key", "locked.pub", "-o", "agent.json", SSH_AUTH_SOCK="agent")
    for record in ["asked.json", "agent.json"]:
        assert openssh_accepts(tapstone, record, "p/package.json", "locked.pub", "provenance")

    tapstone.run("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", "other")
    assert "not an Ed25519 key" in tapstone("sign", "p", "--key", "other", code=1).stderr
    assert not (tapstone.path / "p.signature.json").exists()


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_git_holds_the_anchor_and_nothing_else_is_committed(tapstone, package, object_format):
    tapstone.run("sh", "-c", f"git init -q --object-format {object_format} r && touch r/staged && git -C r add .")
    tapstone("anchor", "p", "--git-repo", "r", **AUTHOR)
    core = json.loads((tapstone.path / "p.git-anchor.json").read_text())["core"]
    assert tapstone.run("git", "-C", "r", "ls-tree", "--name-only", "HEAD").stdout.split() == [core["path"]]
    payload = tapstone.run("git", "-C", "r", "show", f"{core['commit_oid']}:{core['path']}").stdout
    assert json.loads(payload)["subject_identity"] == tapstone.json("verify", "p")["identity"]
    assert tapstone.json("verify", "p")["dimensions"]["anchor"] == "UNKNOWN"
    assert tapstone.json("verify", "p", "--git-repo", "r")["dimensions"]["anchor"] == "VERIFIED"
    tapstone.run("git", "init", "-q", "--object-format", object_format, "empty")
    assert "ANCHOR_MISMATCH" in tapstone("verify", "p", "--git-repo", "empty", code=1).stdout


def test_the_vector_anchor_verifies(tapstone):
    shutil.copytree(VECTORS / "trust", tapstone.path / "r")
    rebuild = "git init -q && git add package.provenance && git write-tree"
    tapstone.run("sh", "-c", f"cd r && {rebuild} && git hash-object -w -t commit anchor-commit.txt")
    words = ["verify", VECTORS / "package", "--anchor", "r/package.git-anchor.json", "--git-repo", "r"]
    assert "no branch or tag reaches" in tapstone(*words, code=1).stdout
    tapstone.run("sh", "-c", "cd r && git tag anchor $(git hash-object -t commit anchor-commit.txt)")
    report = tapstone.json(*words)
    assert report["dimensions"]["anchor"] == "VERIFIED"


def test_a_transfer_is_signed_both_ways_and_a_repeat_changes_nothing(tapstone, package):
    send = "transfer send p outbox --from lab --to auditor --key sender".split()
    receive = "transfer receive outbox inbox --ledger theirs --key receiver".split()
    tapstone(*send)
    assert "addressed to" in tapstone(*receive, "--as", "press", "--signer", "sender.pub", code=1).stderr
    assert "UNTRUSTED" in tapstone(*receive, "--as", "auditor", "--signer", "receiver.pub", code=1).stderr
    receive += ["--as", "auditor", "--signer", "sender.pub"]
    folder = tapstone(*receive).stdout.strip()

    def everything():
        return {
            path: path.read_bytes() for path in tapstone.path.rglob("*") if path.is_file() and "cache" not in path.parts
        }

    before = everything()
    assert "done before" in tapstone(*send).stderr and "done before" in tapstone(*receive).stderr
    assert everything() == before
    tapstone("verify", f"{folder}/receipt", "--transfer", "outbox", "--package", "p", "--signer", "receiver.pub")
    assert tapstone.json("verify", f"{folder}/package")["identity"] == tapstone.json("verify", "p")["identity"]
    for name, key in [("outbox/offer", "sender.pub"), (f"{folder}/receipt/receipt", "receiver.pub")]:
        assert openssh_accepts(tapstone, f"{name}.signature.json", f"{name}.json", key, "provenance-transfer")
    assert tapstone.objects("history")[-1]["operation"] == "transfer.sent"
    assert tapstone.objects("history", "--ledger", "theirs")[-1]["operation"] == "transfer.received"


def allowed_signers_lines():
    """Each line has KEY where the key goes. All are about the principal `me`, or about nobody."""
    principals = ["me", '"me"', 'm"e"', "you,me", "*", "m?", "*,!you", "!me", "me,!me", "*,!*", '"me', '""', ",me"]
    principals += ["@revoked", "@revoked *", "@revoked me", "@cert-authority me", "#me", " \tme", "# old\rme", "me\0"]
    patterns = ["provenance", "git", "git,provenance", "git, provenance", "*", "prov*", "*nce", "p*v*e", "pro?enance"]
    patterns += ["provenance?", "Provenance", "", ",", "!git", "*,!git", "*,!provenance", "!prov*,provenance"]
    patterns += ["provenance-transfer", "a b,provenance", r"a\",provenance", "[p]rovenance", "provenance,"]
    patterns += ["provenance," + "x" * length for length in [1022, 1024]]
    times = ["20200101", "20990101", "202001011200", "20990101120000", "20200101Z", "20990101z", "20990101UTC"]
    times += ["2020", "2099010112", "2020-01-01", "20201301", "20200231", "20990132", "202001012400", "20200101000061"]
    times += ["19700101Z", "19691231", "99991231235959Z", "", "Z"]
    options = [f'namespaces="{pattern}"' for pattern in patterns]
    options += [f'valid-{end}="{time}"' for end in ["after", "before"] for time in times]
    good = 'namespaces="provenance"'
    options += ["namespaces=provenance", "namespaces='provenance'", 'namespaces="provenance', 'namespaces ="*"']
    options += ["valid-before=20990101", "namespaces", "cert-authority", "CERT-AUTHORITY", "restrict", 'from="*"', ","]
    options += [good.upper(), 'NameSpaces="provenance"', 'VALID-BEFORE="20200101"', f"x{good}", f"{good}x"]
    others = [good, 'valid-after="20200101"', 'valid-before="20200101"', "cert-authority", "unknown", ""]
    options += [f"{first}{between}{good}" for first in others for between in [",", " ", ",,"]]
    options += [f"{good},", 'valid-after="20200101",valid-after="20210101"']
    options += ['valid-after="20200101",valid-before="20990101"', 'valid-after="20990101",valid-before="20200101"']
    lines = [f"{principal} KEY" for principal in principals] + [f"me {option} KEY" for option in options]
    lines += ["me\tKEY", f"me\t{good}\t KEY", "me KEY\r", 'me KEY namespaces="git"', "me KEYx", "me xKEY"]
    return [*lines, "me unknown KEY\nme KEY", "@revoked * KEY\nme KEY", 'me namespaces="git" KEY\nme KEY']


def test_an_allowed_signers_line_gets_the_verdict_of_ssh_keygen(tapstone, package):
    tapstone("sign", "p", "--key", "sender")
    assert openssh_accepts(tapstone, "p.signature.json", "p/package.json", "sender.pub", "provenance")
    key = " ".join((tapstone.path / "sender.pub").read_text().split()[:2])
    check = "ssh-keygen -Y verify -f allowed -I me -n provenance -s sig < p/package.json"
    theirs, ours = {}, {}
    for line in allowed_signers_lines():
        (tapstone.path / "allowed").write_text(line.replace("KEY", key) + "\n")
        theirs[line] = tapstone.run("sh", "-c", check, code=None).returncode == 0
        ours[line] = tapstone("verify", "p", "--signer", "allowed", code=None).returncode == 0
    assert ours == theirs
    assert 40 < sum(theirs.values()) < len(theirs) - 40


def test_signing_and_anchoring_a_folder_of_parts_does_each_part(tapstone, package):
    for value in ["second", "third"]:
        tapstone("record", "--value", value)
    count = len(tapstone("export", "--format", "package", "parts", "--max-files", "16").stdout.split())
    assert count > 2
    assert "file of its own" in tapstone("sign", "parts", "--key", "sender", "-o", "one.json", code=2).stderr
    assert len(tapstone("sign", "parts", "--key", "sender").stdout.splitlines()) == count
    tapstone.run("git", "init", "-q", "r")
    tapstone("anchor", "parts", "--git-repo", "r", **AUTHOR)
    verify = "verify parts --complete --signer sender.pub --git-repo r".split()
    dimensions = tapstone.json(*verify)["dimensions"]
    assert [dimensions[name] for name in ["coverage", "signature", "anchor"]] == ["VERIFIED"] * 3
    (tapstone.path / f"parts/part-0002-of-{count:04}.git-anchor.json").unlink()
    assert "git-anchor is required" in tapstone(*verify, code=1).stdout
