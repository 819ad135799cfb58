// Kernels that read weights of the type FORMAT.

constexpr int WARPS = 8, THREADS = WARPS * WARP;

// As `Weights` in `matrix.rs`.
struct Weights {
    const u8* bytes;
    const float* bias;
    int row_bytes, outputs, inputs, padding;

    DEVICE Row row(int output) const { return {bytes + u64(min(output, outputs - 1)) * row_bytes, inputs}; }

    DEVICE float biased(int output, float sum) const { return bias ? sum + bias[output] : sum; }
};

// The product with a few tokens, which is as fast as the weights can be read. They go from memory through
// registers to the tensor cores, as the 16-row side. A block takes TILES such tiles and GROUPS groups of
// eight tokens, and its warps take turns along the inputs. If `is_paired`, a tile is eight rows of `weights`
// over the same eight of `ups`. `row_of(token)` is a token's row of `x`, and `emit(token, output, sum, up)`
// takes the results. The grid's second number counts tiles / TILES.
template <int GROUPS, int TILES, int AHEAD, typename RowOf, typename Emit>
DEVICE void multiply(Weights weights, Weights ups, bool is_paired, const u16* x, int tokens, RowOf row_of,
                     Emit emit) {
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, g = lane / PARTS, part = lane % PARTS;
    int steps = weights.inputs / STEP;
    auto output_of = [&](int tile) { return (blockIdx.y * TILES + tile) * (is_paired ? 8 : 16) + g; };
    u32 starts[GROUPS];
#pragma unroll
    for (int group = 0; group < GROUPS; group++) {
        starts[group] = row_of(min(8 * group + g, tokens - 1)) * weights.inputs;
    }

    FORMAT held[AHEAD][TILES][2];
    auto fetch = [&](int slot, int step) {
        if (step >= steps) return;
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            int output = output_of(tile);
            held[slot][tile][0].load(weights.row(output), step, part);
            held[slot][tile][1].load(is_paired ? ups.row(output) : weights.row(output + 8), step, part);
        }
    };
    Floats sums[TILES][GROUPS] = {};
    auto accumulate = [&](int slot, int step) {
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
            Words inputs[GROUPS];
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                const u16* row = x + starts[group];
                inputs[group] =
                    *reinterpret_cast<const Words*>(row + step * STEP + FORMAT::input(part, piece));
            }
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                Words upper = held[slot][tile][0].decode(step, part, piece);
                Words lower = held[slot][tile][1].decode(step, part, piece);
                // A sum does not care which input is which column, so long as both sides agree.
#pragma unroll
                for (int i = 0; i < 4; i += 2) {
                    Words a = {upper.at[i], lower.at[i], upper.at[i + 1], lower.at[i + 1]};
#pragma unroll
                    for (int group = 0; group < GROUPS; group++) {
                        mma<OPERAND>(sums[tile][group], a, inputs[group].at[i], inputs[group].at[i + 1]);
                    }
                }
            }
        }
    };

#pragma unroll
    for (int slot = 0; slot < AHEAD; slot++) fetch(slot, warp + slot * WARPS);
    for (int step = warp; step < steps;) {
#pragma unroll
        for (int slot = 0; slot < AHEAD; slot++, step += WARPS) {
            if (step < steps) accumulate(slot, step);
            fetch(slot, step + AHEAD * WARPS);
        }
    }

    __shared__ Floats shares[TILES * GROUPS][WARPS][WARP];
#pragma unroll
    for (int i = 0; i < TILES * GROUPS; i++) shares[i][warp][lane] = sums[i / GROUPS][i % GROUPS];
    __syncthreads();
    for (int i = warp; i < TILES * GROUPS; i += WARPS) {
        Floats sum = {};
        for (int other = 0; other < WARPS; other++) {
            for (int c = 0; c < 4; c++) sum.at[c] += shares[i][other][lane].at[c];
        }
#pragma unroll
        for (int c = 0; c < 4; c++) {
            int token = i % GROUPS * 8 + 2 * part + c % 2, output = output_of(i / GROUPS) + c / 2 * 8;
            if (token >= tokens || output >= weights.outputs || (is_paired && c >= 2)) continue;
            float up = is_paired ? ups.biased(output, sum.at[c % 2 + 2]) : 0;
            emit(token, output, weights.biased(output, sum.at[c]), up);
        }
    }
}

