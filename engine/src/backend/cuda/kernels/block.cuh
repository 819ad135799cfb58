// What the threads of a block do together.

// How a kernel starts, unless it has something to fetch before its inputs are ready.
DEVICE void begin() {
    release_next();
    await_previous();
}

// Each thread gets the result of a reduction.
template <int WIDTH = WARP, typename T, typename Join> DEVICE T warp_reduce(T value, Join join) {
#pragma unroll
    for (int distance = WIDTH / 2; distance > 0; distance /= 2) {
        value = join(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

template <int THREADS, typename Join> DEVICE float block_reduce(float value, Join join) {
    __shared__ float of_warps[THREADS / WARP];
    value = warp_reduce(value, join);
    __syncthreads();
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
    __syncthreads();
    return warp_reduce<THREADS / WARP>(of_warps[threadIdx.x % (THREADS / WARP)], join);
}

template <int WIDTH = WARP> DEVICE float warp_sum(float value) {
    return warp_reduce<WIDTH>(value, [](float a, float b) { return a + b; });
}

template <int THREADS> DEVICE float block_sum(float value) {
    return block_reduce<THREADS>(value, [](float a, float b) { return a + b; });
}

template <int THREADS> DEVICE float block_max(float value) {
    return block_reduce<THREADS>(value, [](float a, float b) { return fmaxf(a, b); });
}

// A number that orders things by score, and equal scores by lower index. Zero is below them all.
DEVICE u64 rank_of(float score, u32 index) {
    u32 bits = __float_as_uint(score);
    return u64(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~index;
}

DEVICE u32 index_of(u64 rank) { return ~u32(rank); }
