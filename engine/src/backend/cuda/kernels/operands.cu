// Rounds rows of activations to F16 for a product. A row that F16 cannot hold is divided by a power of two,
// its *scale*, which the product multiplies back in. A block takes a row. Grid: rows.

constexpr int ROW_THREADS = 512, ROW_SWEEP = 4 * ROW_THREADS;

// Four columns from `first` on, with zeros past `width`.
DEVICE Floats load_four(const float* row, int first, int width) {
    Floats four = {};
    if (width % 4 == 0) return first < width ? *reinterpret_cast<const Floats*>(row + first) : four;
#pragma unroll
    for (int i = 0; i < 4; i++) four.at[i] = first + i < width ? row[first + i] : 0;
    return four;
}

// One, unless a row with this `largest` value would overflow or lose bits.
DEVICE float scale_for(float largest) {
    if (largest == 0 || (largest >= 0x1p-6f && largest <= 0x1p15f)) return 1;
    return fmaxf(__uint_as_float(__float_as_uint(largest) & 0x7F800000) * 0x1p-14f, 0x1p-40f);
}

// `compute(sweep, first)` gives the four columns from `first` on. A thread reads for SWEEPS of those before
// it writes any, and `sweep` says which this is. Scales are so rare that a row which needs one is computed
// twice.
template <int SWEEPS, typename Compute> DEVICE void round_row(Operands out, Compute compute) {
    u16* row = out.values + blockIdx.x * out.stride;
    float scale = 1;
#pragma unroll 1
    for (int attempt = 0; attempt < 2; attempt++) {
        float largest = 0, factor = __fdividef(1, scale);
#pragma unroll 1
        for (int start = 4 * threadIdx.x; start < out.stride; start += SWEEPS * ROW_SWEEP) {
            Floats fours[SWEEPS];
#pragma unroll
            for (int sweep = 0; sweep < SWEEPS; sweep++)
                fours[sweep] = compute(sweep, start + sweep * ROW_SWEEP);
#pragma unroll
            for (int sweep = 0, first = start; sweep < SWEEPS; sweep++, first += ROW_SWEEP) {
                const float* four = fours[sweep].at;
                for (int i = 0; i < 4; i++) largest = fmaxf(largest, fabsf(four[i]));
                u64 low = pack(four[0] * factor, four[1] * factor),
                    high = pack(four[2] * factor, four[3] * factor);
                if (first < out.stride) *reinterpret_cast<u64*>(row + first) = high << 32 | low;
            }
        }
        if (!out.scales || attempt > 0) break;
        scale = scale_for(block_max<ROW_THREADS>(largest));
        if (threadIdx.x == 0) out.scales[blockIdx.x] = scale;
        if (scale == 1) break;
    }
}

KERNEL(round_rows, ROW_THREADS, 2, const float* x, int width, Operands out) {
    begin();
    round_row<8>(out, [&](int, int first) { return load_four(x + u64(blockIdx.x) * width, first, width); });
}

// Every activation function makes zero of the zeros past `width`.
KERNEL(activate, ROW_THREADS, 2, Activator activator, const float* gates, const float* ups, int width,
       Operands out) {
    begin();
    u64 row = u64(blockIdx.x) * width;
    round_row<2>(out, [&](int, int first) {
        Floats gate = load_four(gates + row, first, width), up = load_four(ups + row, first, width);
        for (int i = 0; i < 4; i++) up.at[i] = activator(gate.at[i], up.at[i]);
        return up;
    });
}

// A root-mean-square norm, or a layer norm if there is a `bias`.
KERNEL(normalize, ROW_THREADS, 2, const float* x, int width, const float* weight, const float* bias,
       float epsilon, Operands out) {
    release_next();
    x += u64(blockIdx.x) * width;
    // The start of the row stays in registers.
    constexpr int HELD = 2;
    Floats values[HELD], weights[HELD];
    auto first_of = [](int sweep) { return sweep * ROW_SWEEP + 4 * int(threadIdx.x); };
    for (int sweep = 0; sweep < HELD; sweep++) weights[sweep] = load_four(weight, first_of(sweep), width);
    await_previous();
    for (int sweep = 0; sweep < HELD; sweep++) values[sweep] = load_four(x, first_of(sweep), width);

    auto mean_of = [&](auto term) {
        float sum = 0;
        auto add = [&](Floats four, int first) {
            for (int i = 0; i < 4; i++) sum += first + i < width ? term(four.at[i]) : 0;
        };
        for (int sweep = 0; sweep < HELD; sweep++) add(values[sweep], first_of(sweep));
        for (int first = first_of(HELD); first < width; first += ROW_SWEEP)
            add(load_four(x, first, width), first);
        return block_sum<ROW_THREADS>(sum) / width;
    };
    float mean = bias ? mean_of([](float value) { return value; }) : 0;
    float factor = rsqrtf(mean_of([&](float value) { return (value - mean) * (value - mean); }) + epsilon);
    round_row<HELD>(out, [&](int sweep, int first) {
        Floats four = values[sweep], own = weights[sweep], offset = {};
        if (first >= HELD * ROW_SWEEP)
            four = load_four(x, first, width), own = load_four(weight, first, width);
        if (bias) offset = load_four(bias, first, width);
        for (int i = 0; i < 4; i++) four.at[i] = (four.at[i] - mean) * factor * own.at[i] + offset.at[i];
        return four;
    });
}

// cuBLAS knows nothing of scales. What it adds to is divided by them first, and its result multiplied.
KERNEL(rescale_rows, 128, 1, float* x, int width, const float* scales, int divides) {
    begin();
    float scale = scales[blockIdx.x];
    if (scale == 1) return;
    x += u64(blockIdx.x) * width;
    for (int i = threadIdx.x; i < width; i += blockDim.x) x[i] = divides ? x[i] / scale : x[i] * scale;
}
