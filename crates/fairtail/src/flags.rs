//! The command line. Each flag of `serve` is also a `FAIRTAIL_*` variable and a key of the
//! configuration file, which is read as the flags' defaults.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use clap::error::{ContextKind, ErrorKind};
use clap::{
    ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, value_parser,
};
use fairtail_broker::users::User;
use fairtail_sqs::Definition;
use hyper::http::uri::Authority;
use tracing::level_filters::LevelFilter;
use url::Url;

use crate::admin_client::AdminClient;
use crate::config_file::{self, File};
use crate::simulate::Simulate;
use crate::streams::Streams;
use crate::tls::TlsFlags;
use crate::users::Users;

/// Fair SQS queues, and RabbitMQ streams whose history lives in an object store.
#[derive(Parser)]
#[command(name = "fairtail", version)]
pub(crate) enum Command {
    /// Run a node
    Serve(Box<Serve>),
    /// Check every manifest and fragment in an object store
    Verify(Verify),
    /// Compare the isolation modes on a scenario or your own trace, in virtual time
    Simulate(Box<Simulate>),
    /// See and change a cluster, or start one to try
    Cluster(Cluster),
    /// See and change who may do what
    Users(Users),
    /// Work with streams
    #[command(subcommand)]
    Streams(Streams),
}

#[derive(Args)]
pub(crate) struct Cluster {
    #[command(flatten)]
    pub admin: AdminClient,
    #[command(subcommand)]
    pub action: ClusterAction,
}

#[derive(Subcommand)]
pub(crate) enum ClusterAction {
    /// Show each node, and what it holds and leads
    Status {
        /// Print the admin API's answer
        #[arg(long)]
        json: bool,
    },
    /// Move all of a node's leaders and replicas to other nodes, and wait for that
    Drain(NodeName),
    /// Let a drained node take its share again
    Resume(NodeName),
    /// Drain a node, running or dead, and take it out of the cluster for good
    Remove(NodeName),
    /// Run three nodes on this machine, until Ctrl-C
    Local {
        /// Where they keep their data and their object store
        #[arg(long, value_name = "DIR", default_value = "./fairtail-cluster")]
        dir: PathBuf,
        /// Added to every port
        #[arg(long, value_name = "N", default_value = "0", value_parser = value_parser!(u16).range(..=56000))]
        port_offset: u16,
    },
}

#[derive(Args)]
pub(crate) struct NodeName {
    /// Its id, or its cluster address
    pub node: String,
}

#[derive(Args)]
pub(crate) struct Verify {
    /// A node's configuration file, to take the store from
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The store, as `fairtail serve` is given it
    #[arg(long, value_name = "URL", value_parser = store_url)]
    pub object_store: Option<Url>,
}

