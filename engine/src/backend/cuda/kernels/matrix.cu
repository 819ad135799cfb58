// Kernels that read weights of the type FORMAT.

constexpr int WARPS = 8, THREADS = WARPS * WARP;

// As `Finish` in `linear.rs`.
enum Finish { SET, ADD, GATE };

struct Matrix {
    const u8* bytes;
    int row_bytes, outputs, inputs;

    DEVICE Row row(int output) const { return {bytes + u64(min(output, outputs - 1)) * row_bytes, inputs}; }
};

// The product with a few tokens, which is as fast as the weights can be read. They go from memory through
// registers to the tensor cores, as the 16-row side. A block takes TILES such tiles and GROUPS groups of
// eight tokens, and its warps take turns along the inputs. To gate, a tile is eight rows of `weights` over
// the same eight of `ups`. Grid: tokens / (8 × GROUPS), tiles / TILES.
template <int GROUPS, int TILES, int AHEAD>
DEVICE void multiply(Matrix weights, Matrix ups, const u16* x, int tokens, Finish finish, void* out,
                     int out_stride) {
    int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, g = lane / PARTS, part = lane % PARTS;
    int steps = weights.inputs / STEP, first_token = blockIdx.x * GROUPS * 8;
    auto output_of = [&](int tile) { return (blockIdx.y * TILES + tile) * (finish == GATE ? 8 : 16) + g; };

    FORMAT held[AHEAD][TILES][2];
    auto fetch = [&](int slot, int step) {
        if (step >= steps) return;
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            int output = output_of(tile);
            held[slot][tile][0].load(weights.row(output), step, part);
            held[slot][tile][1].load(finish == GATE ? ups.row(output) : weights.row(output + 8), step, part);
        }
    };
    Floats sums[TILES][GROUPS] = {};
    auto accumulate = [&](int slot, int step) {
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
            Words inputs[GROUPS];
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                const u16* row = x + min(first_token + 8 * group + g, tokens - 1) * weights.inputs;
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
            int token = first_token + i % GROUPS * 8 + 2 * part + c % 2,
                output = output_of(i / GROUPS) + c / 2 * 8;
            if (token >= tokens || output >= weights.outputs) continue;
            u64 at = u64(token) * out_stride + output;
            if (finish == SET) static_cast<float*>(out)[at] = sum.at[c];
            if (finish == ADD) static_cast<float*>(out)[at] += sum.at[c];
            if (finish == GATE && c < 2) static_cast<u16*>(out)[at] = gated(sum.at[c], sum.at[c % 2 + 2]);
        }
    }
}

#define MULTIPLY(name, groups, tiles, ahead, blocks)                                                      \
    KERNEL(name, THREADS, blocks, const u8* bytes, int row_bytes, int outputs, int inputs, const u8* ups, \
           const u16* x, int tokens, Finish finish, void* out, int out_stride) {                          \
        multiply<groups, tiles, ahead>({bytes, row_bytes, outputs, inputs},                               \
                                       {ups, row_bytes, outputs, inputs}, x, tokens, finish, out,         \
                                       out_stride);                                                       \
    }

// `MULTIPLIERS` in `linear.rs` lists the same shapes.
MULTIPLY(multiply_8, 1, 1, 2, 2)
MULTIPLY(multiply_16, 2, 1, 2, 2)
MULTIPLY(multiply_32, 4, 2, 1, 2)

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

// Rows as plain operands, for cuBLAS. Grid: rows.
KERNEL(expand, 128, 1, const u8* bytes, int row_bytes, int inputs, u16* out) {
    u64 row = blockIdx.x;
    decode_row({bytes + row * row_bytes, inputs}, [&](int input, Words operands) {
        *reinterpret_cast<Words*>(out + row * inputs + input) = operands;
    });
}

// Grid: tokens.
KERNEL(embed, 128, 1, const u8* bytes, int row_bytes, int inputs, const u32* tokens, float* out, int width) {
    out += u64(blockIdx.x) * width;
    decode_row({bytes + u64(tokens[blockIdx.x]) * row_bytes, inputs}, [&](int input, Words operands) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (input + i < width) out[input + i] = unpack<OPERAND>(operands.at[i / 2] >> i % 2 * 16);
        }
    });
}
