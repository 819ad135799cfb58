// What every kernel starts with. A program is this file, `ptx.cuh` and its own files, joined by
// `program.rs`, which also defines the names in capitals that no file here does.
#ifndef COMMON_CUH
#define COMMON_CUH

#ifdef __CUDACC__
#define DEVICE __device__ __forceinline__
#else
#define DEVICE inline
#endif

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = ~0u;
constexpr float LOG2_E = 1.44269504f;

// The widest load: eight halves.
struct alignas(16) Words {
    u32 at[4];
};

struct alignas(16) Floats {
    float at[4];
};

// Rows of F16 for a product. Each stands for itself times its scale, if there are `scales`.
// As `Operands` in `rows.rs`.
struct Operands {
    u16* values;
    float* scales;
    u64 stride;
};

// As `Items` in `kv_cache.rs`.
struct Items {
    u8* first;
    long long stride;

    template <typename T> DEVICE T* at(int slot) const { return reinterpret_cast<T*>(first + slot * stride); }
};

// Some tokens that go to one expert: entries `first` on of the picks, once those are sorted by expert.
struct Bundle {
    int expert, first, count;
};

#endif
