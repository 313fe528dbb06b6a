/* Small helpers that move and search the elements of tiles. */

/* Quicker than memcpy for rows of tiles. It prefetches as many bytes from `next`. */
INLINE void copy_bytes(char *to, const char *from, i64 bytes, const char *next) {
    if (bytes < 64) {
        memcpy(to, from, bytes);
        return;
    }
    for (i64 at = 0; at < bytes - 64; at += 64) {
        __builtin_prefetch(next + at, 0, 2);
        memcpy(to + at, from + at, 64);
    }
    __builtin_prefetch(next + bytes - 64, 0, 2);
    memcpy(to + bytes - 64, from + bytes - 64, 64);
}

INLINE void prefetch_bytes(u64 address, i64 bytes) {
    for (i64 at = 0; at < bytes; at += 64) __builtin_prefetch((char *)address + at, 0, 2);
}

/* What follows a long row in memory is often wanted next, and the processor's own prefetching stops
 * at the end of a page. */
INLINE const char *ahead(u64 address, i64 bytes) {
    return (char *)address + (bytes < 1024 ? 0 : MIN(bytes, 4096));
}

INLINE void copy_items_of(char *to, i64 to_step, const char *from, i64 from_step, i64 count,
                          int bytes) {
    if (!from_step && to_step == bytes) {
        u64 item;
        memcpy(&item, from, bytes);
        for (i64 index = 0; index < count; index++) memcpy(to + index * bytes, &item, bytes);
        return;
    }
    _Pragma("GCC unroll 4") for (i64 index = 0; index < count; index++)
        memcpy(to + index * to_step, from + index * from_step, bytes);
}

INLINE void copy_items(char *to, i64 to_step, const char *from, i64 from_step, i64 count, i64 bytes,
                       const char *next) {
    if (to_step == bytes && from_step == bytes && count > 2)
        copy_bytes(to, from, count * bytes, next);
    else if (bytes == 4) copy_items_of(to, to_step, from, from_step, count, 4);
    else if (bytes == 2) copy_items_of(to, to_step, from, from_step, count, 2);
    else if (bytes == 8) copy_items_of(to, to_step, from, from_step, count, 8);
    else copy_items_of(to, to_step, from, from_step, count, 1);
}

/* An item in the low bytes of a word. Both of our processors are little-endian. */
INLINE u64 read_item(const void *from, i64 bytes) {
    if (LIKELY(bytes == 4)) return *(const Loose32 *)from;
    if (bytes == 8) return *(const Loose64 *)from;
    return bytes == 2 ? *(const Loose16 *)from : *(const u8 *)from;
}

INLINE void write_item(void *to, u64 value, i64 bytes) {
    if (LIKELY(bytes == 4)) *(Loose32 *)to = value;
    else if (bytes == 8) *(Loose64 *)to = value;
    else if (bytes == 2) *(Loose16 *)to = value;
    else *(u8 *)to = value;
}

/* The least and the greatest element. */
#define DEFINE_INTERVAL(name, type) \
    void name(const type *values, i64 count, type *ends) { \
        type low = values[0], high = values[0]; \
        for (i64 at = 0; at < count; at++) \
            low = MIN(low, values[at]), high = MAX(high, values[at]); \
        ends[0] = low, ends[1] = high; \
    }

DEFINE_INTERVAL(tw_interval_i8, int8_t)
DEFINE_INTERVAL(tw_interval_i16, int16_t)
DEFINE_INTERVAL(tw_interval_i32, i32)
DEFINE_INTERVAL(tw_interval_i64, i64)

typedef struct {
    u64 lowest, highest;
} Hull;

/* Valid addresses are positive, and more processors compare signed vectors. */
INLINE Hull hull_of(const u64 *addresses, i64 count) {
    i64 ends[2];
    tw_interval_i64((const i64 *)addresses, count, ends);
    return (Hull){ends[0], ends[1]};
}

/* Whether a run's items in memory differ from its elements of a tile. */
static bool differs(Run run, const char *tile, i64 item) {
    const char *memory = (char *)run.address, *elements = tile + run.element * item;
    if (run.stride == 1) return memcmp(memory, elements, run.count * item);
    for (i64 at = 0; at < run.count * item; at += item)
        if (read_item(memory + at, item) != read_item(elements + at * run.stride, item))
            return true;
    return false;
}

