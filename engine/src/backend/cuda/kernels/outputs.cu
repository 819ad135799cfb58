// Narrows a step down to what sampling needs.

// Moves the rows in `kept`, which ascend, to the front. A thread owns a column, so this works in place.
// Grid: columns / threads.
KERNEL(keep_rows, 128, 1, float* rows, int width, const u32* kept, int count) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= width) return;
    for (u64 row = 0; row < count; row++) rows[row * width + column] = rows[u64(kept[row]) * width + column];
}

constexpr int COLUMNS = 1024;

// As `Scored` in `top.rs`.
struct Scored {
    u32 id;
    float logit;
};

// The highest logits of each row. Folds a row into columns and finds the best of each. One warp then takes
// the best of those `count` times, and searches only the winner's column for its successor. Grid: rows.
KERNEL(shortlist, COLUMNS, 1, const float* logits, int vocab_size, int count, Scored* out) {
    __shared__ u64 column_best[COLUMNS];
    logits += u64(blockIdx.x) * vocab_size;
    auto logit = [&](int token) { return logits[token]; };
    column_best[threadIdx.x] = best_below(~0ull, logit, vocab_size, threadIdx.x, COLUMNS);
    __syncthreads();
    if (threadIdx.x >= WARP) return;

    int lane = threadIdx.x;
    for (int place = 0; place < count; place++) {
        u64 best = 0;
        for (int column = lane; column < COLUMNS; column += WARP) best = max(best, column_best[column]);
        best = warp_max(best);
        u32 token = index_of(best), column = token % COLUMNS;
        u64 next = warp_max(best_below(best, logit, vocab_size, column + lane * COLUMNS, WARP * COLUMNS));
        // Only this lane ever reads the column again.
        if (lane == column % WARP) {
            column_best[column] = next;
            out[blockIdx.x * count + place] = {token, logits[token]};
        }
    }
}
