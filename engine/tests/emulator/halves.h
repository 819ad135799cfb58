// F16 on the host.
#pragma once

#include <math.h>
#include <stdint.h>

inline float from_f16(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }

inline uint16_t to_f16(float value) { return __builtin_bit_cast(uint16_t, _Float16(value)); }
