// Normalisation of rows, and of runs of their columns.

constexpr int ROW_THREADS = WARP * WARP;

// A root-mean-square norm, or a layer norm if there is a `bias`, rounded to operands. Grid: rows.
KERNEL(normalize, ROW_THREADS, 2, const float* x, int width, const float* weight, const float* bias,
       float epsilon, u16* out, int out_stride) {
    x += u64(blockIdx.x) * width;
    out += u64(blockIdx.x) * out_stride;
    // The start of the row stays in registers.
    constexpr int HELD = 4;
    float values[HELD], weights[HELD];
#pragma unroll
    for (int held = 0, i = threadIdx.x; held < HELD; held++, i += ROW_THREADS) {
        weights[held] = i < width ? weight[i] : 0;
        values[held] = i < width ? x[i] : 0;
    }
    auto each = [&](auto visit) {
#pragma unroll
        for (int held = 0, i = threadIdx.x; held < HELD; held++, i += ROW_THREADS) {
            if (i < width) visit(i, values[held], weights[held]);
        }
        for (int i = HELD * ROW_THREADS + threadIdx.x; i < width; i += ROW_THREADS) visit(i, x[i], weight[i]);
    };

    float mean = 0, squares = 0;
    if (bias) {
        each([&](int, float value, float) { mean += value; });
        mean = block_sum(mean) / width;
    }
    each([&](int, float value, float) { squares += (value - mean) * (value - mean); });
    float scale = rsqrtf(block_sum(squares) / width + epsilon);
    each([&](int i, float value, float own) {
        out[i] = to_operand((value - mean) * scale * own + (bias ? bias[i] : 0));
    });
    for (int i = width + threadIdx.x; i < out_stride; i += ROW_THREADS) out[i] = 0;
}

// As `Runs` in `norms.rs`: from `first` to `copied` the columns are normalised `width` at a time, and
// from there to `end` they are copied.
struct Runs {
    int first, width, copied, end;
};

// A team of threads takes a run. Grid: rows, runs / teams in a block.
template <int TEAM>
DEVICE void normalize_runs(const float* x, int stride, Runs runs, const float* weight, float epsilon,
                           float* out) {
    x += u64(blockIdx.x) * stride;
    out += u64(blockIdx.x) * stride;
    int start = runs.first + (blockIdx.y * blockDim.x + threadIdx.x) / TEAM * runs.width;
    int first = start + threadIdx.x % TEAM, end = min(start + runs.width, runs.end);
    if (start >= runs.copied) {
        for (int i = first; i < end; i += TEAM) out[i] = x[i];
        return;
    }
    float squares = 0;
#pragma unroll 4
    for (int i = first; i < end; i += TEAM) squares += x[i] * x[i];
    float scale = rsqrtf((TEAM == WARP ? warp_sum(squares) : block_sum(squares)) / runs.width + epsilon);
#pragma unroll 4
    for (int i = first; i < end; i += TEAM) out[i] = x[i] * scale * weight[i];
}

#define NORMALIZE_RUNS(name, threads, team)                                                             \
    KERNEL(name, threads, 1, const float* x, int stride, Runs runs, const float* weight, float epsilon, \
           float* out) {                                                                                \
        normalize_runs<team>(x, stride, runs, weight, epsilon, out);                                    \
    }

NORMALIZE_RUNS(normalize_short_runs, 4 * WARP, WARP)
NORMALIZE_RUNS(normalize_long_runs, ROW_THREADS, ROW_THREADS)
