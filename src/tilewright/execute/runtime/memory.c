/* Loads, stores and atomics, with all that it takes to explain a fault. Unless an access can take
 * its route, its active elements are gathered into runs of adjacent elements, and every check is
 * made once a run. */

enum { SECTOR_BYTES = 32 };

INLINE i64 end_of(const Access *access, Run run) {
    return run.address + run.count * access->site->item_bytes - buffers[run.buffer].start;
}

static void label_run(Access *access, Taint taint, Run run) {
    if (!access->result_taint) return;
    if (!access->tainted) memset(access->result_taint, 0, access->site->numel * sizeof(Taint));
    access->tainted = true;
    Taint *taints = access->result_taint + run.element;
    for (i64 at = 0; at < run.count * run.stride; at += run.stride)
        taints[at] = MAX(taints[at], taint);
}

/* Taint some elements of the result, and remember the program's first one for the report. */
static void taint_run(Access *access, Cause cause, Run run) {
    if (launch->bare) return;
    if (!kernel->tracks_taint) stop(NEEDS_TAINT);
    Program *program = access->program;
    TaintSource *source = &program->sources[access->index];
    i64 stamp = program->index * 16 + cause;
    bool replaces = source->stamp >> 4 != program->index || stamp > source->stamp;
    if (cause != FAULTED && replaces)
        *source = (TaintSource){stamp, run.element, run.buffer, run.address, moment()};
    label_run(access, TAINT(cause, access->index), run);
}

/* Returns NULL in a program that a GPU would have stopped at an assertion. */
static Record *record_run(Access *access, Event event, i64 variant, Run run) {
    if (access->program->asserted) return NULL;
    bool first;
    Record *found = record(access->program, event, access->index, 0, variant, run.element, &first);
    if (first) found->buffer = run.buffer, found->address = run.address;
    found->count += run.count - 1;
    i64 bytes = run.count * access->site->item_bytes;
    touch(found, access->program->index, run.buffer, run.address, bytes);
    found->last = MAX(found->last, (i64)(run.address + bytes - 1));
    return found;
}

static void suppress(Access *access, Run run) {
    i64 item = access->site->item_bytes;
    taint_run(access, FAULTED, run);
    for (i64 at = 0; access->result && at < run.count; at++)
        memset(access->result + (run.element + at * run.stride) * item, 0, item);
}

COLD void explain_unwritten(Access *access, Run run, const Storage *storage) {
    i64 bytes = access->site->item_bytes;
    for (i64 index = 0; index < run.count; index++) {
        u64 address = run.address + index * bytes, offset = address - storage->address;
        u64 first = offset >> storage->written_shift,
            last = (offset + bytes - 1) >> storage->written_shift;
        if (!memchr(storage->written + first, 0, last - first + 1)) continue;
        i64 element = run.element + index * run.stride;
        Run one = {address, 1, element, 1, run.buffer};
        taint_run(access, UNWRITTEN, one);
        record_run(access, READ_UNWRITTEN, 0, one);
        if (access->site->action == ATOMIC_UPDATE && access->site->update != EXCHANGE)
            report_sink(access->program, access->index, access->sink,
                        TAINT(UNWRITTEN, access->index), element, run.buffer, address);
    }
}

static void check_stored_taint(Access *access, Run run, const Storage *storage) {
    i64 bytes = access->site->item_bytes;
    Taint reported = 0;
    for (i64 index = 0; index < run.count; index++) {
        i64 element = run.element + index * run.stride;
        u64 address = run.address + index * bytes;
        Taint taint = access->data_taint[element];
        /* Of a value from outside a view it only matters that it is used, not how often. */
        if (taint == reported && CAUSE(taint) == OUT_OF_VIEW) continue;
        reported = taint;
        if (CAUSE(taint) == UNWRITTEN && access->site->flags & COPIES) {
            u8 *flags = storage->written;
            if (!flags) stop(NEEDS_MAPS);
            memset(flags + ((address - storage->address) >> storage->written_shift), 0,
                   bytes >> storage->written_shift);
        } else if (taint) {
            report_sink(access->program, access->index, access->sink, taint, element, run.buffer,
                        address);
        }
    }
}

COLD void profile_run(Access *access, Run run) {
    const Site *site = access->site;
    Traffic *traffic = traffic_of(access);
    traffic->active += run.count;
    if (run.count * site->item_bytes < MIN(SECTOR_BYTES, site->numel * site->item_bytes))
        traffic->uncoalesced += run.count;
    Record *found =
        record(access->program, FOOTPRINT, 0, run.buffer, access->data != NULL, 0, NULL);
    touch(found, access->program->index, run.buffer, run.address, run.count * site->item_bytes);
}

