//! A running sequence's hold on the cache, from its start through each step to its end.

use std::collections::VecDeque;

use reprise_engine::{Batch, CachePool, PAGE_TOKENS, PageId};
use reprise_proto::Owner;

use super::checkpoints::Score;
use super::find::Found;
use super::ladder::Ladder;
use super::tree::{Namespace, NodeId};
use super::{Cache, Chore};

/// It must go back to [`Cache::release`].
#[must_use]
pub struct Lease {
    pub(super) namespace: Namespace,
    /// From the root on. The last is open unless it is full.
    pub(super) path: Vec<NodeId>,
    pub(super) tokens: usize,
    /// For tokens to come.
    pub(super) spare_pages: VecDeque<PageId>,
    pub(super) spare_window_pages: VecDeque<PageId>,
    pub(super) state: Option<PageId>,
    pub(super) ladder: Ladder,
    /// The positions that the current step is to make resumable, each with room for its state.
    pub(super) planned: Vec<(usize, Option<PageId>)>,
    /// For the state before each token that the current step guesses.
    fallbacks: Vec<PageId>,
}

impl Lease {
    /// At the end of `path`, which is whole pages.
    pub(super) fn new(namespace: Namespace, path: Vec<NodeId>, ladder: Ladder) -> Self {
        let (tokens, (spare_pages, spare_window_pages, planned, fallbacks)) =
            (path.len() * PAGE_TOKENS, Default::default());
        Self {
            namespace,
            path,
            tokens,
            spare_pages,
            spare_window_pages,
            state: None,
            ladder,
            planned,
            fallbacks,
        }
    }

    /// How many tokens have been evaluated.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// How many more pages it needs for `tokens` tokens in all.
    pub fn missing_pages(&self, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_TOKENS).saturating_sub(self.path.len() + self.spare_pages.len())
    }

    /// Asks for a checkpoint at a position still to come, where another request will branch off.
    pub fn share(&mut self, position: usize) {
        self.ladder.share(position);
    }
}

impl Cache {
    /// Starts a sequence from `found`, with pages for all its `tokens`, if other leases leave room.
    pub fn acquire(&mut self, found: Found, tokens: &[u32], prompt_tokens: usize) -> Option<Lease> {
        let Found { resumption, namespace, mut path, checkpoint, branches } = found;
        let whole_pages = resumption.position / PAGE_TOKENS;
        if !self.can_start(&path[..whole_pages], tokens.len()) {
            return None;
        }
        self.clock += 1;
        self.held += self.footprint.workspace();
        path.iter().for_each(|&node| self.pin(node));
        self.hold_window(&path, resumption.position);

        let mut ladder = Ladder::new(self.footprint, &tokens[..prompt_tokens], |token| {
            self.control_tokens.contains(&token)
        });
        if branches {
            ladder.share(resumption.matched);
        }
        let part = path.drain(whole_pages..).next();
        let mut lease = Lease::new(namespace, path, ladder);

        checkpoint.inspect(|&id| self.checkpoints.touch(id, self.clock));
        let saved = checkpoint.and_then(|id| self.checkpoints[id].state);
        self.reappraise(&lease, resumption.position);
        if self.footprint.has(CachePool::States) {
            // First of all: if this evicts the checkpoint, we get its very state and lose nothing.
            let to = self.take(&lease, CachePool::States);
            self.memory.chores.extend(saved.map(|from| Chore::Copy {
                pool: CachePool::States,
                from,
                to,
                tokens: 0,
            }));
            lease.state = Some(to);
        }
        if let Some(node) = part {
            self.continue_page(&mut lease, node, resumption.position % PAGE_TOKENS);
        }
        if lease.state.is_none() && lease.ladder.is_anchor(lease.tokens) {
            self.mark(&lease, lease.tokens, None);
        }
        assert!(self.reserve(&mut lease, tokens.len()), "the pages were counted above");
        Some(lease)
    }

    /// Gets pages for `tokens` tokens in all, evicting if need be. False if other leases hold too much.
    #[must_use]
    pub fn reserve(&mut self, lease: &mut Lease, tokens: usize) -> bool {
        let missing = lease.missing_pages(tokens);
        let fits = self.can_hold(missing, 0);
        if fits {
            (0..missing).for_each(|_| self.add_spare_page(lease));
        }
        fits
    }

    /// Gets the window pages for a step that takes the lease to `end`. They were promised at its start.
    pub fn reserve_window(&mut self, lease: &mut Lease, end: usize) {
        if self.footprint.has(CachePool::WindowPages) {
            for _ in lease.path.len() + lease.spare_window_pages.len()..end.div_ceil(PAGE_TOKENS) {
                let page = self.take(lease, CachePool::WindowPages);
                lease.spare_window_pages.push_back(page);
            }
        }
    }

