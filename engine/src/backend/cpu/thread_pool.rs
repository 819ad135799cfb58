//! The compute threads of one replica.
//!
//! Each thread starts on its own share of a job's tasks and then helps with the others' shares. The
//! caller waits only for threads that have joined in, so one that has lost its core delays nobody.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Error, Result, Threads};

/// Longer than the pause between two steps, so that threads sleep only when the replica is idle.
const PATIENCE: Duration = Duration::from_micros(500);
const SPINS_BEFORE_YIELDING: u32 = 256;

pub struct ThreadPool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

struct Shared {
    /// The current [`Job`], or null.
    job: AtomicPtr<()>,
    jobs_posted: AtomicU64,
    stopping: AtomicBool,
    threads: Box<[ThreadState]>,
}

/// On cache lines of its own, so that a thread taking its own tasks disturbs no other.
#[derive(Default)]
#[repr(align(128))]
struct ThreadState {
    next_task: AtomicUsize,
    working: AtomicBool,
    asleep: AtomicBool,
}

struct Job<'a> {
    tasks: usize,
    run: &'a (dyn Fn(usize, usize) + Sync),
}

impl ThreadPool {
    /// The calling thread becomes thread 0.
    pub fn new(threads: &Threads) -> Result<Self> {
        let cpu = |index: usize| match threads {
            Threads::Pinned(cpus) => cpus.get(index).copied(),
            Threads::Unpinned(_) => None,
        };
        let shared = Arc::new(Shared {
            job: AtomicPtr::default(),
            jobs_posted: AtomicU64::new(0),
            stopping: AtomicBool::new(false),
            threads: (0..threads.count().max(1)).map(|_| ThreadState::default()).collect(),
        });
        let mut pool = Self { shared, helpers: Vec::new() };
        for index in 1..pool.threads() {
            let (shared, cpu) = (pool.shared.clone(), cpu(index));
            let helper = thread::Builder::new().name(format!("compute-{index}")).spawn(move || {
                pin(cpu);
                shared.help(index);
            });
            let failed = |cause| Error::System { action: "start a compute thread".into(), cause };
            pool.helpers.push(helper.map_err(failed)?);
        }
        pin(cpu(0));
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.threads.len()
    }

    /// Calls `run(task, thread)` exactly once for each task, and returns when all calls have.
    pub fn run(&mut self, tasks: usize, run: impl Fn(usize, usize) + Sync) {
        if tasks <= 1 || self.helpers.is_empty() {
            return (0..tasks).for_each(|task| run(task, 0));
        }
        let (shared, job) = (&*self.shared, Job { tasks, run: &run });
        for (index, thread) in shared.threads.iter().enumerate() {
            thread.next_task.store(shared.first_task(tasks, index), Relaxed);
        }
        shared.job.store(ptr::from_ref(&job).cast_mut().cast(), Release);
        shared.jobs_posted.fetch_add(1, SeqCst);
        for (helper, state) in self.helpers.iter().zip(&shared.threads[1..]) {
            if state.asleep.load(SeqCst) {
                helper.thread().unpark();
            }
        }
        shared.work(&job, 0);

        shared.job.store(ptr::null_mut(), SeqCst);
        for helper in &shared.threads[1..] {
            while !spin_until(|| !helper.working.load(SeqCst)) {
                thread::yield_now();
            }
        }
    }

    /// Calls `run(item)` for each item, where items are too small to be tasks on their own.
    pub fn run_batched(&mut self, items: usize, per_task: usize, run: impl Fn(usize) + Sync) {
        self.run(items.div_ceil(per_task), |task, _| (task * per_task..items).take(per_task).for_each(&run));
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.shared.jobs_posted.fetch_add(1, SeqCst);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            helper.join().expect("a compute thread aborts rather than panics");
        }
    }
}

impl Shared {
    fn first_task(&self, tasks: usize, thread: usize) -> usize {
        tasks * thread / self.threads.len()
    }

    fn work(&self, job: &Job<'_>, thread: usize) {
        let _guard = AbortOnPanic;
        for owner in (thread..self.threads.len()).chain(0..thread) {
            let (next, end) = (&self.threads[owner].next_task, self.first_task(job.tasks, owner + 1));
            while next.load(Relaxed) < end {
                let task = next.fetch_add(1, Relaxed);
                if task < end {
                    (job.run)(task, thread);
                }
            }
        }
    }

    fn help(&self, thread: usize) {
        let state = &self.threads[thread];
        let mut seen = 0;
        loop {
            seen = self.await_job(state, seen);
            if self.stopping.load(SeqCst) {
                return;
            }
            state.working.store(true, SeqCst);
            // SAFETY: `run` clears the pointer and then waits for `working` to be false. We set that
            // before reading the pointer, so a job that we see lives until we clear it.
            if let Some(job) = unsafe { self.job.load(SeqCst).cast::<Job<'_>>().as_ref() } {
                self.work(job, thread);
            }
            state.working.store(false, Release);
        }
    }

    fn await_job(&self, state: &ThreadState, seen: u64) -> u64 {
        let posted = || self.jobs_posted.load(SeqCst) != seen;
        let mut waiting_since = None;
        while !spin_until(posted) {
            if waiting_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                thread::yield_now();
                continue;
            }
            state.asleep.store(true, SeqCst);
            while !posted() {
                thread::park();
            }
            state.asleep.store(false, SeqCst);
        }
        self.jobs_posted.load(SeqCst)
    }
}

fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..SPINS_BEFORE_YIELDING).any(|_| {
        done() || {
            std::hint::spin_loop();
            false
        }
    })
}

/// Unwinding would free a job that other threads are still running.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            std::process::abort();
        }
    }
}

#[cfg(target_os = "linux")]
fn pin(cpu: Option<usize>) {
    let Some(cpu) = cpu else { return };
    let mut only = rustix::thread::CpuSet::new();
    only.set(cpu);
    if let Err(error) = rustix::thread::sched_setaffinity(None, &only) {
        tracing::warn!("cannot pin a compute thread to CPU {cpu}: {error}");
    }
}

#[cfg(not(target_os = "linux"))]
fn pin(_cpu: Option<usize>) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_however_many_threads_there_are() {
        for threads in [1, 2, 5] {
            let mut pool = ThreadPool::new(&Threads::Unpinned(threads)).unwrap();
            for tasks in (0..2000).map(|job| job % 23) {
                let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                pool.run(tasks, |task, _| _ = runs[task].fetch_add(1, Relaxed));
                assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
            }
        }
    }

    #[test]
    fn idle_threads_sleep_and_wake_for_the_next_job() {
        let mut pool = ThreadPool::new(&Threads::Unpinned(2)).unwrap();
        while !pool.shared.threads[1].asleep.load(SeqCst) {
            thread::sleep(PATIENCE);
        }
        let (both_running, threads_seen) = (std::sync::Barrier::new(2), AtomicUsize::new(0));
        pool.run(2, |_, thread| {
            threads_seen.fetch_or(1 << thread, Relaxed);
            both_running.wait();
        });
        assert_eq!(threads_seen.into_inner(), 0b11);
    }
}
