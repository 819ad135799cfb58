// Paged attention for QUERY_HEADS over KEY_HEADS heads of HEAD_SIZE values, stored as PADDED F16.
// In a page, a layer is [keys, values][key head][PAGE_TOKENS][PADDED].

constexpr int GROUP = QUERY_HEADS / KEY_HEADS, PAIRS = HEAD_SIZE / 2, HEAD_HALVES = PAGE_TOKENS * PADDED;
constexpr int THREADS = SLOTS / 16 * WARP;

// As `Task` in `tasks.rs`: some tokens of one sequence against a run of its pages. Each query head of
// each token is a *slot*, so the heads that share keys read them once.
struct Task {
    int row, tokens, position, page_table, first_page, end_page, split, splits;
};

// What a task found for one slot, when other tasks have the rest of its pages.
struct Partial {
    float sums[PADDED], highest, total;
};

// Rotates queries and keys, and stores keys and values in their pages. Grid: rows, pairs of all heads /
// threads.
KERNEL(rotate_and_store, 256, 1, const float* qkv, const float* angles, const u32* positions,
       const u32* row_pages, u16* layer, u64 page_halves, u16* queries) {
    constexpr int HEADS = QUERY_HEADS + 2 * KEY_HEADS;
    u64 row = blockIdx.x;
    int index = blockIdx.y * blockDim.x + threadIdx.x, head = index / (PADDED / 2),
        pair = index % (PADDED / 2);
    if (head >= HEADS) return;

    u16* stored = layer + row_pages[row] * page_halves + positions[row] % PAGE_TOKENS * PADDED;
    u16* out = head < QUERY_HEADS ? queries + (row * QUERY_HEADS + head) * PADDED
                                  : stored + (head - QUERY_HEADS) * HEAD_HALVES;
    if (pair >= PAIRS) {
        out[2 * pair] = out[2 * pair + 1] = 0;
        return;
    }
    const float* in = qkv + (row * HEADS + head) * HEAD_SIZE;
    bool rotates = head < QUERY_HEADS + KEY_HEADS;
    float cos = rotates ? angles[row * HEAD_SIZE + pair] : 1,
          sin = rotates ? angles[row * HEAD_SIZE + PAIRS + pair] : 0;
    u32 rotated = pack<F16>(in[pair] * cos - in[PAIRS + pair] * sin, in[PAIRS + pair] * cos + in[pair] * sin);
    out[pair] = rotated;
    out[PAIRS + pair] = rotated >> 16;
}

// Eight more halves in a row put the rows of a tile in different banks.
using SharedPage = u16[PAGE_TOKENS][PADDED + 8];

// Past `tokens` a page holds leftovers, and even a weight of zero would not cancel a NaN there.
DEVICE void fetch_page(SharedPage& to, const u16* from, int tokens) {
#pragma unroll
    for (int first = 0; first < HEAD_HALVES; first += 8 * THREADS) {
        u32 at = first + 8 * threadIdx.x;
        copy_async(&to[at / PADDED][at % PADDED], from + at, int(at / PADDED) < tokens);
    }
}

DEVICE int head_of(int slot) { return blockIdx.x * GROUP + slot % GROUP; }

DEVICE Partial& partial_of(Partial* partials, int task, int slot) {
    return partials[(task * KEY_HEADS + blockIdx.x) * SLOTS + slot];
}

DEVICE void write_pair(u16* out, int stride, const Task& task, int slot, int at, float first, float second) {
    out += u64(task.row + slot / GROUP) * stride + head_of(slot) * HEAD_SIZE + at;
    *reinterpret_cast<u32*>(out) = pack<OPERAND>(first, second);
}

// Softmax attention of a warp's sixteen slots, a page at a time. As `mma` lays them out, a lane has a share
// of two slots, its *sides*. Scores are in powers of two.
struct Running {
    Words queries[PADDED / 16];
    Floats sums[PADDED / 8] = {};
    // Finite, so that a page with nothing to see leaves no NaN.
    float highest[2] = {-1e30f, -1e30f}, total[2] = {};
    Words weights[PAGE_TOKENS / 16];

