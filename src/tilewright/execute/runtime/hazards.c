/* Pairs of accesses by one program that touch one byte, at least one with a plain write, and with
 * none of the user's barriers between them. Only the compiled kernel can say which threads hold
 * the two lanes, so all that is kept is which lanes meet, and what ran in between.
 */

enum { MAX_LOG_ENTRIES = 1 << 22, MAX_PAIR_BYTES = 64 << 20, SHORT_LIST = 16 };

/* A store that its program may publish, by a release, before all of its threads have made it. */
typedef struct {
    i64 site, time, first_lane, last_lane, release, program;
    u8 *passed;
} Exposure;

static LIST(Exposure) exposures;

/* Keep in `passed` only the stretches of code that the program has run since `time`. */
static void narrow_path(u8 *passed, const Program *program, i64 time) {
    for (i64 stretch = 0; stretch < launch->stretch_count; stretch++)
        passed[stretch] &= program->stamps[stretch] >= time;
}

static u8 *whole_path(void) {
    return memset(need(malloc(launch->stretch_count + 1)), 1, launch->stretch_count);
}

static Hazard *find_hazard(Worker *worker, i64 first, i64 second, Relation relation, i64 program,
                           i64 region) {
    Results *results = &worker->results;
    for (Hazard *known = results->hazards.items + results->hazards.count;
         known-- > results->hazards.items;)
        if (known->first == first && known->second == second && known->relation == relation)
            return known;
    Hazard *hazard = PUSH(results->hazards);
    *hazard = (Hazard){first, second, relation, program, region};
    hazard->passed = whole_path();
    hazard->shifts =
        need(calloc(launch->sites[first].lanes + launch->sites[second].lanes, sizeof(u64 *)));
    return hazard;
}

/* Lanes `first + i` and `second + i` meet, for i below `count`. Pairs are kept by their difference,
 * as a bit for each first lane, so that every program adds the same bits again. */
