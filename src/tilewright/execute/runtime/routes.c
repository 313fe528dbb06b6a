/* Most accesses stay in their view, touch only what is written, and carry no taint. For them, each
 * check is one pass over the rows of the tile. Whatever fails a check is left to memory.c, with
 * nothing changed, to be explained there.
 *
 * A worker has a Route for each site, which holds all that it needs to know of the site's buffer.
 */

enum { LEAST_LOAN_BYTES = 256, FORESEEN_BYTES = 1024, MOST_SEARCHED = 64, IDS_AHEAD = 4 };

/* Claim the bytes that a route has put off claiming. */
APART void settle(Route *route) {
    if (route->pending_start == route->pending_end) return;
    if (!route->claims.words) route->claims = claims_of(self, route->storage);
    claim_granules(&route->claims, (route->pending_start - route->base) >> route->granule_shift,
                   (route->pending_end - route->base) >> route->granule_shift, route->halves);
    route->pending_start = route->pending_end;
}

/* Adjacent rows, even of different programs, make one claim. */
INLINE void claim_later(Route *route, u64 address, u64 bytes) {
    if (address != route->pending_end) settle(route), route->pending_start = address;
    route->pending_end = address + bytes;
}

static void settle_rows(Route *route) {
    const u64 base = route->base, shift = route->granule_shift;
    const u64 size = route->pending_row_bytes >> shift;
    if (size <= WORD_GRANULES)
        claim_short_rows(route->claims, route->pending_rows.items, route->pending_rows.count, size,
                         base, shift, route->halves);
    else
        FOR_EACH(row, route->pending_rows)
            claim_granules(&route->claims, (*row - base) >> shift, ((*row - base) >> shift) + size,
                           route->halves);
    route->pending_rows.count = 0;
}

/* So do the rows of tiles that lie side by side. */
static void claim_rows_later(Route *route, const u64 *addresses, i64 count, u64 bytes) {
    const u64 *pending = route->pending_rows.items, done = route->pending_row_bytes;
    u64 differences = count != route->pending_rows.count;
    for (i64 at = 0, end = differences ? 0 : count; at < end; at++)
        differences |= addresses[at] ^ (pending[at] + done);
    if (differences) {
        settle_rows(route);
        RESERVE(route->pending_rows, count);
        memcpy(route->pending_rows.items, addresses, count * sizeof *addresses);
        route->pending_rows.count = count, route->pending_row_bytes = 0;
    }
    route->pending_row_bytes += bytes;
}

/* If this worker ran every program, a storage's only claim has nothing to clash with. */
static void settle_all(Worker *worker, bool alone) {
    FOR_EACH(route, worker->routes) if (route->pending_rows.count) settle_rows(route);
    FOR_EACH(route, worker->routes)
        if (alone && route->pending_start != route->pending_end) shadows[route->storage].pending++;
    FOR_EACH(route, worker->routes) {
        const Shadow *shadow = &shadows[route->storage];
        if (!alone || shadow->claims || shadow->pending > 1 || has_left_flags(route))
            settle(route);
    }
}

static void survey_row(Worker *worker, Route *route, Cell *row) {
    Run run = {.address = row->address, .count = row->value, .buffer = route->buffer};
    note_reach(worker, route - worker->routes.items, run, false);
}

/* Do what a route has put off, but for its claims. */
static void catch_up_on(Worker *worker, Route *route) {
    count_stored(route);
    FOR_EACH(row, route->unsurveyed) survey_row(worker, route, row);
    route->unsurveyed.count = 0;
}

static void forget_route(Route *route) {
    RELEASE(route->pending_rows);
    RELEASE(route->unsurveyed);
}

/* Two storages may share memory. A launch with many is not searched for that. */
static bool is_constant(const Storage *storage) {
    if (launch->storage_count > MOST_SEARCHED) return false;
    for (const Storage *other = storages; other < storages + launch->storage_count; other++)
        if (other->uses & (WRITES | UPDATES) &&
            other->address < storage->address + storage->bytes &&
            storage->address < other->address + other->bytes)
            return false;
    return true;
}

