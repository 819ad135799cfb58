// Kernels that read weights of the format in `formats.cuh`.

// How much of its weights a block asks for while the kernel before it finishes.
constexpr int EARLY_BYTES = 64 << 10;

// As `Weights` in `matrix.rs`. Each stands for itself times `scale`.
struct Weights {
    const u8* bytes;
    const float* bias;
    int tile_bytes, outputs, inputs;
    float scale;

    DEVICE const u8* tile(int index) const {
        return bytes + u64(min(index, (outputs - 1) / TILE_ROWS)) * tile_bytes;
    }

    DEVICE float finish(int output, float sum) const { return sum * scale + (bias ? bias[output] : 0); }
};

// The product with a few tokens, which is as fast as the weights can be read. They go from memory through
// registers to the tensor cores, as the 16-row side. A block takes TILES tiles and GROUPS groups of eight
// tokens, and its warps take turns along the inputs, each AHEAD steps ahead of its sums. `row_of(token)` is a
// token's row of `x`, and `emit(token, row within a tile, each tile's sum)` takes the results.
template <int WARPS, int GROUPS, int TILES, int AHEAD, typename TileOf, typename RowOf, typename Emit>
DEVICE void multiply(TileOf tile_of, Operands x, int tokens, RowOf row_of, Emit emit) {
    constexpr int THREADS = WARPS * WARP;
    const int warp = threadIdx.x / WARP, inputs = x.stride, steps = inputs / STEP;
    const u8* tiles[TILES];
    for (int tile = 0; tile < TILES; tile++) tiles[tile] = tile_of(tile);

    Step held[AHEAD][TILES];
    constexpr int EARLY_STEPS = EARLY_BYTES / (TILES * TILE_ROWS * STEP * BITS / 8);
    auto fetch = [&](int slot, int step) {
        if (step >= steps) return;
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) held[slot][tile].load(tiles[tile], inputs, step);
    };
#pragma unroll
    for (int slot = 0; slot < AHEAD; slot++) fetch(slot, warp + slot * WARPS);
    if (int count = min(steps, EARLY_STEPS) - AHEAD * WARPS; count > 0 && warp < TILES) {
        Step::prefetch_steps(tile_of(warp), inputs, AHEAD * WARPS, count);
    }
    await_previous();

    // The inputs of the next few pieces.
    constexpr int RING = GROUPS == 1 ? 4 : GROUPS == 2 && BITS < 16 ? 2 : 1;
    Words ring[RING][GROUPS];
    u32 starts[GROUPS];
#pragma unroll
    for (int group = 0; group < GROUPS; group++)
        starts[group] = row_of(min(row_of_side(group), tokens - 1)) * inputs;
    auto fetch_inputs = [&](int step, int piece) {
        const u16* first = x.values + min(step, steps - 1) * STEP + Step::input(piece);
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            ring[piece % RING][group] = *reinterpret_cast<const Words*>(first + starts[group]);
        }
    };
#pragma unroll
    for (int piece = 0; piece < RING; piece++) fetch_inputs(warp, piece);

    constexpr int RESULTS = TILE_ROWS * 8 * GROUPS, ROUNDS = (RESULTS + THREADS - 1) / THREADS;
    auto token_in = [](int round) { return (round * THREADS + int(threadIdx.x)) / TILE_ROWS; };
    float scales[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        scales[round] = x.scales ? x.scales[row_of(min(token_in(round), tokens - 1))] : 1;
    }

    Floats sums[TILES][GROUPS] = {};
    auto accumulate = [&](int slot, int step) {
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                Words upper = held[slot][tile].decode(0, piece), lower = held[slot][tile].decode(1, piece);
                // A sum does not care which input is which column, so long as both sides agree.
#pragma unroll
                for (int i = 0; i < 4; i += 2) {
                    Words a = {upper.at[i], lower.at[i], upper.at[i + 1], lower.at[i + 1]};
#pragma unroll
                    for (int group = 0; group < GROUPS; group++) {
                        const Words& b = ring[piece % RING][group];
                        mma(sums[tile][group], a, b.at[i], b.at[i + 1]);
                    }
                }
            }
            fetch_inputs(step + (piece + RING) / PIECES * WARPS, (piece + RING) % PIECES);
        }
    };
    for (int step = warp; step < steps;) {
#pragma unroll
        for (int slot = 0; slot < AHEAD; slot++, step += WARPS) {
            if (step >= steps) break;
            accumulate(slot, step);
            fetch(slot, step + AHEAD * WARPS);
        }
    }

    __shared__ Floats shares[TILES][GROUPS][WARPS][WARP];
