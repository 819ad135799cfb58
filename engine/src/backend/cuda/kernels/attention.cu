// Paged attention for QUERY_HEADS over KEY_HEADS heads of HEAD_SIZE values, stored as PADDED F16.
// In a page, a layer is [keys, values][key head][PAGE_TOKENS][PADDED].
//
// A head too large for registers is cut into SLICES. A block then scores whole keys, a slice at a time, and
// sums one slice of the values. The first number of its grid counts the slices of all key heads.

constexpr int GROUP = QUERY_HEADS / KEY_HEADS, SLICE = PADDED / SLICES, HEAD_HALVES = PAGE_TOKENS * PADDED;
constexpr int THREADS = SLOTS / 16 * WARP;

// As `Task` in `tasks.rs`: some tokens of one sequence against a run of its pages. Each query head of
// each token is a *slot*, so the heads that share keys read them once. A task without tokens is padding.
struct Task {
    int row, tokens, position, page_table, first_page, end_page, split, splits;
};

// What a task found for one slot, when other tasks have the rest of its pages.
struct Partial {
    float sums[SLICE], highest, total;
};

// Rotates the first `turned` pairs of queries and keys, and stores keys and values in their pages. Rows may
// have queries alone. It also zeroes the padding of `attended`. Grid: rows, pairs of all heads / threads.
KERNEL(rotate_and_store, 256, 1, const float* qkv, int heads, const float* angles, int turned,
       const u32* positions, const int* row_pages, Items pages, u16* queries, Operands attended) {
    release_next();
    u64 row = blockIdx.x;
    int index = blockIdx.y * blockDim.x + threadIdx.x, head = index / (PADDED / 2),
        pair = index % (PADDED / 2);
    u16* stored = pages.at<u16>(row_pages[row]) + positions[row] % PAGE_TOKENS * PADDED;
    await_previous();
    if (QUERY_HEADS * HEAD_SIZE + index < attended.stride) {
        attended.values[row * attended.stride + QUERY_HEADS * HEAD_SIZE + index] = 0;
    }
    if (head >= heads) return;

    u16* out = head < QUERY_HEADS ? queries + (row * QUERY_HEADS + head) * PADDED
                                  : stored + (head - QUERY_HEADS) * HEAD_HALVES;
    const float* in = qkv + (row * heads + head) * HEAD_SIZE;
    if (pair >= turned || head >= QUERY_HEADS + KEY_HEADS) {
        reinterpret_cast<u32*>(out)[pair] = 2 * pair < HEAD_SIZE ? pack(in[2 * pair], in[2 * pair + 1]) : 0;
        return;
    }
    float cos = angles[2 * row * turned + pair], sin = angles[(2 * row + 1) * turned + pair];
    u32 rotated = pack(in[pair] * cos - in[turned + pair] * sin, in[turned + pair] * cos + in[pair] * sin);
    out[pair] = rotated;
    out[turned + pair] = rotated >> 16;
}

// Eight more halves in a row put the rows of a tile in different banks.
using SharedPage = u16[PAGE_TOKENS][SLICE + 8];

// Past `tokens` a page holds leftovers, and even a weight of zero would not cancel a NaN there.
DEVICE void fetch_slice(SharedPage& to, const u16* from, int tokens) {
#pragma unroll
    for (int first = 0; first < PAGE_TOKENS * SLICE; first += 8 * THREADS) {
        u32 at = first + 8 * threadIdx.x, token = at / SLICE;
        copy_async(&to[token][at % SLICE], from + token * PADDED + at % SLICE, int(token) < tokens);
    }
}

DEVICE int key_head() { return blockIdx.x / SLICES; }

DEVICE int slice_start() { return blockIdx.x % SLICES * SLICE; }

DEVICE int head_of(int slot) { return key_head() * GROUP + slot % GROUP; }

DEVICE Partial& partial_of(Partial* partials, int task, int slot) {
    return partials[(task * KEY_HEADS * SLICES + blockIdx.x) * SLOTS + slot];
}

// An average of values in F16 fits F16, and so needs no scale.
DEVICE void write_pair(Operands out, const Task& task, int slot, int at, float first, float second) {
    at += slice_start();
    u16* to = out.values + (task.row + slot / GROUP) * out.stride + head_of(slot) * HEAD_SIZE + at;
    if (at < HEAD_SIZE) *reinterpret_cast<u32*>(to) = pack(first, second);
}

using Scores = Floats[PAGE_TOKENS / 8];

