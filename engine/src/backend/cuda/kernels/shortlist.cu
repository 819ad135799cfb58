// The highest logits of each row, so that sampling need not fetch the row.

constexpr int COLUMNS = 1024;

// As `Scored` in `top.rs`.
struct Scored {
    u32 id;
    float logit;
};

// A number that orders tokens by logit, and equal logits by lower token. Zero is below every token.
DEVICE u64 rank_of(const float* logits, u32 token) {
    u32 bits = __float_as_uint(logits[token]);
    return u64(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~token;
}

DEVICE u64 warp_max(u64 rank) {
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        rank = max(rank, __shfl_xor_sync(ALL_LANES, rank, distance));
    }
    return rank;
}

// The best rank under `limit` among tokens `first`, `first + stride` and so on.
DEVICE u64 best_below(u64 limit, const float* logits, int vocab_size, int first, int stride) {
    u64 best = 0;
#pragma unroll 8
    for (int token = first; token < vocab_size; token += stride) {
        u64 rank = rank_of(logits, token);
        if (rank < limit) best = max(best, rank);
    }
    return best;
}

// Folds a row into columns and finds the best of each. One warp then takes the best of those `count`
// times, and searches only the winner's column for its successor. Grid: rows.
KERNEL(shortlist, COLUMNS, 1, const float* logits, int vocab_size, int count, Scored* out) {
    __shared__ u64 column_best[COLUMNS];
    logits += u64(blockIdx.x) * vocab_size;
    column_best[threadIdx.x] = best_below(~0ull, logits, vocab_size, threadIdx.x, COLUMNS);
    __syncthreads();
    if (threadIdx.x >= WARP) return;

    int lane = threadIdx.x;
    for (int place = 0; place < count; place++) {
        u64 best = 0;
        for (int column = lane; column < COLUMNS; column += WARP) best = max(best, column_best[column]);
        best = warp_max(best);
        u32 token = ~u32(best), column = token % COLUMNS;
        u64 next = warp_max(best_below(best, logits, vocab_size, column + lane * COLUMNS, WARP * COLUMNS));
        // Only this lane ever reads the column again.
        if (lane == column % WARP) {
            column_best[column] = next;
            out[blockIdx.x * count + place] = {token, logits[token]};
        }
    }
}
