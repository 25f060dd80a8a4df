/* Loops that gain from vector instructions which not every processor has. Each is chosen at run time. */
#ifndef KEYRATIO_WIDE_H
#define KEYRATIO_WIDE_H
#include "bits.h"

#if USES_SSE2 && defined(__x86_64__)
#include <immintrin.h>
#define WIDE __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi2,popcnt")))
#define HAS_WIDE (__builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512dq") && \
                  __builtin_cpu_supports("avx512vl"))
#endif

/* XXH3-64 of the 1 to 8 bytes at the low end of `word`. Words' lengths defeat the branch predictor, so both of its
   paths are computed. The constants are words of XXH3's default secret, paired as its specification says. */
static inline __attribute__((always_inline)) uint64_t hash_word(uint64_t word, uint64_t size) {
    uint64_t few = (word >> (8 * (size - 1) & 63) & 255) | size << 8 | (word & 255) << 16;
    few = (few | (word >> (8 * (size >> 1) & 63) & 255) << 24) ^ 0x396CFEB8ULL ^ 0xBE4BA423ULL;
    uint64_t more = (word >> (8 * (size - 4) & 63) & 0xFFFFFFFF) | word << 32;
    more ^= 0x1CAD21F72C81017CULL ^ 0xDB979083E96DD4DEULL;
    more ^= (more << 49 | more >> 15) ^ (more << 24 | more >> 40);
    uint64_t is_few = -(uint64_t)(size < 4);
    few *= 0xC2B2AE3D27D4EB4FULL;
    few = (few ^ few >> 29) * 0x165667B19E3779F9ULL;
    more *= 0x9FB21C651E98DF25ULL;
    more = (more ^ ((more >> 35) + size)) * 0x9FB21C651E98DF25ULL;
    return ((few ^ few >> 32) & is_few) | ((more ^ more >> 28) & ~is_few);
}

/* Hash each word in place. A size of 0 says that it is a hash already. */
static inline __attribute__((always_inline)) void hash_each(
    uint64_t *__restrict words, const uint8_t *__restrict sizes, ptrdiff_t count
) {
    for (ptrdiff_t i = 0; i < count; i++) {
        uint64_t size = sizes[i], is_hash = -(uint64_t)(size == 0);
        words[i] = (words[i] & is_hash) | (hash_word(words[i], size) & ~is_hash);
    }
}

/* The start and end of each run of bytes that are not spaces. 64 spaces follow the text, and `edges` has room for 32
   more, since writing past the last is cheaper than a loop whose length is a surprise. */
static inline ptrdiff_t space_edges_portable(const uint8_t *text, ptrdiff_t size, uint32_t *edges) {
    uint32_t *end = edges;
    uint64_t after_space = 1;
    for (ptrdiff_t at = 0; at <= size; at += 64) {
        uint64_t spaces = space_mask(text + at), changes = spaces ^ (spaces << 1 | after_space);
        uint32_t *out = end;
        after_space = spaces >> 63;
        end += __builtin_popcountll(changes);
        for (int i = 0; i < 24; i++, changes &= changes - 1) *out++ = at + __builtin_ctzll(changes | 1ULL << 63);
        for (; changes; changes &= changes - 1) *out++ = at + __builtin_ctzll(changes);
    }
    return end - edges;
}

#ifdef WIDE
WIDE static inline void hash_each_wide(uint64_t *__restrict words, const uint8_t *__restrict sizes, ptrdiff_t count) {
    hash_each(words, sizes, count);
}

WIDE static inline ptrdiff_t space_edges_wide(const uint8_t *text, ptrdiff_t size, uint32_t *edges) {
    const uint64_t step = 0x0808080808080808, first = 0x0706050403020100;
    const __m512i places = _mm512_set_epi64(first + 7 * step, first + 6 * step, first + 5 * step, first + 4 * step,
                                            first + 3 * step, first + 2 * step, first + step, first);
    const __m512i five = _mm512_set1_epi8(5);
    uint32_t *end = edges;
    uint64_t after_space = 1;
    for (ptrdiff_t at = 0; at <= size; at += 64) {
        __m512i bytes = _mm512_loadu_si512(text + at), base = _mm512_set1_epi32(at);
        uint64_t spaces = _mm512_cmplt_epu8_mask(_mm512_sub_epi8(bytes, _mm512_set1_epi8(9)), five) |
                          _mm512_cmplt_epu8_mask(_mm512_sub_epi8(bytes, _mm512_set1_epi8(28)), five);
        uint64_t changes = spaces ^ (spaces << 1 | after_space);
        __m512i found = _mm512_maskz_compress_epi8(changes, places);
        int count = __builtin_popcountll(changes);
        for (int i = 0; i < 32 || i < count; i += 16, found = _mm512_alignr_epi32(found, found, 4))
            _mm512_storeu_si512(end + i, _mm512_add_epi32(base, _mm512_cvtepu8_epi32(_mm512_castsi512_si128(found))));
        after_space = spaces >> 63;
        end += count;
    }
    return end - edges;
}
#define hash_words(words, sizes, n) (HAS_WIDE && (n) > 16 ? hash_each_wide(words, sizes, n) : hash_each(words, sizes, n))
#define space_edges(text, size, edges) (HAS_WIDE ? space_edges_wide : space_edges_portable)(text, size, edges)
#else
#define hash_words hash_each
#define space_edges space_edges_portable
#endif
#endif