enum { SQUARE_BYTES = 16 };
#define VECTOR_OF(type) type __attribute__((vector_size(SQUARE_BYTES)))
typedef VECTOR_OF(u8) Side;
#ifdef __clang__
#define SHUFFLE(type, ...) \
    (Side) __builtin_shufflevector((VECTOR_OF(type))a, (VECTOR_OF(type))b, __VA_ARGS__)
#else
#define SHUFFLE(type, ...) \
    (Side) __builtin_shuffle((VECTOR_OF(type))a, (VECTOR_OF(type))b, (VECTOR_OF(type)){__VA_ARGS__})
#endif

/* Interleave the items of the low halves of two vectors, or of their `high` halves. */
INLINE Side zip(Side a, Side b, int item, bool high) {
    if (item == 8) return high ? SHUFFLE(u64, 1, 3) : SHUFFLE(u64, 0, 2);
    if (item == 4) return high ? SHUFFLE(u32, 2, 6, 3, 7) : SHUFFLE(u32, 0, 4, 1, 5);
    if (item == 2)
        return high ? SHUFFLE(u16, 4, 12, 5, 13, 6, 14, 7, 15)
                    : SHUFFLE(u16, 0, 8, 1, 9, 2, 10, 3, 11);
    return high ? SHUFFLE(u8, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                : SHUFFLE(u8, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

/* Copy between a square of a tile, whose rows are `pitch` bytes apart, and its transpose, whose
 * rows start `offset` bytes after each of `rows`. A row of either is one Side. */
INLINE void transpose_square(char *tile, i64 pitch, const u64 *rows, i64 offset, int item,
                             bool from_tile) {
    const int size = SQUARE_BYTES / item;
    Side sides[SQUARE_BYTES], zipped[SQUARE_BYTES];
    UNROLLED for (int at = 0; at < size; at++)
        memcpy(&sides[at], from_tile ? tile + at * pitch : (char *)rows[at] + offset, SQUARE_BYTES);
    UNROLLED for (int round = 0; round < __builtin_ctz(size); round++) {
        UNROLLED for (int at = 0; at < size; at++)
            zipped[at] = zip(sides[at / 2], sides[(at + size) / 2], item, at % 2);
        UNROLLED for (int at = 0; at < size; at++) sides[at] = zipped[at];
    }
    UNROLLED for (int at = 0; at < size; at++)
        memcpy(from_tile ? (char *)rows[at] + offset : tile + at * pitch, &sides[at], SQUARE_BYTES);
}

/* The first element from `element` on whose mask is `wanted`, or `end`. */
INLINE i64 find_element(const u8 *mask, i64 element, i64 end, u8 wanted) {
    if (end - element > 128 && mask[element] != wanted) {
        const u8 *found = memchr(mask + element, wanted, end - element);
        return found ? found - mask : end;
    }
    for (u64 unwanted = wanted ? 0 : 0x0101010101010101; element + 8 <= end; element += 8) {
        u64 found = read_item(mask + element, 8) ^ unwanted;
        if (found) return element + __builtin_ctzll(found) / 8;
    }
    while (element < end && mask[element] != wanted) element++;
    return element;
}

/* Without its sign, a NaN is a larger integer than infinity is. */
INLINE u64 infinity_of(const Site *site) {
    if (site->item_bytes == 2) return site->flags & BFLOAT ? 0x7f80 : 0x7c00;
    return site->item_bytes == 4 ? 0x7f800000 : 0x7ff0000000000000;
}

#define RETURN_HAS_NAN(type) \
    do { \
        const type *items = (const type *)access->data + run.element, rest = (type)-1 >> 1; \
        type largest = 0; \
        if (run.stride == 1) \
            for (i64 i = 0; i < run.count; i++) largest = MAX(largest, (type)(items[i] & rest)); \
        else \
            for (i64 i = 0; i < run.count; i++) \
                largest = MAX(largest, (type)(items[i * run.stride] & rest)); \
        return largest > infinity_of(access->site); \
    } while (0)

static bool stores_nan(const Access *access, Run run) {
    if (access->site->item_bytes == 2) RETURN_HAS_NAN(u16);
    if (access->site->item_bytes == 4) RETURN_HAS_NAN(u32);
    RETURN_HAS_NAN(u64);
}
