//! `fairtail streams import`, which speaks the stream protocol to both servers.

use std::io::ErrorKind;
use std::path::PathBuf;

use clap::Args;
use fairtail_broker::definition::stream::strict_settings;
use fairtail_stream_client::{Import, ImportProgress, Login};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::json;

use super::args::pair;
use crate::client::AdminClient;
use crate::failure::{Failure, Outcome};
use crate::output::note;
use crate::process;
use crate::stream_login::{TLS_SCHEME, login};

const INTERRUPTED: i32 = 130;

#[derive(Args)]
pub(crate) struct ImportFlags {
    /// The stream's name at the source
    stream: String,
    /// The source, as rabbitmq-stream://USER:PASSWORD@HOST:PORT/VIRTUAL-HOST, or just HOST; rabbitmq-stream+tls:// for TLS
    #[arg(long, value_name = "URL", env = "FAIRTAIL_IMPORT_FROM", hide_env_values = true)]
    from: String,
    /// A fairtail node's stream address, in the same form; --admin and --user play no part
    #[arg(
        long,
        value_name = "URL",
        env = "FAIRTAIL_IMPORT_TO",
        hide_env_values = true,
        default_value = "127.0.0.1:5552"
    )]
    to: String,
    /// The CAs of the servers that have TLS, in PEM [default: the system's roots]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The copy's name [default: the same]
    #[arg(long = "as", value_name = "NAME")]
    name: Option<String>,
    /// An argument for the copy, such as max-age=7D; a copy that exists must have the same ones
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    argument: Vec<(String, String)>,
    /// Go on copying until Ctrl-C, and then up to the source's end
    #[arg(long)]
    follow: bool,
    /// Continue a copy although it cannot be shown to be of this source
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(admin: &AdminClient, flags: ImportFlags) -> Outcome {
    let ca = flags.tls_ca.as_deref();
    let import = Import {
        source: login("from", &flags.from, ca, None).map_err(Failure::bad_input)?,
        target: login("to", &flags.to, ca, None).map_err(Failure::bad_input)?,
        target_stream: flags.name.unwrap_or_else(|| flags.stream.clone()),
        stream: flags.stream,
        arguments: flags.argument,
        force: flags.force,
    };
    // The server would ignore an argument that it does not know.
    strict_settings(&import.target_stream, &import.argument_pairs()).map_err(Failure::bad_input)?;
    // A CA from the variable may be meant for the admin API, so only one from the flag must have an
    // effect.
    let ca_in_variable = std::env::var_os("FAIRTAIL_TLS_CA").map(PathBuf::from);
    let is_ca_for_this = flags.tls_ca.is_some() && flags.tls_ca != ca_in_variable;
    if is_ca_for_this && import.source.tls.is_none() && import.target.tls.is_none() {
        return Err(Failure::bad_input(format!(
            "--tls-ca has no effect; start --from or --to with {TLS_SCHEME}://"
        )));
    }
    let same = |login: &Login| (login.address.clone(), login.virtual_host.clone());
    if same(&import.source) == same(&import.target) && import.stream == import.target_stream {
        return Err(Failure::bad_input(
            "the source and the copy are the same stream; give --to or --as",
        ));
    }
    let style = ProgressStyle::with_template(
        "{wide_bar} {human_pos}/{human_len} offsets, {per_sec:>10}, {eta} left",
    );
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let report = |ImportProgress { first, next, end, .. }| {
        bar.set_length(end.saturating_sub(first));
        bar.set_position(next.saturating_sub(first));
    };
    let done = process::runtime("import", 0)?.block_on(async {
        let signalled = flags.follow.then(process::signalled).transpose()?;
        let cut_over = async {
            let Some(signalled) = signalled else { return };
            signalled.await;
            if let Ok(again) = process::signalled() {
                tokio::spawn(async move {
                    again.await;
                    std::process::exit(INTERRUPTED)
                });
            }
        };
        import.run(cut_over, report).await.map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => error.to_string(),
            _ => format!("{error}; what was copied stays, and another run goes on from there"),
        })
    });
    bar.finish_and_clear();
    let ImportProgress { messages, next, missed, is_unverified, .. } = done?;
    if is_unverified {
        note("warning: cannot check that the earlier copy is of this source");
    }
    admin.done(
        &json!({ "copied": messages, "next-offset": next, "missed": missed, "unverified": is_unverified }),
        format!("copied {} messages, up to the source's offset {next}", HumanCount(messages)),
    )?;
    if missed > 0 {
        let missed = HumanCount(missed);
        return Err(format!(
            "the copy has a gap: the source had dropped {missed} offsets before they were copied"
        )
        .into());
    }
    Ok(())
}
