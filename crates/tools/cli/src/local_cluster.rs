//! `fairtail cluster local`: three processes on loopback, with a directory for their store.

use std::path::Path;
use std::time::Duration;

use clap::{Args, value_parser};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::process::{Child, Command};
use url::Url;

use crate::client::AdminClient;
use crate::failure::Outcome;
use crate::output::{ignore_broken_pipe, print};
use crate::process::signalled;

const NODES: u16 = 3;
/// The first node has the usual ports, and each other has them this much higher.
const PORT_STEP: u16 = 10;
pub(crate) const CLIENT_PORTS: [(&str, u16); 3] =
    [("sqs", 9324), ("stream", 5552), ("admin", 9325)];
const PORTS: [(&str, u16); 4] =
    [CLIENT_PORTS[0], CLIENT_PORTS[1], CLIENT_PORTS[2], ("cluster", 9326)];

#[derive(Args)]
pub(crate) struct PortOffset {
    /// Added to every port
    #[arg(long, value_name = "N", default_value = "0", value_parser = value_parser!(u16).range(..=56000))]
    port_offset: u16,
}

impl PortOffset {
    pub(crate) fn address(&self, default_port: u16) -> String {
        format!("127.0.0.1:{}", default_port + self.port_offset)
    }
}

pub(crate) async fn run(dir: &Path, ports: PortOffset) -> Outcome {
    let mut signalled = std::pin::pin!(signalled()?);
    let addresses = |n: u16| PORTS.map(|(_, port)| ports.address(port + n * PORT_STEP));
    let mut nodes = Vec::new();
    let start = async {
        for n in 0..NODES {
            nodes.push(spawn(dir, n, &addresses(n), &addresses(0)[3])?);
            // On the first start, start the nodes one by one, so that their ids follow their ports.
            if !dir.join(format!("node-{NODES}/node")).exists() {
                wait_until_ready(&mut nodes, &addresses(n)[2]).await?;
            }
        }
        for (n, [sqs, stream, admin, _]) in (0..NODES).map(addresses).enumerate() {
            wait_until_ready(&mut nodes, &admin).await?;
            let process = nodes[n].id().unwrap_or_default();
            ignore_broken_pipe(print(format!(
                "node {}: SQS http://{sqs}  streams {stream}  admin http://{admin}  process {process}",
                n + 1
            )))?;
        }
        ignore_broken_pipe(print(
            "The cluster is ready. Kill a process to see the others carry on. Ctrl-C stops all.",
        ))?;
        std::future::pending().await
    };
    let outcome: Outcome =
        tokio::select! { failed = start => failed, () = &mut signalled => Ok(()) };
    for pid in nodes.iter().filter_map(|node| Pid::from_raw(node.id()? as i32)) {
        let _ = kill_process(pid, Signal::TERM);
    }
    let mut is_clean = true;
    for node in &mut nodes {
        // A node that the user has killed has no exit code.
        is_clean &= node.wait().await.is_ok_and(|status| status.code().unwrap_or(0) == 0);
    }
    outcome?;
    if is_clean {
        Ok(())
    } else {
        Err("a node did not stop cleanly; it says why above".to_owned().into())
    }
}

fn spawn(dir: &Path, n: u16, addresses: &[String; 4], founder: &str) -> Result<Child, String> {
    let spawn = || {
        let store = Url::from_file_path(std::path::absolute(dir.join("store"))?);
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--log-level=warn", "--join", founder]);
        command.arg("--object-store").arg(store.expect("the path is absolute").as_str());
        command.arg("--data-dir").arg(dir.join(format!("node-{}", n + 1)));
        command.args(
            PORTS.iter().zip(addresses).map(|((name, _), at)| format!("--{name}-listen={at}")),
        );
        // These nodes are dialled, and their addresses printed, without TLS.
        for name in ["CERT", "KEY", "CA", "PORTS"] {
            command.env_remove(format!("FAIRTAIL_TLS_{name}"));
        }
        command.spawn()
    };
    spawn().map_err(|error: std::io::Error| format!("cannot start a node: {error}"))
}

async fn wait_until_ready(nodes: &mut [Child], admin: &str) -> Result<(), String> {
    let client = AdminClient::plain(admin);
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        if let Some(n) = nodes.iter_mut().position(|node| !matches!(node.try_wait(), Ok(None))) {
            return Err(format!(
                "node {} did not start; if its ports are in use, add --port-offset",
                n + 1
            ));
        }
        if client.get::<Value>("/readyz").await.is_ok() {
            return Ok(());
        }
    }
}
