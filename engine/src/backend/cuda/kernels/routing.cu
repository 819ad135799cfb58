// Sends tokens to their experts. A *pick* is one token's use of one expert, numbered token by token.

// As `MAX_EXPERTS` in `experts.rs`.
constexpr int MAX_EXPERTS = 1024;

// As `Router` in `experts.rs`.
struct Router {
    const float *preferences, *scales;
    int experts, used, is_softmax, is_normalized;
};

// Across a warp, the best rank that is under `limit`.
template <typename Score> DEVICE u64 best_below(u64 limit, Score score, int count) {
    u64 best = 0;
    for (int index = threadIdx.x; index < count; index += WARP) {
        u64 rank = rank_of(score(index), index);
        if (rank < limit) best = max(best, rank);
    }
    return warp_reduce(best, [](u64 a, u64 b) { return max(a, b); });
}

// Each of the first `used` lanes ends up with one pick. Grid: rows.
KERNEL(pick_experts, WARP, 1, const float* scores, Router router, u32* experts, float* weights) {
    begin();
    int lane = threadIdx.x;
    scores += u64(blockIdx.x) * router.experts;
    auto score = [&](int expert) { return scores[expert]; };
    auto best = [&](u64 limit, auto of) { return best_below(limit, of, router.experts); };

    float highest = 0, total = 0;
    if (router.is_softmax) {
        highest = score(index_of(best(~0ull, score)));
        for (int expert = lane; expert < router.experts; expert += WARP)
            total += expf(score(expert) - highest);
        total = warp_sum(total);
    }
    __shared__ float all_weights[MAX_EXPERTS], preferred[MAX_EXPERTS];
    for (int expert = lane; expert < router.experts; expert += WARP) {
        all_weights[expert] =
            router.is_softmax ? expf(score(expert) - highest) / total : sigmoid(score(expert));
        preferred[expert] = all_weights[expert] + router.preferences[expert];
    }
    __syncthreads();

    u64 rank = ~0ull;
    u32 own = 0;
    for (int place = 0; place < router.used; place++) {
        rank = best(rank, [&](int expert) { return preferred[expert]; });
        if (lane == place) own = index_of(rank);
    }
    float weight = lane < router.used ? all_weights[own] : 0, sum = warp_sum(weight);
    if (lane >= router.used) return;
    experts[blockIdx.x * router.used + lane] = own;
    weights[blockIdx.x * router.used + lane] =
        (router.is_normalized ? weight / sum : weight) * router.scales[own];
}

// Sorts the picks by expert into `order`, and cuts them into bundles of at most `size`. Their order within an
// expert varies from run to run, but a product treats each alike wherever it stands. Grid: one block.
KERNEL(bundle_picks, MAX_EXPERTS, 1, const u32* experts, int picks, int size, u32* order, Bundle* bundles,
       int most_bundles) {
    begin();
    __shared__ int counts[MAX_EXPERTS], next[MAX_EXPERTS];
    int expert = threadIdx.x;
    counts[expert] = 0;
    for (int i = threadIdx.x; i < most_bundles; i += MAX_EXPERTS) bundles[i] = {};
    __syncthreads();
    for (int pick = threadIdx.x; pick < picks; pick += MAX_EXPERTS) atomicAdd(&counts[experts[pick]], 1);
    __syncthreads();

    if (int count = counts[expert]) {
        int first = 0, bundle = 0;
#pragma unroll 8
        for (int earlier = 0; earlier < expert; earlier++) {
            first += counts[earlier];
            bundle += (counts[earlier] + size - 1) / size;
        }
        next[expert] = first;
        for (int done = 0; done < count; done += size) {
            bundles[bundle++] = {expert, first + done, min(size, count - done)};
        }
    }
    __syncthreads();
    for (int pick = threadIdx.x; pick < picks; pick += MAX_EXPERTS) {
        order[atomicAdd(&next[experts[pick]], 1)] = pick;
    }
}
