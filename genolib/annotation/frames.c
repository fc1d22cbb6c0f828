/* FrameEncoder and the heads, for prediction. encoders.py has the same steps in torch. */

#include <string.h>

#include "common.h"

enum { WIDTH = 16, FEATURES = 6, FRAMES = 6, POOL = 4, MARGIN = 16, FAR_LAYERS = 6 };
enum { UNKNOWN = 64, CODONS = 65, DISTANCES = 801 };
enum { PARTS = WIDTH / LANES, TOGETHER = 8 / PARTS };

typedef float Row[WIDTH];
typedef struct { Row bias, taps[3 * WIDTH]; } Convolution;
typedef struct { Row bias, matrix[2 * WIDTH]; } Rivals;
typedef struct {
    Row pairs[CODONS * CODONS], frame_bias, from_frame[FEATURES];
    Convolution near, far[FAR_LAYERS], last;
    Rivals rivals[2];
    struct { Row bias, matrix[WIDTH]; } heads[FRAMES];
    float logs[DISTANCES], is_stop[CODONS], is_start[CODONS];
} Weights;

#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_CHANNEL _Pragma("omp simd") for (int c = 0; c < WIDTH; c++)
#define EACH_PART UNROLLED for (int part = 0; part < PARTS; part++)
#define EACH_SUM UNROLLED for (int r = 0; r < TOGETHER; r++) EACH_PART

/* out[t] += bias + the inputs of t and its neighbours `step` away, times the weights. `count` is a multiple of 8. */
static inline __attribute__((always_inline)) void add_layer(Row *out, Int count, const float *in, int inputs, int taps,
                                                            Int step, const Row bias, const Row *weights) {
    for (Int t = 0; t < count; t += TOGETHER) {
        Vector sums[TOGETHER][PARTS], weight[PARTS];
        EACH_SUM sums[r][part] = ((Vector *)out[t + r])[part] + ((Vector *)bias)[part];
        for (int tap = 0; tap < taps; tap++)
            UNROLLED for (int c = 0; c < inputs; c++) {
                const float *x = in + (t + (tap - taps / 2) * step) * inputs + c;
                EACH_PART weight[part] = load_once(weights[tap * inputs + c], part);
                EACH_SUM sums[r][part] += x[r * inputs] * weight[part];
            }
        EACH_SUM ((Vector *)out[t + r])[part] = sums[r][part];
    }
}

static inline float relu(float x) { return x < 0 ? 0 : x; }

static void convolve(Row *x, Int count, const Convolution *layer, Int dilation, Row *room) {
    memset(room, 0, MARGIN * sizeof(Row));
    memset(room + MARGIN + count, 0, MARGIN * sizeof(Row));
    for (Int t = 0; t < count; t++) EACH_CHANNEL room[MARGIN + t][c] = relu(x[t][c]);
    add_layer(x, count, room[MARGIN], WIDTH, 3, dilation, layer->bias, layer->taps);
}

/* Stops come at random, so a branch on them would often be guessed wrong. */
static inline int32_t choose(int32_t yes, int32_t a, int32_t b) { return b ^ ((a ^ b) & -yes); }

/* A frame's codons are 3 apart, two to a token. Places are doubled; an odd one is an unknown codon or an edge. */
static void embed(Row *x, Int tokens, const uint8_t *codons, const Weights *w, Row *room) {
    float (*features)[FEATURES] = (void *)room;
    int32_t *afters = (int32_t *)(features + tokens), before = -1, after = 4 * tokens + 1, start = -2;
    int32_t closes[CODONS], opens[CODONS];
    for (int codon = 0; codon < CODONS; codon++)
        closes[codon] = w->is_stop[codon] || codon == UNKNOWN, opens[codon] = w->is_start[codon];
    for (int32_t i = 2 * tokens - 1; i >= 0; i--)
        afters[i] = after = choose(closes[codons[3 * i]], 2 * i + codons[3 * i] / UNKNOWN, after);
    for (int32_t t = 0; t < tokens; t++) {
        int32_t first = codons[6 * t], second = codons[6 * t + 3], here = 4 * t, after = afters[2 * t];
        before = choose(closes[first], here + first / UNKNOWN, before);
        start = choose(opens[first], here, start);
        int32_t distances[] = {here - before + 1, after - here, after - before + 1, start - before};
        distances[3] = choose(start > before, distances[3], 0);
        UNROLLED for (int d = 0; d < 4; d++) features[t][d] = w->logs[least(distances[d], DISTANCES - 1)];
        features[t][4] = before & 1, features[t][5] = after & 1;
        memcpy(x[t], w->pairs[first * CODONS + second], sizeof(Row));
        before = choose(closes[second], here + 2 + second / UNKNOWN, before);
        start = choose(opens[second], here + 2, start);
    }
    add_layer(x, tokens, features[0], FEATURES, 1, 0, w->frame_bias, w->from_frame);
}

