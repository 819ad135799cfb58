//! Divides a batch's attention into tasks of about equal work.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use crate::{Batch, CachePool, PAGE_TOKENS};

/// The queries of one task. Each of its tokens takes a slot for every query head of one key head.
pub const SLOTS: usize = 64;
/// Handing over this many slots' results costs about as much as reading a page.
const SLOTS_PER_PAGE: usize = 8;

/// Consecutive tokens of one sequence against a run of its pages. As `Task` in `attention.cu`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Task {
    row: u32,
    tokens: u32,
    position: u32,
    /// Where in the lists the sequence's first page is, or would be if a window had not left it behind.
    page_table: i32,
    first_page: u32,
    end_page: u32,
    /// Which of the neighbouring tasks with the same tokens this is.
    split: u32,
    splits: u32,
}

#[derive(Clone, Copy)]
pub struct Planner {
    pub pool: CachePool,
    /// Query heads for each key head.
    pub group: usize,
    /// The tasks that keep the whole GPU busy.
    pub wanted: usize,
}

impl Planner {
    /// No plan has more splits than this.
    pub fn most_splits(self) -> usize {
        2 * self.wanted
    }

    /// The chunks' pages are listed end to end from word `listed` on.
    /// Returns how many of the tasks are splits. They come first.
    pub fn plan(self, batch: &Batch, listed: usize, tasks: &mut Vec<Task>) -> usize {
        let (mut tiles, pages) = (self.tiles(batch, listed), |tile: &Task| tile.end_page - tile.first_page);
        let share = tiles.iter().map(pages).sum::<u32>().div_ceil(self.wanted as u32);
        for tile in &mut tiles {
            let worthwhile = (tile.tokens as usize * self.group).div_ceil(SLOTS_PER_PAGE) as u32;
            tile.splits = pages(tile).div_ceil(share.max(worthwhile));
        }
        // Splits go first, and long tasks before short ones, which then fill the gaps.
        tiles.sort_by_key(|tile| Reverse((tile.splits, pages(tile))));
        tasks.clear();
        for &tile in &tiles {
            let edge = |split| tile.first_page + pages(&tile) * split / tile.splits;
            let task = |split| Task { first_page: edge(split), end_page: edge(split + 1), split, ..tile };
            tasks.extend((0..tile.splits).map(task));
        }
        tasks.partition_point(|task| task.splits > 1)
    }

    /// As many tokens at a time as the slots allow, against all their pages.
    fn tiles(self, batch: &Batch, mut listed: usize) -> Vec<Task> {
        let mut tiles = Vec::new();
        for chunk in batch.chunks() {
            let (first_page, pages) = batch.pages_in(self.pool, chunk);
            let (page_table, first_page) = (listed as i32 - first_page as i32, first_page as u32);
            for row in chunk.rows.clone().step_by(SLOTS / self.group) {
                let tokens = (SLOTS / self.group).min(chunk.rows.end - row);
                let position = chunk.position + row - chunk.rows.start;
                let end_page = (position + tokens).div_ceil(PAGE_TOKENS);
                let [row, tokens, position, end_page] = [row, tokens, position, end_page].map(|n| n as u32);
                tiles.push(Task {
                    row,
                    tokens,
                    position,
                    page_table,
                    first_page,
                    end_page,
                    ..Task::default()
                });
            }
            listed += pages.len();
        }
        tiles
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::PageId;

    #[test]
    fn every_row_meets_each_of_its_pages_once_and_splits_stay_within_their_bound() {
        let (mut rng, mut tasks) = (StdRng::seed_from_u64(3), Vec::new());
        for _ in 0..300 {
            let planner = Planner {
                pool: CachePool::Pages,
                group: rng.random_range(1..=SLOTS),
                wanted: rng.random_range(1..100),
            };
            let mut batch = Batch::default();
            for _ in 0..rng.random_range(1..12) {
                let tokens = vec![0; [1, 1, 5, 200][rng.random_range(0..4)]];
                let position = rng.random_range(0..100_000) >> rng.random_range(0..12);
                batch.push(&tokens, position, (0..).map(PageId), 1);
            }
            let splits = planner.plan(&batch, 0, &mut tasks);
            assert!(splits <= planner.most_splits());
            let mut reached = vec![0; batch.tokens().len()];
            for (index, task) in tasks.iter().enumerate() {
                assert_eq!(task.splits > 1, index < splits);
                for row in task.row..task.row + task.tokens {
                    assert!(reached[row as usize] == task.first_page && task.first_page < task.end_page);
                    reached[row as usize] = task.end_page;
                }
            }
            assert!(
                batch
                    .positions()
                    .zip(reached)
                    .all(|(position, pages)| position < pages as usize * PAGE_TOKENS)
            );
        }
    }
}