static void add_pairs(Worker *worker, Hazard *hazard, i64 first, i64 second, i64 count) {
    i64 lanes = launch->sites[hazard->first].lanes, bytes = (lanes + 63) / 64 * 8;
    u64 **bits = &hazard->shifts[second - first + lanes];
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

/* Whether lanes of equal number are safe under any layout: they belong to one thread, or the store
 * is computed from the load and no other thread needs its own copy of that. */
static bool is_safe_in_step(const Site *earlier, const Site *later) {
    if (earlier == later || (earlier->lanes == 1 && later->lanes == 1 && earlier->action != LOAD &&
                             later->action != LOAD))
        return true;
    return later->follows & earlier->bit &&
           (!(earlier->flags & SPREADS) || earlier->lanes >= launch->program_threads);
}

static void pair_up(Access *access, Run run, const Logged *entry, u64 low, u64 high) {
    Program *program = access->program;
    const Site *earlier = &launch->sites[entry->site], *later = access->site;
    const i64 their_item = earlier->item_bytes, item = later->item_bytes,
              unit = MIN(item, their_item);
    const bool both_store = earlier->action == STORE && later->action == STORE;
    const bool in_step = !both_store && item == their_item && entry->stride == 1 && run.stride == 1;
    Hazard *hazard = NULL;
    for (u64 address = low; address < high; address += in_step ? high - low : (u64)unit) {
        i64 first = entry->lane +
                    ((address - entry->address) >> __builtin_ctzll(their_item)) * entry->stride;
        i64 second = run.lane + ((address - run.address) >> __builtin_ctzll(item)) * run.stride;
        if (first == second && is_safe_in_step(earlier, later)) {
            if (item == their_item && entry->stride == run.stride) return;
            continue;
        }
        if (both_store &&
            !memcmp((char *)address, access->data + second * item + (address - run.address) % item,
                    unit))
            continue;
        if (!hazard) {
            Relation relation = entry->time == program->clock ? SAME_STORE : IN_TURN;
            hazard = find_hazard(program->worker, entry->site, access->index, relation,
                                 program->index, run.region);
            if (access->narrowed_to != entry->time)
                narrow_path(hazard->passed, program, access->narrowed_to = entry->time);
        }
        add_pairs(program->worker, hazard, first, second,
                  in_step ? (high - low + item - 1) / item : 1);
    }
}

/* Returns whether the entries before this one may matter too. */
INLINE bool meet(Access *access, Run run, const Logged *entry, u64 low, u64 high) {
    const Site *earlier = &launch->sites[entry->site];
    if (entry->time <= access->program->fenced) return false;
    u64 end = entry->address + entry->count * earlier->item_bytes;
    if (end <= low || entry->address >= high) return true;
    if (earlier->action == STORE || access->site->action == STORE)
        pair_up(access, run, entry, MAX(low, entry->address), MIN(high, end));
    return earlier->action != STORE || entry->address > low || end < high;
}

static void index_block(Touched *touched, Block *block) {
    Index *index = memset(PUSH(touched->indexes), 0, sizeof(Index));
    block->index = touched->indexes.count;
    u32 oldest[2][SEVERAL + 1] = {0};
    for (u32 at = block->latest; at; at = touched->log.items[at - 1].earlier) {
        const Logged *entry = &touched->log.items[at - 1];
        bool stores = launch->sites[entry->site].action == STORE;
        u32 *later = &oldest[stores][entry->cell];
        if (*later) touched->log.items[*later - 1].earlier_alike = at;
        else index->latest[stores][entry->cell] = at;
        *later = at;
    }
}

/* Go through only the entries that can conflict with an access of one granule, latest first. */
static void meet_in_cell(Access *access, Run run, Block *block, u64 low, u64 high, u32 cell) {
    Touched *touched = access->program->touched;
    if (!block->index) index_block(touched, block);
    const Index *index = &touched->indexes.items[block->index - 1];
    u32 lists[] = {index->latest[1][cell], index->latest[1][SEVERAL], index->latest[0][cell],
                   index->latest[0][SEVERAL]};
    for (int count = access->site->action == STORE ? 4 : 2;;) {
        u32 *latest = lists;
        for (int list = 1; list < count; list++)
            if (lists[list] > *latest) latest = &lists[list];
        if (!*latest || !meet(access, run, &touched->log.items[*latest - 1], low, high)) return;
        *latest = touched->log.items[*latest - 1].earlier_alike;
    }
}

/* Log the part [low, high) of a run, which is `cells` granules of one block. If the program has
 * touched any of it before (`again`), pair it with each such access back to the last store that
 * covers it. */
static void log_access(Access *access, Run run, Block *block, u64 low, u64 high, u32 first_cell,
                       u32 cells, bool again) {
    Program *program = access->program;
    Touched *touched = program->touched;
    const u64 item = access->site->item_bytes;
    const u32 cell = cells == 1 ? first_cell : SEVERAL;
    low = MAX(low, run.address), high = MIN(high, run.address + run.count * item);
    if (again && block->entries > SHORT_LIST * cells && high - low == cells * item)
        for (u32 at = 0; at < cells; at++)
            meet_in_cell(access, run, block, low + at * item, low + (at + 1) * item,
                         first_cell + at);
    else if (again)
        for (u32 at = block->latest;
             at && meet(access, run, &touched->log.items[at - 1], low, high);)
            at = touched->log.items[at - 1].earlier;
    if (touched->log.count == MAX_LOG_ENTRIES) {
        program->worker->results.incomplete = true;
        for (Block *each = touched->blocks.items;
             each < touched->blocks.items + touched->blocks.count; each++)
            each->latest = each->entries = each->index = 0;
        touched->log.count = touched->indexes.count = 0;
    }
    Logged *entry = PUSH(touched->log);
    *entry = (Logged){run.address, program->clock, run.count,     run.lane,
                      run.stride,  cell,           access->index, block->latest};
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
    if (!access->exposure) {
        *PUSH(exposures) =
            (Exposure){access->index, program->clock, run.lane, run.lane, -1, program->index};
        *PUSH(program->touched->unfenced) = access->exposure = exposures.count;
    }
    Exposure *exposure = &exposures.items[access->exposure - 1];
    exposure->first_lane = MIN(exposure->first_lane, run.lane);
    exposure->last_lane = MAX(exposure->last_lane, run.lane + (run.count - 1) * run.stride);
}

/* A release exposes the stores since the last barrier, and publishes the earlier ones properly. */
static void note_release(Program *program, i64 site) {
    Touched *touched = program->touched;
    i64 kept = 0;
    for (i64 index = 0; index < touched->unfenced.count; index++) {
        Exposure *exposure = &exposures.items[touched->unfenced.items[index] - 1];
        if (exposure->time <= program->fenced) {
            exposure->release = -1;
            continue;
        }
        touched->unfenced.items[kept++] = touched->unfenced.items[index];
        exposure->release = site;
        free(exposure->passed);
        exposure->passed = whole_path();
        narrow_path(exposure->passed, program, exposure->time);
    }
    touched->unfenced.count = kept;
}

/* Another program counts on a store having been made. */
static void rely_on_store(Program *program, u32 number, i64 region) {
    Exposure *exposure = &exposures.items[number - 1];
    if (exposure->release < 0) return;
    Hazard *hazard = find_hazard(program->worker, exposure->site, exposure->release, RELEASED,
                                 exposure->program, region);
    for (i64 stretch = 0; stretch < launch->stretch_count; stretch++)
        hazard->passed[stretch] &= exposure->passed[stretch];
    add_pairs(program->worker, hazard, exposure->first_lane, 0, 1);
    add_pairs(program->worker, hazard, exposure->last_lane, 0, 1);
    /* Between these, setting one bit of the lane at a time meets every bit of the thread. */
    for (i64 bit = 1; exposure->first_lane + bit < exposure->last_lane; bit *= 2)
        add_pairs(program->worker, hazard, exposure->first_lane + bit, 0, 1);
    exposure->release = -1;
}

static void forget_exposures(void) {
    for (i64 index = 0; index < exposures.count; index++) free(exposures.items[index].passed);
    RELEASE(exposures);
}

/* List the pairs of lanes of each hazard, as first << 32 | second, in place of their bits. */
static void list_pairs(Results *results) {
    for (Hazard *hazard = results->hazards.items;
         hazard < results->hazards.items + results->hazards.count; hazard++) {
        i64 lanes = launch->sites[hazard->first].lanes,
            shifts = lanes + launch->sites[hazard->second].lanes, count = 0;
        for (int pass = 0; pass < 2 && hazard->shifts; pass++) {
            for (i64 shift = 0; shift < shifts; shift++) {
                for (i64 word = 0; hazard->shifts[shift] && word < (lanes + 63) / 64; word++) {
                    u64 bits = hazard->shifts[shift][word];
                    if (!pass) count += __builtin_popcountll(bits);
                    for (; pass && hazard->pairs && bits; bits &= bits - 1) {
                        i64 first = word * 64 + __builtin_ctzll(bits);
                        hazard->pairs[hazard->pair_count++] = first << 32 | (first + shift - lanes);
                    }
                }
                if (pass) free(hazard->shifts[shift]);
            }
            if (!pass && !(hazard->pairs = malloc((count + 1) * sizeof(i64))))
                results->incomplete = true;
        }
        free(hazard->shifts);
    }
}
