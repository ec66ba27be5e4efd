//! Tests of allowed-signers lines. CI's evidence lane compares many more lines with the real ssh-keygen.

use ssh_key::{HashAlg, PublicKey, private::Ed25519Keypair};

use super::signer::Signer;

fn key() -> PublicKey {
    Ed25519Keypair::from_seed(&[7; 32]).public.into()
}

/// `KEY` and `PRINT` in `text` stand for the key and its fingerprint.
fn trusts(text: &str) -> bool {
    let fingerprint = key().fingerprint(HashAlg::Sha256).to_string();
    let text = text.replace("KEY", &key().to_openssh().unwrap()).replace("PRINT", &fingerprint);
    let signers = Signer::read_all(&text).unwrap_or_default();
    signers.iter().any(|signer| signer.is_trusted_for(&fingerprint, "provenance"))
}

#[test]
fn a_key_is_trusted_in_each_form_that_names_it() {
    for text in [
        "KEY",
        "KEY me@laptop namespaces=git\r\n",
        "PRINT",
        "256 PRINT me@laptop (ED25519)",
        "# ours\n\n  me,you\tKEY",
        "\"Ann Lee\" KEY",
        "me NameSpaces=\"git,pro?e*nce\" KEY",
        "me valid-after=\"20200231Z\",valid-before=\"99991231235959\" KEY",
        "me unknown KEY\nyou KEY",
    ] {
        assert!(trusts(text), "{text}");
    }
}

#[test]
fn a_line_that_restricts_a_key_or_is_not_understood_does_not_trust_it() {
    for text in [
        "# me KEY",
        "# old\rme KEY",
        "me namespaces=\"*,!provenance\" KEY",
        "me namespaces=\"PROVENANCE\" KEY",
        "me namespaces=\"\" KEY",
        "me namespaces=provenance KEY",
        "me namespaces=\"git\",namespaces=\"provenance\" KEY",
        "me namespaces=\"provenance\", KEY",
        "me valid-before=\"20200101\" KEY",
        "me valid-after=\"2020\" KEY",
        "me cert-authority KEY",
        "me no-touch-required KEY",
        "!me KEY",
        "@revoked KEY",
        "@revoked * KEY",
        "@revoked PRINT",
        "me namespaces=\"git\" PRINT",
        "me cert-authority KEY PRINT",
    ] {
        assert!(!trusts(text), "{text}");
    }
}

#[test]
fn a_text_that_trusts_nobody_names_its_first_faulty_line() {
    let text = format!("# ours\nme namespaces=git {}", key().to_openssh().unwrap());
    assert!(Signer::read_all(&text).unwrap_err().to_string().ends_with("(line 2: a quotation mark is missing)"));
}

#[test]
fn a_file_with_only_carriage_returns_is_refused_with_that_cause() {
    let text = format!("# ours\rme {}\r", key().to_openssh().unwrap());
    assert!(Signer::read_all(&text).unwrap_err().to_string().contains("LF or CRLF"));
}
