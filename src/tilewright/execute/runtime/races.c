/* The exact test for races, made while programs run in the fixed schedule.
 *
 * Each element's shadow memory names its history: the accesses since its last ordered plain write,
 * latest first. Histories are shared and never change, so a run of elements with one history is
 * checked once, and a line of 16 elements with one history stores it once.
 */

enum { LINE_GRANULES = 16 };
static const u32 SPLIT = 1u << 31;

/* An atomic of CTA scope is both shared and local. A plain read of what its program has just stored
 * is a READ_BACK. OVERWROTE is no access: it says that the oldest write in a list was not the
 * element's first use. */
typedef enum {
    PLAIN_READ = 1,
    PLAIN_WRITE = 2,
    SHARED_READ = 4,
    SHARED_WRITE = 8,
    LOCAL_READ = 16,
    LOCAL_WRITE = 32,
    READ_BACK = 64,
    OVERWROTE = 128
} AccessKind;

typedef struct {
    i64 program;
    u32 event, site, earlier, last_write;
    u32 released; /* What an acquire of this element synchronizes with. */
    u32 unfenced; /* The number of its UnfencedStore: see conflicts.c. */
    u8 kind, kinds; /* Its own, and those in the list before the oldest plain write. */
} History;

typedef struct {
    u32 cells[LINE_GRANULES];
} Line;

/* How the current access changes an element's history from `before`. It races with the access
 * `racing`. A plain write races with another, or with a READ_BACK, only where it changes the value,
 * and elsewhere the history becomes `after_same`. */
typedef struct {
    u32 before, after, after_same, racing;
    bool if_different;
} Transition;

static LIST(History) histories;
static LIST(Line) split_lines;
static LIST(u32) free_lines;
static bool has_cta_scope; /* Some atomic of the kernel has. */

static AccessKind kind_of(const Site *site) {
    if (site->action == LOAD) return site->ordering & VOLATILE ? SHARED_READ : PLAIN_READ;
    if (site->action == STORE) return PLAIN_WRITE;
    return site->action == ATOMIC_LOAD || site->action == POLL ? SHARED_READ : SHARED_WRITE;
}

static u8 conflicts_of(AccessKind kind) {
    switch (kind) {
    case PLAIN_WRITE: return PLAIN_READ | SHARED_READ | SHARED_WRITE; /* See also Transition. */
    case PLAIN_READ: return PLAIN_WRITE | SHARED_WRITE;
    case READ_BACK: return SHARED_WRITE;
    case SHARED_WRITE: return PLAIN_WRITE | PLAIN_READ | READ_BACK;
    default: return PLAIN_WRITE;
    }
}

/* Two atomics are atomic with each other only if the scope of each includes the other. */
static u8 out_of_scope(AccessKind kind, bool local) {
    if (kind & (PLAIN_READ | READ_BACK)) return 0;
    if (local) return SHARED_WRITE | (kind == SHARED_WRITE ? SHARED_READ : 0);
    return LOCAL_WRITE | (kind == SHARED_WRITE ? LOCAL_READ : 0);
}

/* The latest access of another program, of one of these kinds, that is not ordered before now. */
static u32 find_racing(Access *access, u32 history, u8 kinds, i64 buffer) {
    Program *program = access->program;
    for (u32 at = history; at;) {
        const History *entry = &histories.items[at];
        if (entry->kind & kinds && entry->program != program->index) {
            if (!happened_before(entry->event, program)) return at;
            if (entry->unfenced) rely_on_store(program, entry->unfenced, buffer);
            if (entry->kind == PLAIN_WRITE) cross_proxies(access, entry->site, buffer);
        }
        at = entry->kinds & kinds      ? entry->earlier
             : at == entry->last_write ? 0
                                       : entry->last_write;
    }
    return 0;
}

/* Whether the program's own store is the latest. The other stores in a history have the same value,
 * so a load gets that in any order of the programs, unless the element has had another. */
