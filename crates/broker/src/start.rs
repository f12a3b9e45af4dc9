//! Starts a node: the data directory, the store, the catalogue, the other nodes, then every
//! replica that the catalogue gives it.

use std::sync::Arc;
use std::time::Duration;

use fairtail_clock::Clock;
use fairtail_log::Millis;
use fairtail_metadata::{Catalogue, Change, Command, FOUNDER};
use fairtail_node::{Pool, Workers};
use fairtail_raft::{Durability, Host, Presence};
use fairtail_rpc::Network;
use fairtail_storage::OsDisk;
use fairtail_tier::Tier;

use crate::data_dir::{DataDir, Identity};
use crate::fence::Fence;
use crate::queue::Receipts;
use crate::rationed_disk::RationedDisk;
use crate::registry::{Kind, Registry};
use crate::repair::OtherNodes;
use crate::replicas::ReplicaManager;
use crate::space::Space;
use crate::users::{Gate, Keyring};
use crate::{Broker, Options, StartError, cluster, ownership, random, time};

/// A restore finds only the logs that the stored catalogue names, and it changes seldom.
const CATALOGUE_UPLOAD_INTERVAL: Millis = 1000;
const CACHE_TRIM_INTERVAL: Duration = Duration::from_secs(60);

impl Broker {
    /// A member of a cluster waits here until a majority is up.
    pub async fn start(mut options: Options) -> Result<Arc<Self>, StartError> {
        if options.cluster.is_some() && options.store.is_none() {
            return Err(StartError::ClusterWithoutStore);
        }
        let data_dir = DataDir::lock(&options.data_dir)?;
        let known = data_dir.identity()?;
        let keyring =
            Keyring::new(data_dir.load_keys()?, std::mem::take(&mut options.secrets_keys));
        let fence = Fence::start(options.store.clone(), data_dir.fence_path());
        let host = Host {
            node: known.map_or(FOUNDER, |identity| identity.node),
            disk: Arc::new(RationedDisk::new(Arc::new(OsDisk), options.limits.open_files)),
            logs_dir: data_dir.logs(),
            tier: Arc::new(Tier::new(options.store.take(), options.local_cache)),
            durability: options.durability,
            upload_interval: options.upload_interval.as_millis() as u64,
            power_cuts: match options.cluster {
                Some(_) => data_dir.note_start(options.durability == Durability::Os)?,
                None => 0,
            },
        };
        let identity = identify(&host, &data_dir, known, &options).await?;
        data_dir.finish_restore(identity)?;
        let (clock, mut checkpoint) = (Clock::start(), known.and_then(|_| data_dir.load_clock()));
        if known.is_some() && checkpoint.is_none() {
            // The directory is of the first format, and is about to hold more than that.
            data_dir.save(&data_dir.identity()?.unwrap_or(identity))?;
        }
        if checkpoint.is_none() {
            checkpoint = data_dir.infer_clock()?;
        }
        let host = Arc::new(Host { node: identity.node, ..host });

        let credentials = options.cluster.as_ref().map(cluster::Options::credentials);
        let network = Network::new(host.node, identity.claim, credentials, clock.clone());
        let (notify, mut notices) = tokio::sync::mpsc::unbounded_channel();
        let runtime = tokio::runtime::Handle::current();
        let workers = Workers::start(runtime.clone(), network.clone(), notify);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let seeds: Vec<_> =
            (0..cores.div_ceil(2).min(8)).map(|_| u64::from_le_bytes(random())).collect();

        let catalogue_host = Arc::new(Host {
            // A catalogue that lost its tail could give a log's id out twice.
            durability: Durability::Fsync,
            power_cuts: 0,
            upload_interval: host.upload_interval.min(CATALOGUE_UPLOAD_INTERVAL),
            ..Host::clone(&host)
        });
        let catalogue_log = Pool::start(
            "catalogue",
            Kind::Catalogue as u8,
            catalogue_host.clone(),
            // It runs before the cluster's clock is settled, which may set that one back.
            Clock::start(),
            &workers,
            &seeds[..1],
        );
        let (mut catalogue, generation) = (Catalogue::default(), identity.claim.generation);
        let unopened = |error| StartError::Data(format!("cannot open the catalogue: {error}"));
        let mut opened = catalogue_log.open(fairtail_metadata::LOG, catalogue.machine());
        if opened.is_err() {
            // A first state has a new secret in it, which other nodes would not share.
            let origin =
                options.cluster.is_none().then(|| (ownership::first_catalogue(), vec![FOUNDER]));
            if let Ok(true) = catalogue_host
                .repair_log(fairtail_metadata::LOG, host.node, origin, generation)
                .await
            {
                // The failure's notice is out of date.
                while notices.try_recv().is_ok() {}
                catalogue = Catalogue::default();
                opened = catalogue_log.open(fairtail_metadata::LOG, catalogue.machine());
            }
        }
        let replica = opened.map_err(unopened)?;
        if host.node == FOUNDER && catalogue.generation() < generation {
            let restored = Command { change: Some(Change::Restored(generation)), token: 0 };
            catalogue_log
                .ask(fairtail_metadata::LOG, 0, |reply| (restored, reply))
                .await
                .map_err(unopened)?;
        }

        time::resume_clock(&clock, &network, &catalogue, checkpoint);
        let member = match options.cluster {
            Some(cluster) => {
                let (others, is_new) = (cluster.others(), catalogue.members().is_empty());
                (cluster.serve)(network.clone());
                catalogue
                    .members()
                    .iter()
                    .for_each(|member| network.list(member.id, &member.address));
                cluster::find_majority(&network, &catalogue, others).await?;
                // Another new node may be all that it has found, and that one knows no better.
                if is_new && !network.await_settled_clock().await {
                    return Err(StartError::Removed);
                }
                Some((cluster.member, cluster.replace_after))
            }
            None if catalogue.members().len() != 1 => return Err(StartError::MissingClusterPort),
            None => None,
        };
        network.settle_clock();
        let broker = Arc::new(Self {
            queues: Pool::start(
                "queues",
                Kind::Queue as u8,
                host.clone(),
                clock.clone(),
                &workers,
                &seeds,
            ),
            streams: Pool::start(
                "streams",
                Kind::Stream as u8,
                host.clone(),
                clock.clone(),
                &workers,
                &seeds,
            ),
            registry: Registry::new(replica),
            replica_manager: ReplicaManager::new(data_dir.log_ids()?),
            space: Space::new(data_dir.logs(), options.min_free_disk, host.tier.clone()),
            receipts: Receipts::default(),
            gate: Gate::new(options.exposure),
            scrub: Default::default(),
            transit: Default::default(),
            is_in_majority: true.into(),
            catalogue_failed: Default::default(),
            store_refused: Default::default(),
            generation,
            process: u64::from_le_bytes(random()),
            may_rebalance: Default::default(),
            draining: Default::default(),
            limits: options.limits,
            virtual_hosts: options.virtual_hosts,
            keyring,
            fence,
            runtime,
            data_dir,
            host,
            clock,
            network,
            catalogue,
            catalogue_log,
        });
        broker.network.provide(broker.clone());
        broker.host.tier.repair_from(Box::new(OtherNodes(broker.clone())));
        broker.adopt_roster();
        tokio::spawn(broker.clone().take_notices(notices));
        tokio::spawn(trim_caches(broker.host.tier.clone()));
        if let Some((member, replace_after)) = member {
            broker.enter(&member).await?;
            tokio::spawn(broker.clone().watch_majority());
            tokio::spawn(broker.clone().run_placement_controller(replace_after));
        }
        broker.prove_store().await?;
        broker.keep_time().await;
        tokio::spawn(broker.clone().follow_secrets_key());
        broker.receipts.set_key(&broker.catalogue.secret(), generation);
        if let Some(store) = broker.host.tier.store() {
            tokio::spawn(ownership::watch_store(broker.clone(), store.clone(), known.is_none()));
        }
        broker.host_replicas().await;
        broker.start_watermarks();
        broker.network.set_presence(Presence::Serving);
        Ok(broker)
    }
}

