//! `fairtail streams import` and `super-streams import`, which speak the stream protocol to both servers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use clap::Args;
use fairtail_broker::definition::stream::strict_settings;
use fairtail_broker::stream::MAX_REFERENCE_LEN;
use fairtail_stream_client::{Import, ImportOptions, ImportProgress, Imported, Login};
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::{Map, json};

use crate::client::AdminClient;
use crate::failure::{Failure, Outcome};
use crate::flag_values::pair;
use crate::login_url::{STREAM, TLS_SCHEME, login};
use crate::output::{note, print};
use crate::process;

const INTERRUPTED: i32 = 130;
const MAX_CONCURRENT_PARTITIONS: usize = 8;

#[derive(Args)]
pub(crate) struct ImportFlags {
    /// Its name at the source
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
    /// Carry over this consumer's stored offset, at the end
    #[arg(long, value_name = "NAME", value_parser = reference)]
    consumer: Vec<String>,
    /// Carry over this publisher's sequence, at the end, so that its repeats are still dropped
    #[arg(long, value_name = "NAME", value_parser = reference)]
    publisher: Vec<String>,
    /// The application property or annotation that holds each message's filter value
    #[arg(long, value_name = "NAME")]
    filter_property: Option<String>,
}

fn reference(text: &str) -> Result<String, &'static str> {
    (1..=MAX_REFERENCE_LEN)
        .contains(&text.len())
        .then(|| text.into())
        .ok_or("a name has 1 to 255 bytes")
}

/// `binding_keys` is set for a super stream.
pub(crate) async fn run(
    admin: &AdminClient,
    flags: ImportFlags,
    binding_keys: Option<&[String]>,
) -> Outcome {
    let follows = flags.follow;
    let import = checked(flags)?;
    let imports = match binding_keys {
        Some(keys) => import.of_partitions(keys).await.map_err(|error| error.to_string())?,
        None => vec![import],
    };
    let done = copy_all(&imports, follows).await?;
    let done: Vec<_> = imports.into_iter().map(|import| import.stream).zip(done).collect();
    report(admin, &done, binding_keys.is_some())
}

fn checked(flags: ImportFlags) -> Outcome<Import> {
    let ca = flags.tls_ca.as_deref();
    let import = Import {
        source: login(STREAM, "from", &flags.from, ca, None).map_err(Failure::bad_input)?,
        target: login(STREAM, "to", &flags.to, ca, None).map_err(Failure::bad_input)?,
        target_stream: flags.name.unwrap_or_else(|| flags.stream.clone()),
        stream: flags.stream,
        options: ImportOptions {
            arguments: flags.argument,
            force: flags.force,
            consumers: flags.consumer,
            publishers: flags.publisher,
            filter_property: flags.filter_property,
        },
    };
    // The server would ignore an argument that it does not know.
    strict_settings(&import.target_stream, &import.options.argument_pairs())
        .map_err(Failure::bad_input)?;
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
    Ok(import)
}

async fn copy_all(imports: &[Import], follows: bool) -> Result<Vec<Imported>, String> {
    let style = ProgressStyle::with_template(
        "{wide_bar} {human_pos}/{human_len} offsets, {per_sec:>10}, {eta} left",
    );
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let counts = RefCell::new(vec![(0, 0); imports.len()]);
    let show_progress = |n: usize, ImportProgress { first, next, end, .. }| {
        let now = (next.saturating_sub(first), end.saturating_sub(first));
        let before = std::mem::replace(&mut counts.borrow_mut()[n], now);
        bar.set_position(bar.position() + now.0 - before.0);
        bar.set_length(bar.length().unwrap_or(0) + now.1 - before.1);
    };
    let signalled = follows.then(process::signalled).transpose()?;
    let cut_over = async {
        let Some(signalled) = signalled else { return };
        signalled.await;
        if let Ok(again) = process::signalled() {
            tokio::spawn(async move {
                again.await;
                std::process::exit(INTERRUPTED)
            });
        }
    }
    .shared();
    let copy = |(n, import)| {
        Import::run(import, cut_over.clone(), move |progress| show_progress(n, progress))
    };
    // Each partition that is followed needs its connections the whole time.
    let at_once = if follows { imports.len().max(1) } else { MAX_CONCURRENT_PARTITIONS };
    let done = futures_util::stream::iter(imports.iter().enumerate())
        .map(|(n, import)| copy((n, import)).map_ok(move |done| (n, done)))
        .buffer_unordered(at_once);
    let done = done.try_collect::<BTreeMap<_, _>>().await;
    bar.finish_and_clear();
    done.map(|done| done.into_values().collect()).map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => error.to_string(),
        _ => format!("{error}; what was copied stays, and another run goes on from there"),
    })
}

fn report(admin: &AdminClient, done: &[(String, Imported)], is_super_stream: bool) -> Outcome {
    let mut lines = Vec::new();
    let mut results = Map::new();
    for (stream, Imported { progress, offsets, sequences }) in done {
        let ImportProgress { messages, next, missed, is_unverified, .. } = *progress;
        let of = if is_super_stream { format!("{stream}: ") } else { String::new() };
        if is_unverified {
            note(format!("warning: {of}cannot check that the earlier copy is of this source"));
        }
        lines.push(format!(
            "{of}copied {} messages, up to the source's offset {next}",
            HumanCount(messages)
        ));
        let mut result = json!({ "copied": messages, "next-offset": next, "missed": missed, "unverified": is_unverified });
        for (key, what, values) in
            [("offsets", "stored offset", offsets), ("sequences", "sequence", sequences)]
        {
            for (name, value) in values {
                result[key][name] = json!(value);
                match value {
                    Some(value) => {
                        lines.push(format!("{of}carried over the {what} of {name}, {value}"))
                    }
                    None => note(format!("warning: {of}the source has no {what} of {name:?}")),
                }
            }
        }
        results.insert(stream.clone(), result);
    }
    let answer = if is_super_stream {
        json!({ "partitions": results })
    } else {
        results.into_values().next().unwrap_or_default()
    };
    admin.show(&answer, |_| lines.iter().try_for_each(print))?;
    let missed: u64 = done.iter().map(|(_, done)| done.progress.missed).sum();
    if missed > 0 {
        let missed = HumanCount(missed);
        return Err(format!(
            "the copy has a gap: the source had dropped {missed} offsets before they were copied"
        )
        .into());
    }
    Ok(())
}
