/* Finds the rows in which a tile's active elements lie in memory, and moves them. */

enum { ROWS_AHEAD = 16, LONG_ROWS_AHEAD = 4 };

/* `count` rows of elements that lie `step` bytes apart in memory and `stride` apart in the tile.
 * Without `parts`, each has `width` elements, and together they fill the tile. */
typedef struct {
    const u64 *addresses;
    const Part *parts;
    i64 count, width, step, stride;
} Rows;

INLINE i64 first_of_row(i64 row, i64 width, i64 stride) {
    return (row & (stride - 1)) + (row & -stride) * width;
}

INLINE Run row_at(const Rows *rows, i64 at) {
    Part part = rows->parts ? rows->parts[at]
                            : (Part){first_of_row(at, rows->width, rows->stride), rows->width};
    return (Run){rows->addresses[at], part.count, part.element, rows->stride, 0};
}

/* Whether each row is `width` adjacent items. */
INLINE bool are_whole(const Rows *rows, i64 item) {
    return rows->step == item && (!rows->parts || rows->width == 1);
}

/* The largest power of two such that, in each group of so many, addresses are `step` apart. */
static i64 count_spaced(const u64 *addresses, i64 count, u64 step) {
    u64 breaks = count;
    for (i64 at = 1; at < count; at++) breaks |= addresses[at] - addresses[at - 1] != step ? at : 0;
    return breaks & -breaks;
}

/* The longest rows that these addresses fall into, if they are more than pairs. */
static i64 find_width(const u64 *addresses, i64 count) {
    if (count < 4 || addresses[1] - addresses[0] != addresses[2] - addresses[1]) return 1;
    return count_spaced(addresses, count, addresses[1] - addresses[0]);
}

static void keep_active(Rows *rows, const u8 *mask, u64 *addresses, Part *parts) {
    const i64 width = rows->width, stride = rows->stride;
    i64 count = 0;
    for (i64 row = 0; width == 1 && row < rows->count; row++) {
        addresses[count] = rows->addresses[row], parts[count] = (Part){row, 1};
        count += mask[row];
    }
    for (i64 row = 0; width > 1 && row < rows->count; row++) {
        const u8 *active = mask + first_of_row(row, width, stride);
        for (i64 first = 0, end; first < width; first = end) {
            if (stride == 1) {
                first = find_element(active, first, width, 1);
                end = find_element(active, first, width, 0);
            } else {
                while (first < width && !active[first * stride]) first++;
                for (end = first; end < width && active[end * stride];) end++;
            }
            if (first == end) break;
            addresses[count] = rows->addresses[row] + first * rows->step;
            parts[count++] = (Part){active - mask + first * stride, end - first};
        }
    }
    rows->addresses = addresses, rows->parts = parts, rows->count = count;
}

/* Generated code gives the rows that it can prove. The addresses may show longer ones. */
APART void find_rows(const Access *access, Rows *rows) {
    const i64 numel = access->site->numel, item = access->site->item_bytes;
    const u64 *given = access->rows;
    Worker *worker = access->program->worker;
    RESERVE(worker->addresses, 2 * numel);
    RESERVE(worker->parts, numel);
    u64 *firsts = worker->addresses.items + numel;
    if (rows->width == 1 && (rows->width = find_width(given, numel)) > 1) {
        rows->count = numel / rows->width, rows->step = given[1] - given[0];
        for (i64 row = 0; row < rows->count; row++) firsts[row] = given[row * rows->width];
        rows->addresses = firsts;
    } else if (rows->width > 1 && rows->stride == 1 && rows->count > 1 && rows->step == item &&
               given[1] - given[0] == (u64)(rows->width * item)) {
        const i64 joined = count_spaced(given, rows->count, rows->width * item);
        rows->count /= joined, rows->width *= joined;
        for (i64 row = 0; row < rows->count; row++) firsts[row] = given[row * joined];
        rows->addresses = firsts;
    }
    if (rows->step && rows->step != item && rows->stride == 1 && rows->count > 2 &&
        rows->addresses[1] - rows->addresses[0] == (u64)item &&
        find_width(rows->addresses, rows->count) == rows->count) {
        /* The tile is transposed, so its columns are the rows in memory. */
        const u64 corner = rows->addresses[0];
        for (i64 column = 0; column < rows->width; column++)
            firsts[column] = corner + column * rows->step;
        *rows = (Rows){firsts, NULL, rows->width, rows->count, item, rows->width};
    }
    if (access->mask && memchr(access->mask, 0, numel))
        keep_active(rows, access->mask, worker->addresses.items, worker->parts.items);
}