/* Carry out a run that lies inside its storage. */
static void perform(Access *access, Run run) {
    const Site *site = access->site;
    Program *program = access->program;
    i64 index = buffers[run.buffer].storage, item = site->item_bytes;
    const Storage *storage = &storages[index];
    const Shadow *shadow = &shadows[index];
    u64 offset = run.address - storage->address, bytes = run.count * item;
    u8 *flags = storage->written ? storage->written + (offset >> storage->written_shift) : NULL;
    u64 flag_count =
        ((offset + bytes - 1) >> storage->written_shift) - (offset >> storage->written_shift) + 1;

    if (shadow->in_order) take_turn(program);
    else if (schedule == IN_TURNS && shadow->finds_races && is_atomic(site)) contest(index);
    if (launch->profile) profile_run(access, run);
    if (launch->surveys) survey_run(access, run);
    if (shadow->finds_races && shadow->in_order) find_races(access, run, index);
    if (shadow->finds_conflicts || (shadow->finds_races && !shadow->in_order))
        note_overlap(access, run, index);
    if (flags && access->result && !access->overhangs && memchr(flags, 0, flag_count))
        explain_unwritten(access, run, storage);
    if (!access->data) {
        copy_items(access->result + run.element * item, run.stride * item, (char *)run.address,
                   item, run.count, item, ahead(run.address, bytes));
        return;
    }
    if (launch->watches_nans && site->flags & COMPUTED && stores_nan(access, run)) stop(STORES_NAN);
    if (launch->watched - run.address < bytes) record_run(access, WATCHED, 0, run);
    if (shadow->undoable) save_pages(program->worker, index, offset, bytes);
    if (site->action == ATOMIC_UPDATE) {
        update_run(access, run, index);
    } else {
        if (site->action == ATOMIC_STORE) empty_queues(&program->worker->updates, apply_updates);
        copy_items((char *)run.address, item, access->data + run.element * item, run.stride * item,
                   run.count, item, ahead(run.address, bytes));
        program->epoch++;
    }
    if (flags) memset(flags, 1, flag_count);
    if (access->data_taint) check_stored_taint(access, run, storage);
}

/* `crosses` says that the run continues one inside the view, or the other way round. */
static void perform_stray(Access *access, Run run, bool crosses) {
    if (!kernel->tracks_taint) stop(NEEDS_TAINT);
    if (schedule == IN_TURNS) learn(WAITS); /* What it finds there depends on the order. */
    i64 index = buffers[run.buffer].storage, item = access->site->item_bytes;
    bool updates = access->site->action == ATOMIC_UPDATE;
    Stray found = stray_contents(access, run) | (crosses ? CROSSES : 0);
    if (crosses && found & ON_UNWRITTEN) found |= CROSSES_INTO_UNWRITTEN;
    if (access->data && !updates && would_change(access, run)) found |= CHANGES;
    /* A second run must find there what this one did. */
    if (access->data && !launch->ordered)
        save_pages(access->program->worker, index, run.address - storages[index].address,
                   run.count * item);
    access->sink = TO_STRAY, access->overhangs = crosses;
    perform(access, run);
    access->sink = TO_STORE, access->overhangs = false;
    if (updates && changed_memory(access, run)) found |= CHANGES;
    if (!access->data) taint_run(access, OUT_OF_VIEW, run);
    note_end(access, end_of(access, run));
    Record *recorded = record_run(access, OUTSIDE_VIEW, run.buffer, run);
    if (!recorded) return;
    recorded->strays |= found;
    access->stray_record = recorded - access->program->worker->results.records.items + 1;
}

static void refuse(Access *access, Run run) {
    suppress(access, run);
    if (launch->profile) traffic_of(access)->active += run.count;
    record_run(access, OUTSIDE_STORAGE, 0, run);
}

INLINE void perform_inside(Access *access, Run run) {
    access->inside = true;
    if (kernel->tracks_taint) note_end(access, end_of(access, run));
    perform(access, run);
}

/* Split a run that is misaligned or not all in its view into parts that each lie in one place. */
COLD void visit_parts(Access *access, Run run) {
    const i64 item = access->site->item_bytes;
    if (run.address & (item - 1)) record_run(access, MISALIGNED, 0, run);
    for (i64 done = 0; done < run.count;) {
        u64 address = run.address + done * item;
        Run part = {address, run.count - done, run.element + done * run.stride, run.stride,
                    run.buffer ? run.buffer : locate(address)};
        part.count = part.buffer ? alike_count(part, item) : 1;
        Place place = place_of(part.buffer, address, item);
        const BufferBounds *view = &buffers[part.buffer];
        bool follows = done && covers(view, address - item, item);
        done += part.count;
        bool leads = done < run.count && covers(view, address + part.count * item, item);
        if (place == IN_VIEW) perform_inside(access, part);
        else if (place == IN_STORAGE) perform_stray(access, part, follows || leads);
        else refuse(access, part);
    }
}

