//! One suite over all stores.

#[path = "support/etcd.rs"]
mod etcd;

use std::time::Duration;

use futures::StreamExt;
use reprise_control_plane::{
    Change, Changes, EmbeddedStore, Error, EtcdConfig, EtcdStore, FolderStore, Listing, Store,
};

const LONG: Duration = Duration::from_secs(600);

macro_rules! over_all_stores {
    ($($behaviour:ident),* $(,)?) => {$(
        mod $behaviour {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn embedded() {
                $behaviour(&EmbeddedStore::default()).await;
            }

            #[tokio::test(start_paused = true)]
            async fn folder() {
                let root = tempfile::TempDir::new().unwrap();
                $behaviour(&FolderStore::open(root.path()).unwrap()).await;
            }

            #[tokio::test]
            async fn etcd() {
                let Some(etcd) = etcd::Etcd::start() else { return };
                $behaviour(&EtcdStore::connect(EtcdConfig::plain([etcd.url()])).await.unwrap()).await;
            }
        }
    )*};
}

over_all_stores!(
    a_watch_goes_on_from_its_listing_and_keeps_to_its_prefix,
    revoking_deletes_only_the_keys_still_under_the_lease,
    a_lease_expires_unless_kept_alive,
    of_swaps_from_one_value_only_one_succeeds,
);

async fn next(changes: &mut Changes) -> Change {
    tokio::time::timeout(Duration::from_secs(60), changes.next()).await.unwrap().unwrap().unwrap()
}

async fn a_watch_goes_on_from_its_listing_and_keeps_to_its_prefix(store: &dyn Store) {
    store.put("a/1", vec![1], None).await.unwrap();
    store.put("b/1", vec![2], None).await.unwrap();
    let (listing, mut changes) = store.watch("a/").await.unwrap();
    assert_eq!(listing, Listing::from([("a/1".into(), vec![1])]));
    store.put("b/1", vec![3], None).await.unwrap();
    store.put("a/1", vec![4], None).await.unwrap();
    assert_eq!(next(&mut changes).await, Change { key: "a/1".into(), value: Some(vec![4]) });
}

async fn revoking_deletes_only_the_keys_still_under_the_lease(store: &dyn Store) {
    let (old, new) = (store.grant(LONG).await.unwrap(), store.grant(LONG).await.unwrap());
    store.put("a/gone", vec![1], Some(old)).await.unwrap();
    store.put("a/moved", vec![2], Some(old)).await.unwrap();
    store.put("a/moved", vec![3], Some(new)).await.unwrap();
    store.revoke(old).await.unwrap();
    assert_eq!(store.list("a/").await.unwrap(), Listing::from([("a/moved".into(), vec![3])]));
    assert!(matches!(store.keep_alive(old).await, Err(Error::LeaseLost)));
    assert!(matches!(store.put("a/late", vec![], Some(old)).await, Err(Error::LeaseLost)));
    store.revoke(old).await.unwrap();
}

async fn of_swaps_from_one_value_only_one_succeeds(store: &dyn Store) {
    let mut old = None::<Vec<u8>>;
    for news in [[[1], [2], [3]], [[4], [5], [6]]] {
        let swaps = news.iter().map(|new| store.swap("a/1", old.as_deref(), new));
        let held = futures::future::try_join_all(swaps).await.unwrap();
        old = store.get("a/1").await.unwrap();
        assert!(held.iter().all(|held| *held == old) && news.iter().any(|new| old.as_deref() == Some(new)));
    }
    let (_, mut changes) = store.watch("a/").await.unwrap();
    for _ in 0..2 {
        store.delete("a/1").await.unwrap();
    }
    assert_eq!(next(&mut changes).await, Change { key: "a/1".into(), value: None });
    assert_eq!(store.swap("a/1", old.as_deref(), &[7]).await.unwrap(), None);
}

async fn a_lease_expires_unless_kept_alive(store: &dyn Store) {
    // The kept lease is the older and the shorter, so it would be the first to go.
    let kept = store.grant(Duration::from_secs(3)).await.unwrap();
    let left = store.grant(Duration::from_secs(4)).await.unwrap();
    store.put("a/kept", vec![], Some(kept)).await.unwrap();
    store.put("a/left", vec![], Some(left)).await.unwrap();
    let (_, mut changes) = store.watch("a/").await.unwrap();
    let renew = async {
        loop {
            store.keep_alive(kept).await.unwrap();
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        change = next(&mut changes) => assert_eq!(change, Change { key: "a/left".into(), value: None }),
        () = renew => {}
    }
}

#[tokio::test]
async fn an_unreachable_etcd_is_one_line_with_its_address() {
    // Bound but not listening, so the port is ours and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let error = EtcdStore::connect(EtcdConfig::plain([url.clone()])).await.err().unwrap().to_string();
    assert!(error.starts_with(&format!("cannot use etcd at {url}: Connection refused")), "{error}");
}
