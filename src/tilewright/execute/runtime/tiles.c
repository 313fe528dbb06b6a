/* Whole-tile arithmetic that is the same in every kernel, and so is compiled once. */

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
enum { PANEL_DEPTH = 128, PANEL_VECTORS = 2, TILE_ROWS = 6 };

/* out = c + a @ b, where `a` and `b` have strides and the others are row-major. A panel of `b`,
 * two vectors wide, is packed, and six rows of the result at a time stay in registers. */
#define DEFINE_DOT(name, type) \
    typedef type name##_vector \
        __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(type)), may_alias)); \
    enum { \
        name##_lanes = VECTOR_BYTES / sizeof(type), \
        name##_width = PANEL_VECTORS * name##_lanes \
    }; \
\
    INLINE void name##_rows(int rows, const type *a, i64 a_row, i64 a_column, const type *panel, \
                            i64 depth, const type *c, type *out, i64 n, i64 width) { \
        name##_vector sums[TILE_ROWS][PANEL_VECTORS]; \
        type edge[TILE_ROWS][name##_width]; \
        bool whole = width == name##_width; \
        if (!whole) { \
            memset(edge, 0, sizeof edge); \
            for (int row = 0; row < rows; row++) \
                memcpy(edge[row], c + row * n, width * sizeof(type)); \
        } \
        _Pragma("GCC unroll 6") for (int row = 0; row < rows; row++) { \
            const name##_vector *from = (const name##_vector *)(whole ? c + row * n : edge[row]); \
            sums[row][0] = from[0], sums[row][1] = from[1]; \
        } \
        for (i64 k = 0; k < depth; k++, a += a_column, panel += name##_width) { \
            name##_vector left = ((const name##_vector *)panel)[0], \
                          right = ((const name##_vector *)panel)[1]; \
            _Pragma("GCC unroll 6") for (int row = 0; row < rows; row++) { \
                sums[row][0] += a[row * a_row] * left; \
                sums[row][1] += a[row * a_row] * right; \
            } \
        } \
        _Pragma("GCC unroll 6") for (int row = 0; row < rows; row++) { \
            name##_vector *to = (name##_vector *)(whole ? out + row * n : edge[row]); \
            to[0] = sums[row][0], to[1] = sums[row][1]; \
        } \
        for (int row = 0; !whole && row < rows; row++) \
            memcpy(out + row * n, edge[row], width * sizeof(type)); \
    } \
\
    void name(const type *a, i64 a_row, i64 a_column, const type *b, i64 b_row, i64 b_column, \
              const type *c, type *out, i64 m, i64 n, i64 k) { \
        type panel[PANEL_DEPTH][name##_width] __attribute__((aligned(64))); \
        const i64 width = MIN(n, name##_width), depth = MIN(k, PANEL_DEPTH); \
        if (width < name##_width) memset(panel, 0, depth * sizeof panel[0]); \
        for (i64 top = 0; top < k; top += depth, c = out) { \
            for (i64 left = 0; left < n; left += width) { \
                const type *from = b + top * b_row + left * b_column; \
                if (b_column == 1 && width == name##_width) \
                    for (i64 row = 0; row < depth; row++) \
                        memcpy(panel[row], from + row * b_row, sizeof panel[0]); \
                else \
                    for (i64 column = 0; column < width; column++) \
                        _Pragma("GCC unroll 8") for (i64 row = 0; row < depth; row++) \
                            panel[row][column] = from[row * b_row + column * b_column]; \
                for (i64 row = 0, rows; row < m; row += rows) { \
                    const type *a_at = a + row * a_row + top * a_column, \
                               *c_at = c + row * n + left; \
                    type *out_at = out + row * n + left; \
                    if (m - row >= 6 && m - row != 8) \
                        name##_rows(rows = 6, a_at, a_row, a_column, panel[0], depth, c_at, \
                                    out_at, n, width); \
                    else if (m - row >= 4) \
                        name##_rows(rows = 4, a_at, a_row, a_column, panel[0], depth, c_at, \
                                    out_at, n, width); \
                    else \
                        name##_rows(rows = 1, a_at, a_row, a_column, panel[0], depth, c_at, \
                                    out_at, n, width); \
                } \
            } \
        } \
    }

DEFINE_DOT(tw_dot_float, float)
DEFINE_DOT(tw_dot_double, double)
DEFINE_DOT(tw_dot_i32, u32)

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

void tw_histogram(const u64 *values, const u8 *mask, i64 count, i32 *bins, u64 bin_count) {
    memset(bins, 0, bin_count * sizeof *bins);
    for (i64 at = 0; at < count; at++)
        if (values[at] < bin_count && (!mask || mask[at])) bins[values[at]]++;
}