// As `Finish` in `linear.rs`.
enum Finish { SET, ADD, ACTIVATE };

// The grid's first number counts tokens / (8 × GROUPS).
template <int GROUPS, int TILES, int AHEAD>
DEVICE void multiply_dense(Weights weights, Weights ups, const u16* x, int tokens, Finish finish,
                           Activator activator, void* out, int out_stride) {
    int first = blockIdx.x * GROUPS * 8;
    auto row_of = [&](int token) { return first + token; };
    auto emit = [&](int token, int output, float sum, float up) {
        u64 at = u64(first + token) * out_stride + output;
        if (finish == SET) static_cast<float*>(out)[at] = sum;
        if (finish == ADD) static_cast<float*>(out)[at] += sum;
        if (finish == ACTIVATE) static_cast<u16*>(out)[at] = to_operand(activator(sum, up));
    };
    multiply<GROUPS, TILES, AHEAD>(weights, ups, finish == ACTIVATE, x, tokens - first, row_of, emit);
}

// `out` has a row for each pick, and `x` one for every `picks_per_row`. The grid's first number counts
// bundles.
template <int GROUPS, int TILES, int AHEAD>
DEVICE void multiply_bundle(const Weights* experts, const Bundle* bundles, const u32* order, const u16* x,
                            int picks_per_row, float* out) {
    const Bundle bundle = bundles[blockIdx.x];
    if (bundle.count == 0) return;
    const Weights weights = experts[bundle.expert];
    order += bundle.first;
    auto row_of = [&](int token) { return order[token] / picks_per_row; };
    auto emit = [&](int token, int output, float sum, float) {
        out[u64(order[token]) * weights.outputs + output] = sum;
    };
    multiply<GROUPS, TILES, AHEAD>(weights, weights, false, x, bundle.count, row_of, emit);
}

#define MULTIPLY(size, tiles, ahead)                                                                         \
    KERNEL(multiply_##size, THREADS, 2, Weights weights, Weights ups, const u16* x, int tokens,              \
           Finish finish, Activator activator, void* out, int out_stride) {                                  \
        multiply_dense<size / 8, tiles, ahead>(weights, ups, x, tokens, finish, activator, out, out_stride); \
    }                                                                                                        \
    KERNEL(multiply_bundles_##size, THREADS, 2, const Weights* experts, const Bundle* bundles,               \
           const u32* order, const u16* x, int picks_per_row, float* out) {                                  \
        multiply_bundle<size / 8, tiles, ahead>(experts, bundles, order, x, picks_per_row, out);             \
    }

// `SHAPES` in `matrix.rs` lists the same.
MULTIPLY(8, 1, 2)
MULTIPLY(16, 1, 2)
MULTIPLY(32, 2, 1)

// Has the block call `emit(input, eight operands)` over a whole row.
template <typename Emit> DEVICE void decode_row(Row row, Emit emit) {
    int part = threadIdx.x % PARTS;
    for (int step = threadIdx.x / PARTS; step < row.inputs / STEP; step += blockDim.x / PARTS) {
        FORMAT held;
        held.load(row, step, part);
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
            emit(step * STEP + FORMAT::input(part, piece), held.decode(step, part, piece));
        }
    }
}

// Rows from `first` on as plain operands, for cuBLAS. Grid: rows.
KERNEL(expand, 128, 1, Weights weights, int first, u16* out) {
    out += u64(blockIdx.x) * weights.inputs;
    decode_row(weights.row(first + blockIdx.x),
               [&](int input, Words operands) { *reinterpret_cast<Words*>(out + input) = operands; });
}

// Grid: tokens.
KERNEL(embed, 128, 1, Weights weights, const u32* tokens, float* out, int width) {
    out += u64(blockIdx.x) * width;
    decode_row(weights.row(tokens[blockIdx.x]), [&](int input, Words operands) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (input + i < width) out[input + i] = unpack<OPERAND>(operands.at[i / 2] >> i % 2 * 16);
        }
    });
}
