// How weights of BITS bits are read. `layout.rs` describes how they are stored.
//
// A warp reads a *step* of 128 inputs from a *tile* of sixteen rows. Each lane holds 32 inputs of two rows,
// its *sides*, in a `Step`, and decodes them to four *pieces* of eight consecutive F16.

constexpr int TILE_ROWS = 16, STEP = 128, PARTS = 4, PIECES = 4;

DEVICE int lane() { return threadIdx.x % WARP; }

DEVICE int part() { return threadIdx.x % PARTS; }

DEVICE int row_of_side(int side) { return lane() / PARTS + 8 * side; }

#if BITS == 16

struct Step {
    Words pieces[2][PIECES];

    static DEVICE int input(int piece) { return 32 * piece + 8 * part(); }

    static DEVICE const u16* start(const u8* tile, int inputs, int step, int row) {
        return reinterpret_cast<const u16*>(tile) + u32(row * inputs + step * STEP);
    }

    static DEVICE void prefetch_steps(const u8* tile, int inputs, int first, int count) {
        if (lane() < TILE_ROWS) prefetch(start(tile, inputs, first, lane()), count * STEP * sizeof(u16));
    }

    DEVICE void load(const u8* tile, int inputs, int step) {
#pragma unroll
        for (int i = 0; i < 2 * PIECES; i++) {
            const u16* own = start(tile, inputs, step, row_of_side(i / PIECES)) + input(i % PIECES);
            pieces[i / PIECES][i % PIECES] = load_once(reinterpret_cast<const Words*>(own));
        }
    }

    DEVICE Words decode(int side, int piece) const { return pieces[side][piece]; }
};

#else

constexpr u32 EACH_HALF = 0x00010001, F16_ONE = 0x3C00, F16_MINUS = 0x8000, F16_1024 = 0x6400;

// What the CODES stand for, as `Codes` in `quantized/mod.rs`. All but integers are looked up in a table.
enum { INTEGERS, FLOATS, LEVELS };

constexpr int HIGH_BITS = BITS - LOW_BITS, BLOCK_BYTES = TILE_ROWS * SCALE_BYTES;
constexpr int CODE_BYTES = TILE_ROWS * STEP / 8, STEP_BYTES = CODE_BYTES * BITS + 2 * WARP * FIELD_BYTES;

template <int BYTES> struct Unsigned {
    using Type = u16;
};
template <> struct Unsigned<4> {
    using Type = u32;
};
template <> struct Unsigned<8> {
    using Type = u64;
};

// A field of BYTES for each side.
template <int BYTES> struct Fields {
    using Stored = typename Unsigned<2 * BYTES>::Type;
    typename Unsigned<(BYTES > 2 ? 8 : 4)>::Type both;

    DEVICE void load(const u8* from, int index) {
        both = load_once(reinterpret_cast<const Stored*>(from) + index);
    }

    DEVICE u32 of(int side) const { return both >> 8 * BYTES * side; }
};

// WIDTH bits of each of a lane's codes. The two codes of a pair are at the same place in the halves of a
// word.
template <int WIDTH> struct Plane {
    u32 words[2 * WIDTH + 1];

    DEVICE void load(const u8* from) {
        if (WIDTH == 1) {
            u64 both = load_once(reinterpret_cast<const u64*>(from) + lane());
            words[0] = both, words[WIDTH] = both >> 32;
        }
#pragma unroll
        for (int i = 0; i < WIDTH / 2; i++) {
            Words four = load_once(reinterpret_cast<const Words*>(from) + i * WARP + lane());
            for (int j = 0; j < 4; j++) words[4 * i + j] = four.at[j];
        }
    }

    // `others`, with this plane's bits of a pair at bit `to` of each half.
    DEVICE u32 insert(int side, int pair, int to, u32 others) const {
        u32 word = words[side * WIDTH + pair * WIDTH / 16];
        int from = pair * WIDTH % 16;
        return and_or(from > to ? word >> (from - to) : word << (to - from),
                      ((1 << WIDTH) - 1 << to) * EACH_HALF, others);
    }
};