APART void plan(Route *route, const Site *site, i64 buffer) {
    const BufferBounds *view = &buffers[buffer];
    const Storage *storage = &storages[view->storage];
    const Shadow *shadow = &shadows[view->storage];
    const u64 item = site->item_bytes;
    const bool updates = site->action == ATOMIC_UPDATE, changes = updates || site->action == STORE;
    const bool surveys = launch->surveys & (SURVEYS_ACCESSES | changes * SURVEYS_CHANGES);
    settle(route), settle_rows(route), catch_up_on(self, route), forget_route(route);
    *route = (Route){.buffer = buffer};
    if (view->bytes < item || storage->address % item || !(changes || site->action == LOAD)) return;
    if (launch->profile || launch->watched || site->update == CAS) return;
    if ((shadow->finds_races || shadow->finds_conflicts) && !shadow->claims_at_once) return;
    if (shadow->in_order && (updates || schedule == IN_TURNS)) return;
    /* A queued update would come too late for a plain access, unless claims rule those out. */
    if (updates && storage->uses != UPDATES && !shadow->claims_at_once) return;
    *route = (Route){
        .buffer = buffer,
        .start = view->start,
        .room = view->bytes - item + 1,
        .item = item,
        .gaps = view->gaps,
        .storage = view->storage,
        .base = storage->address,
        .granule_shift = storage->granule_shift,
        .halves = shadow->claims_at_once && !leaves_claim_to_store(site) ? halves_of(site) : 0,
        .written = storage->written,
        .written_shift = storage->written_shift,
        .most_marked = bytes_to_mark(view->storage),
        .pages = changes && shadow->undoable ? page_states(view->storage) : NULL,
        .surveys = surveys,
        .lends = !changes && site->numel * item >= LEAST_LOAN_BYTES && is_constant(storage),
    };
    if (!view->gaps && !surveys && (!storage->written || item <= 1ULL << storage->written_shift))
        route->item_room = route->room;
    if (launch->watches_nans && site->flags & COMPUTED)
        route->magnitude = UINT64_MAX >> (65 - 8 * item), route->infinity = infinity_of(site);
}

INLINE Route *route_of(Program *program, i64 site, i64 buffer) {
    Route *route = &program->routes[site];
    if (route->buffer != buffer) plan(route, &kernel->sites[site], buffer);
    return route;
}

APART bool rows_avoid_gaps(const Route *route, Rows rows) {
    for (i64 at = 0; at < rows.count; at++) {
        Run row = row_at(&rows, at);
        if (!row_avoids_gaps(route->gaps, row.address - route->start, row.count, rows.step,
                             route->item))
            return false;
    }
    return true;
}

/* Returns the end of the farthest element, from the start of the view, or 0 if one is outside it or
 * misaligned. */
INLINE u64 check_bounds(const Route *route, const Rows *rows) {
    if (rows->step > 1LL << 40 || rows->step < -(1LL << 40)) return 0;
    const u64 start = route->start, span = (rows->width - 1) * rows->step;
    u64 farthest = 0, bits = rows->step;
    if (rows->count == 1 && !rows->parts) {
        u64 first = rows->addresses[0] - start;
        farthest = MAX(first, first + span), bits |= rows->addresses[0];
    } else if (!rows->parts || rows->width == 1) {
        for (i64 at = 0; at < rows->count; at++) {
            u64 first = rows->addresses[at] - start;
            farthest = MAX(farthest, MAX(first, first + span)), bits |= rows->addresses[at];
        }
    } else {
        for (i64 at = 0; at < rows->count; at++) {
            u64 first = rows->addresses[at] - start;
            u64 last = first + (rows->parts[at].count - 1) * rows->step;
            farthest = MAX(farthest, MAX(first, last)), bits |= rows->addresses[at];
        }
    }
    if (farthest >= route->room || bits & (route->item - 1)) return 0;
    return !route->gaps || rows_avoid_gaps(route, *rows) ? farthest + route->item : 0;
}

APART void claim_rows(Route *route, const Rows *rows) {
    const u64 item = route->item, shift = route->granule_shift, step = llabs(rows->step);
    const u64 base = route->base, halves = route->halves;
    if (!route->claims.words) route->claims = claims_of(self, route->storage);
    const Claims claims = route->claims;
    if (are_whole(rows, item))
        return claim_rows_later(route, rows->addresses, rows->count, rows->width * item);
    for (i64 at = 0; at < rows->count; at++) {
        Run row = row_at(rows, at);
        u64 lowest = MIN(row.address, row.address + (row.count - 1) * rows->step);
        if (!step && row.count > 1 && halves & swap_halves(halves)) clash_at(claims.words);
        if (step <= item) claim_later(route, lowest, step ? row.count * item : item);
        else
            claim_spaced(&claims, (lowest - base) >> shift, row.count, item >> shift, step >> shift,
                         halves);
    }
}

