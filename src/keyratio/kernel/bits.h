/* The few operations that Cython cannot spell. Define KEYRATIO_PORTABLE to build without SSE2. */
#ifndef KEYRATIO_BITS_H
#define KEYRATIO_BITS_H
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || !defined(__SIZEOF_INT128__)
#error "keyratio needs a 64-bit little-endian machine"
#endif

#if defined(__SANITIZE_ADDRESS__)
#define IS_SANITIZED 1
#elif defined(__has_feature)
#define IS_SANITIZED __has_feature(address_sanitizer)
#else
#define IS_SANITIZED 0
#endif

static inline uint64_t load64(const uint8_t *p) { uint64_t v; memcpy(&v, p, 8); return v; }
static inline uint64_t load32(const uint8_t *p) { uint32_t v; memcpy(&v, p, 4); return v; }
static inline uint64_t load16(const uint8_t *p) { uint16_t v; memcpy(&v, p, 2); return v; }

static inline uint64_t high_product(uint64_t a, uint64_t b) { return ((__uint128_t)a * b) >> 64; }
static inline uint64_t folded_product(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Zeroed memory of which little may be touched. calloc would clear all of a block that it has used before. */
static inline void *sparse_alloc(size_t size) {
    if (size < 4 << 20) return calloc(size, 1);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}
static inline void sparse_free(void *memory, size_t size) {
    if (size < 4 << 20) free(memory);
    else if (memory) munmap(memory, size);
}

/* glibc keeps freed memory in each thread's own arena, where the tally cannot reuse it. */
#ifdef __GLIBC__
#include <malloc.h>
static inline void trim_heap(void) { malloc_trim(0); }
#else
static inline void trim_heap(void) {}
#endif

/* Bit i says whether byte i of 64 is ASCII whitespace as str.split sees it: 9-13 and 28-32. */
#if defined(__SSE2__) && !defined(KEYRATIO_PORTABLE)
#include <emmintrin.h>
#define USES_SSE2 1
static inline __m128i five_from(__m128i bytes, char first) {
    __m128i shifted = _mm_sub_epi8(bytes, _mm_set1_epi8(first));
    return _mm_cmpeq_epi8(_mm_min_epu8(shifted, _mm_set1_epi8(4)), shifted);
}
static inline uint64_t space_mask(const uint8_t *p) {
    uint64_t mask = 0;
    for (int i = 0; i < 64; i += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(p + i));
        mask |= (uint64_t)_mm_movemask_epi8(_mm_or_si128(five_from(bytes, 9), five_from(bytes, 28))) << i;
    }
    return mask;
}

/* How many of 16 bytes are ASCII, or Latin or Cyrillic letters of two bytes. NFC leaves them all as they are. */
static inline int stable_bytes(const uint8_t *p) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)p);
    __m128i latin = _mm_sub_epi8(bytes, _mm_set1_epi8((char)0xC3));
    __m128i cyrillic = _mm_cmpeq_epi8(_mm_or_si128(bytes, _mm_set1_epi8(1)), _mm_set1_epi8((char)0xD1));
    latin = _mm_cmpeq_epi8(_mm_min_epu8(latin, _mm_set1_epi8(0xCB - 0xC3)), latin);
    unsigned tails = _mm_movemask_epi8(_mm_cmplt_epi8(bytes, _mm_set1_epi8((char)0xC0)));
    unsigned leads = _mm_movemask_epi8(_mm_or_si128(latin, cyrillic)) & tails >> 1;
    return __builtin_ctz((_mm_movemask_epi8(bytes) & ~(leads | leads << 1)) | 1 << 16);
}

/* Bit i says whether byte i of 16 is one of three. */
static inline unsigned any_of_mask(const uint8_t *p, char a, char b, char c) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)p);
    __m128i two = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(a)), _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b)));
    return _mm_movemask_epi8(_mm_or_si128(two, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(c))));
}
#else
#define USES_SSE2 0
static inline int stable_bytes(const uint8_t *p) { return 0; }
static inline unsigned any_of_mask(const uint8_t *p, char a, char b, char c) {
    unsigned mask = 0;
    for (int i = 0; i < 16; i++)
        mask |= (unsigned)((p[i] == (uint8_t)a) | (p[i] == (uint8_t)b) | (p[i] == (uint8_t)c)) << i;
    return mask;
}
static inline uint64_t space_mask(const uint8_t *p) {
    uint64_t mask = 0;
    for (int i = 0; i < 64; i++)
        mask |= (uint64_t)(((uint8_t)(p[i] - 9) < 5) | ((uint8_t)(p[i] - 28) < 5)) << i;
    return mask;
}
#endif

/* The first of three bytes from `p` on, or `end`. */
static inline const uint8_t *find_any(const uint8_t *p, const uint8_t *end, char a, char b, char c) {
    for (; p + 16 <= end; p += 16) {
        unsigned mask = any_of_mask(p, a, b, c);
        if (mask) return p + __builtin_ctz(mask);
    }
    while (p < end && *p != (uint8_t)a && *p != (uint8_t)b && *p != (uint8_t)c) p++;
    return p;
}
#endif
