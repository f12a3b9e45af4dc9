//! Every byte of every kind of object is flipped in turn, and nodes of the manifest are repaired.

use futures_util::TryStreamExt;
use object_store::ObjectStore;
use object_store::path::Path as Key;

use super::*;

impl Writer {
    async fn bytes_of(&self, key: &Key) -> Bytes {
        self.fixture.objects.get(key).await.unwrap().bytes().await.unwrap()
    }

    async fn flip(&self, key: &Key, at: usize) {
        let mut bytes = self.bytes_of(key).await.to_vec();
        bytes[at] ^= 1 << (at % 8);
        self.fixture.objects.put(key, bytes.into()).await.unwrap();
    }

    /// A tier that has nothing in its caches.
    fn fresh_tier(&self) -> Tier {
        Tier::new(self.fixture.tier.store().cloned(), 0)
    }
}

#[tokio::test]
async fn a_flipped_bit_anywhere_in_the_store_is_named_and_never_read() {
    let mut writer = Writer::new(0).await;
    writer.write_segment(2, 8);
    writer.archive().await;
    let (children, objects) = (writer.view.manifest().root.clone(), &writer.fixture.objects);
    let node = Extent { level: 1, serial: 1, ..children[0] }.name().key(LOG);
    objects.put(&node, envelope::wrap(&ManifestNode { children }).into()).await.unwrap();
    let sound = writer.fresh_tier().record_at(&writer.view, 1).await.unwrap();

    let listed: Vec<_> = objects.list(None).try_collect().await.unwrap();
    assert_eq!(listed.len(), 4, "a claim, a fragment, a node and a snapshot");
    for object in listed {
        for at in 0..object.size as usize {
            let (key, tier) = (&object.location, writer.fresh_tier());
            writer.flip(key, at).await;
            let inventory = tier.store().unwrap().inventory().await.unwrap();
            let found = inventory.verify(drop).await.unwrap();
            assert!(found.iter().any(|e| e.to_string().contains(key.as_ref())), "{key} at {at}");
            match tier.record_at(&writer.view, 1).await {
                Ok(read) => assert_eq!(read, sound),
                Err(error) => assert!(error.to_string().contains(key.as_ref())),
            }
            writer.flip(key, at).await;
        }
    }
}

#[tokio::test]
async fn a_node_of_the_manifest_is_made_again_only_from_all_its_children() {
    let mut writer = Writer::new(0).await;
    (0..2 * FANOUT + FANOUT / 8).for_each(|_| writer.write_segment(1, 8));
    writer.archive().await;
    let node = *writer.view.manifest().root.iter().find(|extent| extent.level == 1).unwrap();
    let (key, offset) = (node.name().key(LOG), node.span.first_offset);
    let (sound, objects) = (writer.bytes_of(&key).await, &writer.fixture.objects);
    let read = async || writer.fresh_tier().record_at(&writer.view, offset).await;

    writer.flip(&key, 100).await;
    assert_eq!(read().await.unwrap().unwrap().first_offset, offset);
    assert_eq!(writer.bytes_of(&key).await, sound);
    objects.delete(&key).await.unwrap();
    assert_eq!(read().await.unwrap().unwrap().first_offset, offset);
    assert_eq!(writer.bytes_of(&key).await, sound);

    let children = envelope::open::<ManifestNode>(sound).unwrap().children;
    objects.delete(&children[7].name().key(LOG)).await.unwrap();
    writer.flip(&key, 100).await;
    assert!(read().await.unwrap_err().to_string().contains(key.as_ref()));
}

#[tokio::test]
async fn a_replica_that_lags_does_not_bring_back_a_fragment_that_retention_deleted() {
    let (mut leader, mut behind) = (Writer::new(0).await, Writer::new(u64::MAX).await);
    for writer in [&mut leader, &mut behind] {
        (0..3).for_each(|_| writer.write_segment(1, 800));
        writer.archive().await;
    }
    let (fragment, tier) = (behind.view.manifest().root[0], leader.fresh_tier());
    let (key, objects) = (fragment.name().key(LOG), leader.fixture.objects.clone());
    objects.delete(&key).await.unwrap();
    assert!(tier.repair_fragment(&behind.view, fragment).await);

    leader.retention.max_bytes = Some(1000);
    leader.archive().await;
    assert!(objects.head(&key).await.is_err());
    assert!(!tier.repair_fragment(&behind.view, fragment).await);
    assert!(objects.head(&key).await.is_err());
}
