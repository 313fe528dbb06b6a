/* Loads from shared and tensor memory, and stores to them. Elements lie as on the GPU, so that a
 * reinterpreted buffer gives the GPU's values. With taint, each byte has a label too. */

static const Taint NEVER_STORED = -1;

/* Walks through the exclusive ors of some steps, in the order of their indices. */
typedef struct {
    u32 changes[25];
} Walk;

INLINE Walk walk_of(const u32 *steps, i64 count) {
    Walk walk = {0};
    for (i64 bit = 0, change = 0; bit <= count; bit++)
        walk.changes[bit] = change ^= bit < count ? steps[bit] : 0;
    return walk;
}

INLINE u32 after(const Walk *walk, u32 address, i64 index) {
    return address ^ walk->changes[__builtin_ctzll(index + 1)];
}

/* How many of the lowest bits of the index run through adjacent bytes. */
static i64 adjacent_bits(const ChipView *view, u32 flips) {
    i64 bits = 0;
    while (bits < view->bits && view->steps[bits] == view->item_bytes << bits) bits++;
    for (i64 bit = bits; bit < view->bits; bit++) flips |= view->steps[bit];
    return MIN(bits, __builtin_ctzll(flips / view->item_bytes | 1LL << bits));
}

INLINE void move_chunks(const Chip *chip, i64 handle, u32 address, const ChipView *view, i64 low,
                        i64 bytes, char *tile, bool stores) {
    const ChipBuffer buffer = *buffer_of(chip, handle);
    const Walk walk = walk_of(view->steps + low, view->bits - low);
    const i64 spread = chip->plan->spread, count = 1LL << (view->bits - low);
    char *data = chip->data;
    for (i64 at = 0; at < count; address = after(&walk, address, at++), tile += bytes) {
        char *place = data + (locate_on_chip(&buffer, handle, address) << spread);
        memcpy(stores ? place : tile, stores ? tile : place, bytes);
    }
}

INLINE void move_tile(const Chip *chip, i64 handle, u32 flips, const ChipView *view, i64 item,
                      char *tile, bool stores) {
    const i64 low = chip->plan->spread ? 0 : adjacent_bits(view, flips);
    switch (item << low) {
    case 1: return move_chunks(chip, handle, flips, view, low, 1, tile, stores);
    case 2: return move_chunks(chip, handle, flips, view, low, 2, tile, stores);
    case 4: return move_chunks(chip, handle, flips, view, low, 4, tile, stores);
    case 16: return move_chunks(chip, handle, flips, view, low, 16, tile, stores);
    default: return move_chunks(chip, handle, flips, view, low, item << low, tile, stores);
    }
}

INLINE Taint label_at(const Chip *chip, i64 start, i64 bytes, i64 site) {
    if (chip->is_early) return TAINT(EARLY, site);
    Taint label = 0;
    for (i64 at = 0; at < bytes; at++) label = MAX(label, chip->taints[start + at]);
    return label == NEVER_STORED ? TAINT(UNSET, site) : label;
}

INLINE void set_labels(const Chip *chip, i64 start, i64 bytes, Taint label) {
    for (i64 at = 0; at < bytes; at++) chip->taints[start + at] = label;
}

/* `copy` runs through the subsets of a view's `copies`. */
#define FOR_EACH_COPY(copy, view) \
    for (u32 copy = 0, more = true; more; more = (copy = (copy - (view)->copies) & (view)->copies))

/* Check each CTA's part of an access. A transfer counts its bytes at the barrier of a `signal`.
 * Returns whether all of it was written before, and is not known to be being written. */
static bool touch_view(Program *program, i64 site, i64 handle, const ChipView *view, bool writes,
                       i64 barrier_handle, const Signal *signal) {
    Chip *chip = program->chip;
    const Walk walk = walk_of(view->run_steps, view->run_bits);
    bool is_written = true;
    chip->is_early = false;
    tick(program);
    for (i64 cta = 0; cta < chip->plan->ctas; cta++) {
        if (view->origins[cta] < 0) continue;
        Toucher toucher = toucher_for(program, site, cta, view->leaders, view->engine);
        toucher.buffer = buffer_of(chip, handle), toucher.writes = writes;
        toucher.in_order = view->in_order, toucher.is_proxied = view->is_proxied;
        Barrier *barrier = NULL;
        if (signal) {
            barrier =
                use_barrier(toucher, barrier_handle, __builtin_ctz(signal->targets[cta]), true);
            if (!barrier) return true;
            toucher.use = (ChipUse){site, timeline_of(chip, barrier), barrier->phases + 1};
        }
        u32 address = (view->origins[cta] ^ flips_of(handle)) & -view->run_bytes;
        for (i64 at = 0; !launch->bare && at < 1LL << view->run_bits;
             address = after(&walk, address, at++))
            is_written &= touch_run(&toucher, locate_on_chip(toucher.buffer, handle, address),
                                    view->run_bytes);
        if (barrier) arrive(&toucher, barrier, signal, toucher.use);
    }
    return is_written && !chip->is_early;
}

/* Every bit that a store may set in an address. */
INLINE i64 reach_of(const ChipView *view) { return view->reach | view->copies; }

/* Returns whether any of the `labels` is set, in a kernel that tracks taint. */
i64 tw_chip_load(Program *program, i64 site, i64 handle, const ChipView *view, char *tile,
                 Taint *labels) {
    const Chip *chip = program->chip;
    const i64 item = kernel->sites[site].item_bytes;
    if (!is_inside(program, site, handle, view->reach))
        return memset(tile, 0, item << view->bits), false;
    const bool is_settled = touch_view(program, site, handle, view, false, 0, NULL);
    if (!is_settled && !labels) stop(NEEDS_TAINT);
    move_tile(chip, handle, flips_of(handle), view, item, tile, false);
    if (is_settled && !chip->has_labels) return false;
    const Walk walk = walk_of(view->steps, view->bits);
    Taint any = 0;
    for (i64 at = 0, address = flips_of(handle); at < 1LL << view->bits;
         address = after(&walk, address, at++))
        any |= labels[at] = label_at(chip, locate_on_chip(buffer_of(chip, handle), handle, address),
                                     view->item_bytes, site);
    return any != 0;
}

