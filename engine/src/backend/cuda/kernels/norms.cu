// Normalisation of runs of a row's columns.

constexpr int LONG_RUN_THREADS = 1024;

// From `first` to `copied` the columns are normalised `width` at a time, and
// from there to `end` they are copied.
struct Runs {
    int first, width, copied, end;
};

// A team of threads takes a run. Grid: rows, runs / teams in a block.
template <int TEAM>
DEVICE void normalize_runs(const float* x, int stride, Runs runs, const float* weight, float epsilon,
                           float* out) {
    begin();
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
    float scale =
        rsqrtf((TEAM == WARP ? warp_sum(squares) : block_sum<TEAM>(squares)) / runs.width + epsilon);
#pragma unroll 4
    for (int i = first; i < end; i += TEAM) out[i] = x[i] * scale * weight[i];
}

#define NORMALIZE_RUNS(name, threads, team)                                                             \
    KERNEL(name, threads, 1, const float* x, int stride, Runs runs, const float* weight, float epsilon, \
           float* out) {                                                                                \
        normalize_runs<team>(x, stride, runs, weight, epsilon, out);                                    \
    }

NORMALIZE_RUNS(normalize_short_runs, 4 * WARP, WARP)
NORMALIZE_RUNS(normalize_long_runs, LONG_RUN_THREADS, LONG_RUN_THREADS)