#[derive(Args)]
pub(crate) struct Serve {
    /// A TOML file with these flags as its keys; flags win, then variables
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the node keeps its logs
    #[arg(long, value_name = "DIR", default_value = "./fairtail-data")]
    pub data_dir: PathBuf,
    /// Where committed data is uploaded: s3://, az://, gs:// or file:///; with none, all stays on local disk
    #[arg(long, value_name = "URL", value_parser = store_url)]
    pub object_store: Option<Url>,
    /// Rebuild an empty data directory from the store, and take the store over
    #[arg(
        long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new(),
        num_args = 0..=1, default_value = "false", default_missing_value = "true",
    )]
    pub restore: bool,
    /// With less free disk, new messages are refused [default: a tenth of it, up to 1GB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub min_free_disk: Option<u64>,
    /// Local disk kept for data that the store already holds
    #[arg(long, value_name = "SIZE", default_value = "10GB", value_parser = size)]
    pub local_cache: u64,
    /// The longest that a change waits before it is uploaded
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub upload_interval: Duration,
    /// What a reply waits for
    #[arg(long, value_name = "MODE", default_value = "fsync", ignore_case = true)]
    pub durability: Durability,

    /// The address for SQS clients
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9324", value_parser = address)]
    pub sqs_listen: SocketAddr,
    /// What queue URLs start with [default: the scheme and host that each client dialled]
    #[arg(long, value_name = "URL", value_parser = base_url)]
    pub sqs_advertise: Option<String>,
    /// The address for stream clients
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5552", value_parser = address)]
    pub stream_listen: SocketAddr,
    /// Where stream clients are told to find this node [default: the address that it listens on]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub stream_advertise: Option<String>,
    /// The virtual hosts that stream clients may open, with commas; each has its own streams
    #[arg(long, value_name = "NAMES", default_value = "/", value_delimiter = ',', value_parser = virtual_host)]
    pub virtual_hosts: Vec<String>,
    /// The address for /healthz, /readyz and the admin API
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9325", value_parser = address)]
    pub admin_listen: SocketAddr,
    /// Listen beyond loopback although there are no users, and so let anyone in
    #[arg(
        long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new(),
        num_args = 0..=1, default_value = "false", default_missing_value = "true",
    )]
    pub insecure: bool,

    /// One of error, warn, info, debug and trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
    /// How log lines are written to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub member: Member,
    #[command(flatten)]
    pub tls: TlsFlags,
    #[command(flatten)]
    pub limits: Limits,
    /// From the configuration file alone.
    #[arg(skip)]
    pub queues: Vec<Definition>,
    /// None without a file, which is not the same as a file that lists none.
    #[arg(skip)]
    pub users: Option<Vec<User>>,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Member {
    /// The address for other nodes; without it no cluster port is opened
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub cluster_listen: Option<SocketAddr>,
    /// Where other nodes dial this one [default: the address that it listens on]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub cluster_advertise: Option<String>,
    /// Any member's cluster address, or several with commas; a node that is first on its own list founds the cluster
    #[arg(long, value_name = "ADDR", value_delimiter = ',', value_parser = host_and_port)]
    pub join: Vec<String>,
    /// What nodes prove to each other; needed beyond loopback, unless there is --tls-ca
    #[arg(long, value_name = "SECRET", hide_default_value = true)]
    pub cluster_secret: Option<String>,
    /// Replicas of a log go to different zones
    #[arg(long, value_name = "NAME", value_parser = zone)]
    pub zone: Option<String>,
    /// How long a node is out of reach before others take its replicas
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub replace_after: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct Limits {
    /// Queues and streams together
    #[arg(long, value_name = "N", default_value = "100000", value_parser = value_parser!(u64).range(1..))]
    pub max_logs: u64,
    /// Tenants with messages, in one queue
    #[arg(long, value_name = "N", default_value = "1000000", value_parser = value_parser!(u64).range(1..))]
    pub max_tenants: u64,
    /// Messages in flight, in one queue
    #[arg(long, value_name = "N", default_value = "1000000", value_parser = value_parser!(u64).range(1..))]
    pub max_in_flight: u64,
    /// Connections of both protocols together; at most four fifths of the limit on open files
    #[arg(long, value_name = "N", default_value = "50000", value_parser = value_parser!(u32).range(1..))]
    pub max_connections: u32,
    /// The body of an HTTP request
    #[arg(long, value_name = "SIZE", default_value = "8MiB", value_parser = buffer_size)]
    pub max_http_body: u32,
    /// A frame of the stream protocol
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = buffer_size)]
    pub max_stream_frame: u32,
    /// The time to finish a stream handshake or the head of an HTTP request, with any TLS handshake before it
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub handshake_timeout: Duration,
    /// The time for a single active consumer to answer a change of its role
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub consumer_update_timeout: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Durability {
    /// The data is on disk
    Fsync,
    /// The operating system has the data; a power cut can lose it
    Os,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse().map_err(|_| "write a size, such as 500MB or 10GiB");
    size.map(|ByteSize(bytes)| bytes)
}

fn buffer_size(text: &str) -> Result<u32, &'static str> {
    let bytes =
        u32::try_from(size(text)?).ok().filter(|bytes| (8 << 10..=128 << 20).contains(bytes));
    bytes.ok_or("write a size from 8KiB to 128MiB")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    let time = humantime::parse_duration(text).ok().filter(|time| allowed.contains(time));
    time.ok_or("write a time from 1ms to 24h, such as 30s or 5m")
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    // A name such as `localhost` may have both kinds, and more clients try IPv4.
    let first =
        text.trim().to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    first.ok_or("write a host and a port, such as 127.0.0.1:9324")
}

