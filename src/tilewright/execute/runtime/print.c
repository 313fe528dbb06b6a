/* device_print, in the GPU's format. The text is held back, since a launch may be run twice. */

enum { MAX_TEXT_BYTES = 16 << 20 };

static void append(Results *results, const char *format, ...) {
    for (;;) {
        va_list values;
        va_start(values, format);
        i64 room = results->text.capacity - results->text.count;
        i64 length = vsnprintf(results->text.items + results->text.count, room, format, values);
        va_end(values);
        if (length < room) {
            results->text.count += length;
            return;
        }
        results->text.items = grow(results->text.items, &results->text.capacity, 1);
    }
}

static void append_index(Results *results, const i64 *shape, i64 rank, i64 numel, i64 element) {
    append(results, " idx (");
    for (i64 axis = 0; axis < rank; axis++) {
        numel /= shape[axis];
        int digits = (int)ceil(log10(shape[axis]));
        append(results, axis ? ", %*ld" : "%*ld", digits, element / numel % shape[axis]);
    }
    append(results, ")");
}

/* Print one operand, whose elements were widened to 64 bits. */
void tw_print(Program *program, i64 site, const char *prefix, const i64 *values, i64 style,
              const i64 *shape, i64 rank) {
    Results *results = &program->worker->results;
    i64 start = results->text.count, numel = kernel->sites[site].numel;
    if (start > MAX_TEXT_BYTES) return;
    for (i64 element = 0; element < numel; element++) {
        append(results, "pid (%d, %d, %d)", program->ids[0], program->ids[1], program->ids[2]);
        if (style != NOTHING) append_index(results, shape, rank, numel, element);
        append(results, "%s", prefix);
        if (style == SIGNED) append(results, "%ld", values[element]);
        if (style == UNSIGNED) append(results, "%lu", values[element]);
        if (style == FLOATING) append(results, "%f", ((const double *)values)[element]);
        if (style == HEXADECIMAL)
            append(results, "0x%0*lx", (int)kernel->sites[site].item_bytes * 2, values[element]);
        if (style == POINTER) append(results, "%p", (void *)values[element]);
        append(results, "\n");
    }
    if (results->text.count > MAX_TEXT_BYTES)
        append(results, "tilewright: later device_print output was dropped\n");
    *PUSH(results->printed) = (Printed){program->index, start, results->text.count - start};
}
