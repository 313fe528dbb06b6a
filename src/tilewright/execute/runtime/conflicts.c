/* Conflicts within a CTA: two accesses by one program that touch one byte, at least one with a
 * plain write, and with none of the user's barriers between them. Only the kernel compiled for the
 * GPU can say which threads hold the two elements, so all that is kept is which elements overlap,
 * and what ran in between.
 *
 * A barrier spans one CTA, and does not wait for a descriptor's copy. So in a cluster, and after a
 * store where either access is through a descriptor, a conflict is kept across it too, as `fenced`.
 */

enum { MAX_LOG_ENTRIES = 1 << 22, MAX_PAIR_BYTES = 64 << 20, SHORT_LIST = 16 };

/* A store that its program may publish, by a release, before all of its threads have made it. */
typedef struct {
    i64 site, time, first_element, last_element, release, program;
    bool fenced;
    u8 *passed;
} UnfencedStore;

static LIST(UnfencedStore) unfenced_stores;
static bool barriers_suffice; /* No conflict of this launch can outlast a barrier. */

INLINE bool outlasts_barrier(const Site *earlier, const Site *later) {
    return launch->cluster_size > 1 ||
           (earlier->action != LOAD && (earlier->flags | later->flags) & DESCRIBED);
}

/* Keep in `passed` only the basic blocks that the program has run since `time`. */
static void narrow_path(u8 *passed, const Program *program, i64 time) {
    for (i64 block = 0; block < kernel->basic_block_count; block++)
        passed[block] &= program->stamps[block] >= time;
}

static u8 *whole_path(void) {
    return memset(need(malloc(kernel->basic_block_count + 1)), 1, kernel->basic_block_count);
}

static Conflict *find_conflict(Worker *worker, i64 first, i64 second, Relation relation,
                               bool fenced, i64 program, i64 buffer) {
    Results *results = &worker->results;
    for (i64 index = results->conflicts.count - 1; index >= 0; index--) {
        Conflict *known = &results->conflicts.items[index];
        if (known->first == first && known->second == second && known->relation == relation &&
            known->fenced == fenced) {
            if (program < known->program) known->program = program, known->buffer = buffer;
            return known;
        }
    }
    Conflict *conflict = PUSH(results->conflicts);
    *conflict = (Conflict){.first = first,
                           .second = second,
                           .relation = relation,
                           .fenced = fenced,
                           .program = program,
                           .buffer = buffer};
    conflict->passed = whole_path();
    conflict->shifts =
        need(calloc(kernel->sites[first].numel + kernel->sites[second].numel, sizeof(u64 *)));
    return conflict;
}

/* Elements `first + i` and `second + i` overlap, for i below `count`. Pairs are kept by their
 * difference, as a bit for each first element, so that every program adds the same bits again. */
static void add_pairs(Worker *worker, Conflict *conflict, i64 first, i64 second, i64 count) {
    i64 numel = kernel->sites[conflict->first].numel, bytes = (numel + 63) / 64 * 8;
    u64 **bits = &conflict->shifts[second - first + numel];
    if (!*bits) {
        if ((worker->results.pair_bytes += bytes) > MAX_PAIR_BYTES) {
            worker->results.incomplete = true;
            return;
        }
        *bits = need(calloc(bytes, 1));
    }
    for (i64 taken; count; first += taken, count -= taken) {
        taken = MIN(count, 64 - first % 64);
        (*bits)[first / 64] |= ~0ULL >> (64 - taken) << first % 64;
    }
}

/* Whether no other thread needs its own copy of an element that a thread loads. */
INLINE bool has_one_reader(const Site *load) {
    return !(load->flags & SPREADS) ||
           (load->numel >= launch->cta_threads && launch->cluster_size == 1);
}

/* Whether elements with equal indices are safe under any layout: they belong to one thread, or the
 * store is computed from a load that has one reader. */
static bool is_safe_pairwise(const Site *earlier, const Site *later) {
    if (earlier == later || (earlier->numel == 1 && later->numel == 1 && earlier->action != LOAD &&
                             later->action != LOAD))
        return true;
    return later->follows & earlier->bit && has_one_reader(earlier);
}

/* Whether an element of a store that updates in place differs from what was loaded for it. */
static bool modifies(const Access *access, i64 element) {
    i64 item = access->site->item_bytes;
    return access->compare &&
           memcmp(access->compare + element * item, access->data + element * item, item);
}

/* No barrier spans two partitions of a Gluon kernel, so only happens-before can order them. */
COLD void pair_partitions(Access *access, Run run, const LogEntry *entry, u64 low, u64 high) {
    const Site *earlier = &kernel->sites[entry->site];
    const i64 item = access->site->item_bytes;
    if (follows_partition(access->program, earlier->partition, entry->time)) return;
    const i64 element = run.element + (low - run.address) / item * run.stride;
    Run common = {low, (high - low) / item, element, run.stride, run.buffer};
    if (earlier->action == STORE && access->site->action == STORE &&
        !differs(common, access->data, item))
        return;
    bool first;
    Record *found =
        record(access->program, PARTITIONS_RACE, access->index, entry->site, 0, element, &first);
    if (first) found->buffer = run.buffer, found->address = low;
    touch(found, access->program->index, run.buffer, low, high - low);
}

