// How each type of weight is read. `layout.rs` stores a row as planes: first the codes of all its blocks,
// then their next field, and so on, which aligns every load.
//
// Four lanes read a *step* of 128 weights. Each holds a *part* of 32 in a struct below, and decodes it to
// four *pieces* of eight consecutive operands. Which eight is the type's own choice, told by `input`.

constexpr int STEP = 128, PARTS = 4, PIECES = 4;

struct Row {
    const u8* bytes;
    int inputs;

    // The plane that follows `bits` bits for each weight.
    template <typename T> DEVICE const T* plane(int bits) const {
        return reinterpret_cast<const T*>(bytes + inputs / 8 * bits);
    }

    DEVICE Words words(int bits, int index) const { return load_once(plane<Words>(bits) + index); }
};

constexpr u32 EACH_BYTE = 0x01010101, EACH_HALF = 0x00010001;
constexpr u32 F16_ONE = 0x3C00, F16_MINUS = 0x8000, F16_1024 = 0x6400;

// Eight codes, a byte each.
struct Codes {
    u32 at[2];
};

// A field of bits from each of the first eight of sixteen bytes for even pieces, or the last eight for odd.
DEVICE Codes fields_of(Words words, int piece, int shift, u32 mask) {
    return {words.at[piece % 2 * 2] >> shift & mask * EACH_BYTE,
            words.at[piece % 2 * 2 + 1] >> shift & mask * EACH_BYTE};
}

// Pieces 0 and 1 are the low nibbles, 2 and 3 the high ones. Wider codes have the rest in `high`.
DEVICE Codes nibbles_of(Words words, int piece, Codes high = {}) {
    Codes low = fields_of(words, piece, piece / 2 * 4, 0xF);
    return {low.at[0] + 16 * high.at[0], low.at[1] + 16 * high.at[1]};
}

// Two of the bytes of `codes`, less `zero`, as F16. A byte under the exponent of 1024 reads as 1024 + byte.
DEVICE u32 to_pair(u32 codes, int first, int second, u32 zero) {
    u32 biased = __byte_perm(codes, F16_1024, 0x5050 | first | second << 8);
    return fma_pairs(biased, F16_ONE * EACH_HALF, (F16_MINUS | F16_1024 | zero) * EACH_HALF);
}

// scale × (code − zero) + offset for eight codes. The scale is the low F16 of a pair, the offset the high.
DEVICE Words dequantize(Codes codes, u32 zero, u32 scale_and_offset) {
    u32 scale = __byte_perm(scale_and_offset, 0, 0x1010), offset = __byte_perm(scale_and_offset, 0, 0x3232);
    Words weights;
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
        u32 centered = to_pair(codes.at[pair / 2], pair % 2 * 2, pair % 2 * 2 + 1, zero);
        weights.at[pair] = fma_pairs(centered, scale, offset);
    }
    return weights;
}

struct Operands {
    Words pieces[PIECES];

    static DEVICE int input(int part, int piece) { return 32 * piece + 8 * part; }

    DEVICE void load(Row row, u32 step, int part) {
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++)
            pieces[piece] = row.words(0, 16 * step + 4 * piece + part);
    }

    DEVICE Words decode(u32, int, int piece) const { return pieces[piece]; }
};

struct Q8_0 {
    Words codes[2];
    u32 scales[2];

    static DEVICE int input(int part, int piece) { return piece / 2 * 64 + 16 * part + piece % 2 * 8; }

    DEVICE void load(Row row, u32 step, int part) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            codes[half] = row.words(0, 8 * step + 4 * half + part);
            scales[half] = row.plane<u16>(8)[4 * step + 2 * half + part / 2];
        }
    }

    DEVICE Words decode(u32, int, int piece) const {
        Codes own = fields_of(codes[piece / 2], piece, 0, 0xFF);
        return dequantize({own.at[0] ^ 0x80 * EACH_BYTE, own.at[1] ^ 0x80 * EACH_BYTE}, 128,
                          scales[piece / 2]);
    }
};

struct Q4_0 {
    Words nibbles;
    u32 scale;

    static DEVICE int input(int part, int piece) { return 32 * part + 8 * piece; }

    DEVICE void load(Row row, u32 step, int part) {
        nibbles = row.words(0, 4 * step + part);
        scale = row.plane<u16>(4)[4 * step + part];
    }

    DEVICE Words decode(u32, int, int piece) const {
        return dequantize(nibbles_of(nibbles, piece), 8, scale);
    }
};

