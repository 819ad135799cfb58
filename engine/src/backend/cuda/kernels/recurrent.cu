// Convolutions and scans, each of which advances its part of a state in place and saves it on the way.
// Each channel remembers STATE_SIZE values, which LANES neighbouring threads share out.

constexpr int THREADS = 128, SHARE = (STATE_SIZE + LANES - 1) / LANES;

// As `Chunk` in `tables.rs`. Its saves are words `first_save` to `end_save` of the lists, in pairs: how many
// of its tokens come before the save, and the slot.
struct Chunk {
    int row, tokens, is_first, slot, first_save, end_save;
};

// As `Layer` in `recurrent.rs`.
struct Layer {
    Items states;
    const Chunk* chunks;
    const int* lists;
    int heads, head_size, groups, convolved, taps;

    DEVICE int channels() const { return heads * head_size; }
};

// As `Columns` in `rows.rs`.
struct Columns {
    const float* first;
    u64 stride;

    DEVICE float at(int row, int column) const { return first[row * stride + column]; }
};

// The state is the latest inputs, oldest first. Blocks share out a chunk's tokens in stripes, but those that
// reach back into the state go to the stripe that then overwrites it. Grid: chunks × stripes, channels /
// threads.
KERNEL(convolve, THREADS, 1, Layer layer, int stripes, Columns x, const float* weights, const float* bias,
       float* out) {
    begin();
    const Chunk chunk = layer.chunks[blockIdx.x / stripes];
    int stripe = blockIdx.x % stripes, channel = blockIdx.y * THREADS + threadIdx.x;
    int width = layer.convolved, kept = layer.taps - 1;
    if (channel >= width) return;

    const float* latest = layer.states.at<float>(chunk.slot) + channel;
    auto input = [&](int token) {
        if (token >= 0) return x.at(chunk.row + token, channel);
        return chunk.is_first ? 0.f : latest[(kept + token) * width];
    };
    auto emit = [&](int token) {
        float sum = bias[channel];
#pragma unroll 4
        for (int tap = 0; tap <= kept; tap++)
            sum += weights[tap * width + channel] * input(token - kept + tap);
        out[u64(chunk.row + token) * width + channel] = silu(sum);
    };
    auto store = [&](int tokens, int slot) {
        float* to = layer.states.at<float>(slot) + channel;
        for (int i = 0; i < kept; i++) to[i * width] = input(tokens - kept + i);
    };
    for (int token = kept + stripe; token < chunk.tokens; token += stripes) emit(token);
    if (stripe > 0) return;
    for (int token = 0; token < min(kept, chunk.tokens); token++) emit(token);
    for (int at = chunk.first_save; at < chunk.end_save; at += 2) store(layer.lists[at], layer.lists[at + 1]);
    store(chunk.tokens, chunk.slot);
}

// This thread's part of a channel's values, or of a vector that meets them.
struct Share {
    float at[SHARE];

    template <typename Visit> static DEVICE void each(Visit visit) {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            int index = i * LANES + threadIdx.x % LANES;
            if (STATE_SIZE % LANES == 0 || index < STATE_SIZE) visit(i, index);
        }
    }

    static DEVICE Share of(Columns columns, int row, int first) {
        Share share = {};
        each([&](int i, int index) { share.at[i] = columns.at(row, first + index); });
        return share;
    }

    DEVICE float dot(const Share& other) const {
        float sums[2] = {};
        each([&](int i, int) { sums[i % 2] += at[i] * other.at[i]; });
        return warp_sum<LANES>(sums[0] + sums[1]);
    }
};

// Threads past the last channel repeat it, so that their warp stays whole.
DEVICE int own_channel(const Layer& layer) {
    return min(int(blockIdx.y * THREADS + threadIdx.x) / LANES, layer.channels() - 1);
}