// An integer in the low bits of the F16 `power` reads as their sum. This takes that power and `zero` off
// again.
DEVICE u32 center(u32 pair, u32 power, u32 zero) {
    return fma_pairs(pair, F16_ONE * EACH_HALF, (F16_MINUS | power | zero) * EACH_HALF);
}

// Two of four bytes, less `zero`, as F16.
DEVICE u32 bytes_to_pair(u32 bytes, int first, int second, u32 zero) {
    return center(permute(bytes, F16_1024, 0x5050 | first | second << 8), F16_1024, zero);
}

struct Step {
    Plane<LOW_BITS> low;
    Plane<HIGH_BITS> high;
    Fields<FIELD_BYTES> fields;
    Fields<SCALE_BYTES> block_scales;

    static DEVICE int input(int piece) { return 32 * part() + 8 * piece; }

    static DEVICE u32 offset(u32 step) { return step * STEP_BYTES + (step + 1) / 2 * BLOCK_BYTES; }

    static DEVICE void prefetch_steps(const u8* tile, int, int first, int count) {
        if (lane() == 0) prefetch(tile + offset(first), offset(first + count) - offset(first));
    }

    DEVICE void load(const u8* tile, int, u32 step) {
        const u8* own = tile + offset(step);
        low.load(own);
        high.load(own + CODE_BYTES * LOW_BITS);
        fields.load(own + CODE_BYTES * BITS, lane());
        if (SCALE_BYTES > 0) block_scales.load(tile + offset(step | 1) - BLOCK_BYTES, lane() / PARTS);
    }

    // The scale of a piece as the low F16, and any offset as the high one.
    DEVICE u32 factors(int side, int piece) const {
        u32 own = fields.of(side), multipliers;
        int group = 8 * piece / GROUP;
        if (CODES == FLOATS) return pack(__uint_as_float((own & 0xFF) << 23), 0);
        if (SCALE_BYTES == 0) return own;
        if (BITS == 2) {
            u32 nibbles = own >> 8 * group & 0xFF;
            multipliers =
                center(and_or(nibbles * 0x1001, 0xF * EACH_HALF, F16_1024 * EACH_HALF), F16_1024, 0);
        } else {
            multipliers = bytes_to_pair(own, group, 1, 128);
        }
        return fma_pairs(multipliers, block_scales.of(side), F16_MINUS * EACH_HALF);
    }

    // Two codes less their zero, as F16.
    DEVICE u32 centered(int side, int piece, int pair) const {
        if (CODES == INTEGERS) {
            // Codes may stay anywhere within the ten bits of the mantissa, if the exponent makes up for it.
            int index = 4 * piece + pair, at = index * LOW_BITS % 8 + BITS <= 10 ? index * LOW_BITS % 8 : 0;
            u32 power = F16_1024 - (at << 10), bits = low.insert(side, index, at, power * EACH_HALF);
            return center(HIGH_BITS ? high.insert(side, index, at + LOW_BITS, bits) : bits, power,
                          ZERO << at);
        }
        // These codes are stored in their own order, so that four of them select four bytes.
        u32 codes = low.words[4 * side + piece] >> pair / 2 * 16, within = codes & 0x7777;
        u32 lower = permute(u32(LOW_TABLE), LOW_TABLE >> 32, within);
        u32 upper = permute(u32(HIGH_TABLE), HIGH_TABLE >> 32, within);
        u32 bytes = permute(lower, upper, and_or(codes >> 1, 0x4444, 0x3210));
        return bytes_to_pair(bytes, pair % 2 * 2, pair % 2 * 2 + 1, ZERO);
    }

    DEVICE Words decode(int side, int piece) const {
        u32 both = factors(side, piece), scale = __byte_perm(both, 0, 0x1010);
        u32 offset = HAS_MINIMUMS ? __byte_perm(both, 0, 0x3232) : F16_MINUS * EACH_HALF;
        Words weights;
#pragma unroll
        for (int pair = 0; pair < 4; pair++)
            weights.at[pair] = fma_pairs(centered(side, piece, pair), scale, offset);
        return weights;
    }
};

#endif