struct Q5_0 : Q4_0 {
    u32 high_bits;

    DEVICE void load(Row row, u32 step, int part) {
        nibbles = row.words(0, 4 * step + part);
        high_bits = row.plane<u32>(4)[4 * step + part];
        scale = row.plane<u16>(5)[4 * step + part];
    }

    DEVICE Words decode(u32, int, int piece) const {
        // The product puts each of four bits in a byte of its own.
        auto spread = [](u32 bits) { return (bits & 0xF) * 0x00204081 & EACH_BYTE; };
        Codes high = {spread(high_bits >> 8 * piece), spread(high_bits >> (8 * piece + 4))};
        return dequantize(nibbles_of(nibbles, piece, high), 16, scale);
    }
};

// A code is a float of a sign, two bits of exponent and one of mantissa. A block shares a power of two.
struct MXFP4 : Q4_0 {
    DEVICE void load(Row row, u32 step, int part) {
        nibbles = row.words(0, 4 * step + part);
        scale = row.plane<u8>(4)[4 * step + part];
    }

    DEVICE Words decode(u32, int, int piece) const {
        // With its bits in their places in an F16, a code reads as 2⁻¹⁴ of its value.
        constexpr u32 F16_16384 = 0x7400;
        float power = __uint_as_float(scale << 23);
        u32 powers = pack<F16>(power, power);
        Codes codes = nibbles_of(nibbles, piece);
        Words weights;
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            u32 two = __byte_perm(codes.at[pair / 2], 0, pair % 2 ? 0x4342 : 0x4140);
            u32 tiny = (two & 8 * EACH_HALF) << 12 | (two & 7 * EACH_HALF) << 9;
            weights.at[pair] = fma_pairs(fma_pairs(tiny, F16_16384 * EACH_HALF, 0), powers, 0);
        }
        return weights;
    }
};

// A block is two steps of four groups. It has an F16 scale and minimum, and each group a multiplier of both.
struct Q4_K {
    Words nibbles;
    u32 multipliers, scale_and_minimum;

    static DEVICE int group(int part, int piece) { return part / 2 * 2 + piece / 2; }

    static DEVICE int input(int part, int piece) {
        return 32 * group(part, piece) + part % 2 * 16 + piece % 2 * 8;
    }

    DEVICE void load(Row row, u32 step, int part, int code_bits = 4) {
        nibbles = row.words(0, 4 * step + part);
        multipliers = row.plane<u32>(code_bits)[2 * step + part / 2];
        scale_and_minimum = row.plane<u32>(code_bits)[2 * row.inputs / STEP + step / 2];
    }

    DEVICE Words decode(u32, int, int piece, Codes high = {}) const {
        u32 own = to_pair(multipliers, piece / 2 * 2, piece / 2 * 2 + 1, 0);
        u32 scale_and_offset = fma_pairs(own, scale_and_minimum ^ F16_MINUS << 16, 0);
        return dequantize(nibbles_of(nibbles, piece, high), 0, scale_and_offset);
    }
};

struct Q5_K : Q4_K {
    Words high_bits;

    DEVICE void load(Row row, u32 step, int part) {
        Q4_K::load(row, step, part, 5);
        high_bits = row.words(4, step / 2 * 2 + part % 2);
    }

    DEVICE Words decode(u32 step, int part, int piece) const {
        Codes high = fields_of(high_bits, piece, step % 2 * 4 + group(part, piece), 1);
        return Q4_K::decode(step, part, piece, high);
    }
};

// A block is two steps. It has one F16, and a signed multiplier of it for every sixteen weights.
struct Q6_K {
    Words nibbles, high_bits;
    u64 multipliers;
    u32 scale;

    static DEVICE int input(int part, int piece) { return Q8_0::input(part, piece); }

    DEVICE void load(Row row, u32 step, int part) {
        nibbles = row.words(0, 4 * step + part);
        high_bits = row.words(4, 2 * step + part % 2);
        multipliers = row.plane<u64>(6)[step];
        scale = reinterpret_cast<const u16*>(row.plane<u64>(6) + row.inputs / STEP)[step / 2];
    }

    DEVICE Words decode(u32, int part, int piece) const {
        Codes high = fields_of(high_bits, piece, piece / 2 * 4 + part / 2 * 2, 3);
        u32 multiplier = to_pair(u32(multipliers >> piece / 2 * 32) >> 8 * part ^ 0x80, 0, 0, 128);
        return dequantize(nibbles_of(nibbles, piece, high), 32, fma_pairs(multiplier, scale, 0));
    }
};