INLINE void visit(Access *access, Run run) {
    const i64 item = access->site->item_bytes;
    if (!run.count) return;
    if (covers(&buffers[run.buffer], run.address, run.count * item) && !(run.address & (item - 1)))
        perform_inside(access, run);
    else visit_parts(access, run);
}

/* Add a run to the pending one if it continues it, and otherwise visit the pending one. */
INLINE void extend(Access *access, Run *pending, Run next) {
    bool adjacent = next.address == pending->address + pending->count * access->site->item_bytes;
    if (adjacent && next.element == pending->element + pending->count * pending->stride &&
        next.buffer == pending->buffer) {
        pending->count += next.count;
    } else {
        visit(access, *pending);
        *pending = next;
    }
}

APART void visit_all(Access *access) {
    if (access->stride > 1) list_addresses(access);
    const i64 item = access->site->item_bytes, width = access->width,
              rows = access->site->numel / width;
    const u8 *mask = access->mask;
    Run pending = {.stride = 1};
    if (width > 1 && access->step == item) {
        for (i64 row = 0; row < rows; row++) {
            for (i64 first = row * width, element = first, end; element < first + width;
                 element = end) {
                if (mask) element = find_element(mask, element, first + width, 1);
                end = mask ? find_element(mask, element, first + width, 0) : first + width;
                if (element < end)
                    extend(access, &pending,
                           (Run){access->rows[row] + (element - first) * item, end - element,
                                 element, 1, access->buffer});
            }
        }
    } else if (width > 1 && rows > 1 && access->rows[1] - access->rows[0] == (u64)item) {
        pending.stride = width; /* The tile is transposed, so its columns are the runs. */
        for (i64 column = 0; column < width; column++)
            for (i64 row = 0, element = column; row < rows; row++, element += width)
                if (!mask || mask[element])
                    extend(access, &pending,
                           (Run){access->rows[row] + column * access->step, 1, element, width,
                                 access->buffer});
    } else {
        for (i64 row = 0, element = 0; row < rows; row++)
            for (i64 column = 0; column < width; column++, element++)
                if (!mask || mask[element])
                    extend(access, &pending,
                           (Run){access->rows[row] + column * access->step, 1, element, 1,
                                 access->buffers ? access->buffers[row] : access->buffer});
    }
    visit(access, pending);
}

/* A pipeline may load the tile after its last, at a place that comes from a division by zero. If
 * that stays inside the view, it matters only where the loaded value goes. A descriptor keeps it
 * inside whatever the quotient, but for a pointer that is luck. */
static bool passes_taint_on(Access *access, Taint taint, Run item) {
    if (CAUSE(taint) != DIVIDED || access->site->action != LOAD) return false;
    const i64 bytes = access->site->item_bytes;
    const bool is_inside = covers(&buffers[item.buffer], item.address, bytes);
    if (access->mask[item.element] && (!is_inside || item.address & (bytes - 1))) return false;
    if (!(access->site->flags & DESCRIBED))
        report_sink(access->program, access->index, TO_LOAD, taint, item.element, item.buffer,
                    item.address);
    access->mask[item.element] = 0;
    memset(access->result + item.element * bytes, 0, bytes);
    label_run(access, taint, item);
    return true;
}

/* Report taint on the addresses and the mask, and mask off the elements that it makes unsafe. */
COLD void check_address_taint(Access *access) {
    u8 *mask = access->mask;
    for (i64 element = 0; element < access->site->numel; element++) {
        Taint on_address =
                  mask[element] && access->address_taint ? access->address_taint[element] : 0,
              on_mask = access->mask_taint ? access->mask_taint[element] : 0;
        Taint taint = MAX(on_address, on_mask);
        if (CAUSE(taint) <= NOT_FINITE) continue;
        i64 buffer = access->buffers ? access->buffers[element] : access->buffer;
        const Run item = {access->rows[element], 1, element, 1, buffer};
        if (passes_taint_on(access, taint, item)) continue;
        report_sink(access->program, access->index, taint == on_address ? TO_ADDRESS : TO_MASK,
                    taint, element, buffer, item.address);
        if (CAUSE(taint) <= OUT_OF_VIEW) continue;
        if (launch->profile) traffic_of(access)->active += mask[element];
        mask[element] = 0;
        suppress(access, item);
    }
}

