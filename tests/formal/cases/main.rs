//! `cases COUNT` prints so many seeded cases of each kind, one a line: the question, a tab, and the Rust's answer.

/// The recorder's own source, which is private there.
#[allow(dead_code)]
#[path = "../../../proxy/recorder/src/accounts/mod.rs"]
mod accounts;
mod chains;
mod crashes;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let count: u64 = std::env::args().nth(1).context("usage: cases COUNT")?.parse()?;
    for seed in 0..count {
        for case in [chains::case, crashes::case] {
            let folder = tempfile::tempdir()?;
            let (question, answer) = case(&mut fastrand::Rng::with_seed(seed), folder.path())?;
            println!("{question}\t{answer}");
        }
    }
    Ok(())
}
