#pragma once

#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

typedef int64_t Int;
typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

int omp_get_thread_num(void);

static inline Int least(Int a, Int b) { return a < b ? a : b; }

/* Without `volatile`, gcc loads the vector again for each use, and a product's loads then outlast its sums. */
#define load_once(floats, number) (((const volatile Vector *)(floats))[number])

/* For x <= 0, to within 3e-7 of the result. Unlike the C library's, it is vectorised. NaN stays NaN. */
static inline float exponential(float x) {
    /* Adding 1.5 * 2^23 rounds to a whole number, and leaves that number in the low bits. */
    union { float value; uint32_t bits; } power = {x * 1.44269504f + 12582912.0f};
    float n = power.value - 12582912.0f, r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float series = 1 + r * (1 + r * (0.499992318f + r * (0.166671145f + r * (0.0418901143f + r * 0.00831252525f))));
    power.bits = (power.bits + 127) << 23;
    /* Subnormal numbers would slow the products that follow. */
    return x < -80 ? 0 : series * power.value;
}