/* Each frame learns the mean of its own strand's frames, and of the other strand's at the same place. */
static void meet_rivals(Row *coarse, Int count, const Rivals *layer, Row *room) {
    Row *means = room, *added = room + 4 * count;
    for (int strand = 0; strand < 2; strand++)
        for (Int t = 0; t < count; t++) {
            Row *x = coarse + 3 * strand * count + t;
            float *own = means[2 * (strand * count + t)], *other = means[2 * ((2 - strand) * count - 1 - t) + 1];
            EACH_CHANNEL own[c] = other[c] = (relu(x[0][c]) + relu(x[count][c]) + relu(x[2 * count][c])) / 3;
        }
    memset(added, 0, 2 * count * sizeof(Row));
    add_layer(added, 2 * count, means[0], 2 * WIDTH, 1, 0, layer->bias, layer->matrix);
    for (int frame = 0; frame < FRAMES; frame++)
        for (Int t = 0; t < count; t++) EACH_CHANNEL coarse[frame * count + t][c] += added[frame / 3 * count + t][c];
}

/* From the codon at each base of [2 strands, 6 * tokens] to log odds of that shape. `tokens` is a multiple of 32.
 * `scratch` has 10 * tokens + 2 * MARGIN rows. */
void predict(const uint8_t *codons, Int tokens, const Weights *w, Row *scratch, float *out) {
    static const int dilations[FAR_LAYERS] = {1, 2, 4, 8, 16, 1};
    Int count = tokens / POOL;
    Row *fine = scratch, *coarse = fine + FRAMES * tokens, *logits = coarse + FRAMES * count, *room = logits + tokens;
    for (int frame = 0; frame < FRAMES; frame++) {
        Row *x = fine + frame * tokens, *pooled = coarse + frame * count;
        embed(x, tokens, codons + frame / 3 * 6 * tokens + frame % 3, w, room);
        convolve(x, tokens, &w->near, 1, room);
        for (Int t = 0; t < count; t++, x += POOL)
            EACH_CHANNEL pooled[t][c] = (relu(x[0][c]) + relu(x[1][c]) + relu(x[2][c]) + relu(x[3][c])) / POOL;
    }
    for (int layer = 0; layer < FAR_LAYERS; layer++) {
        for (int frame = 0; frame < FRAMES; frame++)
            convolve(coarse + frame * count, count, w->far + layer, dilations[layer], room);
        if (layer % 3 == 1) meet_rivals(coarse, count, w->rivals + layer / 3, room);
    }
    for (int strand = 0; strand < 2; strand++) {
        memset(logits, 0, tokens * sizeof(Row));
        for (int frame = 3 * strand; frame < 3 * strand + 3; frame++) {
            Row *x = fine + frame * tokens;
            for (Int t = 0; t < tokens; t++) EACH_CHANNEL x[t][c] += coarse[frame * count + t / POOL][c];
            convolve(x, tokens, &w->last, 1, room);
            for (Int t = 0; t < tokens; t++) EACH_CHANNEL x[t][c] = relu(x[t][c]);
            add_layer(logits, tokens, x[0], WIDTH, 1, 0, w->heads[frame].bias, w->heads[frame].matrix);
        }
        for (Int t = 0; t < tokens; t++)
            memcpy(out + 6 * (strand ? 2 * tokens - 1 - t : t), logits[t], 6 * sizeof(float));
    }
}