// `advance(state, read(row))` gives each token's result. A token is read while the one before it is worked
// on. Grid: chunks, channels × LANES / threads.
template <typename Read, typename Advance>
DEVICE void walk(const Layer& layer, float* out, Read read, Advance advance) {
    begin();
    const Chunk chunk = layer.chunks[blockIdx.x];
    int channel = own_channel(layer), save = chunk.first_save;
    bool is_real = (blockIdx.y * THREADS + threadIdx.x) / LANES == channel;

    auto values_in = [&](int slot) { return layer.states.at<float>(slot) + channel * STATE_SIZE; };
    Share state = chunk.is_first ? Share{} : Share::of({values_in(chunk.slot), 0}, 0, 0);
    auto store = [&](int slot) {
        if (is_real) Share::each([&](int i, int index) { values_in(slot)[index] = state.at[i]; });
    };
    auto next_save = [&] { return save < chunk.end_save ? layer.lists[save] : -1; };
    auto next = read(chunk.row);
    for (int done = 1, due = next_save(); done <= chunk.tokens; done++) {
        auto token = next;
        next = read(chunk.row + min(done, chunk.tokens - 1));
        float result = advance(state, token);
        if (is_real && threadIdx.x % LANES == 0)
            out[u64(chunk.row + done - 1) * layer.channels() + channel] = result;
        for (; due == done; save += 2, due = next_save()) store(layer.lists[save + 1]);
    }
    store(chunk.slot);
}

DEVICE float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

template <bool BY_CHANNEL>
DEVICE void scan(const Layer& layer, Columns x, Columns gate, Columns steps, Columns selectors,
                 const float* step_bias, const float* rates, const float* skips, float* out) {
    int channel = own_channel(layer), owner = BY_CHANNEL ? channel : channel / layer.head_size;
    int write = channel / (layer.channels() / layer.groups) * STATE_SIZE,
        read = write + layer.groups * STATE_SIZE;
    float bias = step_bias[owner], skip = skips[owner];
    Share rate;
    Share::each(
        [&](int i, int index) { rate.at[i] = rates[BY_CHANNEL ? index * layer.channels() + owner : owner]; });

    struct Token {
        float x, gate, step;
        Share write, read;
    };
    auto read_token = [&](int row) {
        return Token{x.at(row, channel), gate.at(row, channel), steps.at(row, owner),
                     Share::of(selectors, row, write), Share::of(selectors, row, read)};
    };
    walk(layer, out, read_token, [&](Share& state, const Token& token) {
        float step = softplus(token.step + bias), written = step * token.x;
        Share::each([&](int i, int) {
            state.at[i] =
                state.at[i] * expf(step * rate.at[BY_CHANNEL ? i : 0]) + written * token.write.at[i];
        });
        return (state.dot(token.read) + skip * token.x) * silu(token.gate);
    });
}

#define SCAN(name, by_channel)                                                                       \
    KERNEL(name, THREADS, 1, Layer layer, Columns x, Columns gate, Columns steps, Columns selectors, \
           const float* step_bias, const float* rates, const float* skips, float* out) {             \
        scan<by_channel>(layer, x, gate, steps, selectors, step_bias, rates, skips, out);            \
    }

SCAN(scan_by_head, false)
SCAN(scan_by_channel, true)

// A channel's values are one column of its head's matrix.
KERNEL(delta_scan, THREADS, 1, Layer layer, Columns qkv, Columns controls, const float* step_bias,
       const float* rates, int is_dealt, float* out) {
    int channel = own_channel(layer), head = channel / layer.head_size, width = layer.groups * STATE_SIZE;
    int query = (is_dealt ? head % layer.groups : head / (layer.heads / layer.groups)) * STATE_SIZE;
    float bias = step_bias[head], rate = rates[head];

    struct Token {
        float value, strength, step;
        Share query, key;
    };
    auto read_token = [&](int row) {
        return Token{qkv.at(row, 2 * width + channel), controls.at(row, head),
                     controls.at(row, layer.heads + head), Share::of(qkv, row, query),
                     Share::of(qkv, row, width + query)};
    };
    walk(layer, out, read_token, [&](Share& state, const Token& token) {
        float decay = expf(rate * softplus(token.step + bias));
        float correction = (token.value - decay * state.dot(token.key)) * sigmoid(token.strength);
        Share::each([&](int i, int) { state.at[i] = state.at[i] * decay + correction * token.key.at[i]; });
        return state.dot(token.query);
    });
}
