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

void run_grid(Index grid, unsigned threads, const std::function<void()>& thread);
void sync_block();
void sync_warp();
// For the kernel before this one, as every block must.
void await_previous();

// While they are hidden, touching what kernels have written faults.
void hide_results(bool is_hidden);
bool is_allocated(const void* address, unsigned bytes);
