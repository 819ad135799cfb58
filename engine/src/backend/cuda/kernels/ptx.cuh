// Everything that C++ cannot say. The emulator in `engine/tests/emulator` has its own version of this
// file and runs the others as they are. No CUDA header is included, so none need be installed.
#ifdef __CUDACC__

// The host reads `threads` back and launches blocks of that size. `blocks` should fit one multiprocessor.
#define KERNEL(name, threads, blocks, ...) \
    extern "C" __global__ void __launch_bounds__(threads, blocks) name(__VA_ARGS__)

// Rounds two floats into one word. F16 saturates instead of overflowing.
template <Half TYPE> DEVICE u32 pack(float low, float high) {
    u32 pair;
    if (TYPE == F16) asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

template <Half TYPE> DEVICE float unpack(u16 half) {
    if (TYPE == BF16) return __uint_as_float(u32(half) << 16);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

// a × b + c on pairs of F16.
DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Reads what is read only once, past the first-level cache.
DEVICE Words load_once(const Words* from) {
    Words words;
    asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "l"(from));
    return words;
}

// c (16 × 8) += a (16 × 16) · b (16 × 8), across a warp. With g = lane / 4 and t = lane % 4, a lane holds
//   a: rows g, g + 8, g, g + 8 at columns 2t, 2t, 2t + 8, 2t + 8, each with the next column;
//   b: column g at rows 2t and 2t + 8, each with the next row;
//   c: rows g, g, g + 8, g + 8 at columns 2t, 2t + 1, 2t, 2t + 1.
template <Half TYPE> DEVICE void mma(Floats& c, Words a, u32 b0, u32 b1) {
#define MMA(type)                                                         \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
        ".f32 "                                                           \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(c.at[0]), "+f"(c.at[1]), "+f"(c.at[2]), "+f"(c.at[3])      \
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))
    if (TYPE == F16) MMA("f16");
    else MMA("bf16");
}

// Four 8 × 8 tiles of halves from shared memory. Lane l names row l % 8 of tile l / 8, and gets of each
// tile row g at columns 2t and 2t + 1, or the same of its transpose.
template <bool TRANSPOSED> DEVICE Words load_tiles(const u16* row) {
    Words tiles;
#define LDMATRIX(suffix)                                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(tiles.at[0]), "=r"(tiles.at[1]), "=r"(tiles.at[2]), "=r"(tiles.at[3]) \
                 : "r"(u32(__cvta_generic_to_shared(row))))
    if (TRANSPOSED) LDMATRIX(".trans");
    else LDMATRIX("");
    return tiles;
}

// Starts to copy eight halves to shared memory, or zeros unless `is_real`.
DEVICE void copy_async(u16* to, const u16* from, bool is_real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(u32(__cvta_generic_to_shared(to))),
                 "l"(from), "r"(is_real ? 16 : 0)
                 : "memory");
}

// Waits for this thread's copies.
DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

#endif