static bool reads_back(const Program *program, u32 history) {
    const History *entry = &histories.items[history];
    return entry->kind & (PLAIN_WRITE | READ_BACK) && entry->program == program->index &&
           !(entry->kinds & OVERWROTE);
}

/* Whether a history already has all that one more access would add. Without synchronization,
 * two programs with one kind of access conflict with whatever a third would. But an entry that
 * `reads_back` may need `is_personal`, and is covered only by one of its own program. */
static bool is_covered(u32 history, const History *entry, bool is_personal) {
    int programs = 0;
    for (u32 at = history; at; at = histories.items[at].earlier) {
        const History *known = &histories.items[at];
        bool alike = known->kind == entry->kind;
        if (kernel->synchronizes)
            return alike && known->event == entry->event && known->released == entry->released;
        if (is_personal && known->program != entry->program) return false;
        if (alike && (known->program == entry->program || ++programs == 2)) return true;
    }
    return false;
}

static u32 add_history(Access *access, i64 buffer, AccessKind kind, u32 earlier, u32 released) {
    History before = histories.items[earlier];
    History entry = {.program = access->program->index,
                     .event = access->program->now,
                     .site = access->index,
                     .earlier = earlier,
                     .last_write = before.last_write,
                     .released = released,
                     .unfenced = access->unfenced,
                     .kind = kind & ~OVERWROTE};
    const bool is_read = storages[buffers[buffer].storage].uses & READS;
    if (is_covered(earlier, &entry, is_read && kind & (PLAIN_WRITE | READ_BACK))) return earlier;
    if (!earlier && kind & PLAIN_WRITE)
        entry.last_write = histories.count, entry.kinds = kind & OVERWROTE;
    else entry.kinds = before.kinds | kind;
    if (histories.count == SPLIT - 1) stop(OUT_OF_MEMORY);
    *PUSH(histories) = entry;
    return histories.count - 1;
}

static Transition transition(Access *access, i64 buffer, u32 before, bool succeeds) {
    Program *program = access->program;
    const Site *site = access->site;
    AccessKind kind = succeeds ? kind_of(site) : SHARED_READ;
    u32 released = histories.items[before].released;
    if (kernel->synchronizes && site->ordering & ACQUIRES && released &&
        released != program->acquired)
        program->now = event_after(program->now, program->acquired = released);

    Transition next = {.before = before};
    if (kind == PLAIN_WRITE) {
        next.racing = find_racing(access, before, conflicts_of(kind), buffer);
        if (!next.racing &&
            (next.racing = find_racing(access, before, PLAIN_WRITE | READ_BACK, buffer))) {
            next.if_different = true;
            next.after_same = add_history(access, buffer, kind, before, 0);
        }
        next.after = add_history(access, buffer, before ? kind | OVERWROTE : kind, 0, 0);
        return next;
    }
    if (kind == PLAIN_READ && reads_back(program, before)) kind = READ_BACK;
    const bool local = site->ordering & CTA_SCOPE;
    next.racing = find_racing(access, before, conflicts_of(kind), buffer);
    if (!next.racing && has_cta_scope)
        next.racing = find_racing(access, before, out_of_scope(kind, local), buffer);
    /* A read-modify-write carries on the releases before it; an atomic store does not. */
    if (site->action == ATOMIC_STORE) released = 0;
    if (kernel->synchronizes && site->ordering & RELEASES && kind == SHARED_WRITE)
        released = released ? event_after(released, program->now) : program->now;
    if (local) kind |= kind == SHARED_WRITE ? LOCAL_WRITE : LOCAL_READ;
    next.after = add_history(access, buffer, kind, before, released);
    return next;
}

/* The runs of a scattered access mostly have the same few histories, so transitions are cached. */
static Transition cached_transition(Access *access, i64 buffer, u32 before) {
    static struct {
        u64 access;
        Transition next;
    } known[256];
    static u64 accesses;
    if (!access->number) access->number = ++accesses;
    typeof(&known[0]) entry = &known[before % 256];
    if (entry->access != access->number || entry->next.before != before) {
        entry->next = transition(access, buffer, before, true);
        entry->access = access->number;
    }
    return entry->next;
}

