//! Stored records of tenants, keys and usage.

#[path = "support/strained.rs"]
mod strained;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::civil::date;
use reprise_control_plane::*;
use reprise_proto::Owner;
use serde_json::json;
use strained::StrainedStore;
use tempfile::TempDir;

/// As the first release writes it. It must never be changed: a new format gets a folder of its own.
const FORMAT_1: &str = "tests/fixtures/format-1";

fn copy_of(fixture: &str) -> TempDir {
    let copy = TempDir::new().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(fixture).join("reprise");
    assert!(
        std::process::Command::new("cp").arg("-R").args([&source, copy.path()]).status().unwrap().success()
    );
    copy
}

#[tokio::test]
async fn a_state_folder_of_format_1_opens() {
    let folder = copy_of(FORMAT_1);
    let store = Arc::new(FolderStore::open(folder.path()).unwrap());
    let directory = Directory::read(&*store).await.unwrap();
    let tenant = directory.holder(&KeyHash::of(b"sk-reprise-fixture")).unwrap();
    assert_eq!(
        serde_json::to_value(&tenant.terms).unwrap(),
        json!({
            "requests_per_minute": 60, "tokens_per_minute": 9000, "concurrency": 4,
            "weight": 3, "models": ["llama"], "cache_group": "team",
        })
    );
    assert_eq!(directory.tenant("plain").unwrap().terms, Terms::default());
    // A member of the group has been removed, so its own cache and the group's first are retired.
    let retired = RetiredCaches::new(store.clone()).next().await;
    assert!(retired.len() == 2 && retired.contains(&Owner::derive("team", 0)));
    assert_eq!(directory.cache_of(tenant), Owner::derive("team", 1));

    let usage = Ledger::new(store).report(date(2027, 1, 1), date(2027, 1, 31)).await.unwrap();
    let counts = Counts { requests: 3, prompt_tokens: 45, cached_tokens: 28, completion_tokens: 9 };
    assert_eq!(
        Vec::from_iter(usage.iter().map(|row| (&row.subject.tenant[..], row.counts))),
        [("acme", counts)]
    );
}

#[tokio::test]
async fn a_damaged_or_later_record_gives_no_rights_and_is_not_written_over() {
    for (old, new, cause) in [("\"format\":1", "\"format\":2", "format 2"), ("}", "", "EOF")] {
        let folder = copy_of(FORMAT_1);
        let path = folder.path().join("reprise/access/tenants/acme.json");
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(old, new)).unwrap();
        let registry = Registry(Arc::new(FolderStore::open(folder.path()).unwrap()));
        let directory = Directory::read(&*registry.0).await.unwrap();
        assert!(
            directory.has_had_tenants() && directory.holder(&KeyHash::of(b"sk-reprise-fixture")).is_none()
        );
        let error = registry.update("acme", Ok::<_, RegistryError>).await.unwrap_err().to_string();
        assert!(error.contains("tenants/acme") && error.contains(cause), "{error}");
        assert!(registry.add("acme".into(), Terms::default()).await.is_err());
    }
}

#[tokio::test]
async fn usage_is_kept_by_day_and_a_request_that_crosses_midnight_is_written_to_its_end() {
    let store: Arc<dyn Store> = Arc::new(EmbeddedStore::default());
    let (ledger, days) = (Ledger::new(store.clone()), [date(2030, 1, 31), date(2030, 2, 1)]);
    let subject =
        |day| Subject { day, tenant: "acme".into(), tenant_id: Id(7), key: None, model: "m".into() };
    let charge = |completion_tokens| Counts { requests: 1, completion_tokens, ..Counts::default() };
    let mut tallies = days.map(|day| ledger.tally(subject(day)));
    for tokens in [5, 9] {
        tallies.iter_mut().for_each(|tally| tally.set(charge(tokens)));
        ledger.flush(days[1]).await.unwrap();
    }
    drop(tallies);
    ledger.flush(days[1]).await.unwrap();
    ledger.tally(subject(days[0])).set(charge(1));
    ledger.flush(days[1]).await.unwrap();
    let reader = Ledger::new(store);
    for (day, tokens) in days.into_iter().zip([10, 9]) {
        let rows = reader.report(day, day).await.unwrap();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.counts.completion_tokens)), [tokens]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_loses_its_cache_even_if_a_member_leaves_at_the_second_try() {
    let store = Arc::new(StrainedStore::default());
    let registry = Registry(store.clone());
    let in_group = Terms { cache_group: Some("team".into()), ..Terms::default() };
    let staying = registry.add("staying".into(), in_group.clone()).await.unwrap();
    registry.add("leaving".into(), in_group).await.unwrap();
    let cache = async || Directory::read(&*store).await.unwrap().cache_of(&staying);
    let leave = || registry.update("leaving", |_| Ok::<_, RegistryError>(Terms::default()));

    let shared = cache().await;
    *store.failing.lock().unwrap() = Some("retired-caches".into());
    leave().await.unwrap_err();
    *store.failing.lock().unwrap() = None;
    leave().await.unwrap();
    assert_ne!(cache().await, shared);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_tenants_usage_is_written_in_a_moment_and_one_failure_holds_up_no_other() {
    let store = Arc::new(StrainedStore::default());
    let (ledger, day) = (Ledger::new(store.clone()), date(2030, 1, 31));
    for id in 0..1000 {
        let subject =
            Subject { day, tenant: id.to_string(), tenant_id: Id(id), key: None, model: "m".into() };
        ledger.tally(subject).set(Counts { requests: 1, ..Counts::default() });
    }
    let written = async || Ledger::new(store.clone()).report(day, day).await.unwrap().len();

    *store.failing.lock().unwrap() = Some(format!("/{}-", Id(0)));
    tokio::time::timeout(Duration::from_secs(1), ledger.flush(day)).await.unwrap().unwrap_err();
    assert_eq!(written().await, 999);
    *store.failing.lock().unwrap() = None;
    ledger.flush(day).await.unwrap();
    assert_eq!(written().await, 1000);
}