async fn trim_caches(tier: Arc<Tier>) {
    loop {
        tokio::time::sleep(CACHE_TRIM_INTERVAL).await;
        tier.trim_caches();
    }
}

/// Finds which node of which cluster the data directory is, or makes it one.
async fn identify(
    host: &Host,
    data_dir: &DataDir,
    known: Option<Identity>,
    options: &Options,
) -> Result<Identity, StartError> {
    if let Some(identity) = known {
        return ownership::resume(host, data_dir, identity).await.map(|()| identity);
    }
    match options.cluster.as_ref().zip(host.tier.store()) {
        _ if options.restore => restore_or_join(host, data_dir, options).await,
        Some((cluster, store)) if cluster.is_to_join(store).await? => {
            cluster::join(host, data_dir, cluster).await
        }
        _ => ownership::found(host, data_dir).await,
    }
}

/// `--restore` is easily left in the settings, where it must not split a cluster that is running.
async fn restore_or_join(
    host: &Host,
    data_dir: &DataDir,
    options: &Options,
) -> Result<Identity, StartError> {
    let restored = ownership::restore(host, data_dir, options).await;
    match (restored, options.cluster.as_ref().filter(|cluster| !cluster.others().is_empty())) {
        (Err(StartError::StoreInUse { .. }), Some(cluster)) => {
            tracing::warn!("the cluster is running, so this node joins it and restores nothing");
            cluster::join(host, data_dir, cluster).await
        }
        (restored, _) => restored,
    }
}
