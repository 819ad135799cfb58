use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reprise_engine::ModelShape;
use reprise_proto::CacheEntry;
use tempfile::TempDir;

use super::*;

/// With its checksum, an item takes one block.
const ITEM_BYTES: usize = 4000;
const DENSE: (usize, usize) = (0, 0);
const WINDOW: (usize, usize) = (ITEM_BYTES, 0);
const HYBRID: (usize, usize) = (0, ITEM_BYTES);

struct Tier {
    offload: OffloadTier,
    path: PathBuf,
    advertised: Arc<Mutex<HashSet<CacheEntry>>>,
}

impl Tier {
    fn open(
        root: &TempDir,
        (window_page_bytes, state_bytes): (usize, usize),
        blocks: u64,
        numerics: &str,
    ) -> Self {
        let shape = ModelShape {
            page_bytes: ITEM_BYTES,
            window_page_bytes,
            state_bytes,
            window: 100,
            ..ModelShape::default()
        };
        let (footprint, advertised) = (Footprint::new(shape, 0), Arc::<Mutex<HashSet<_>>>::default());
        let heard = advertised.clone();
        let advertise = Box::new(move |Changes { added, removed }, _| {
            let mut heard = heard.lock().unwrap();
            heard.extend(added);
            removed.iter().for_each(|entry| assert!(heard.remove(entry)));
        });
        let identity = Identity::new("model", numerics, footprint.is_dense());
        let directory = Box::new(Directory::claim(root.path(), &identity.label()).unwrap());
        Self {
            path: directory.path.clone(),
            offload: OffloadTier::open(directory, blocks * BLOCK_BYTES, identity, footprint, advertise)
                .unwrap(),
            advertised,
        }
    }

    fn files(&self, tokens: &[u32]) -> Vec<File> {
        self.offload.files(b"tenant", tokens, &self.offload.footprint.cache_chunks(0, tokens.len())).concat()
    }

    fn store(&self, tokens: &[u32]) -> io::Result<()> {
        self.store_in(b"tenant", tokens)
    }

    fn store_in(&self, namespace: &[u8], tokens: &[u32]) -> io::Result<()> {
        let mut files = self
            .offload
            .files(namespace, tokens, &self.offload.footprint.cache_chunks(0, tokens.len()))
            .concat();
        self.offload.keep_missing(&mut files);
        self.offload.write(&files, &contents(&files))
    }

    fn deepest(&self, tokens: &[u32]) -> usize {
        self.offload.deepest(b"tenant", tokens)
    }

    fn path(&self, file: &File) -> std::path::PathBuf {
        self.path.join(file.name.to_string())
    }
}

fn contents(files: &[File]) -> Vec<u8> {
    files.iter().flat_map(|file| [file.item.end as u8 ^ file.item.pool as u8; ITEM_BYTES]).collect()
}

fn text(start: u32, length: u32) -> Vec<u32> {
    (start..start + length).collect()
}

#[test]
fn a_position_survives_a_restart_and_is_advertised_again() {
    for (model, from_an_edit) in [(DENSE, 256), (WINDOW, 0), (HYBRID, 0)] {
        let (root, prompt) = (TempDir::new().unwrap(), text(0, 400));
        let before = Tier::open(&root, model, 100, "cpu");
        before.store(&prompt[..300]).unwrap();
        let advertised = before.advertised.lock().unwrap().clone();
        drop(before);

        let after = Tier::open(&root, model, 100, "cpu");
        assert!(!advertised.is_empty() && *after.advertised.lock().unwrap() == advertised);
        assert_eq!((after.deepest(&prompt), after.deepest(&prompt[..299])), (300, from_an_edit));
        let files = after.files(&prompt[..300]);
        assert!(after.offload.read(&files).unwrap() == contents(&files));
    }
}

#[test]
fn other_namespaces_and_other_numerics_find_nothing() {
    let (root, prompt) = (TempDir::new().unwrap(), text(0, 200));
    let tier = Tier::open(&root, DENSE, 100, "cpu-1");
    tier.store(&prompt).unwrap();
    assert_eq!(tier.offload.deepest(b"another tenant", &prompt), 0);
    drop(tier);
    assert_eq!(Tier::open(&root, DENSE, 100, "cpu-2").deepest(&prompt), 0);
}