static void taint_padding(Access *access, const u8 *mask) {
    i64 numel = access->site->numel, first = find_element(mask, 0, numel, 0);
    if (first == numel) return;
    taint_run(access, PADDING, (Run){0, 1, first, 1, 0});
    Taint *taints = access->result_taint, taint = TAINT(PADDING, access->index);
    for (i64 element = first; element < numel; element++)
        taints[element] = MAX(taints[element], mask[element] ? 0 : taint);
}

APART i64 access_in_full(Program *program, i64 index, Access *access) {
    const Site *site = access->site;
    access->narrowed_to = access->number = access->unfenced = access->tainted = 0;
    access->stray_record = access->inside = access->overhangs = 0;
    access->sink = TO_STORE;
    i64 epoch = program->epoch;
    if (is_atomic(site)) take_turn(program);
    program->clock++;
    if (launch->profile) traffic_of(access)->elements += site->numel;
    if (access->address_taint || access->mask_taint) check_address_taint(access);
    do {
        if (!take_route(access, false)) visit_all(access);
    } while (site->action == POLL && !access->tainted &&
             memcmp(access->result, access->compare, site->numel * site->item_bytes) &&
             wait_for_change(program, index, site->flags & TIMED));
    if (access->stray_record && access->inside)
        program->worker->results.records.items[access->stray_record - 1].strays |= MIXED;
    if (access->mask && site->flags & PADS) taint_padding(access, access->mask);
    if (site->ordering & VOLATILE || (access->result && site->action != LOAD)) program->polls++;
    if (site->ordering & RELEASES && kernel->synchronizes) {
        program->now = event_after(program->now, 0);
        /* An atomic that changes nothing, as in a spin loop, publishes nothing. */
        if (program->epoch != epoch) note_release(program, index);
    }
    offer_turn(program, index);
    return access->tainted;
}

/* One memory operation on a tile. Returns whether it wrote `result_taint`. */
i64 tw_access(Program *program, i64 index, Access *access) {
    const Site *site = &kernel->sites[index];
    access->program = program, access->site = site, access->index = index;
    bool is_plain_row = access->width == site->numel && access->step == site->item_bytes &&
                        !access->mask && !is_atomic(site) && program->turn != HELD;
    if (!is_plain_row || !take_route(access, true)) return access_in_full(program, index, access);
    program->clock++;
    return false;
}

/* Accesses of one item with no taint come to these, which pass everything in registers. */

APART u64 access_item(Program *program, i64 index, i32 buffer,
                                                 u64 address, u64 value, u8 active) {
    const i64 action = kernel->sites[index].action;
    u64 result = value;
    Access access = {.rows = &address,
                     .width = 1,
                     .stride = 1,
                     .buffer = buffer,
                     .mask = active ? NULL : &active,
                     .result = action == STORE ? NULL : (char *)&result,
                     .data = action == LOAD ? NULL : (char *)&value};
    tw_access(program, index, &access);
    return result;
}

INLINE bool leads_to_item(const Route *route, i32 buffer, u64 address) {
    return route->buffer == buffer && address - route->start < route->item_room &&
           !(address & (route->item - 1));
}

/* Claim an item if that only lengthens the pending claim. */
INLINE bool claim_next(Route *route, u64 address) {
    if (UNLIKELY(address != route->pending_end)) return !route->halves;
    route->pending_end += route->item;
    return true;
}

/* Returns `other` unless the item is `active`. */
u64 tw_load_item(Program *program, i64 index, i32 buffer, u64 address, u64 other, i32 active) {
    Route *route = &program->routes[index];
    if (LIKELY(active && leads_to_item(route, buffer, address)) &&
        (LIKELY(!route->written) || *flag_of(route, address)) &&
        (LIKELY(!route->halves) || claim_next(route, address))) {
        program->worker->id_route = route, route->last_address = address;
        return read_item((char *)address, route->item);
    }
    return access_item(program, index, buffer, address, other, active);
}

void tw_store_item(Program *program, i64 index, i32 buffer, u64 address, u64 value, i32 active) {
    Route *route = &program->routes[index];
    if (LIKELY(active && leads_to_item(route, buffer, address)) &&
        LIKELY((value & route->magnitude) <= route->infinity) &&
        (LIKELY(!route->pages) || is_saved(route->pages, (address - route->base) / PAGE_BYTES)) &&
        claim_next(route, address)) {
        program->epoch++;
        if (UNLIKELY(route->written)) *flag_of(route, address) = 1;
        return write_item((char *)address, value, route->item);
    }
    access_item(program, index, buffer, address, value, active);
}