#pragma unroll
    for (int i = 0; i < TILES * GROUPS; i++)
        shares[i / GROUPS][i % GROUPS][warp][lane()] = sums[i / GROUPS][i % GROUPS];
    __syncthreads();
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        int token = token_in(round), row = threadIdx.x % TILE_ROWS;
        if (token >= min(tokens, 8 * GROUPS)) return;
        float results[TILES] = {};
#pragma unroll
        for (int i = 0; i < TILES * WARPS; i++) {
            const Floats& share = shares[i / WARPS][token / 8][i % WARPS][row % 8 * PARTS + token % 8 / 2];
            results[i / WARPS] += share.at[row / 8 * 2 + token % 2] * scales[round];
        }
        emit(token, row, results);
    }
}

// With consecutive tiles of one matrix. `store(token, output, result)` takes the results.
template <int WARPS, int GROUPS, int TILES, int AHEAD, typename RowOf, typename Store>
DEVICE void multiply_tiles(const Weights& weights, Operands x, int tokens, RowOf row_of, Store store) {
    auto tile_of = [&](int tile) { return weights.tile(blockIdx.y * TILES + tile); };
    auto emit = [&](int token, int row, const float* sums) {
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            int output = (blockIdx.y * TILES + tile) * TILE_ROWS + row;
            if (output < weights.outputs) store(token, output, weights.finish(output, sums[tile]));
        }
    };
    multiply<WARPS, GROUPS, TILES, AHEAD>(tile_of, x, tokens, row_of, emit);
}

// Sets `out`, or adds to it. Grid: tokens / (8 × GROUPS), tiles / TILES.
template <int WARPS, int GROUPS, int TILES, int AHEAD>
DEVICE void multiply_dense(Weights weights, Operands x, int tokens, bool adds, float* out, int out_stride) {
    release_next();
    int first = blockIdx.x * GROUPS * 8;
    auto row_of = [&](int token) { return first + token; };
    auto store = [&](int token, int output, float result) {
        float* to = out + u64(first + token) * out_stride + output;
        // No other thread adds to it. An atomic only spares the wait for what is there.
        if (adds) atomicAdd(to, result);
        else *to = result;
    };
    multiply_tiles<WARPS, GROUPS, TILES, AHEAD>(weights, x, tokens - first, row_of, store);
}

// Two products, and what `activator` makes of them. Grid: tokens / (8 × GROUPS), tiles.
template <int WARPS, int GROUPS, int AHEAD>
DEVICE void multiply_gated(Weights gates, Weights ups, Operands x, int tokens, Activator activator,
                           float* out) {
    release_next();
    int first = blockIdx.x * GROUPS * 8;
    auto tile_of = [&](int tile) { return tile ? ups.tile(blockIdx.y) : gates.tile(blockIdx.y); };
    auto emit = [&](int token, int row, const float* sums) {
        int output = blockIdx.y * TILE_ROWS + row;
        if (output >= ups.outputs) return;
        out[u64(first + token) * ups.outputs + output] =
            activator(gates.finish(output, sums[0]), ups.finish(output, sums[1]));
    };
    multiply<WARPS, GROUPS, 2, AHEAD>(
        tile_of, x, tokens - first, [&](int token) { return first + token; }, emit);
}

// `out` has a row for each pick, and `x` one for every `picks_per_row`. Grid: bundles, tiles / TILES.
template <int WARPS, int GROUPS, int TILES, int AHEAD>
DEVICE void multiply_bundle(const Weights* experts, const Bundle* bundles, const u32* order, Operands x,
                            int picks_per_row, float* out) {
    begin();
    const Bundle bundle = bundles[blockIdx.x];
    if (bundle.count == 0) return;
    const Weights& weights = experts[bundle.expert];
    order += bundle.first;
    auto row_of = [&](int token) { return order[token] / picks_per_row; };
    auto store = [&](int token, int output, float result) {
        out[u64(order[token]) * weights.outputs + output] = result;
    };
    multiply_tiles<WARPS, GROUPS, TILES, AHEAD>(weights, x, bundle.count, row_of, store);
}