    // Sets `weights` from the first `visible` keys of a page.
    DEVICE void weigh(const SharedPage& keys, const int (&visible)[2], float scale) {
        int lane = threadIdx.x % WARP;
        Floats scores[PAGE_TOKENS / 8] = {};
#pragma unroll
        for (int d = 0; d < PADDED / 16; d++) {
#pragma unroll
            for (int k = 0; k < PAGE_TOKENS / 16; k++) {
                Words tiles =
                    load_tiles<false>(&keys[16 * k + lane / 16 * 8 + lane % 8][16 * d + lane / 8 % 2 * 8]);
                mma<F16>(scores[2 * k], queries[d], tiles.at[0], tiles.at[1]);
                mma<F16>(scores[2 * k + 1], queries[d], tiles.at[2], tiles.at[3]);
            }
        }
#pragma unroll
        for (int side = 0; side < 2; side++) {
            auto score = [&](int i) -> float& { return scores[i / 2].at[2 * side + i % 2]; };
            if (visible[side] < PAGE_TOKENS) {
#pragma unroll
                for (int i = 0; i < PAGE_TOKENS / 4; i++) {
                    if (i / 2 * 8 + lane % 4 * 2 + i % 2 >= visible[side])
                        score(i) = __uint_as_float(0xFF800000);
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
            for (int i = 0; i < PADDED / 4; i++) sums[i / 2].at[2 * side + i % 2] *= fade;
#pragma unroll
            for (int i = 0; i < PAGE_TOKENS / 8; i++) {
                float first = fast_exp2(score(2 * i) * scale - top),
                      second = fast_exp2(score(2 * i + 1) * scale - top);
                total[side] += first + second;
                weights[i / 2].at[i % 2 * 2 + side] = pack<F16>(first, second);
            }
        }
    }

    DEVICE void add(const SharedPage& values) {
        int lane = threadIdx.x % WARP;
#pragma unroll
        for (int k = 0; k < PAGE_TOKENS / 16; k++) {
#pragma unroll
            for (int d = 0; d < PADDED / 16; d++) {
                Words tiles = load_tiles<true>(&values[16 * k + lane % 16][16 * d + lane / 16 * 8]);
                mma<F16>(sums[2 * d], weights[k], tiles.at[0], tiles.at[1]);
                mma<F16>(sums[2 * d + 1], weights[k], tiles.at[2], tiles.at[3]);
            }
        }
    }
};

// Values arrive while keys are weighed, and the next keys while values are added. Grid: key heads, tasks.
KERNEL(attend, THREADS, RESIDENT_BLOCKS, const Task* tasks, const u32* page_tables, const u16* layer,
       u64 page_halves, const u16* queries, float scale, Partial* partials, u16* out, int out_stride) {
    alignas(16) __shared__ SharedPage keys, values;
    const Task task = tasks[blockIdx.y];
    auto keys_of = [&](int page) {
        return layer + page_tables[task.page_table + page] * page_halves + blockIdx.x * HEAD_HALVES;
    };
    const u16* stored = keys_of(task.first_page);

    int length = task.position + task.tokens, slots = task.tokens * GROUP;
    int lane = threadIdx.x % WARP, first_slot = threadIdx.x / WARP * 16;
    int own[2] = {first_slot + lane / 4, first_slot + lane / 4 + 8};
    fetch_page(keys, stored, length - task.first_page * PAGE_TOKENS);
    Running running;
#pragma unroll
    for (int side = 0; side < 2; side++) {
        int slot = min(own[side], slots - 1);
        const u16* query = queries + (u64(task.row + slot / GROUP) * QUERY_HEADS + head_of(slot)) * PADDED;
#pragma unroll
        for (int i = 0; i < PADDED / 8; i++) {
            running.queries[i / 2].at[i % 2 * 2 + side] =
                reinterpret_cast<const u32*>(query)[4 * i + lane % 4];
        }
    }

    for (int page = task.first_page; page < task.end_page; page++) {
        int start = page * PAGE_TOKENS, seen = task.position + 1 - start;
        await_copies();
        __syncthreads();
        fetch_page(values, stored + KEY_HEADS * HEAD_HALVES, length - start);
        stored = keys_of(min(page + 1, task.end_page - 1));
        if (first_slot < slots)
            running.weigh(keys, {seen + own[0] / GROUP, seen + own[1] / GROUP}, scale * LOG2_E);
        await_copies();
        __syncthreads();
        if (page + 1 < task.end_page) fetch_page(keys, stored, length - start - PAGE_TOKENS);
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
        for (int i = 0; i < PADDED / 8; i++) {
            int at = 8 * i + lane % 4 * 2;
            float first = running.sums[i].at[2 * side], second = running.sums[i].at[2 * side + 1];
            if (task.splits > 1) partial.sums[at] = first, partial.sums[at + 1] = second;
            else if (at < HEAD_SIZE)
                write_pair(out, out_stride, task, own[side], at, first * share, second * share);
        }
    }
}

// The tasks that split some tokens' pages share out the joining of their results. Grid: key heads, splits.
KERNEL(join_splits, 256, 1, const Task* tasks, Partial* partials, u16* out, int out_stride) {
    const Task task = tasks[blockIdx.y];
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
        write_pair(out, out_stride, task, slot, at, first / total, second / total);
    }
}
