// CUDA's built-ins and `ptx.cuh` for the host, after the PTX manual. It goes ahead of each program.
#pragma once

#include <assert.h>
#include <string.h>

#include <tuple>
#include <utility>
#include <vector>

#include "../../src/backend/cuda/kernels/common.cuh"
#include "halves.h"
#include "threads.h"

#define __shared__ static
#define __syncthreads sync_block
#define __syncwarp sync_warp

template <typename... Parameters, size_t... I>
std::function<void()> bind_arguments(void (*kernel)(Parameters...), void** arguments,
                                     std::index_sequence<I...>) {
    return [kernel, ... values = *static_cast<Parameters*>(arguments[I])] { kernel(values...); };
}

template <typename... Parameters> auto bind_arguments(void (*kernel)(Parameters...), void** arguments) {
    return bind_arguments(kernel, arguments, std::index_sequence_for<Parameters...>());
}

#define KERNEL(name, threads, blocks, ...)                                                   \
    static void name##_thread(__VA_ARGS__);                                                  \
    extern "C" __attribute__((visibility("default"))) const Kernel name##_kernel = {         \
        threads, [](void** arguments) { return bind_arguments(name##_thread, arguments); }}; \
    static void name##_thread(__VA_ARGS__)

using std::max, std::min;

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float fast_exp2(float x) { return exp2f(x); }
inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
inline u32 and_or(u32 bits, u32 mask, u32 others) { return bits & mask | others; }
inline void release_next() {}
template <typename T> T load_once(const T* from) { return *from; }
template <typename T> T atomicAdd(T* to, T value) { return std::exchange(*to, *to + value); }

inline void prefetch(const void* address, u32 bytes) {
    assert(u64(address) % sizeof(Words) == 0 && bytes % sizeof(Words) == 0 && is_allocated(address, bytes));
}

inline int __syncthreads_count(bool holds) {
    static int count;
    sync_block();
    count = threadIdx.x == 0 ? holds : count + holds;
    sync_block();
    return count;
}

inline u32 __byte_perm(u32 low, u32 high, u32 selectors) {
    u32 bytes = 0;
    for (int i = 0; i < 4; i++) bytes |= u8((u64(high) << 32 | low) >> 8 * (selectors >> 4 * i & 7)) << 8 * i;
    return bytes;
}

// No kernel wants the signs that a selector's top bit would spread.
inline u32 permute(u32 low, u32 high, u32 selectors) {
    assert(!(selectors & 0x8888));
    return __byte_perm(low, high, selectors);
}

inline u32 pack(float low, float high) { return to_f16(low) | u32(to_f16(high)) << 16; }

inline float unpack(u16 half) { return from_f16(half); }

inline u32 fma_pairs(u32 a, u32 b, u32 c) {
    auto half = [&](int shift) {
        return u32(to_f16(unpack(a >> shift) * unpack(b >> shift) + unpack(c >> shift))) << shift;
    };
    return half(0) | half(16);
}

// Every lane's `own`. Two buffers take turns, since a lane may offer its next value before all have read.
template <typename T> const T* exchange(const T& own) {
    static T lanes[2][WARP];
    static int turns[WARP];
    T* offered = lanes[turns[threadIdx.x % WARP] ^= 1];
    offered[threadIdx.x % WARP] = own;
    sync_warp();
    return offered;
}

template <typename T> T __shfl_xor_sync(u32, T value, int distance) {
    return exchange(value)[threadIdx.x % WARP ^ distance];
}

inline void mma(Floats& c, Words a, u32 b0, u32 b1) {
    struct Share {
        float a[8], b[4];
    } own;
    for (int i = 0; i < 8; i++) own.a[i] = unpack(a.at[i / 2] >> i % 2 * 16);
    for (int i = 0; i < 4; i++) own.b[i] = unpack((i < 2 ? b0 : b1) >> i % 2 * 16);
    const Share* lanes = exchange(own);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        int row = threadIdx.x % WARP / 4 + i / 2 * 8, column = threadIdx.x % 4 * 2 + i % 2;
#pragma GCC unroll 16
        for (int k = 0; k < 16; k++) {
            c.at[i] += lanes[row % 8 * 4 + k % 8 / 2].a[k / 8 * 4 + i / 2 * 2 + k % 2] *
                       lanes[column * 4 + k % 8 / 2].b[k / 8 * 2 + k % 2];
        }
    }
}

template <bool TRANSPOSED> Words load_tiles(const u16* row) {
    assert(u64(row) % sizeof(Words) == 0);
    const u16* const* rows = exchange(row);
    int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    Words tiles;
    for (int tile = 0; tile < 4; tile++) {
        auto at = [&](int column) -> u32 {
            return TRANSPOSED ? rows[8 * tile + column][g] : rows[8 * tile + g][column];
        };
        tiles.at[tile] = at(2 * t) | at(2 * t + 1) << 16;
    }
    return tiles;
}

// A copy spoils its target at once and lands only when awaited, so neither too early nor too late passes.
inline std::vector<std::pair<Words*, Words>> pending_copies[1024];

inline void copy_async(u16* to, const u16* from, bool is_real) {
    memset(to, 0xFF, sizeof(Words));
    Words words = is_real ? *reinterpret_cast<const Words*>(from) : Words{};
    pending_copies[threadIdx.x].push_back({reinterpret_cast<Words*>(to), words});
}

inline void await_copies() {
    for (auto [to, words] : pending_copies[threadIdx.x]) *to = words;
    pending_copies[threadIdx.x].clear();
}