void tw_chip_store(Program *program, i64 site, i64 handle, const ChipView *view, char *tile,
                   const Taint *labels, i64 barrier, const Signal *signal) {
    Chip *chip = program->chip;
    if (!is_inside(program, site, handle, reach_of(view))) return;
    const bool was_written = touch_view(program, site, handle, view, true, barrier, signal);
    chip->has_labels |= labels != NULL;
    const bool relabels = chip->taints && (chip->has_labels || !was_written);
    program->epoch++;
    const Walk walk = walk_of(view->steps, view->bits);
    FOR_EACH_COPY(copy, view) {
        u32 address = flips_of(handle) ^ copy;
        move_tile(chip, handle, address, view, kernel->sites[site].item_bytes, tile, true);
        for (i64 at = 0; relabels && at < 1LL << view->bits; address = after(&walk, address, at++))
            set_labels(chip, locate_on_chip(buffer_of(chip, handle), handle, address),
                       view->item_bytes, labels ? labels[at] : 0);
    }
}

/* The CTA that makes an element of a gather or a scatter. `origins` has each CTA's first. */
static i64 holder_of(const Chip *chip, const ChipView *view, i64 element) {
    i64 holder = 0;
    for (i64 cta = 1; cta < chip->plan->ctas; cta *= 2)
        if (view->origins[cta] > 0 && element & view->origins[cta]) holder |= cta;
    return holder;
}

/* A gather has a `result`, a scatter has `data`, and an atomic has both. A position is negative if
 * the element's pick is out of bounds. Returns whether any of `result_labels` is set. */
i64 tw_chip_elements(Program *program, i64 site, i64 handle, const ChipView *view,
                     const i64 *positions, const i64 *picks, const u8 *mask, const char *data,
                     const Taint *labels, char *result, Taint *result_labels) {
    Chip *chip = program->chip;
    const Site *own = &kernel->sites[site];
    const i64 item = own->item_bytes, spread = chip->plan->spread;
    Taint any = 0;
    if (result) memset(result, 0, item * own->numel);
    if (result_labels) memset(result_labels, 0, own->numel * sizeof(Taint));
    if (!is_inside(program, site, handle, reach_of(view))) return false;
    tick(program);
    program->epoch += data != NULL;
    for (i64 at = 0; at < own->numel; at++) {
        if (mask && !mask[at]) continue;
        if (positions[at] < 0) {
            bool first;
            if (program->asserted) continue;
            Record *found = record(program, OUTSIDE_BUFFER, site, site, BY_PICK, at, &first);
            if (first) found->values[0] = picks[at];
            continue;
        }
        Toucher toucher = toucher_for(program, site, holder_of(chip, view, at), 0, BY_THREADS);
        /* Atomics do not race with each other, so here they count as reads by their CTAs. */
        toucher.buffer = buffer_of(chip, handle), toucher.writes = data && !result;
        u32 address = flips_of(handle);
        for (i64 bit = 0; bit < view->bits; bit++)
            address ^= positions[at] >> bit & 1 ? view->steps[bit] : 0;
        address |= toucher.cta << ADDRESS_BITS & view->copies;
        const i64 start = locate_on_chip(toucher.buffer, handle, address);
        chip->is_early = false;
        const bool is_written = launch->bare || touch_run(&toucher, start, view->item_bytes);
        if (result && !result_labels && (!is_written || chip->is_early)) stop(NEEDS_TAINT);
        Taint label = result_labels ? label_at(chip, start, view->item_bytes, site) : 0;
        if (result_labels) any |= result_labels[at] = label;
        char *cell = chip->data + (start << spread);
        Access access = {.site = own, .result = result, .data = data};
        if (result && data) update_cells(&access, (Run){(u64)cell, 1, at, 1, 0});
        else if (data) memcpy(cell, data + at * item, item);
        else memcpy(result + at * item, cell, item);
        if (!data) continue;
        label = MAX(own->update == EXCHANGE ? 0 : label, labels ? labels[at] : 0);
        chip->has_labels |= label != 0;
        FOR_EACH_COPY(copy, view) {
            const i64 other = locate_on_chip(toucher.buffer, handle, address ^ copy);
            memmove(chip->data + (other << spread), cell, item);
            if (chip->taints) set_labels(chip, other, view->item_bytes, label);
        }
    }
    return any != 0;
}

/* A buffer holds nothing each time that it is allocated, but what is in flight on it goes on. */
void tw_allocate(Program *program, i64 number) {
    Chip *chip = program->chip;
    const ChipBuffer *buffer = &chip->buffers[number];
    const i64 spread = chip->plan->spread, bytes = buffer->row_bytes;
    FOR_EACH_PIECE(chip, at, buffer->start, end_of_buffer(chip, buffer)) {
        piece_at(chip, at)->is_written = false;
    }
    if (!chip->taints && !launch->bare) return; /* Then it is never read before it is written. */
    for (i64 row = 0; row < chip->plan->ctas * buffer->rows; row++) {
        const i64 start = buffer->start + row * (buffer->extent / buffer->rows);
        memset(chip->data + (start << spread), 0, bytes << spread);
        if (chip->taints) set_labels(chip, start, bytes, NEVER_STORED);
    }
}