/* Give an access whose rows run across its tile an address for each element instead. */
static void list_addresses(Access *access) {
    Worker *worker = access->program->worker;
    RESERVE(worker->addresses, access->site->numel);
    for (i64 row = 0; row < access->site->numel / access->width; row++) {
        u64 *first = worker->addresses.items + first_of_row(row, access->width, access->stride);
        for (i64 at = 0; at < access->width; at++)
            first[at * access->stride] = access->rows[row] + at * access->step;
    }
    access->rows = worker->addresses.items, access->width = access->stride = 1;
}

/* Each of these moves rows into a tile, or out of it if it `stores`. They prefetch the rows that
 * lie `onward` bytes further on, or if that is 0, later rows of this tile. */

INLINE void move_short_rows(const Rows *rows, char *tile, i64 item, i64 bytes, i64 onward,
                            bool stores) {
    const u64 *addresses = rows->addresses;
    const Part *parts = rows->parts;
    for (i64 at = 0, count = rows->count; at < count; at++) {
        char *ours = tile + (parts ? parts[at].element * item : at * bytes),
             *theirs = (char *)addresses[at];
        if (onward) __builtin_prefetch((char *)(addresses[at] + onward), 0, 2);
        else if (at + ROWS_AHEAD < count) __builtin_prefetch((char *)addresses[at + ROWS_AHEAD]);
        memcpy(stores ? theirs : ours, stores ? ours : theirs, bytes);
    }
}

INLINE void move_columns(const Rows *rows, char *tile, i64 item, i64 onward, bool stores) {
    const i64 size = SQUARE_BYTES / item, bytes = rows->width * item, pitch = rows->stride * item;
    for (i64 at = 0; at < rows->count; at += size) {
        const u64 *addresses = rows->addresses + at;
        for (i64 row = 0; row < size && (onward || at + size < rows->count); row++)
            prefetch_bytes(onward ? addresses[row] + onward : addresses[size + row], bytes);
        char *square = tile + first_of_row(at, rows->width, rows->stride) * item;
        for (i64 done = 0; done < bytes; done += SQUARE_BYTES, square += size * pitch)
            transpose_square(square, pitch, addresses, done, item, stores);
    }
}

INLINE void move_rows(const Rows *rows, char *tile, i64 item, i64 onward, bool stores) {
    const bool whole = are_whole(rows, item);
    switch (whole && rows->stride == 1 ? rows->width * item : 0) {
    case 1: return move_short_rows(rows, tile, item, 1, onward, stores);
    case 2: return move_short_rows(rows, tile, item, 2, onward, stores);
    case 4: return move_short_rows(rows, tile, item, 4, onward, stores);
    case 8: return move_short_rows(rows, tile, item, 8, onward, stores);
    case 16: return move_short_rows(rows, tile, item, 16, onward, stores);
    case 32: return move_short_rows(rows, tile, item, 32, onward, stores);
    case 64: return move_short_rows(rows, tile, item, 64, onward, stores);
    }
    switch (whole && MIN(rows->width, rows->stride) * item >= SQUARE_BYTES ? item : 0) {
    case 1: return move_columns(rows, tile, 1, onward, stores);
    case 2: return move_columns(rows, tile, 2, onward, stores);
    case 4: return move_columns(rows, tile, 4, onward, stores);
    case 8: return move_columns(rows, tile, 8, onward, stores);
    }
    for (i64 at = 0; at < rows->count; at++) {
        Run row = row_at(rows, at);
        char *ours = tile + row.element * item, *theirs = (char *)row.address;
        const char *next = onward ? (char *)(row.address + onward)
                           : at + LONG_ROWS_AHEAD < rows->count
                               ? (char *)rows->addresses[at + LONG_ROWS_AHEAD]
                               : ahead(row.address, row.count * item);
        if (stores) copy_items(theirs, rows->step, ours, row.stride * item, row.count, item, next);
        else copy_items(ours, row.stride * item, theirs, rows->step, row.count, item, next);
    }
}

static void load_rows(const Rows *rows, char *tile, i64 item, i64 onward) {
    move_rows(rows, tile, item, onward, false);
}

static void store_rows(const Rows *rows, const char *tile, i64 item, i64 onward) {
    move_rows(rows, (char *)tile, item, onward, true);
}
