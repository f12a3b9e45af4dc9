//! Starts a node: the data directory, the store, the catalogue, then every log that it names.

use std::sync::Arc;

use fairtail_cluster::catalogue::{self, Catalogue, Change};
use fairtail_cluster::{Clock, Durability, Host, Pool, Workers};
use fairtail_log::{Millis, OsDisk};
use fairtail_tier::Tier;
use futures_util::StreamExt;

use crate::data_dir::DataDir;
use crate::queue::Receipts;
use crate::space::Space;
use crate::{Broker, Options, StartError, ownership, random};

const LOGS_OPENED_AT_ONCE: usize = 16;
/// A restore finds only the logs that the stored catalogue names, and it changes seldom.
const CATALOGUE_UPLOAD_INTERVAL: Millis = 1000;

impl Broker {
    pub async fn start(options: Options) -> Result<Arc<Self>, StartError> {
        let (data_dir, clock) = (DataDir::lock(&options.data_dir)?, Clock::start());
        let known = data_dir.identity()?;
        let host = Arc::new(Host {
            node: known.map_or(1, |identity| identity.node),
            disk: Arc::new(OsDisk),
            logs_dir: data_dir.logs(),
            tier: Arc::new(Tier::new(options.store, options.local_cache)),
            durability: options.durability,
            upload_interval: options.upload_interval.as_millis() as u64,
        });
        let identity = match known {
            Some(identity) => {
                ownership::resume(&host, &data_dir, identity).await.map(|()| identity)?
            }
            None if options.restore => ownership::restore(&host, &data_dir, clock.now()).await?,
            None => ownership::found(&host, &data_dir).await?,
        };
        data_dir.finish_restore(identity)?;
        let generation = identity.claim.generation;

        let (out_of_space, stopped_logs) = tokio::sync::mpsc::unbounded_channel();
        let workers = Workers::start(tokio::runtime::Handle::current(), clock, out_of_space);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let seeds: Vec<_> =
            (0..cores.div_ceil(2).min(8)).map(|_| u64::from_le_bytes(random())).collect();
        let catalogue_host = Host {
            // A catalogue that lost its tail could give a log's id out twice.
            durability: Durability::Fsync,
            upload_interval: host.upload_interval.min(CATALOGUE_UPLOAD_INTERVAL),
            ..Host::clone(&host)
        };
        let catalogue_log = Pool::start("catalogue", catalogue_host.into(), &workers, &seeds[..1]);
        let catalogue = Catalogue::default();
        let unopened = |error| StartError::Data(format!("cannot open the catalogue: {error}"));
        let catalogue_view =
            catalogue_log.open(catalogue::LOG, catalogue.machine()).map_err(unopened)?;
        if catalogue.generation() < generation {
            let restored = |reply| (Change::Restored(generation), reply);
            catalogue_log.ask(catalogue::LOG, 0, restored).await.map_err(unopened)?;
        }

        let broker = Arc::new(Self {
            queues: Pool::start("queues", host.clone(), &workers, &seeds),
            streams: Pool::start("streams", host.clone(), &workers, &seeds),
            receipts: Receipts::new(&catalogue.secret(), generation),
            space: Space::new(data_dir.logs(), options.min_free_disk, host.tier.clone()),
            open: parking_lot::RwLock::new([(catalogue::LOG, Ok(catalogue_view))].into()),
            turns: std::array::from_fn(|_| Default::default()),
            draining: Default::default(),
            limits: options.limits,
            data_dir,
            host,
            clock,
            catalogue,
            catalogue_log,
        });
        tokio::spawn(broker.clone().revive(stopped_logs));
        if let Some(store) = broker.host.tier.store() {
            tokio::spawn(ownership::watch_store(broker.clone(), store.clone()));
        }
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
