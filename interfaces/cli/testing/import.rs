//! `tapstone import`.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use tapstone_adapters::{secrets::Scanner, terminal};
use tapstone_config::Settings;
use tapstone_replay::Setup;
use tapstone_supervisor::console;

use crate::{
    exit::{Result, usage},
    flags::SecretFlags,
};

const EXTENSIONS: [&str; 4] = ["yaml", "yml", "json", "har"];

#[derive(clap::Args)]
pub struct Args {
    /// vcrpy cassettes and HAR files, or folders of them. Name them from the top of the project
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The folder of recordings to add to
    #[arg(long, value_name = "FOLDER")]
    to: PathBuf,
    #[command(flatten)]
    secrets: SecretFlags,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let mut files = Vec::new();
    for path in &args.files {
        add_files(path, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
    }
    if files.is_empty() {
        return usage("there is no .yaml, .json or .har file there; name the folder of cassettes");
    }
    let scanner = args.secrets.scanner("", true)?.unwrap_or_default();
    let setup = Setup { mask: settings.mask.clone(), scanner, ..Setup::default() };
    let imported = tapstone_replay::import(&files, &std::env::current_dir()?, &args.to, setup)?;

    for problem in imported.unread.iter().chain(&imported.left_out) {
        console::warn(terminal::inline(&Scanner::default().mask(problem)));
    }
    if !imported.servers_to_add.is_empty() {
        let file = args.to.join("settings.toml");
        console::warn(format!(
            "add {:?} to `servers` in {}, or requests go through to them",
            imported.servers_to_add,
            file.display()
        ));
    }
    console::note(format!(
        "wrote {} to {}, from {}; {} there already, {} left out",
        terminal::count(imported.written, "recording"),
        args.to.display(),
        terminal::count((files.len() - imported.unread.len()) as u64, "file"),
        imported.unchanged,
        imported.left_out.len()
    ));
    let has_any = imported.written + imported.unchanged > 0;
    Ok(if has_any && imported.unread.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Adds `path`, or the cassettes and HAR files under it. Links to folders are not followed.
fn add_files(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if !fs::metadata(path)?.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::path);
    for entry in entries {
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            add_files(&path, files)?;
        } else if path
            .extension()
            .is_some_and(|extension| EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it)))
        {
            files.push(path);
        }
    }
    Ok(())
}
