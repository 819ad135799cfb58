// Kernels over rows of activations, one row for each token.

constexpr int THREADS = 1024;

DEVICE float warp_sum(float value) {
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

// Grid: rows.
KERNEL(angles, 64, 1, const float* frequencies, int pairs, const u32* positions, float* out) {
    out += u64(blockIdx.x) * 2 * pairs;
    for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
        sincosf(float(positions[blockIdx.x]) * frequencies[pair], &out[pairs + pair], &out[pair]);
    }
}

// Root-mean-square normalisation, rounded to operands. Grid: rows.
KERNEL(normalize, THREADS, 2, const float* x, int width, const float* weight, float epsilon, u16* out,
       int out_stride) {
    __shared__ float warp_squares[THREADS / WARP];
    x += u64(blockIdx.x) * width;
    out += u64(blockIdx.x) * out_stride;
    float squares = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < width; i += THREADS) squares += x[i] * x[i];
    squares = warp_sum(squares);
    if (threadIdx.x % WARP == 0) warp_squares[threadIdx.x / WARP] = squares;
    __syncthreads();

    float scale = rsqrtf(warp_sum(warp_squares[threadIdx.x % WARP]) / width + epsilon);
#pragma unroll 4
    for (int i = threadIdx.x; i < width; i += THREADS) out[i] = to_operand(weight[i] * x[i] * scale);
}

// Grid: rows.
KERNEL(gate, THREADS, 2, const float* gates, const float* ups, int width, u16* out, int out_stride) {
    u64 row = blockIdx.x;
#pragma unroll 4
    for (int i = threadIdx.x; i < width; i += THREADS) {
        out[row * out_stride + i] = gated(gates[row * width + i], ups[row * width + i]);
    }
}

// Moves the rows in `kept`, which ascend, to the front. A thread owns a column, so this works in place.
// Grid: columns / threads.
KERNEL(keep_rows, 128, 1, float* rows, int width, const u32* kept, int count) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= width) return;
    for (u64 row = 0; row < count; row++) rows[row * width + column] = rows[u64(kept[row]) * width + column];
}
