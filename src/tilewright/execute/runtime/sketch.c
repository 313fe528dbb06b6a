/* Notes where the accesses of a sketch go, and makes none of them: see sketch.py. */

enum { MOST_RANGES = 256 };

static struct {
    const u64 *ends; /* The start and the stop of each wanted range of addresses, in order. */
    i64 count, first_program;
    u8 *marks; /* NULL, or one for each program from the first on. */
} sketch;

void tw_begin_sketch(const u64 *ends, i64 count, u8 *marks, i64 first_program) {
    sketch.ends = ends, sketch.count = count;
    sketch.marks = marks, sketch.first_program = first_program;
}

/* Whether items that are `step` apart meet a wanted range. Among very many, the answer is yes. */
static bool is_wanted(u64 start, u64 stop, u64 step, u64 item) {
    i64 low = 0, high = sketch.count;
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (sketch.ends[2 * middle + 1] <= start) low = middle + 1;
        else high = middle;
    }
    for (i64 at = low; at < sketch.count && sketch.ends[2 * at] < stop; at++) {
        const u64 from = sketch.ends[2 * at], to = sketch.ends[2 * at + 1];
        if (step <= item || from < start + item || at - low > MOST_RANGES) return true;
        if (start + ((from - start - item) / step + 1) * step < to) return true;
    }
    return false;
}

static Rows active_rows(Program *program, Access *access) {
    const i64 width = access->width, step = width > 1 ? access->step : access->site->item_bytes;
    access->program = program;
    Rows rows = {access->rows, NULL, access->site->numel / width, width, step, access->stride};
    if (rows.count > 1 || access->mask) find_rows(access, &rows);
    return rows;
}

void tw_sketch(Program *program, i64 index, Access *access) {
    const i64 item = (access->site = &kernel->sites[index])->item_bytes;
    const Rows rows = active_rows(program, access);
    u8 mark = 0;
    for (i64 at = 0; at < rows.count; at++) {
        Run row = row_at(&rows, at);
        row.buffer = access->buffers ? access->buffers[row.element] : access->buffer;
        const BufferBounds *bounds = &buffers[row.buffer];
        const u64 last = row.address + (row.count - 1) * rows.step;
        const u64 start = MIN(row.address, last), stop = MAX(row.address, last) + item;
        if (start - bounds->start >= bounds->bytes || stop - bounds->start > bounds->bytes) {
            mark |= SKETCH_STRAYS;
            continue;
        }
        if (is_wanted(start, stop, llabs(rows.step), item)) mark |= SKETCH_HITS;
        if (!launch->surveys) continue;
        /* A few gaps cost less than an entry for each item. */
        if (llabs(rows.step) <= LINE_BYTES)
            note_reach(program->worker, index,
                       (Run){start, (stop - start) / item, .buffer = row.buffer}, false);
        else
            for (i64 count = row.count; count--; row.address += rows.step)
                note_reach(program->worker, index, (Run){row.address, 1, .buffer = row.buffer},
                           false);
    }
    if (mark && sketch.marks) sketch.marks[program->index - sketch.first_program] |= mark;
    program->epoch++;
}