    /// How many of `wanted` guesses may follow the lease's next token. They keep to its page, and a
    /// recurrent state cannot be rolled back, so each needs room that no better checkpoint wants.
    pub fn reserve_drafts(&mut self, lease: &mut Lease, wanted: usize) -> usize {
        let length = lease.tokens + 1;
        let wanted = wanted.min(length.next_multiple_of(PAGE_TOKENS) - length);
        if wanted == 0 || !self.footprint.has(CachePool::States) {
            return wanted;
        }
        let score = Score::new(&lease.ladder.appraise(length, length), self.clock, self.clock);
        let states = (0..wanted)
            .map_while(|_| self.take_if_worth(Owner::of(&lease.namespace), CachePool::States, score));
        lease.fallbacks.extend(states);
        lease.fallbacks.len()
    }

    /// Adds the lease's next `tokens` to `batch`, with logits for the last `outputs`. Every lease in the
    /// step must have its window pages by now, because checkpoints take whatever memory is left.
    pub fn push_chunk(&mut self, lease: &mut Lease, tokens: &[u32], outputs: usize, batch: &mut Batch) {
        self.plan_marks(lease, lease.tokens + tokens.len());
        let nodes = lease.path.iter().map(|&node| &self.tree[node]);
        let pages = nodes.clone().map(|node| node.page).chain(lease.spare_pages.iter().copied());
        batch.push(tokens, lease.tokens, pages, outputs);
        if self.footprint.has(CachePool::WindowPages) {
            let first = self.footprint.first_window_page(lease.tokens);
            let held = nodes.skip(first).map(|node| node.window.expect("a lease holds its window").page);
            batch.set_window_pages(first, held.chain(lease.spare_window_pages.iter().copied()));
        }
        if let Some(state) = lease.state {
            batch.set_state(state);
            let checkpoints = lease.planned.iter().filter_map(|&(position, to)| Some((position, to?)));
            let fallbacks = (lease.tokens + 1..).zip(lease.fallbacks.iter().copied());
            checkpoints.chain(fallbacks).for_each(|(position, to)| batch.save_state(position, to));
        }
    }

    /// Records that the step has evaluated `tokens`. Any after those were wrong guesses.
    pub fn commit(&mut self, lease: &mut Lease, tokens: &[u32]) {
        let fallback = tokens.len().checked_sub(1).and_then(|right| lease.fallbacks.get_mut(right));
        if let Some((state, fallback)) = lease.state.as_mut().zip(fallback) {
            std::mem::swap(state, fallback);
        }
        self.memory.free(CachePool::States, lease.fallbacks.drain(..));
        let window_start = self.footprint.first_window_page(lease.tokens);
        self.append(lease, tokens);
        while let Some((position, state)) = lease.planned.pop() {
            match position <= lease.tokens {
                true => self.mark(lease, position, state),
                false => self.memory.free(CachePool::States, state),
            }
        }
        let left_behind =
            lease.path.iter().take(self.footprint.first_window_page(lease.tokens)).skip(window_start);
        left_behind.for_each(|&node| self.release_window_page(node));
    }

    /// The sequence's own state becomes the checkpoint from which the next turn of a chat resumes.
    pub fn release(&mut self, mut lease: Lease) {
        lease.ladder.end_reply(lease.tokens);
        self.reappraise(&lease, lease.tokens);
        let last = self.end_lease(lease);
        self.endings.extend(last);
    }

    /// Returns the last page.
    pub(super) fn end_lease(&mut self, mut lease: Lease) -> Option<NodeId> {
        self.mark(&lease, lease.tokens, lease.state);
        if let Some(last) = lease.path.last_mut().filter(|last| self.tree[**last].open) {
            *last = self.close(*last);
        }
        for &node in lease.path.iter().skip(self.footprint.first_window_page(lease.tokens)) {
            self.release_window_page(node);
        }
        self.held -=
            self.footprint.workspace() + lease.spare_pages.len() * self.footprint.bytes(CachePool::Pages);
        self.memory.free(CachePool::Pages, lease.spare_pages);
        self.memory.free(CachePool::WindowPages, lease.spare_window_pages);
        self.leave(&lease.path);
        lease.path.pop()
    }

    pub(super) fn leave(&mut self, path: &[NodeId]) {
        for &node in path {
            self.tree[node].last_used = self.clock;
            self.unpin(node);
        }
    }

    /// Whether other leases leave room for a sequence of `tokens` that starts with these whole pages.
    pub(super) fn can_start(&self, path: &[NodeId], tokens: usize) -> bool {
        let shared = path.iter().filter(|&&node| self.tree[node].pins > 0).count();
        self.can_hold(tokens.div_ceil(PAGE_TOKENS) - shared, self.footprint.workspace())
    }

    pub(super) fn add_spare_page(&mut self, lease: &mut Lease) {
        let page = self.take(lease, CachePool::Pages);
        lease.spare_pages.push_back(page);
        self.held += self.footprint.bytes(CachePool::Pages);
    }

    fn can_hold(&self, pages: usize, other_bytes: usize) -> bool {
        self.held + self.spared + pages * self.footprint.bytes(CachePool::Pages) + other_bytes
            <= self.memory.budget
    }
}