// Softmax attention of a warp's sixteen slots, a page at a time. As `mma` lays them out, a lane has a share
// of two slots, its *sides*. Scores are in powers of two.
struct Running {
    Words queries[SLICE / 16];
    Floats sums[SLICE / 8] = {};
    // Finite, so that a page with nothing to see leaves no NaN.
    float highest[2] = {-1e30f, -1e30f}, total[2] = {};
    Words weights[PAGE_TOKENS / 16];

    DEVICE void add_scores(const SharedPage& keys, Scores& scores) const {
        int lane = threadIdx.x % WARP;
#pragma unroll
        for (int d = 0; d < SLICE / 16; d++) {
#pragma unroll
            for (int k = 0; k < PAGE_TOKENS / 16; k++) {
                Words tiles =
                    load_tiles<false>(&keys[16 * k + lane / 16 * 8 + lane % 8][16 * d + lane / 8 % 2 * 8]);
                mma(scores[2 * k], queries[d], tiles.at[0], tiles.at[1]);
                mma(scores[2 * k + 1], queries[d], tiles.at[2], tiles.at[3]);
            }
        }
    }

    // Sets `weights` from the scores of the `window` keys before the `ends`.
    DEVICE void weigh(Scores& scores, const int (&ends)[2], int window, float scale) {
        int lane = threadIdx.x % WARP;
#pragma unroll
        for (int side = 0; side < 2; side++) {
            auto score = [&](int i) -> float& { return scores[i / 2].at[2 * side + i % 2]; };
            if (ends[side] < PAGE_TOKENS || ends[side] > window) {
#pragma unroll
                for (int i = 0; i < PAGE_TOKENS / 4; i++) {
                    int key = i / 2 * 8 + lane % 4 * 2 + i % 2;
                    if (u32(ends[side] - 1 - key) >= u32(window)) score(i) = __uint_as_float(0xFF800000);
                }
            }
            float top = score(0);
#pragma unroll
            for (int i = 1; i < PAGE_TOKENS / 4; i++) top = fmaxf(top, score(i));
            top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 1));
            top = fmaxf(top, __shfl_xor_sync(ALL_LANES, top, 2));
            top = fmaxf(top * scale, highest[side]);

            float fade = fast_exp2(highest[side] - top);
            highest[side] = top;
            total[side] *= fade;
#pragma unroll
            for (int i = 0; i < SLICE / 4; i++) sums[i / 2].at[2 * side + i % 2] *= fade;
#pragma unroll
            for (int i = 0; i < PAGE_TOKENS / 8; i++) {
                float first = fast_exp2(score(2 * i) * scale - top),
                      second = fast_exp2(score(2 * i + 1) * scale - top);
                total[side] += first + second;
                weights[i / 2].at[i % 2 * 2 + side] = pack(first, second);
            }
        }
    }

    DEVICE void add(const SharedPage& values) {
        int lane = threadIdx.x % WARP;
#pragma unroll
        for (int k = 0; k < PAGE_TOKENS / 16; k++) {
#pragma unroll
            for (int d = 0; d < SLICE / 16; d++) {
                Words tiles = load_tiles<true>(&values[16 * k + lane % 16][16 * d + lane / 16 * 8]);
                mma(sums[2 * d], weights[k], tiles.at[0], tiles.at[1]);
                mma(sums[2 * d + 1], weights[k], tiles.at[2], tiles.at[3]);
            }
        }
    }
};

// With more blocks than this to a multiprocessor, a thread would spill its registers.
constexpr int MOST_BLOCKS = SLICE > 96 ? 2 : 3;

