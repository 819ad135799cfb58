// Everything that C++ cannot say. The emulator in `engine/tests/emulator` has its own version of this
// file and runs the others as they are. No CUDA header is included, so none need be installed.
#ifdef __CUDACC__

// The host reads `threads` back and launches blocks of that size. `blocks` should fit one multiprocessor.
#define KERNEL(name, threads, blocks, ...) \
    extern "C" __global__ void __launch_bounds__(threads, blocks) name(__VA_ARGS__)

// From Hopper on, a kernel starts while those before it still run. Until it calls `await_previous`, it may
// read only weights and the batch's tables, and write nothing. Every block must call it, or the next kernel
// would wait for this one alone.
DEVICE void release_next() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_previous() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts to bring a multiple of 16 bytes into the second-level cache. It does nothing before Hopper.
DEVICE void prefetch(const void* address, u32 bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// Rounds two floats into a pair of F16. What does not fit becomes infinite, and so cannot pass for an answer.
DEVICE u32 pack(float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float unpack(u16 half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

// bits & mask | others, which the compiler would make two instructions if two of them are constants.
DEVICE u32 and_or(u32 bits, u32 mask, u32 others) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(others));
    return bits;
}

// Unlike `__byte_perm`, it takes the top bit of each selector to mean something, which spares masking them.
DEVICE u32 permute(u32 low, u32 high, u32 selectors) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selectors));
    return low;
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
#define LOAD_ONCE "ld.global.nc.L1::no_allocate.L2::128B"
DEVICE Words load_once(const Words* from) {
    Words words;
    asm volatile(LOAD_ONCE ".v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "l"(from));
    return words;
}

DEVICE u64 load_once(const u64* from) {
    u64 bits;
    asm volatile(LOAD_ONCE ".u64 %0, [%1];" : "=l"(bits) : "l"(from));
    return bits;
}

DEVICE u32 load_once(const u32* from) {
    u32 bits;
    asm volatile(LOAD_ONCE ".u32 %0, [%1];" : "=r"(bits) : "l"(from));
    return bits;
}

DEVICE u32 load_once(const u16* from) {
    u32 bits;
    asm volatile(LOAD_ONCE ".u16 %0, [%1];" : "=r"(bits) : "l"(from));
    return bits;
}

// c (16 × 8) += a (16 × 16) · b (16 × 8), across a warp. With g = lane / 4 and t = lane % 4, a lane holds
//   a: rows g, g + 8, g, g + 8 at columns 2t, 2t, 2t + 8, 2t + 8, each with the next column;
//   b: column g at rows 2t and 2t + 8, each with the next row;
//   c: rows g, g, g + 8, g + 8 at columns 2t, 2t + 1, 2t, 2t + 1.
DEVICE void mma(Floats& c, Words a, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c.at[0]), "+f"(c.at[1]), "+f"(c.at[2]), "+f"(c.at[3])
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1));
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
