// What every kernel starts with. A program is this file, `ptx.cuh` and its own files, joined by
// `program.rs`, which also defines the names in capitals that no file here does.
#ifndef COMMON_CUH
#define COMMON_CUH

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = ~0u;
constexpr float LOG2_E = 1.44269504f;

// The two 16-bit floats that tensor cores multiply. OPERAND is the one that the model's products use.
enum Half { F16, BF16 };

// The widest load: eight halves.
struct alignas(16) Words {
    u32 at[4];
};

struct alignas(16) Floats {
    float at[4];
};

#endif