#[test]
fn a_torn_altered_or_swapped_file_is_a_miss_and_is_written_again() {
    let damages: [fn(&Path, &Path); 4] = [
        |path, _| fs::write(path, &fs::read(path).unwrap()[..100]).unwrap(),
        |path, _| fs::write(path, [&[0xFF], &fs::read(path).unwrap()[1..]].concat()).unwrap(),
        |path, other| _ = fs::copy(other, path).unwrap(),
        |path, _| fs::remove_file(path).unwrap(),
    ];
    for damage in damages {
        let (root, prompt) = (TempDir::new().unwrap(), text(0, 200));
        let tier = Tier::open(&root, DENSE, 100, "cpu");
        tier.store(&prompt).unwrap();
        let files = tier.files(&prompt);
        damage(&tier.path(&files[1]), &tier.path(&files[0]));
        assert!(tier.offload.read(&files).is_err());
        assert_eq!(tier.deepest(&prompt), 64);
        tier.store(&prompt).unwrap();
        assert!(tier.offload.read(&files).unwrap() == contents(&files));
    }
}

#[test]
fn the_limit_takes_the_end_of_the_oldest_sequence_first_also_after_a_restart() {
    let root = TempDir::new().unwrap();
    let (old, recent, new) = (text(1000, 256), text(2000, 256), text(3000, 128));
    let tier = Tier::open(&root, DENSE, 9, "cpu");
    for prompt in [&recent, &old, &recent, &new] {
        tier.store(prompt).unwrap();
    }
    assert_eq!([&old, &recent, &new].map(|prompt| tier.deepest(prompt)), [192, 256, 128]);
    drop(tier);

    let smaller = Tier::open(&root, DENSE, 5, "cpu");
    assert_eq!([&old, &recent, &new].map(|prompt| smaller.deepest(prompt)), [0, 192, 128]);
    assert_eq!(smaller.offload.medium.list().unwrap().len(), 5);
    let long = text(4000, 640);
    assert!(smaller.store(&long).is_err());
    assert_eq!(smaller.deepest(&long), 320);
}

#[test]
fn replicas_get_directories_of_their_own_that_only_the_owner_can_read() {
    let root = TempDir::new().unwrap();
    let [first, second] = [(); 2].map(|()| Tier::open(&root, DENSE, 100, "cpu"));
    assert_ne!(first.path, second.path);
    first.store(&text(0, 10)).unwrap();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&first.path), 0o700);
    assert_eq!(mode(&first.path(&first.files(&text(0, 10))[0])), 0o600);
}

#[test]
fn only_our_own_long_abandoned_directories_are_removed() {
    let root = TempDir::new().unwrap();
    let held = Tier::open(&root, DENSE, 100, "held");
    let [abandoned, recent] =
        ["abandoned", "recent"].map(|numerics| Tier::open(&root, DENSE, 100, numerics).path);
    let foreign = root.path().join("reprise-notes");
    fs::create_dir(&foreign).unwrap();
    fs::write(foreign.join("lock"), "").unwrap();
    for path in [&held.path, &abandoned, &foreign] {
        fs::File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    Tier::open(&root, DENSE, 100, "new");
    assert_eq!(
        [&held.path, &abandoned, &recent, &foreign].map(|path| path.exists()),
        [true, false, true, true]
    );
}

#[test]
fn one_owner_cannot_push_out_another_even_after_a_restart_or_with_one_long_sequence() {
    let (root, chat) = (TempDir::new().unwrap(), text(0, 256));
    Tier::open(&root, DENSE, 20, "cpu").store(&chat).unwrap();
    let tier = Tier::open(&root, DENSE, 20, "cpu");
    (1..20).for_each(|prompt| tier.store_in(b"flood", &text(prompt * 1000, 256)).unwrap());
    assert_eq!(tier.offload.deepest(b"flood", &text(16_000, 256)), 256);
    assert!(tier.store_in(b"flood", &text(50_000, 20 * 64)).is_err());
    assert_eq!(tier.deepest(&chat), 256);
}

#[test]
fn a_purge_reaches_unclaimed_directories_and_later_writes() {
    let (root, prompt) = (TempDir::new().unwrap(), text(0, 256));
    let [tier, gone] = ["cpu", "older"].map(|numerics| Tier::open(&root, DENSE, 100, numerics));
    for tier in [&tier, &gone] {
        tier.store(&prompt).unwrap();
        tier.store_in(b"removed", &prompt).unwrap();
    }
    tier.offload.purge(&[Owner::of(b"removed")].into());
    tier.store_in(b"removed", &text(1000, 100)).unwrap();
    for tier in [&tier, &gone] {
        let owners = Vec::from_iter(tier.offload.medium.list().unwrap().iter().map(|(name, ..)| name.owner));
        assert_eq!(owners, [Owner::of(b"tenant"); 4]);
    }
    assert_eq!((tier.advertised.lock().unwrap().len(), tier.deepest(&prompt)), (4, 256));
}