static void pair_up(Access *access, Run run, const LogEntry *entry, u64 low, u64 high) {
    Program *program = access->program;
    const Site *earlier = &kernel->sites[entry->site], *later = access->site;
    if (earlier->partition != later->partition)
        return pair_partitions(access, run, entry, low, high);
    const i64 their_item = earlier->item_bytes, item = later->item_bytes,
              unit = MIN(item, their_item);
    const bool both_store = earlier->action == STORE && later->action == STORE;
    const bool pairwise =
        !both_store && item == their_item && entry->stride == 1 && run.stride == 1;
    const bool fenced = entry->time <= program->fenced;
    if (fenced && !outlasts_barrier(earlier, later)) return;
    Conflict *conflict = NULL;
    for (u64 address = low; address < high; address += pairwise ? high - low : (u64)unit) {
        i64 first = entry->element +
                    ((address - entry->address) >> __builtin_ctzll(their_item)) * entry->stride;
        i64 second = run.element + ((address - run.address) >> __builtin_ctzll(item)) * run.stride;
        if (first == second && is_safe_pairwise(earlier, later)) {
            if (item == their_item && entry->stride == run.stride) return;
            continue;
        }
        Relation relation = entry->time == program->clock ? SAME_STORE : SEQUENTIAL;
        if (both_store &&
            !memcmp((char *)address, access->data + second * item + (address - run.address) % item,
                    unit)) {
            if (relation != SAME_STORE || !modifies(access, second)) continue;
            relation = REPEATED;
        }
        if (!conflict || conflict->relation != relation) {
            conflict = find_conflict(program->worker, entry->site, access->index, relation, fenced,
                                     program->index, run.buffer);
            if (access->narrowed_to != entry->time)
                narrow_path(conflict->passed, program, access->narrowed_to = entry->time);
        }
        if (fenced && launch->cluster_size == 1) return; /* Its threads do not matter. */
        add_pairs(program->worker, conflict, first, second,
                  pairwise ? (high - low + item - 1) / item : 1);
    }
}

/* Returns whether the entries before this one may matter too. */
INLINE bool compare_with(Access *access, Run run, const LogEntry *entry, u64 low, u64 high) {
    const Site *earlier = &kernel->sites[entry->site];
    if (entry->time <= access->program->fenced && barriers_suffice) return false;
    u64 end = entry->address + entry->count * earlier->item_bytes;
    if (end <= low || entry->address >= high) return true;
    if (earlier->action == STORE || access->site->action == STORE)
        pair_up(access, run, entry, MAX(low, entry->address), MIN(high, end));
    return earlier->action != STORE || entry->address > low || end < high;
}

static void index_block(AccessSet *touched, Block *block) {
    Index *index = memset(PUSH(touched->indexes), 0, sizeof(Index));
    block->index = touched->indexes.count;
    u32 oldest[2][SEVERAL + 1] = {0};
    for (u32 at = block->latest; at; at = touched->log.items[at - 1].earlier) {
        const LogEntry *entry = &touched->log.items[at - 1];
        bool stores = kernel->sites[entry->site].action == STORE;
        u32 *later = &oldest[stores][entry->cell];
        if (*later) touched->log.items[*later - 1].earlier_alike = at;
        else index->latest[stores][entry->cell] = at;
        *later = at;
    }
}

/* Go through only the entries that can conflict with an access of one granule, latest first. */
static void compare_in_cell(Access *access, Run run, Block *block, u64 low, u64 high, u32 cell) {
    AccessSet *touched = access->program->touched;
    if (!block->index) index_block(touched, block);
    const Index *index = &touched->indexes.items[block->index - 1];
    u32 lists[] = {index->latest[1][cell], index->latest[1][SEVERAL], index->latest[0][cell],
                   index->latest[0][SEVERAL]};
    for (int count = access->site->action == STORE ? 4 : 2;;) {
        u32 *latest = lists;
        for (int list = 1; list < count; list++)
            if (lists[list] > *latest) latest = &lists[list];
        if (!*latest || !compare_with(access, run, &touched->log.items[*latest - 1], low, high))
            return;
        *latest = touched->log.items[*latest - 1].earlier_alike;
    }
}

/* Log the part [low, high) of a run, which is `cells` granules of one block. If the program has
 * touched any of it before (`again`), pair it with each such access back to the last store that
 * covers it. */