/// A name is looked up when it is dialled, since it may not exist yet.
pub(crate) fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_valid = |authority: &Authority| {
        authority.port_u16().is_some_and(|port| port != 0)
            && (1..=255).contains(&authority.host().len())
            && !authority.as_str().contains('@')
    };
    let authority = text.trim().to_lowercase().parse().ok().filter(is_valid);
    Ok(authority.ok_or("write a host and a port, such as node-1:9326")?.to_string())
}

fn zone(text: &str) -> Result<String, &'static str> {
    let zone = text.trim().to_lowercase();
    let is_valid =
        zone.len() <= 64 && zone.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    is_valid.then_some(zone).ok_or("write up to 64 letters, digits, hyphens, underscores or dots")
}

fn virtual_host(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim()).filter(|name| (1..=255).contains(&name.len()));
    name.map(String::from).ok_or("write names of 1 to 255 bytes, with commas between them")
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none()
    };
    let url = Url::parse(text)
        .ok()
        .filter(is_plain)
        .ok_or("write a URL, such as https://sqs.example.com")?;
    Ok(url.as_str().trim_end_matches('/').into())
}

fn store_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text).map_err(|_| "write a URL, such as s3://bucket/prefix or file:///mnt/fairtail")
}

fn variable(flag: &str) -> String {
    format!("FAIRTAIL_{}", flag.to_uppercase().replace('-', "_"))
}

/// Exits after printing help or the version.
pub(crate) fn parse() -> Result<Command, String> {
    let with_variables = |subcommand: clap::Command| {
        subcommand.mut_args(|arg| {
            let name = variable(arg.get_id().as_str());
            // Compose files and unit files set a variable to nothing to leave it out.
            let is_blank = std::env::var_os(&name).is_some_and(|value| value.is_empty());
            if is_blank { arg } else { arg.env(name).hide_env_values(true) }
        })
    };
    let command = Command::command().mut_subcommands(with_variables);
    let parse = |command: clap::Command| {
        command
            .try_get_matches()
            .and_then(|matches| Command::from_arg_matches(&matches))
            .map_err(explain)
    };
    let parsed = parse(command.clone())?;
    let config = match &parsed {
        Command::Serve(flags) => &flags.config,
        Command::Verify(flags) => &flags.config,
        Command::Users(_) | Command::Cluster(_) | Command::Streams(_) | Command::Simulate(_) => {
            &None
        }
    };
    let Some(path) = config else { return Ok(parsed) };
    let File { defaults, queues, users } =
        config_file::read(path, &Serve::augment_args(clap::Command::new("serve")))?;
    let mut parsed = parse(command.mut_subcommands(|subcommand| {
        subcommand.mut_args(|arg| match defaults.get(arg.get_id().as_str()) {
            Some(value) => arg.default_value(value),
            None => arg,
        })
    }))?;
    if let Command::Serve(flags) = &mut parsed {
        (flags.queues, flags.users) = (queues, Some(users));
    }
    Ok(parsed)
}

fn explain(error: clap::Error) -> String {
    use ErrorKind::{DisplayHelp, DisplayHelpOnMissingArgumentOrSubcommand, DisplayVersion};
    if matches!(
        error.kind(),
        DisplayHelp | DisplayHelpOnMissingArgumentOrSubcommand | DisplayVersion
    ) {
        error.exit();
    }
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let name = variable(flag.trim_start_matches('-').split(' ').next().unwrap_or_default());
    let source =
        if std::env::var_os(&name).is_some() { format!(" ({name} is set)") } else { String::new() };
    format!("{}{source}; see --help", one_line(&error))
}

/// What Clap says, without the usage.
pub(crate) fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let is_advice = |part: &&str| !part.starts_with("Usage:") && !part.starts_with("For more");
    let parts = text.trim_start_matches("error: ").split("\n\n").filter(is_advice);
    parts.map(str::trim).collect::<Vec<_>>().join("; ")
}