APART void survey_rows(const Access *access, Route *route, const Rows *rows) {
    /* A loop's loads often take up each row where the last left off. */
    if (!access->data && rows->step == (i64)route->item) {
        for (i64 at = 0; at < rows->count; at++) {
            if (at == route->unsurveyed.count) *PUSH(route->unsurveyed) = (Cell){route->base, 0};
            Cell *known = &route->unsurveyed.items[at];
            Run row = row_at(rows, at);
            if (known->address + known->value * route->item == row.address)
                known->value += row.count;
            else survey_row(self, route, known), *known = (Cell){row.address, row.count};
        }
        return;
    }
    for (i64 at = 0; at < rows->count; at++) {
        Run row = row_at(rows, at);
        i64 together = rows->step == access->site->item_bytes ? row.count : 1;
        for (i64 done = 0; done < row.count; done += together)
            survey_run(access, (Run){row.address + done * rows->step, together,
                                     row.element + done * row.stride, row.stride, access->buffer});
    }
}

INLINE void save_bytes(Worker *worker, const Route *route, u64 address, u64 bytes) {
    u64 offset = address - route->base;
    if (offset % PAGE_BYTES + bytes > PAGE_BYTES || !is_saved(route->pages, offset / PAGE_BYTES))
        save_pages(worker, route->storage, offset, bytes);
}

APART void save_rows(Worker *worker, const Route *route, const Rows *rows) {
    if (is_all_saved(route->storage)) return;
    if (rows->width == 1) { /* Many items on few pages leave hardly any of those untouched. */
        const Hull hull = hull_of(rows->addresses, rows->count);
        const u64 bytes = hull.highest - hull.lowest + route->item;
        if (bytes <= (u64)rows->count * PAGE_BYTES / 8)
            return save_bytes(worker, route, hull.lowest, bytes);
    }
    const i64 step = llabs(rows->step);
    for (i64 at = 0; at < rows->count; at++) {
        Run row = row_at(rows, at);
        u64 lowest = MIN(row.address, row.address + (row.count - 1) * rows->step);
        i64 together = step <= PAGE_BYTES ? row.count : 1;
        for (i64 done = 0; done < row.count; done += together)
            save_bytes(worker, route, lowest + done * step, (together - 1) * step + route->item);
    }
}

/* Nothing changes the storage, so the kernel may read a whole tile from where it is. Generated code
 * may read some elements past a tile, which is harmless up to the end of the storage's last page. */
INLINE bool can_lend(const Route *route, const Rows *rows) {
    const Storage *storage = &storages[route->storage];
    u64 item = route->item, end = (route->base + storage->bytes + PAGE_BYTES - 1) & -PAGE_BYTES;
    return route->lends && rows->count == 1 && !rows->parts && rows->step == (i64)item &&
           rows->addresses[0] + (rows->width + WIDEST_LOAD) * item <= end;
}

APART void queue_rows(Access *access, i64 storage, const Rows *rows) {
    Queues *queues = &access->program->worker->updates;
    const i64 item = access->site->item_bytes;
    const bool as_runs = rows->step == item && rows->stride == 1 && rows->width > 4;
    begin_updates(queues, access->site, as_runs);
    if (rows->width == 1 && !rows->parts)
        return queue_items(queues, storage, rows->addresses, access->data, rows->count);
    for (i64 at = 0; at < rows->count; at++) {
        Run row = row_at(rows, at);
        const char *data = access->data + row.element * item;
        if (as_runs) queue_run(queues, storage, row.address, data, row.count);
        for (i64 done = 0; !as_runs && done < row.count; done++, row.address += rows->step)
            queue_item(queues, stripe_in(storage, row.address), row.address,
                       read_item(data + done * row.stride * item, item));
    }
}

/* If a site has twice moved on by the same distance, it will probably go on so. Returns how far
 * ahead to prefetch, or 0. */
INLINE i64 foresee(Route *route, u64 address, i64 bytes) {
    u64 move = address - route->last_address, again = move == route->last_move;
    route->last_address = address, route->last_move = move;
    return again * move * (bytes < FORESEEN_BYTES ? 4 : 1);
}

