// Kernels that treat each activation alone. Their grid is rows, columns / (threads × EACH).

// As in `elements.rs`.
constexpr int EACH = 4, ELEMENT_THREADS = 256;

// Stores `compute(row, column)` for this thread's columns, all of which are read before any is written.
template <typename T, typename Compute> DEVICE void fill(T* out, int width, int stride, Compute compute) {
    begin();
    u64 row = blockIdx.x;
    int first = blockIdx.y * EACH * ELEMENT_THREADS + threadIdx.x;
    T results[EACH];
#pragma unroll
    for (int i = 0, column = first; i < EACH; i++, column += ELEMENT_THREADS) {
        results[i] = column < width ? compute(row, column) : T(0);
    }
#pragma unroll
    for (int i = 0, column = first; i < EACH; i++, column += ELEMENT_THREADS) {
        if (column < stride) out[row * stride + column] = results[i];
    }
}

#define ELEMENTS(name, ...) KERNEL(name, ELEMENT_THREADS, 1, __VA_ARGS__)

ELEMENTS(angles, float* out, int width, int, const float* frequencies, const u32* positions) {
    fill(out, width, width, [&](u64 row, int i) {
        float angle = float(positions[row]) * frequencies[i % (width / 2)];
        return i < width / 2 ? cosf(angle) : sinf(angle);
    });
}

// With a stride of zero, one row of terms serves all.
ELEMENTS(add, float* x, int width, int, const float* terms, int term_stride) {
    fill(x, width, width, [&](u64 row, int i) { return x[row * width + i] + terms[row * term_stride + i]; });
}

ELEMENTS(apply_activation, float* x, int width, int, ActivationFunction function) {
    fill(x, width, width, [&](u64 row, int i) { return function(x[row * width + i]); });
}

// As `Gates` in `elements.rs`.
struct Gates {
    const float* first;
    int stride, column_stride;
    ActivationFunction function;

    DEVICE float at(u64 row, int column) const { return function(first[row * stride + column * column_stride]); }
};

ELEMENTS(gate_floats, float* x, int width, int, Gates gates) {
    fill(x, width, width, [&](u64 row, int i) { return x[row * width + i] * gates.at(row, i); });
}

ELEMENTS(gate_operands, u16* x, int width, int stride, Gates gates) {
    fill(x, width, stride,
         [&](u64 row, int i) { return pack(unpack(x[row * stride + i]) * gates.at(row, i), 0); });
}

// The sum of each token's `used` rows of `results`, in order.
ELEMENTS(sum_picks, float* out, int width, int, const float* results, const float* weights, int used) {
    fill(out, width, width, [&](u64 row, int i) {
        float sum = 0;
        for (u64 pick = row * used; pick < (row + 1) * used; pick++) {
            sum += weights[pick] * results[pick * width + i];
        }
        return sum;
    });
}
