/* A linear layer in 16-bit integers, of which x86 multiplies twice as many at once as floats.
 * int16.py explains the scaling that keeps every sum inside 32 bits. */
#include <math.h>
#include <stdint.h>

/* A tile holds as many sums as AVX2's registers do. FLOATS is the width of one register. */
enum { TILE_ROWS = 6, FLOATS = 8, PANEL = 2 * FLOATS, L2_SHARE = 96 * 1024 };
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

/* x * sigmoid(slope * x + cubic * x^3), as x / (1 + 2^t), with a degree-5 fit of 2^f on [-1/2, 1/2]. */
static inline floats gelu(floats x, float slope, float cubic) {
    floats t = x * (x * x * (cubic * -1.442695f) - slope * 1.442695f), limit = (floats){0} + 60;
    integers beyond = (t > limit) | (t < -limit), sign = (integers)t & INT32_MIN;
    t = (floats)((~beyond & (integers)t) | (beyond & (sign | (integers)limit)));
    floats shifted = t + 0x1.8p23f; /* leaves the nearest whole number in the lowest bits */
    floats f = t - (shifted - 0x1.8p23f);
    floats p = ((((f * 0.0013400f + 0.0096760f) * f + 0.0555033f) * f + 0.2402211f) * f + 0.6931472f) * f + 1.0f;
    return x / ((floats)((integers)p + ((integers)shifted << 23)) + 1.0f);
}

/* One pair of a row's integers times the panel's two registers, added to that row's two sums. */
#define ROW(address, low, high)                                                       \
    "vpbroadcastd " address ", %%ymm14\n"                                             \
    "vpmaddwd %%ymm14, %%ymm12, %%ymm15\nvpmaddwd %%ymm14, %%ymm13, %%ymm14\n"        \
    "vpaddd %%ymm15, %%ymm" #low ", %%ymm" #low "\nvpaddd %%ymm14, %%ymm" #high ", %%ymm" #high "\n"
#define EACH_SUM(instruction) ".irp i,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction "\n.endr\n"

/* Assembly, because compilers spill these sums to memory and lose a quarter of the speed. */
static inline void tile(const int16_t *q, const int16_t *panel, long depth, integers *sums) {
    const int16_t *q3 = q + 3 * depth, *end = q + depth;
    __asm__ volatile(
        EACH_SUM("vpxor %%ymm\\i, %%ymm\\i, %%ymm\\i")
        ".p2align 5\n1:\n"
        "vmovdqu (%[w]), %%ymm12\nvmovdqu 32(%[w]), %%ymm13\nprefetcht0 512(%[w])\n"
        ROW("(%[q])", 0, 1) ROW("(%[q],%[stride])", 2, 3) ROW("(%[q],%[stride],2)", 4, 5)
        ROW("(%[q3])", 6, 7) ROW("(%[q3],%[stride])", 8, 9) ROW("(%[q3],%[stride],2)", 10, 11)
        "add $64, %[w]\nadd $4, %[q3]\nadd $4, %[q]\ncmp %[end], %[q]\njne 1b\n"
        EACH_SUM("vmovdqu %%ymm\\i, 32*\\i(%[sums])")
        : [q] "+&r"(q), [q3] "+&r"(q3), [w] "+&r"(panel)
        : [stride] "r"(2 * depth), [end] "r"(end), [sums] "r"(sums)
        : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
          "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

/* out = q * weights + bias, through `gelu` unless `slope` is 0.
 * `q` is padded to whole tiles; `weights` is [panel][depth / 2][PANEL][2]. */
void linear(const int16_t *q, const float *row_steps, const int16_t *weights, const float *column_steps,
            const float *bias, float *out, long rows, long depth, long columns, float slope, float cubic,
            int threads) {
    long block = (L2_SHARE / (depth * 2 * PANEL) + 1) * PANEL;
#pragma omp parallel num_threads(threads)
    for (long first = 0; first < columns; first += block) {
        long last = first + block < columns ? first + block : columns;
#pragma omp for schedule(static) nowait
        for (long i = 0; i < rows; i += TILE_ROWS)
            for (long j = first; j < last; j += PANEL) {
                integers sums[2 * TILE_ROWS];
                for (long r = 0; r < TILE_ROWS; r++) __builtin_prefetch(out + (i + r) * columns + j, 1, 2);
                tile(q + i * depth, weights + j * depth, depth, sums);
                for (long s = 0; s < 2 * TILE_ROWS && i + s / 2 < rows; s++) {
                    long row = i + s / 2, column = j + FLOATS * (s % 2);
                    floats step = *(const floats *)(column_steps + column) * row_steps[row];
                    floats y = __builtin_convertvector(sums[s], floats) * step + *(const floats *)(bias + column);
                    *(floats *)(out + row * columns + column) = slope ? gelu(y, slope, cubic) : y;
                }
            }
    }
}