/* A row of an embedding or a paged cache is chosen by an id that was just loaded, and the next ids
 * lie beside that one. Once the rows have followed the ids twice, return how far on a later one is.
 */
INLINE i64 foresee_by_id(Route *route, const Route *ids, u64 move) {
    if (!ids || ids == route || ids->item < 4) return 0;
    const u64 later = ids->last_address + IDS_AHEAD * ids->item;
    if (ids->last_address - ids->start >= ids->room || later - ids->start >= ids->room) return 0;
    const i64 id = *(const i32 *)ids->last_address, change = id - route->last_id;
    route->last_id = id;
    if (change && (i64)move == change * route->id_pitch)
        return (*(const i32 *)later - id) * route->id_pitch;
    if (change) route->id_pitch = (i64)move / change;
    return 0;
}

/* Carry out an access by its route, or return false. If it `is_one_row`, of adjacent items that are
 * all active, the compiler leaves most of this out. */
INLINE bool take_route(Access *access, bool is_one_row) {
    if (access->buffers || access->data_taint) return false;
    Program *program = access->program;
    const Site *site = access->site;
    Route *route = route_of(program, access->index, access->buffer);
    if (!route->room) return false;
    const i64 item = site->item_bytes, bytes = site->numel * item, width = access->width;
    Rows found = {access->rows, NULL, site->numel >> __builtin_ctzll(width), width,
                  width > 1 ? access->step : item, access->stride};
    if (!is_one_row && (found.count > 1 || access->mask)) find_rows(access, &found);
    /* No other function gets this copy's address, so its constants stay known. */
    const Rows rows = is_one_row ? (Rows){access->rows, NULL, 1, width, item, 1} : found;
    if (!rows.count) return true;
    const u64 end = check_bounds(route, &rows);
    if (!end) return false;
    if (route->written && access->result && !use_write_map_of_rows(route, &found, false))
        return false;

    if (kernel->tracks_taint) note_end(access, end);
    if (route->surveys) survey_rows(access, route, &found);
    if (route->halves && rows.count == 1 && rows.step == item)
        claim_later(route, rows.addresses[0], row_at(&rows, 0).count * item);
    else if (route->halves) claim_rows(route, &found);
    const u64 move = rows.addresses[0] - route->last_address;
    i64 onward = foresee(route, rows.addresses[0], bytes);
    if (site->numel == 1 && !access->data) program->worker->id_route = route;
    else if (!onward) onward = foresee_by_id(route, program->worker->id_route, move);
    const bool in_place = access->data ? access->data == (char *)rows.addresses[0]
                                       : can_lend(route, &rows);
    const bool streams = in_place && onward == bytes && width >= LEAST_STREAMED;
    if ((in_place || site->action == ATOMIC_UPDATE) && onward && !streams)
        prefetch_bytes(rows.addresses[0] + onward, MIN(bytes, FORESEEN_BYTES));
    if (!access->data) {
        if (in_place) access->result = (char *)rows.addresses[0];
        else load_rows(&found, access->result, item, onward);
        return true;
    }
    if (route->magnitude && stores_nan(access, (Run){.count = site->numel, .stride = 1}))
        for (i64 at = 0; at < rows.count; at++)
            if (stores_nan(access, row_at(&rows, at))) stop(STORES_NAN);
    if (route->pages) save_rows(program->worker, route, &found);
    if (site->action == ATOMIC_UPDATE) queue_rows(access, route->storage, &found);
    else if (!in_place) store_rows(&found, access->data, item, onward);
    if (route->written && site->action == STORE) mark_rows(route, &found);
    program->epoch++;
    return true;
}

/* Where generated code should put the data of a store that is one row, before it calls tw_access:
 * in its place in memory if that is sure to be allowed, and otherwise at `spare`. */
char *tw_place(Program *program, i64 index, i32 buffer, u64 address, i32 is_plain, char *spare) {
    Route *route = route_of(program, index, buffer);
    const Rows rows = {&address, NULL, 1, kernel->sites[index].numel, route->item, 1};
    if (!is_plain || !route->room || route->surveys || !check_bounds(route, &rows)) return spare;
    if (route->pages) save_rows(program->worker, route, &rows);
    return (char *)address;
}
