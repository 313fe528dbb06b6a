/* Multiplies whole matrices for PyTorch's operators, with each sum in the order of a kernel's. */

enum {
    PANEL_COLUMNS = MOST_VECTORS * VECTOR_BYTES / sizeof(float),
    BLOCK_DEPTH = PANEL_BYTES / sizeof(float) / PANEL_COLUMNS,
    BLOCK_ROWS = 288,
    BLOCK_COLUMNS = 384,
    FLOPS_PER_NS = 64,
};

/* One thread's block of the result, and the pieces of the factors that it is adding up. */
typedef struct {
    float sums[BLOCK_ROWS * BLOCK_COLUMNS], a[BLOCK_ROWS * BLOCK_DEPTH];
    float panel[BLOCK_DEPTH * PANEL_COLUMNS];
} ProductScratch;

static Product product;
static i64 next_block, blocks_down, blocks_across;

/* Copy a part of one of a factor's matrices to rows of `pitch` items. */
static void pack_factor(float *to, i64 pitch, const Factor *factor, i64 matrix, i64 top, i64 left,
                        i64 rows, i64 columns) {
    const i64 item = sizeof(float);
    const char *from = (const char *)factor->data + matrix * factor->matrix_stride +
                       top * factor->row_stride + left * factor->column_stride;
    pack_panel((char *)to, pitch * item, from, factor->row_stride, factor->column_stride, rows,
               columns, item);
}

static void multiply_block(ProductScratch *scratch, i64 matrix, i64 top, i64 left) {
    const i64 height = MIN(BLOCK_ROWS, product.m - top), lanes = VECTOR_BYTES / sizeof(float);
    const i64 width = MIN(BLOCK_COLUMNS, product.n - left);
    const i64 vectors = width > 2 * lanes ? MOST_VECTORS : width > lanes ? 2 : 1;
    const i64 wide = vectors * lanes;
    for (i64 k = 0; k < product.k; k += BLOCK_DEPTH) {
        const i64 depth = MIN(BLOCK_DEPTH, product.k - k);
        pack_factor(scratch->a, depth, &product.a, matrix, top, k, height, depth);
        for (i64 column = 0; column < width; column += wide) {
            if (width - column < wide) memset(scratch->panel, 0, depth * wide * sizeof(float));
            pack_factor(scratch->panel, wide, &product.b, matrix, k, left + column, depth,
                        MIN(wide, width - column));
            float *sums = scratch->sums + column * height;
            const Strip strip = {.a = scratch->a,
                                 .panel = scratch->panel,
                                 .c = k ? sums : NULL,
                                 .out = sums,
                                 .a_row = depth,
                                 .a_column = 1,
                                 .panel_row = wide,
                                 .out_row = wide,
                                 .height = height,
                                 .depth = depth};
            float_strip(&strip, vectors);
        }
    }
    float *out = product.out + (matrix * product.m + top) * product.n + left;
    for (i64 row = 0; row < height; row++, out += product.n)
        for (i64 column = 0; column < width; column += wide)
            memcpy(out + column, scratch->sums + column * height + row * wide,
                   MIN(wide, width - column) * sizeof(float));
}

static void multiply_blocks(i64 member UNUSED) {
    ProductScratch *scratch = aligned_alloc(64, sizeof(ProductScratch));
    const i64 each = blocks_down * blocks_across;
    for (i64 at; scratch && (at = __atomic_fetch_add(&next_block, 1, __ATOMIC_RELAXED)) <
                                product.matrices * each;)
        multiply_block(scratch, at / each, at % each / blocks_across * BLOCK_ROWS,
                       at % blocks_across * BLOCK_COLUMNS);
    free(scratch);
}

/* No size is 0. `threads` is as in a launch. Returns false if memory ran out. */
int tw_multiply(const Product *described, i64 threads) {
    product = *described, next_block = 0;
    blocks_down = (product.m + BLOCK_ROWS - 1) / BLOCK_ROWS;
    blocks_across = (product.n + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS;
    const i64 blocks = product.matrices * blocks_down * blocks_across;
    const double flops = 2.0 * product.matrices * MAX(product.m, 16) * product.n * product.k;
    if (threads == 1 || blocks == 1 ||
        flops < FLOPS_PER_NS * team_cost_ns(nanoseconds(CLOCK_MONOTONIC)))
        multiply_blocks(0);
    else run_team(MIN(team_size(threads), blocks), multiply_blocks);
    return next_block >= blocks;
}
