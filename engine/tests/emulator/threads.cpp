#include "threads.h"

#include <assert.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

Index threadIdx, blockIdx, blockDim;

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 64 << 10;

enum State { READY = 1, AT_WARP_BARRIER = 2, AT_BLOCK_BARRIER = 4, DONE = 8 };

// Contexts only start a thread. Switching by `longjmp` spares a system call each time.
struct Thread {
    State state;
    bool has_stack;
    jmp_buf resume;
    char stack[STACK_BYTES];
};

Thread threads[MAX_THREADS];
jmp_buf scheduler;
bool block_has_waited;
const std::function<void()>* body;

void stop(State state) {
    threads[threadIdx.x].state = state;
    if (!_setjmp(threads[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void serve() {
    for (;;) {
        (*body)();
        stop(DONE);
    }
}

void resume(Thread& thread) {
    if (_setjmp(scheduler)) return;
    if (thread.has_stack) _longjmp(thread.resume, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {thread.stack, 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    thread.has_stack = true;
    setcontext(&context);
}

// Returns whether the warp stopped at the block's barrier.
bool run_warp(unsigned first) {
    for (;;) {
        int states = 0;
        for (threadIdx.x = first; threadIdx.x < first + WARP; threadIdx.x++) {
            if (threads[threadIdx.x].state != DONE) resume(threads[threadIdx.x]);
            states |= threads[threadIdx.x].state;
        }
        if (!(states & AT_WARP_BARRIER)) return states & AT_BLOCK_BARRIER;
        if (states != AT_WARP_BARRIER) {
            fputs("emulator: only part of a warp reached an operation that needs all of it\n", stderr);
            abort();
        }
    }
}

}  // namespace

void run_grid(Index grid, unsigned count, const std::function<void()>& thread) {
    body = &thread;
    blockDim = {count, 1};
    // A kernel may start before earlier ones end. Its first thread shows whether it relies on them too soon.
    hide_results(true);
    for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) {
            for (unsigned index = 0; index < count; index++) threads[index].state = READY;
            block_has_waited = false;
            for (bool is_waiting = true; is_waiting;) {
                is_waiting = false;
                for (unsigned first = 0; first < count; first += WARP) is_waiting |= run_warp(first);
            }
            assert(block_has_waited);
        }
    }
}

void await_previous() {
    block_has_waited = true;
    hide_results(false);
}

void sync_block() { stop(AT_BLOCK_BARRIER); }

void sync_warp() { stop(AT_WARP_BARRIER); }