COLD void report_race(Access *access, u32 racing, i64 element, i64 buffer, u64 address, i64 bytes) {
    History other = histories.items[racing];
    bool first;
    Record *found = record(access->program, RACE, access->index, other.site,
                           buffers[buffer].storage, element, &first);
    if (first) found->buffer = buffer, found->address = address, found->values[0] = other.program;
    touch(found, access->program->index, buffer, address, bytes);
    if (first) touch(found, other.program, buffer, address, bytes);
}

static u32 *split(u32 *line) {
    if (!(*line & SPLIT)) {
        u32 index = free_lines.count ? free_lines.items[--free_lines.count]
                                     : ((void)PUSH(split_lines), split_lines.count - 1);
        for (int cell = 0; cell < LINE_GRANULES; cell++)
            split_lines.items[index].cells[cell] = *line;
        *line = SPLIT | index;
    }
    return split_lines.items[*line & ~SPLIT].cells;
}

static void merge_if_uniform(u32 *line, const u32 *cells) {
    for (int cell = 1; cell < LINE_GRANULES; cell++)
        if (cells[cell] != cells[0]) return;
    *PUSH(free_lines) = *line & ~SPLIT;
    *line = cells[0];
}

static void update_histories(Access *access, Run run, i64 index) {
    const Storage *storage = &storages[index];
    const i64 shift = storage->granule_shift, item = access->site->item_bytes;
    const bool compares = access->site->update == CAS;
    u32 *lines =
        share(&shadows[index].lines, ((storage->bytes >> shift) / LINE_GRANULES + 1) * sizeof(u32));
    if (!histories.count) *PUSH(histories) = (History){0};
    const bool stores =
        access->site->action == STORE || (access->data && access->site->flags & DESCRIBED);
    if (stores && kernel->synchronizes && launch->cta_threads) note_store(access, run);

    const u64 offset = run.address - storage->address,
              end = ((offset + run.count * item - 1) >> shift) + 1;
    Transition next = {.before = SPLIT};
    for (u64 at = offset >> shift, reported = -1; at < end;) {
        u32 *line = &lines[at / LINE_GRANULES];
        u64 line_end = MIN(end, (at / LINE_GRANULES + 1) * LINE_GRANULES);
        if (line_end - at == LINE_GRANULES && !(*line & SPLIT) && !compares) {
            if (*line != next.before) next = cached_transition(access, run.buffer, *line);
            if (!next.racing) {
                *line = next.after;
                at = line_end;
                continue;
            }
        }
        u32 *cells = split(line);
        for (; at < line_end; at++) {
            u32 *cell = &cells[at % LINE_GRANULES];
            if (*cell == next.before && !next.racing && !compares) {
                *cell = next.after;
                continue;
            }
            u64 position = (MAX(at << shift, offset) - offset) / item,
                element = run.element + position * run.stride;
            const char *memory = (char *)run.address + position * item;
            if (compares)
                next = transition(access, run.buffer, *cell,
                                  !memcmp(memory, access->compare + element * item, item));
            else if (*cell != next.before) next = cached_transition(access, run.buffer, *cell);
            bool same = next.if_different && !memcmp(memory, access->data + element * item, item);
            if (next.racing && !same && position != reported)
                report_race(access, next.racing, element, run.buffer, (u64)memory, item),
                    reported = position;
            *cell = same ? next.after_same : next.after;
        }
        merge_if_uniform(line, cells);
    }
}

static void find_races(Access *access, Run run, i64 index) {
    on_used(access, run, index, update_histories);
}

static void forget_races(void) {
    RELEASE(histories);
    RELEASE(split_lines);
    RELEASE(free_lines);
}
