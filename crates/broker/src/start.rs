//! Starts a node: the data directory, the store, the catalogue, then every log that it names.

use std::sync::Arc;

use bytes::Bytes;
use fairtail_cluster::catalogue::{self, Catalogue};
use fairtail_cluster::{Clock, Durability, Host, Pool, Workers};
use fairtail_log::OsDisk;
use fairtail_tier::{Store, Tier};
use futures_util::StreamExt;

use crate::data_dir::{DataDir, Identity};
use crate::queue::Receipts;
use crate::{Broker, Options, StartError};

const LOGS_OPENED_AT_ONCE: usize = 16;

impl Broker {
    pub async fn start(options: Options) -> Result<Arc<Self>, StartError> {
        let data_dir = DataDir::lock(&options.data_dir)?;
        let known = data_dir.identity()?;
        let cluster = u64::from_le_bytes(random());
        let identity = known.unwrap_or(Identity { cluster, node: 1, has_store: false });
        let host = Arc::new(Host {
            node: identity.node,
            disk: Arc::new(OsDisk),
            logs_dir: data_dir.logs(),
            tier: Arc::new(Tier::new(options.store, options.local_cache)),
            durability: options.durability,
            upload_interval: options.upload_interval.as_millis() as u64,
        });
        if known.is_none() {
            let secret = Bytes::copy_from_slice(&random::<32>());
            host.create_log(catalogue::LOG, &[host.node], Catalogue::first_state(secret))?;
            data_dir.save(&identity)?;
        }
        adopt_store(host.tier.store(), &data_dir, identity).await?;

        let clock = Clock::start();
        let workers = Workers::start(tokio::runtime::Handle::current(), clock);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let seeds: Vec<_> =
            (0..cores.div_ceil(2).min(8)).map(|_| u64::from_le_bytes(random())).collect();
        // A catalogue that lost its tail could give a log's id out twice.
        let synced = Arc::new(Host { durability: Durability::Fsync, ..Host::clone(&host) });
        let catalogue_log = Pool::start("catalogue", synced, &workers, &seeds[..1]);
        let catalogue = Catalogue::default();
        let opened = catalogue_log.open(catalogue::LOG, catalogue.machine());
        opened.map_err(|error| StartError::Data(format!("cannot open the catalogue: {error}")))?;

        let broker = Arc::new(Self {
            queues: Pool::start("queues", host.clone(), &workers, &seeds),
            streams: Pool::start("streams", host.clone(), &workers, &seeds),
            receipts: Receipts::new(&catalogue.secret()),
            open: Default::default(),
            turns: std::array::from_fn(|_| Default::default()),
            draining: Default::default(),
            limits: options.limits,
            _lock: data_dir.lock,
            host,
            clock,
            catalogue,
            catalogue_log,
        });
        let open = async |log| {
            // One damaged log refuses its own requests, and the others serve.
            if let Err(error) = broker.reconcile(log).await {
                tracing::error!(%log, %error, "cannot open a log");
            }
        };
        let logs = futures_util::stream::iter(broker.catalogue.logs());
        logs.for_each_concurrent(LOGS_OPENED_AT_ONCE, open).await;
        Ok(broker)
    }
}

/// Makes sure that the store is this cluster's, so that two histories never mix.
async fn adopt_store(
    store: Option<&Store>,
    data_dir: &DataDir,
    identity: Identity,
) -> Result<(), StartError> {
    let owner = match (store, identity.has_store) {
        (None, false) => return Ok(()),
        (None, true) => None,
        (Some(store), true) => store.owner().await?,
        (Some(store), false) => Some(store.claim(identity.cluster).await?),
    };
    if owner.ok_or(StartError::MissingStore)? != identity.cluster {
        return Err(StartError::ForeignStore);
    }
    if identity.has_store {
        Ok(())
    } else {
        data_dir.save(&Identity { has_store: true, ..identity })
    }
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
