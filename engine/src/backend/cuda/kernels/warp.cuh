// Reductions across neighbouring threads. Each of them gets the result.

template <int WIDTH = WARP> DEVICE float warp_sum(float value) {
#pragma unroll
    for (int distance = WIDTH / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

// Of a block with as many warps as a warp has lanes.
DEVICE float block_sum(float value) {
    __shared__ float warp_sums[WARP];
    value = warp_sum(value);
    __syncthreads();
    if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = value;
    __syncthreads();
    return warp_sum(warp_sums[threadIdx.x % WARP]);
}

// A number that orders things by score, and equal scores by lower index. Zero is below them all.
DEVICE u64 rank_of(float score, u32 index) {
    u32 bits = __float_as_uint(score);
    return u64(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~index;
}

DEVICE u32 index_of(u64 rank) { return ~u32(rank); }

DEVICE u64 warp_max(u64 rank) {
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        rank = max(rank, __shfl_xor_sync(ALL_LANES, rank, distance));
    }
    return rank;
}

// The best rank under `limit` among indices `first`, `first + stride` and so on.
template <typename Score> DEVICE u64 best_below(u64 limit, Score score, int count, int first, int stride) {
    u64 best = 0;
#pragma unroll 8
    for (int index = first; index < count; index += stride) {
        u64 rank = rank_of(score(index), index);
        if (rank < limit) best = max(best, rank);
    }
    return best;
}