// What a kernel needs of registers decides how many of its blocks fit a multiprocessor.
constexpr int blocks_for(int tokens, int tiles, int warps) {
    int resident = 16;
    if (tokens == 8 && BITS * tiles <= 16 && (BITS <= 4 || tiles == 1)) resident = 24;
    if (tokens == 32 || tokens * tiles == 32 && BITS == 16) resident = BITS <= 4 ? 12 : 8;
    return resident / warps;
}

#define MULTIPLY(size, tiles, ahead, warps)                                                              \
    KERNEL(multiply_##size, 32 * 8, blocks_for(size, tiles, 8), Weights weights, Operands x, int tokens, \
           int adds, float* out, int out_stride) {                                                       \
        multiply_dense<8, size / 8, tiles, ahead>(weights, x, tokens, adds, out, out_stride);            \
    }                                                                                                    \
    KERNEL(multiply_gated_##size, 32 * warps, blocks_for(size, 2, warps), Weights gates, Weights ups,    \
           Operands x, int tokens, Activator activator, float* out) {                                    \
        multiply_gated<warps, size / 8, 1>(gates, ups, x, tokens, activator, out);                       \
    }                                                                                                    \
    KERNEL(multiply_bundles_##size, 32 * warps, blocks_for(size, tiles, warps), const Weights* experts,  \
           const Bundle* bundles, const u32* order, Operands x, int picks_per_row, float* out) {         \
        multiply_bundle<warps, size / 8, tiles, ahead>(experts, bundles, order, x, picks_per_row, out);  \
    }

// `SHAPES` in `matrix.rs` lists the same. The last number is the warps of the kernels whose grids are large.
MULTIPLY(8, 1, BITS < 16 ? 2 : 1, 8)
MULTIPLY(16, 1, BITS < 16 ? 2 : 1, 8)
MULTIPLY(32, 2, 1, 4)

constexpr int WARPS = 8, THREADS = WARPS * WARP;

#if BITS < 16
// Tiles from `first` on as plain F16, for cuBLAS. Grid: steps / warps, tiles.
KERNEL(expand, THREADS, 1, Weights weights, int first, u16* out) {
    release_next();
    int step = blockIdx.x * WARPS + threadIdx.x / WARP;
    if (step >= weights.inputs / STEP) return await_previous();
    Step held;
    held.load(weights.tile(first + blockIdx.y), weights.inputs, step);
    await_previous();
    // Each lane has 64 bytes of a row, which are written faster once a warp's stores lie side by side.
    __shared__ Words staged[WARPS][TILE_ROWS][STEP / 8 + 1];
    auto& own = staged[threadIdx.x / WARP];
#pragma unroll
    for (int i = 0; i < 2 * PIECES; i++) {
        own[row_of_side(i / PIECES)][Step::input(i % PIECES) / 8] = held.decode(i / PIECES, i % PIECES);
    }
    __syncwarp();
#pragma unroll
    for (int first_row = 0; first_row < TILE_ROWS; first_row += 2) {
        int row = first_row + lane() / 16;
        u16* to = out + u64(blockIdx.y * TILE_ROWS + row) * weights.inputs + step * STEP;
        reinterpret_cast<Words*>(to)[lane() % 16] = own[row][lane() % 16];
    }
}
#endif

// Grid: tokens, steps / warps.
KERNEL(embed, THREADS, 1, Weights weights, const u32* tokens, float* out, int width) {
    begin();
    int token = tokens[blockIdx.x], step = blockIdx.y * WARPS + threadIdx.x / WARP;
    if (step >= weights.inputs / STEP || row_of_side(0) != token % 8) return;
    Step held;
    held.load(weights.tile(token / TILE_ROWS), weights.inputs, step);
    out += u64(blockIdx.x) * width;
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        Words values = token % TILE_ROWS < 8 ? held.decode(0, piece) : held.decode(1, piece);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            int input = step * STEP + Step::input(piece) + i;
            if (input < width) out[input] = unpack(values.at[i / 2] >> i % 2 * 16) * weights.scale;
        }
    }
}
