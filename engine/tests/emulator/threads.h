// A block's threads as coroutines. Blocks run one after another, and a warp runs on alone until it meets
// `__syncthreads`, so a missing barrier gives a wrong answer every time.
#pragma once

#include <functional>

struct Index {
    unsigned x, y;
};

// What a compiled kernel exports under its name.
struct Kernel {
    unsigned threads;
    // Copies the arguments, as a launch must. The result runs one thread.
    std::function<void()> (*bind)(void** arguments);
};

extern Index threadIdx, blockIdx, blockDim;
// For the kernel before it, as every block must.
extern bool block_has_waited;

void run_grid(Index grid, unsigned threads, const std::function<void()>& thread);
void sync_block();
void sync_warp();