static void log_access(Access *access, Run run, Block *block, u64 low, u64 high, u32 first_cell,
                       u32 cells, bool again) {
    Program *program = access->program;
    AccessSet *touched = program->touched;
    const u64 item = access->site->item_bytes;
    const u32 cell = cells == 1 ? first_cell : SEVERAL;
    low = MAX(low, run.address), high = MIN(high, run.address + run.count * item);
    if (again && block->entries > SHORT_LIST * cells && high - low == cells * item)
        for (u32 at = 0; at < cells; at++)
            compare_in_cell(access, run, block, low + at * item, low + (at + 1) * item,
                            first_cell + at);
    else if (again)
        for (u32 at = block->latest;
             at && compare_with(access, run, &touched->log.items[at - 1], low, high);)
            at = touched->log.items[at - 1].earlier;
    if (touched->log.count == MAX_LOG_ENTRIES) {
        program->worker->results.incomplete = true;
        FOR_EACH(each, touched->blocks) each->latest = each->entries = each->index = 0;
        touched->log.count = touched->indexes.count = 0;
    }
    LogEntry *entry = PUSH(touched->log);
    *entry = (LogEntry){.address = run.address,
                        .time = program->clock,
                        .count = run.count,
                        .element = run.element,
                        .stride = run.stride,
                        .cell = cell,
                        .site = access->index,
                        .earlier = block->latest};
    block->latest = touched->log.count, block->entries++;
    if (block->index) {
        u32 *alike =
            &touched->indexes.items[block->index - 1].latest[access->site->action == STORE][cell];
        entry->earlier_alike = *alike, *alike = block->latest;
    }
}

/* Give a store a number, from 1, under which its histories can find out how it was published. */
static void note_store(Access *access, Run run) {
    Program *program = access->program;
    if (!access->unfenced) {
        *PUSH(unfenced_stores) = (UnfencedStore){.site = access->index,
                                                 .time = program->clock,
                                                 .first_element = run.element,
                                                 .last_element = run.element,
                                                 .release = -1,
                                                 .program = program->index};
        *PUSH(program->touched->unfenced) = access->unfenced = unfenced_stores.count;
    }
    UnfencedStore *store = &unfenced_stores.items[access->unfenced - 1];
    store->first_element = MIN(store->first_element, run.element);
    store->last_element = MAX(store->last_element, run.element + (run.count - 1) * run.stride);
}

/* A release exposes the stores since the last barrier, and publishes the earlier ones, properly
 * unless they outlast it. */
static void note_release(Program *program, i64 site) {
    AccessSet *touched = program->touched;
    i64 kept = 0;
    FOR_EACH(number, touched->unfenced) {
        UnfencedStore *store = &unfenced_stores.items[*number - 1];
        store->fenced = store->time <= program->fenced;
        if (!store->fenced) {
            touched->unfenced.items[kept++] = *number;
        } else if (!outlasts_barrier(&kernel->sites[store->site], &kernel->sites[site])) {
            store->release = -1;
            continue;
        }
        store->release = site;
        free(store->passed);
        store->passed = whole_path();
        narrow_path(store->passed, program, store->time);
    }
    touched->unfenced.count = kept;
}

/* Another program has acquired a store, and relies on all of its threads having made it. */
static void rely_on_store(Program *program, u32 number, i64 buffer) {
    UnfencedStore *store = &unfenced_stores.items[number - 1];
    if (store->release < 0) return;
    Conflict *conflict = find_conflict(program->worker, store->site, store->release, RELEASED,
                                       store->fenced, store->program, buffer);
    for (i64 block = 0; block < kernel->basic_block_count; block++)
        conflict->passed[block] &= store->passed[block];
    add_pairs(program->worker, conflict, store->first_element, 0, 1);
    add_pairs(program->worker, conflict, store->last_element, 0, 1);
    /* Between them, add an element for each bit of the index, to vary each bit of the thread. */
    for (i64 bit = 1; store->first_element + bit < store->last_element; bit *= 2)
        add_pairs(program->worker, conflict, store->first_element + bit, 0, 1);
    store->release = -1;
}

/* A descriptor's access follows another program's plain store, which it has acquired. */
static void cross_proxies(Access *access, i64 store, i64 buffer) {
    if (launch->cta_threads && access->site->flags & DESCRIBED &&
        !(kernel->sites[store].flags & DESCRIBED))
        find_conflict(access->program->worker, store, access->index, ACQUIRED, true,
                      access->program->index, buffer);
}

static void forget_unfenced_stores(void) {
    FOR_EACH(store, unfenced_stores) free(store->passed);
    RELEASE(unfenced_stores);
}

/* List a conflict's pairs of elements, as first << 32 | second, in place of their bits. Returns
 * whether there was memory for them. */
static bool list_pairs(Conflict *conflict) {
    if (!conflict->shifts) return true;
    i64 numel = kernel->sites[conflict->first].numel, words = (numel + 63) / 64, count = 0;
    i64 shifts = numel + kernel->sites[conflict->second].numel;
    for (i64 shift = 0; shift < shifts; shift++)
        for (i64 word = 0; conflict->shifts[shift] && word < words; word++)
            count += __builtin_popcountll(conflict->shifts[shift][word]);
    conflict->pairs = malloc((count + 1) * sizeof(i64));
    for (i64 shift = 0; shift < shifts; shift++) {
        for (i64 word = 0; conflict->pairs && conflict->shifts[shift] && word < words; word++)
            for (u64 bits = conflict->shifts[shift][word]; bits; bits &= bits - 1) {
                i64 first = word * 64 + __builtin_ctzll(bits);
                conflict->pairs[conflict->pair_count++] = first << 32 | (first + shift - numel);
            }
        free(conflict->shifts[shift]);
    }
    free(conflict->shifts);
    return conflict->pairs;
}
