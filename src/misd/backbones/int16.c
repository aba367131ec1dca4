/* A linear layer in 16-bit integers, of which x86 multiplies twice as many at once as floats.
 * int16.py explains the scaling that keeps every sum inside 32 bits. */
#include <immintrin.h>
#include <math.h>
#include <stdint.h>

/* A tile holds as many sums as the registers do. FLOATS is the width of one register. */
#ifdef __AVX512VNNI__
enum { TILE_ROWS = 14, FLOATS = 16, L2_SHARE = 320 * 1024 };
#else
enum { TILE_ROWS = 4, FLOATS = 8, L2_SHARE = 96 * 1024 };
#endif
enum { PANEL = 2 * FLOATS };
const int tile_rows = TILE_ROWS, panel_columns = PANEL;

typedef float floats __attribute__((vector_size(4 * FLOATS), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * FLOATS), aligned(4), may_alias));

/* Round each row to integers of length at most `length`, and store its step size. */
void quantise(const float *x, int16_t *q, float *steps, long rows, long depth, float length, int threads) {
#pragma omp parallel for num_threads(threads)
    for (long i = 0; i < rows; i++) {
        const float *row = x + i * depth;
        float squares = 0, peak = 0;
#pragma omp simd reduction(+ : squares) reduction(max : peak)
        for (long k = 0; k < depth; k++) {
            float size = fabsf(row[k]);
            squares += size * size;
            peak = size > peak ? size : peak;
        }
        float step = fmaxf(sqrtf(squares) / length, peak / 32767.0f);
        float inverse = step > 1e-30f ? 1 / step : 0;
        for (long k = 0; k < depth; k++) q[i * depth + k] = (int16_t)(int32_t)rintf(row[k] * inverse);
        steps[i] = squares == squares ? step : NAN;
    }
}

/* The tanh form of GELU, written as x / (1 + 2^t), with a degree-5 fit of 2^f on [-1/2, 1/2]. */
static inline floats gelu(floats x) {
    floats t = x * (x * x * -0.10294324f - 2.3022082f), limit = (floats){0} + 60;
    integers beyond = (t > limit) | (t < -limit), sign = (integers)t & INT32_MIN;
    t = (floats)((~beyond & (integers)t) | (beyond & (sign | (integers)limit)));
    floats shifted = t + 0x1.8p23f; /* leaves the nearest whole number in the lowest bits */
    floats f = t - (shifted - 0x1.8p23f);
    floats p = ((((f * 0.0013400f + 0.0096760f) * f + 0.0555033f) * f + 0.2402211f) * f + 0.6931472f) * f + 1.0f;
    return x / ((floats)((integers)p + ((integers)shifted << 23)) + 1.0f);
}

/* Assembly, because compilers spill these sums to memory and halve the speed. */
#define PAIR(row) "m"(*(const int16_t(*)[2])(q + row * depth + k))
#ifdef __AVX512VNNI__
#define EACH_ROW(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11) f(12) f(13)
#define ACCUMULATE(row)                                                                              \
    __asm__("vpbroadcastd %[pair], %[u]\n\tvpdpwssd %[u], %[w0], %[lo]\n\tvpdpwssd %[u], %[w1], %[hi]" \
            : [lo] "+v"(low##row), [hi] "+v"(high##row), [u] "=&v"(u)                                \
            : [pair] PAIR(row), [w0] "v"(w0), [w1] "v"(w1));
#else
#define EACH_ROW(f) f(0) f(1) f(2) f(3)
#define ACCUMULATE(row)                                                                              \
    __asm__("vpbroadcastd %[pair], %[u]\n\t"                                                         \
            "vpmaddwd %[u], %[w0], %[t]\n\tvpmaddwd %[u], %[w1], %[u]\n\t"                           \
            "vpaddd %[t], %[lo], %[lo]\n\tvpaddd %[u], %[hi], %[hi]"                                 \
            : [lo] "+x"(low##row), [hi] "+x"(high##row), [t] "=&x"(t), [u] "=&x"(u)                  \
            : [pair] PAIR(row), [w0] "x"(w0), [w1] "x"(w1));
#endif
#define DECLARE(row) integers low##row = {0}, high##row = {0};
#define STORE(row) sums[2 * row] = low##row, sums[2 * row + 1] = high##row;

static inline __attribute__((always_inline)) void accumulate(const int16_t *q, const int16_t *panel, long depth, integers *sums) {
    integers t, u;
    EACH_ROW(DECLARE)
#pragma GCC unroll 2
    for (long k = 0; k < depth; k += 2) {
        const integers *weights = (const integers *)(panel + k * PANEL);
        integers w0 = weights[0], w1 = weights[1];
        __builtin_prefetch(weights + 16);
        if (FLOATS == 16) __builtin_prefetch(weights + 17);
        EACH_ROW(ACCUMULATE)
    }
    EACH_ROW(STORE)
}

/* A constant depth turns the rows' addresses into offsets, for which no register is needed. */
static __attribute__((noinline)) void tile(const int16_t *q, const int16_t *panel, long depth, integers *sums) {
    if (depth == 768) accumulate(q, panel, 768, sums);
    else if (depth == 3072) accumulate(q, panel, 3072, sums);
    else accumulate(q, panel, depth, sums);
}

/* out = q * weights + bias. `q` is padded to whole tiles; `weights` is [panel][depth / 2][PANEL][2]. */
void linear(const int16_t *q, const float *row_steps, const int16_t *weights, const float *column_steps,
            const float *bias, float *out, long rows, long depth, long columns, int with_gelu, int threads) {
    long block = (L2_SHARE / (depth * 2 * PANEL) + 1) * PANEL;
#pragma omp parallel num_threads(threads)
    for (long first = 0; first < columns; first += block) {
        long last = first + block < columns ? first + block : columns;
#pragma omp for schedule(static) nowait
        for (long i = 0; i < rows; i += TILE_ROWS)
            for (long j = first; j < last; j += PANEL) {
                integers sums[2 * TILE_ROWS];
                for (long r = 0; r < TILE_ROWS; r++)
                    for (long c = 0; c < PANEL; c += 16) __builtin_prefetch(out + (i + r) * columns + j + c, 1, 2);
                tile(q + i * depth, weights + j * depth, depth, sums);
                for (long s = 0; s < 2 * TILE_ROWS && i + s / 2 < rows; s++) {
                    long row = i + s / 2, column = j + FLOATS * (s % 2);
                    floats step = *(const floats *)(column_steps + column) * row_steps[row];
                    floats y = __builtin_convertvector(sums[s], floats) * step + *(const floats *)(bias + column);
                    *(floats *)(out + row * columns + column) = with_gelu ? gelu(y) : y;
                }
            }
    }
}
