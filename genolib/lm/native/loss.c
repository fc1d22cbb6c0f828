/* From logits to likelihoods and the logits' gradient, a row at a time, while the row is in the first-level cache.
 * ../softmax.py has the same arithmetic in torch. */

#include "common.h"

static inline float sum(const float *values, Int count) {
    float total = 0;
    #pragma omp simd reduction(+ : total)
    for (Int i = 0; i < count; i++) total += values[i];
    return total;
}

static inline void multiply(float *values, Int count, float factor) {
    #pragma omp simd
    for (Int i = 0; i < count; i++) values[i] *= factor;
}

/* Replaces the logits by the softmax times a mass, and returns that mass. */
static float exponentiate(float *row, Int size) {
    float top = row[0], mass = 0;
    #pragma omp simd reduction(max : top)
    for (Int i = 0; i < size; i++) top = row[i] > top ? row[i] : top;
    #pragma omp simd reduction(+ : mass)
    for (Int i = 0; i < size; i++) mass += row[i] = exponential(row[i] - top);
    return mass;
}

/* The k-mers that start with one base are a quarter of the list. Adding the quarters takes that base away. */
static void sum_by_base(const float *p, int k, const int *bases, float *marginals, float *room) {
    for (int j = 0, quarter = 1 << 2 * (k - 1); j < k; j++, quarter /= 4, p = room) {
        marginals[j] = sum(p + bases[j] * quarter, quarter);
        #pragma omp simd
        for (int i = 0; i < quarter; i++) room[i] = p[i] + p[i + quarter] + p[i + 2 * quarter] + p[i + 3 * quarter];
    }
}

/* Multiplies each k-mer by k plus the pulls of the bases that it shares with the target. */
static void scale_by_base(float *p, int k, const int *bases, const float *pulls, float *room) {
    int quarter = 1;
    room[0] = k;
    for (int j = k - 1; j > 0; j--, quarter *= 4)
        for (int base = 3; base >= 0; base--) {
            float pull = base == bases[j] ? pulls[j] : 0;
            #pragma omp simd
            for (int i = 0; i < quarter; i++) room[base * quarter + i] = room[i] + pull;
        }
    for (int base = 0; base < 4; base++) {
        float pull = base == bases[0] ? pulls[0] : 0;
        #pragma omp simd
        for (int i = 0; i < quarter; i++) p[base * quarter + i] *= room[i] + pull;
    }
}

/* likelihoods is [rows, max(k, 1)], and k is 0 for cross-entropy. */
void differentiate(float *logits, const Int *targets, float *likelihoods, float *masses, Int rows, Int size,
                   Int k, Int first_kmer, Int specials_as_a, Int learning, float smallest) {
    int width = k ? k : 1, kmers = k ? 1 << 2 * k : 0;
    #pragma omp parallel for
    for (Int row = 0; row < rows; row++) {
        float *p = logits + row * size, *likelihood = likelihoods + row * width;
        float mass = masses[row] = exponentiate(p, size);
        Int target = targets[row], kmer = target - first_kmer;
        if (kmer < 0 || kmer >= kmers) {
            for (int j = 0; j < width; j++) likelihood[j] = p[target] / mass;
            p[target] -= mass;
            continue;
        }
        int bases[width];
        float room[kmers / 4], pulls[width], of_specials = k, on_specials = specials_as_a ? sum(p, first_kmer) : 0;
        for (int j = 0; j < k; j++) bases[j] = kmer >> 2 * (k - 1 - j) & 3;
        sum_by_base(p + first_kmer, k, bases, likelihood, room);
        for (int j = 0; j < k; j++) {
            likelihood[j] = (likelihood[j] + (bases[j] ? 0 : on_specials)) / mass;
            pulls[j] = -1 / (likelihood[j] < smallest ? smallest : likelihood[j]);
            of_specials += specials_as_a && !bases[j] ? pulls[j] : 0;
        }
        if (!learning) continue;
        multiply(p, first_kmer, of_specials);
        scale_by_base(p + first_kmer, k, bases, pulls, room);
        multiply(p + first_kmer + kmers, size - first_kmer - kmers, k);
    }
}
