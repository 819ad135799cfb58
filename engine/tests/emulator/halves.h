// F16 and BF16 on the host.
#pragma once

#include <math.h>
#include <stdint.h>

inline float from_half(uint16_t bits, bool is_bf16) {
    return is_bf16 ? __builtin_bit_cast(float, uint32_t(bits) << 16)
                   : float(__builtin_bit_cast(_Float16, bits));
}

inline uint16_t to_f16(float value) { return __builtin_bit_cast(uint16_t, _Float16(value)); }

inline uint16_t to_bf16(float value) {
    uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