// Values arrive while keys are weighed, and the next keys while values are added. Grid: slices, tasks.
KERNEL(attend, THREADS, MOST_BLOCKS, const Task* tasks, const int* lists, Items pages, const u16* queries,
       float scale, int window, const float* sinks, Partial* partials, Operands out) {
    alignas(16) __shared__ SharedPage keys, values;
    release_next();
    const Task task = tasks[blockIdx.y];
    if (task.tokens == 0) return await_previous();
    auto keys_of = [&](int page) {
        return pages.at<u16>(lists[task.page_table + min(page, task.end_page - 1)]) +
               key_head() * HEAD_HALVES;
    };
    int first_page = max(task.first_page, (task.position + 1 - window) / PAGE_TOKENS);
    const u16* stored = keys_of(first_page);
    if (threadIdx.x < 2) prefetch(stored + threadIdx.x * KEY_HEADS * HEAD_HALVES, 2 * HEAD_HALVES);
    await_previous();

    int length = task.position + task.tokens, slots = task.tokens * GROUP;
    int lane = threadIdx.x % WARP, first_slot = threadIdx.x / WARP * 16;
    int own[2] = {first_slot + lane / 4, first_slot + lane / 4 + 8};
    if (first_page < task.end_page) fetch_slice(keys, stored, length - first_page * PAGE_TOKENS);
    Running running;
    auto load_queries = [&](int slice) {
#pragma unroll
        for (int side = 0; side < 2; side++) {
            int slot = min(own[side], slots - 1);
            const u16* query =
                queries + (u64(task.row + slot / GROUP) * QUERY_HEADS + head_of(slot)) * PADDED;
#pragma unroll
            for (int i = 0; i < SLICE / 8; i++) {
                running.queries[i / 2].at[i % 2 * 2 + side] =
                    reinterpret_cast<const u32*>(query + slice * SLICE)[4 * i + lane % 4];
            }
        }
    };
    if (SLICES == 1) load_queries(0);
    if (sinks && task.split == 0) {
#pragma unroll
        for (int side = 0; side < 2; side++) {
            running.highest[side] = sinks[head_of(own[side])] * LOG2_E;
            running.total[side] = lane % 4 == 0;
        }
    }

    for (int page = first_page; page < task.end_page; page++) {
        int start = page * PAGE_TOKENS, seen = task.position + 1 - start;
        Scores scores = {};
        // Unrolled further, it would hold the queries of several slices at once, and spill.
#pragma unroll SLICES> 2 ? 1 : 2
        for (int slice = 0; slice < SLICES; slice++) {
            if (slice > 0) {
                __syncthreads();
                fetch_slice(keys, stored + slice * SLICE, length - start);
            }
            if (SLICES > 1) load_queries(slice);
            await_copies();
            __syncthreads();
            if (slice == 0)
                fetch_slice(values, stored + KEY_HEADS * HEAD_HALVES + slice_start(), length - start);
            if (slice == SLICES - 1) stored = keys_of(page + 1);
            if (first_slot < slots) running.add_scores(keys, scores);
        }
        if (first_slot < slots) {
            running.weigh(scores, {seen + own[0] / GROUP, seen + own[1] / GROUP}, window, scale * LOG2_E);
        }
        await_copies();
        __syncthreads();
        if (page + 1 < task.end_page) fetch_slice(keys, stored, length - start - PAGE_TOKENS);
        if (first_slot < slots) running.add(values);
    }

#pragma unroll
    for (int side = 0; side < 2; side++) {
        float total = running.total[side];
        total += __shfl_xor_sync(ALL_LANES, total, 1);
        total += __shfl_xor_sync(ALL_LANES, total, 2);
        if (own[side] >= slots) continue;
        Partial& partial = partial_of(partials, blockIdx.y, own[side]);
        if (task.splits > 1 && lane % 4 == 0) partial.highest = running.highest[side], partial.total = total;
        float share = 1 / total;
#pragma unroll
        for (int i = 0; i < SLICE / 8; i++) {
            int at = 8 * i + lane % 4 * 2;
            float first = running.sums[i].at[2 * side], second = running.sums[i].at[2 * side + 1];
            if (task.splits > 1) partial.sums[at] = first, partial.sums[at + 1] = second;
            else write_pair(out, task, own[side], at, first * share, second * share);
        }
    }
}

// The tasks that split some tokens' pages share out the joining of their results. Grid: slices, splits.
KERNEL(join_splits, 256, 1, const Task* tasks, Partial* partials, Operands out) {
    release_next();
    const Task task = tasks[blockIdx.y];
    await_previous();
    if (task.splits < 2) return;
    constexpr int PAIRS = SLICE / 2;
    int pairs = task.tokens * GROUP * PAIRS;
    for (int index = task.split * blockDim.x + threadIdx.x; index < pairs;
         index += task.splits * blockDim.x) {
        int slot = index / PAIRS, at = index % PAIRS * 2;
        float highest = -1e30f, total = 0, first = 0, second = 0;
#pragma unroll 8
        for (int split = 0; split < task.splits; split++) {
            const Partial& partial = partial_of(partials, blockIdx.y - task.split + split, slot);
            float top = fmaxf(highest, partial.highest);
            float fade = fast_exp2(highest - top), weight = fast_exp2(partial.highest - top);
            highest = top;
            total = total * fade + partial.total * weight;
            first = first * fade + partial.sums[at] * weight;
            second = second * fade + partial.sums[at + 1] * weight;
        }
        write_pair(out, task, slot, at, first / total, second / total);
    }
}
