/* The steps between a Llama's matrix products. torch takes several passes over memory for each, and these take one. */

#include "common.h"

static inline float inverse_rms(const float *x, Int width, float epsilon) {
    float squares = 0;
    #pragma omp simd reduction(+ : squares)
    for (Int i = 0; i < width; i++) squares += x[i] * x[i];
    return 1 / __builtin_sqrtf(squares / width + epsilon);
}

void norm(const float *x, const float *weight, Int rows, Int width, float epsilon, float *out) {
    #pragma omp parallel for
    for (Int at = 0; at < rows * width; at += width) {
        float scale = inverse_rms(x + at, width, epsilon);
        #pragma omp simd
        for (Int i = 0; i < width; i++) out[at + i] = x[at + i] * scale * weight[i];
    }
}

/* d_weights has a row of zeros for each `group` of rows, so that their sum does not depend on the threads. */
void norm_backward(const float *x, const float *weight, Int rows, Int width, float epsilon, const float *d_out,
                   float *d_x, float *d_weights, Int group) {
    #pragma omp parallel for
    for (Int first = 0; first < rows; first += group)
        for (Int at = first * width; at < least(first + group, rows) * width; at += width) {
            float scale = inverse_rms(x + at, width, epsilon), along = 0, *d_weight = d_weights + first / group * width;
            #pragma omp simd reduction(+ : along)
            for (Int i = 0; i < width; i++) along += d_out[at + i] * weight[i] * x[at + i];
            along *= scale * scale / width;
            #pragma omp simd
            for (Int i = 0; i < width; i++) {
                d_x[at + i] = (d_out[at + i] * weight[i] - along * x[at + i]) * scale;
                d_weight[i] += d_out[at + i] * x[at + i] * scale;
            }
        }
}

static inline float sigmoid(float x) {
    float small = exponential(-__builtin_fabsf(x));
    return (x < 0 ? small : 1) / (1 + small);
}

void gate(const float *x, const float *y, Int count, float *out) {
    #pragma omp parallel for simd
    for (Int i = 0; i < count; i++) out[i] = x[i] * sigmoid(x[i]) * y[i];
}

void gate_backward(const float *x, const float *y, Int count, const float *d_out, float *d_x, float *d_y) {
    #pragma omp parallel for simd
    for (Int i = 0; i < count; i++) {
        float open = sigmoid(x[i]);
        d_x[i] = d_out[i] * y[i] * open * (1 + x[i] * (1 - open));
        d_y[i] = d_out[i] * x[i] * open;
    }
}

/* x is [tokens, heads, 2, half], and cos and sin [tokens, 2, half]. A `direction` of -1 gives the gradient. */
void rotate(const float *x, const float *cos, const float *sin, Int tokens, Int heads, Int half, float scale,
            float direction, float *out) {
    #pragma omp parallel for
    for (Int token = 0; token < tokens; token++)
        for (Int at = token * heads * 2 * half; at < (token + 1) * heads * 2 * half; at += 2 * half) {
            #pragma omp simd
            for (Int i = 0; i < half; i++) {
                float c = scale * cos[token * 2 * half + i], s = scale * direction * sin[token * 2 * half + i];
                out[at + i] = x[at + i] * c - x[at + half + i] * s;
                out[at + half + i] = x[at + half + i] * c + x[at + i] * s;
            }
        }
}
