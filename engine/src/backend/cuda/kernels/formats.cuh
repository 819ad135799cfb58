// How each type of weight is read. `layout.rs` stores a row as planes: first the codes of all its blocks,
// then their next field, and so on, which keeps GGUF's size but aligns every load.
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

constexpr u64 EACH_BYTE = 0x0101010101010101;
constexpr u32 EACH_HALF = 0x00010001, F16_ONE = 0x3C00, F16_MINUS = 0x8000, F16_1024 = 0x6400;

// The first eight of sixteen bytes for even pieces, and the last eight for odd ones.
DEVICE u64 bytes_of(Words words, int piece) {
    return u64(words.at[piece % 2 * 2 + 1]) << 32 | words.at[piece % 2 * 2];
}

// Pieces 0 and 1 are the low nibbles, 2 and 3 the high ones.
DEVICE u64 nibbles_of(Words words, int piece) {
    return bytes_of(words, piece) >> piece / 2 * 4 & 0xF * EACH_BYTE;
}

// Two of the bytes of `codes`, less `zero`, as F16. A byte under the exponent of 1024 reads as 1024 + byte.
DEVICE u32 to_pair(u32 codes, int first, int second, u32 zero) {
    u32 biased = __byte_perm(codes, F16_1024, 0x5050 | first | second << 8);
    return fma_pairs(biased, F16_ONE * EACH_HALF, (F16_MINUS | F16_1024 | zero) * EACH_HALF);
}

// scale × (code − zero) + offset for eight codes. `scale` and `offset` are F16.
DEVICE Words dequantize(u64 codes, u32 zero, u16 scale, u16 offset = 0) {
    Words weights;
#pragma unroll
    for (int pair = 0; pair < 4; pair++) {
        u32 centered = to_pair(codes >> pair / 2 * 32, pair % 2 * 2, pair % 2 * 2 + 1, zero);
        weights.at[pair] = fma_pairs(centered, scale * EACH_HALF, offset * EACH_HALF);
    }
    return weights;
}

struct Operands {
    Words pieces[PIECES];

    static DEVICE int input(int part, int piece) { return 32 * piece + 8 * part; }

    DEVICE void load(Row row, int step, int part) {
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++)
            pieces[piece] = row.words(0, 16 * step + 4 * piece + part);
    }

    DEVICE Words decode(int, int, int piece) const { return pieces[piece]; }
};

struct Q8_0 {
    Words codes[2];
    u32 scales[2];

    static DEVICE int input(int part, int piece) { return piece / 2 * 64 + 16 * part + piece % 2 * 8; }

    DEVICE void load(Row row, int step, int part) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            codes[half] = row.words(0, 8 * step + 4 * half + part);
            scales[half] = row.plane<u16>(8)[4 * step + 2 * half + part / 2];
        }
    }

    DEVICE Words decode(int, int, int piece) const {
        return dequantize(bytes_of(codes[piece / 2], piece) ^ 0x80 * EACH_BYTE, 128, scales[piece / 2]);
    }
};

struct Q4_0 {
    Words nibbles;
    u32 scale;

    static DEVICE int input(int part, int piece) { return 32 * part + 8 * piece; }

    DEVICE void load(Row row, int step, int part) {
        nibbles = row.words(0, 4 * step + part);
        scale = row.plane<u16>(4)[4 * step + part];
    }

    DEVICE Words decode(int, int, int piece) const {
        return dequantize(nibbles_of(nibbles, piece), 8, scale);
    }
};

struct Q5_0 : Q4_0 {
    u32 high_bits;

    DEVICE void load(Row row, int step, int part) {
        nibbles = row.words(0, 4 * step + part);
        high_bits = row.plane<u32>(4)[4 * step + part];
        scale = row.plane<u16>(5)[4 * step + part];
    }

    DEVICE Words decode(int, int, int piece) const {
        // The product puts each of four bits at bit 4 of a byte of its own.
        auto spread = [](u32 bits) { return u64((bits & 0xF) * 0x02040810 & 0x10101010); };
        u64 high = spread(high_bits >> 8 * piece) | spread(high_bits >> (8 * piece + 4)) << 32;
        return dequantize(nibbles_of(nibbles, piece) | high, 16, scale);
    }
};

// A block is two steps of four groups. Its header is two F16, then a 6-bit multiplier of each per group.
struct Q4_K {
    Words nibbles, header;

    static DEVICE int group(int part, int piece) { return part / 2 * 2 + piece / 2; }

    static DEVICE int input(int part, int piece) {
        return 32 * group(part, piece) + part % 2 * 16 + piece % 2 * 8;
    }

    DEVICE void load(Row row, int step, int part) {
        nibbles = row.words(0, 4 * step + part);
        header = row.words(4, step / 2);
    }

    DEVICE Words decode(int step, int part, int piece, u64 high = 0) const {
        auto multiplier = [&](u32 own, u32 shared) {
            u32 four = step % 2 ? (shared & 0x0F0F0F0F) | (own >> 2 & 0x30303030) : own & 0x3F3F3F3F;
            return four >> 8 * group(part, piece) & 0xFF;
        };
        u32 both = multiplier(header.at[1], header.at[3]) | multiplier(header.at[2], header.at[3] >> 4) << 8;
        u32 scale_and_minimum = fma_pairs(to_pair(both, 0, 1, 0), header.at[0], 0);
        return dequantize(nibbles_of(nibbles, piece) | high, 0, scale_and_minimum,
                          scale_and_minimum >> 16 ^ F16_MINUS);
    }
};

struct Q5_K : Q4_K {
    Words high_bits;

    DEVICE void load(Row row, int step, int part) {
        nibbles = row.words(0, 4 * step + part);
        high_bits = row.words(4, step / 2 * 2 + part % 2);
        header = row.words(5, step / 2);
    }

    DEVICE Words decode(int step, int part, int piece) const {
        u64 high = bytes_of(high_bits, piece) >> (step % 2 * 4 + group(part, piece)) & EACH_BYTE;
        return Q4_K::decode(step, part, piece, high << 4);
    }
};

// A block is two steps. It has one F16, and a signed multiplier of it for every sixteen weights.
struct Q6_K {
    Words nibbles, high_bits;
    u64 multipliers;
    u32 scale;

    static DEVICE int input(int part, int piece) { return Q8_0::input(part, piece); }

    DEVICE void load(Row row, int step, int part) {
        nibbles = row.words(0, 4 * step + part);
        high_bits = row.words(4, 2 * step + part % 2);
        multipliers = row.plane<u64>(6)[step];
        scale = reinterpret_cast<const u16*>(row.plane<u64>(6) + row.inputs / STEP)[step / 2];
    }

    DEVICE Words decode(int, int part, int piece) const {
        u64 high = bytes_of(high_bits, piece) >> (piece / 2 * 4 + part / 2 * 2) & 3 * EACH_BYTE;
        u32 multiplier = to_pair(u32(multipliers >> piece / 2 * 32) >> 8 * part ^ 0x80, 0, 0, 128);
        return dequantize(nibbles_of(nibbles, piece) | high << 4, 32, fma_pairs(multiplier, scale, 0));
    }
};
