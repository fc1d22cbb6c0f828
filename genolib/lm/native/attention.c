/* Causal attention inside each segment, for one block of queries at a time. All arrays are [tokens, heads, size].
 *
 * torch's kernel computes a short segment's whole square of scores, and takes one length a call. This one stops at the
 * diagonal, and takes all the segments at once. A block's queries lie side by side in the lanes of vectors, so the
 * softmax needs no sum across lanes, and a head may have any size. */

#include "common.h"

#define BLOCK (2 * LANES)
#define EACH_LANE _Pragma("omp simd") for (int lane = 0; lane < BLOCK; lane++)
#define EACH_OF_FOUR _Pragma("GCC unroll 4") for (int r = 0; r < 4; r++)

typedef float Lanes[BLOCK];

/* Where a block of queries lies in one head of one segment. It sees the keys before `first + count`. */
typedef struct { Int first, count, length, stride, size; } Block;

/* out[i] = sum_j a[i * down + j * across] * b[j], added if `add`. Four rows at a time stay in registers. */
static void product(Lanes *out, int add, const float *a, Int down, Int across, Int rows, Lanes *b, Int inner) {
    for (Int i = 0; i < rows; i += 4) {
        Vector low[4] = {0}, high[4] = {0};
        Int at[4];
        EACH_OF_FOUR at[r] = least(i + r, rows - 1) * down;
        for (Int j = 0; j < inner; j++) {
            Vector left = load_once(b[j], 0), right = load_once(b[j], 1);
            EACH_OF_FOUR low[r] += a[at[r] + j * across] * left, high[r] += a[at[r] + j * across] * right;
        }
        EACH_OF_FOUR
            if (i + r < rows) {
                Vector *to = (Vector *)out[i + r];
                if (add) low[r] += to[0], high[r] += to[1];
                to[0] = low[r], to[1] = high[r];
            }
    }
}

/* out[key] = keys[key] . rows[query], for each query of the block. */
static void dot_with_keys(Lanes *out, const float *keys, const float *rows, Block b) {
    Lanes lanes[b.size];
    for (Int i = 0; i < b.size; i++) EACH_LANE lanes[i][lane] = 0;
    for (Int lane = 0; lane < b.count; lane++)
        for (Int i = 0; i < b.size; i++) lanes[i][lane] = rows[(b.first + lane) * b.stride + i];
    product(out, 0, keys, b.stride, 1, b.first + b.count, lanes, b.size);
}

/* out[query] = sum_key weights[key][query] * keys[key]. */
static void mix_keys(float *out, Lanes *weights, const float *keys, Block b) {
    Lanes lanes[b.size];
    product(lanes, 0, keys, 1, b.stride, b.size, weights, b.first + b.count);
    for (Int lane = 0; lane < b.count; lane++)
        for (Int i = 0; i < b.size; i++) out[(b.first + lane) * b.stride + i] = lanes[i][lane];
}

/* totals[key] += sum_query weights[key][query] * rows[query]. The totals lie in slices of BLOCK columns. */
static void add_to_keys(Lanes *totals, Lanes *weights, const float *rows, Block b) {
    for (Int column = 0; column < b.size; column += BLOCK, totals += b.length) {
        Lanes slice[BLOCK];
        for (Int query = 0; query < b.count; query++) {
            const float *row = rows + (b.first + query) * b.stride + column;
            EACH_LANE slice[query][lane] = column + lane < b.size ? row[lane] : 0;
        }
        product(totals, 1, weights[0], BLOCK, 1, b.first + b.count, slice, b.count);
    }
}

static void join_slices(float *out, Lanes *totals, Block b) {
    for (Int column = 0; column < b.size; column += BLOCK, totals += b.length)
        for (Int key = 0; key < b.length; key++)
            EACH_LANE if (column + lane < b.size) out[key * b.stride + column + lane] = totals[key][lane];
}

static void softmax(Lanes *p, const float *q, const float *k, Block b) {
    Lanes top, sums = {0};
    Int keys = b.first + b.count;
    dot_with_keys(p, k, q, b);
    for (int key = 1; key < b.count; key++)
        EACH_LANE p[b.first + key][lane] = lane < key ? -__builtin_inff() : p[b.first + key][lane];
    EACH_LANE top[lane] = p[0][lane];
    for (Int key = 1; key < keys; key++) EACH_LANE top[lane] = p[key][lane] > top[lane] ? p[key][lane] : top[lane];
    for (Int key = 0; key < keys; key++) EACH_LANE sums[lane] += p[key][lane] = exponential(p[key][lane] - top[lane]);
    EACH_LANE sums[lane] = 1 / sums[lane];
    for (Int key = 0; key < keys; key++) EACH_LANE p[key][lane] *= sums[lane];
}

/* Segment s is the tokens from bounds[s] to bounds[s + 1]. The queries are already scaled.
 * Each thread has `room` values of `scratch`, since its stack may be small. */
void attend(const float *q, const float *k, const float *v, const Int *bounds, Int segments, Int heads, Int size,
            float *scratch, Int threads, Int room, float *out) {
    #pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (Int job = 0; job < segments * heads; job++) {
        Int start = bounds[job / heads], at = (start * heads + job % heads) * size;
        Block b = {.length = bounds[job / heads + 1] - start, .stride = heads * size, .size = size};
        Lanes *p = (Lanes *)(scratch + room * omp_get_thread_num());
        for (; (b.count = least(BLOCK, b.length - b.first)) > 0; b.first += BLOCK) {
            softmax(p, q + at, k + at, b);
            mix_keys(out + at, p, v + at, b);
        }
    }
}

void attend_backward(const float *q, const float *k, const float *v, const Int *bounds, Int segments, Int heads,
                     Int size, float *scratch, Int threads, Int room, const float *d_out, float *d_q, float *d_k,
                     float *d_v) {
    #pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (Int job = 0; job < segments * heads; job++) {
        Int start = bounds[job / heads], at = (start * heads + job % heads) * size;
        Block b = {.length = bounds[job / heads + 1] - start, .stride = heads * size, .size = size};
        Int sliced = (size + BLOCK - 1) / BLOCK * b.length;
        Lanes *p = (Lanes *)(scratch + room * omp_get_thread_num()), *d_p = p + b.length;
        Lanes *of_keys = d_p + b.length, *of_values = of_keys + sliced;
        for (Int i = 0; i < 2 * sliced; i++) EACH_LANE of_keys[i][lane] = 0;
        for (; (b.count = least(BLOCK, b.length - b.first)) > 0; b.first += BLOCK) {
            Lanes mean = {0};
            Int keys = b.first + b.count;
            softmax(p, q + at, k + at, b);
            dot_with_keys(d_p, v + at, d_out + at, b);
            for (Int key = 0; key < keys; key++) EACH_LANE mean[lane] += p[key][lane] * d_p[key][lane];
            for (Int key = 0; key < keys; key++)
                EACH_LANE d_p[key][lane] = (d_p[key][lane] - mean[lane]) * p[key][lane];
            mix_keys(d_q + at, d_p, k + at, b);
            add_to_keys(of_keys, d_p, q + at, b);
            add_to_keys(of_values, p, d_out + at, b);
        }
        join_slices(d_k + at, of_keys, b);
        join_slices(d_v + at, of_values, b);
    }
}
