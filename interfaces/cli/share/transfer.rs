//! `tapstone transfer`.

use std::path::PathBuf;

use tapstone_config::Settings;
use tapstone_supervisor::console;

use crate::{
    exit::{self, Result},
    flags::{KeyFlag, signers},
};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Wrap a package in a signed offer, as a folder for you to deliver
    Send(Send),
    /// Check an offer, keep its package, and sign a receipt to send back
    Receive(Receive),
}

#[derive(clap::Args)]
pub struct Send {
    package: PathBuf,
    /// A new folder for the transfer
    out: PathBuf,
    /// Your system's name
    #[arg(long, value_name = "NAME")]
    from: String,
    /// The receiver's name
    #[arg(long, value_name = "NAME")]
    to: String,
    #[command(flatten)]
    key: KeyFlag,
}

#[derive(clap::Args)]
pub struct Receive {
    transfer: PathBuf,
    /// The package and the receipt go into a folder here that is named after the transfer
    inbox: PathBuf,
    /// Your system's name, which the offer must be addressed to
    #[arg(long = "as", value_name = "NAME")]
    name: String,
    /// The sender's key: a fingerprint, a public key's file or an allowed-signers file
    #[arg(long, value_name = "KEY", required = true)]
    signer: Vec<String>,
    #[command(flatten)]
    key: KeyFlag,
}

pub fn main(settings: &Settings, action: &Action) -> Result {
    let (delivery, next) = match action {
        Action::Send(args) => (
            tapstone_export::send(&settings.ledger, &args.package, &args.from, &args.to, &args.key.read(), &args.out)?,
            "deliver this folder",
        ),
        Action::Receive(args) => {
            let senders = signers::read(&args.signer)?;
            (
                tapstone_export::receive(
                    &settings.ledger,
                    &args.transfer,
                    &args.name,
                    senders,
                    &args.key.read(),
                    &args.inbox,
                )?,
                "send its `receipt` folder back",
            )
        }
    };
    console::note(if delivery.is_repeat { "this was done before, and nothing has changed" } else { next });
    exit::print(|out| writeln!(out, "{}", delivery.folder.display()))
}
