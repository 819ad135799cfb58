// Narrows a step down to what sampling needs.

// Moves the rows in `kept`, which ascend, to the front. A thread owns a column, so this works in place.
// Grid: columns / threads.
KERNEL(keep_rows, 128, 1, float* rows, int width, const u32* kept, int count) {
    begin();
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

// As `Search` in `outputs.rs`. `mask` and `results` are offsets, and a `mask` of zero allows every token.
struct Search {
    int row, count, mask, results;
};

// A rank that exactly `count` ranks reach, or else 1 if there are fewer. `reaching(rank)` counts those of
// this thread.
template <typename Reaching> DEVICE u64 threshold_for(int count, Reaching reaching) {
    u64 threshold = 0;
    for (u64 bit = 1ull << 63; bit > 0; bit /= 2) {
        int found = reaching(threshold | bit);
        if (found >= count) threshold |= bit;
        if (found == count) break;
    }
    return max(threshold, 1ull);
}

// The highest allowed logits of a row, in no order, after an entry with their number and the logarithm of the
// whole row's softmax denominator. The row is folded into a column for each thread. Only the `count` best
// columns can hold any of the `count` best logits, and those are sifted through `candidates`. Grid: searches.
KERNEL(select_top, COLUMNS, 1, const float* logits, int vocab_size, const Search* searches, u64* candidates,
       Scored* out) {
    begin();
    __shared__ int gathered, written;
    const Search search = searches[blockIdx.x];
    const u32* mask = reinterpret_cast<const u32*>(searches) + search.mask;
    logits += u64(search.row) * vocab_size;
    candidates += u64(blockIdx.x) * vocab_size;
    out += search.results;
    if (threadIdx.x == 0) gathered = written = 0;

    const float none = __uint_as_float(0xFF800000);
    auto each_in_column = [&](auto visit) {
        constexpr int AT_ONCE = 16;
        for (int first = threadIdx.x; first < vocab_size; first += AT_ONCE * COLUMNS) {
            float own[AT_ONCE];
            u32 allowed[AT_ONCE];
#pragma unroll
            for (int i = 0, token = first; i < AT_ONCE; i++, token += COLUMNS) {
                own[i] = token < vocab_size ? logits[token] : none;
                allowed[i] = search.mask && token < vocab_size ? mask[token / 32] : ~0u;
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                bool is_possible = own[i] > none && allowed[i] >> threadIdx.x % 32 & 1;
                visit(own[i], is_possible ? rank_of(own[i], first + i * COLUMNS) : 0);
            }
        }
    };

    u64 best = 0;
    float highest = -1e30f, total = 0;
    each_in_column([&](float logit, u64 rank) {
        best = max(best, rank);
        float ratio = fast_exp2(-fabsf(logit - highest) * LOG2_E);
        total = logit > highest ? total * ratio + 1 : total + ratio;
        highest = fmaxf(highest, logit);
    });
    float top = block_max<COLUMNS>(highest);
    float log_total = top + logf(block_sum<COLUMNS>(total * expf(highest - top)));

    u64 floor = threshold_for(search.count, [&](u64 rank) { return __syncthreads_count(best >= rank); });
    if (best >= floor && search.count == 1) candidates[gathered++] = best;
    if (best >= floor && search.count > 1) {
        each_in_column([&](float, u64 rank) {
            if (rank >= floor) candidates[atomicAdd(&gathered, 1)] = rank;
        });
    }
    __syncthreads();
    if (gathered > search.count) {
        floor = threshold_for(search.count, [&](u64 rank) {
            float found = 0;
            for (int i = threadIdx.x; i < gathered; i += COLUMNS) found += candidates[i] >= rank;
            return int(block_sum<COLUMNS>(found));
        });
    }
    for (int i = threadIdx.x; i < gathered; i += COLUMNS) {
        u32 token = index_of(candidates[i]);
        if (candidates[i] >= floor) out[1 + atomicAdd(&written, 1)] = {token, logits[token]};
    }
    if (threadIdx.x == 0) out[0] = {u32(min(gathered, search.count)), log_total};
}
