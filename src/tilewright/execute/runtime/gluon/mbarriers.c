/* mbarriers. A phase ends when no arrival is pending and all the expected bytes have come.
 *
 * A wait names a phase only by its parity. So a waiter learns only what the earliest phase knew at
 * which, for all that the waiter knows, the wait could have returned.
 */

enum { BARRIER_BYTES = 8 };

INLINE u32 *phase_clock(const Chip *chip, const Barrier *barrier, i64 phase) {
    return barrier->clocks + phase % (KEPT_PHASES + 1) * chip->width;
}

COLD void misuse(Program *program, i64 site, Misuse how, const Barrier *barrier) {
    if (!program->asserted) report_barrier(program, MISUSE, site, how, barrier, 0);
    program->asserted |= how != INITIALIZED_TWICE; /* No wait means anything from here on. */
}

static Barrier *barrier_at(Program *program, i64 site, i64 handle, i64 cta, i64 *start) {
    Chip *chip = program->chip;
    if (!is_inside(program, site, handle, BARRIER_BYTES - 1)) return NULL;
    const ChipBuffer *buffer = buffer_of(chip, handle);
    *start = locate_on_chip(buffer, handle, cta << ADDRESS_BITS ^ flips_of(handle));
    cut_at(chip, *start);
    Piece *piece = piece_at(chip, *start);
    if (piece->barrier) return &chip->barriers[piece->barrier - 1];
    if (chip->barrier_count == chip->plan->barriers) stop(OUT_OF_MEMORY);
    u32 *clocks = clock_of(chip, chip->agents + 1 + chip->barrier_count * (KEPT_PHASES + 1));
    memset(clocks, 0, chip->width * sizeof *clocks);
    Barrier *barrier = &chip->barriers[chip->barrier_count];
    *barrier = (Barrier){.clocks = clocks, .waited_at = -1};
    barrier->state = (BarrierState){.buffer = buffer->site,
                                    .offset = (*start - buffer->start) % buffer->extent,
                                    .cta = cta,
                                    .changed_at = -1};
    piece->barrier = ++chip->barrier_count;
    return barrier;
}

/* Find a barrier that must be live, or return NULL. In its own CTA a use must follow its `init` and
 * precede its invalidation. The compiler orders the `init` before the uses in other CTAs. */
static Barrier *use_barrier(Toucher toucher, i64 handle, i64 cta, bool is_transfer) {
    Program *program = toucher.program;
    i64 start;
    Barrier *barrier = barrier_at(program, toucher.use.site, handle, cta, &start);
    if (barrier && !barrier->is_live) misuse(program, toucher.use.site, NOT_LIVE, barrier);
    if (!barrier || program->asserted) return NULL;
    toucher.buffer = buffer_of(program->chip, handle), toucher.is_sync = true;
    toucher.is_proxied = toucher.writes = false;
    if (is_transfer)
        toucher.use.timeline = timeline_of(program->chip, barrier),
        toucher.use.time = barrier->phases + 1;
    if (cta == toucher.issuer % program->chip->plan->ctas)
        touch_run(&toucher, start, BARRIER_BYTES);
    return barrier;
}

static void begin_phase(Barrier *barrier) {
    BarrierState *state = &barrier->state;
    state->pending = state->count, state->expected_bytes = state->arrived_bytes = 0;
    state->expected_at = state->arrived_at = -1;
}

/* Publish what an agent knows, and that the `finished` use is over. */
static void arrive(const Toucher *by, Barrier *barrier, const Signal *signal, ChipUse finished) {
    Chip *chip = by->program->chip;
    BarrierState *state = &barrier->state;
    if (signal->count > state->pending)
        return misuse(by->program, by->use.site, TOO_MANY_ARRIVALS, barrier);
    u32 *clock = phase_clock(chip, barrier, barrier->phases);
    merge_clock(chip, clock, clock_of(chip, by->issuer));
    clock[finished.timeline] = MAX(clock[finished.timeline], finished.time);
    state->pending -= signal->count;
    if (signal->size_bytes > 0)
        state->expected_bytes += signal->size_bytes, state->expected_at = by->use.site;
    else state->arrived_bytes -= signal->size_bytes, state->arrived_at = by->use.site;
    if (state->pending || state->expected_bytes != state->arrived_bytes) return;
    memcpy(phase_clock(chip, barrier, ++barrier->phases), clock, chip->width * sizeof *clock);
    begin_phase(barrier);
    by->program->epoch++;
}

/* How many phases an agent knows to be over: it has waited for them, or knows of all arrivals. */
static i64 known_phases(const Chip *chip, const Barrier *barrier, const u32 *clock) {
    i64 known = MAX(barrier->first_phase, clock[timeline_of(chip, barrier)]);
    for (known = MAX(known, barrier->phases - KEPT_PHASES); known < barrier->phases; known++) {
        const u32 *needed = phase_clock(chip, barrier, known);
        for (i64 at = 0; at < chip->width; at++)
            if (needed[at] > clock[at]) return known;
    }
    return known;
}

static void wait_for_phase(const Toucher *by, Barrier *barrier, i64 parity) {
    Program *program = by->program;
    Chip *chip = program->chip;
    Partition *own = &chip->partitions[chip->current];
    own->awaited = barrier, own->parity = parity, own->site = by->use.site;
    suspend(program, BLOCKED);
    if (!barrier->is_live) misuse(program, by->use.site, NOT_LIVE, barrier);
    if (program->asserted) return;
    barrier->waited_at = by->use.site;
    u32 *clock = clock_of(chip, by->issuer);
    i64 known = known_phases(chip, barrier, clock);
    if (!((known - barrier->first_phase - parity) & 1))
        merge_clock(chip, clock, phase_clock(chip, barrier, known++));
    clock[timeline_of(chip, barrier)] = known;
}

static void change_life(Toucher toucher, i64 handle, const Signal *signal) {
    Program *program = toucher.program;
    const bool begins = signal->action == MBARRIER_INIT;
    i64 start, site = toucher.use.site;
    Barrier *barrier = barrier_at(program, site, handle, toucher.cta, &start);
    if (!barrier) return;
    if (barrier->is_live == begins)
        misuse(program, site, begins ? INITIALIZED_TWICE : NOT_LIVE, barrier);
    toucher.buffer = buffer_of(program->chip, handle), toucher.writes = true;
    toucher.is_sync = barrier->is_live;
    touch_run(&toucher, start, BARRIER_BYTES);
    barrier->is_live = begins, barrier->state.changed_at = site;
    if (!begins) return;
    /* A transfer that was left in the last phase must not seem to end with the next. */
    memset(phase_clock(program->chip, barrier, ++barrier->phases), 0,
           program->chip->width * sizeof(u32));
    barrier->first_phase = barrier->phases, barrier->state.count = signal->count;
    begin_phase(barrier);
}

/* Returns the parity of the phase that the barrier was in. */
i32 tw_mbarrier(Program *program, i64 site, i64 handle, const Signal *signal, i64 parity) {
    const i64 ctas = program->chip->plan->ctas;
    i32 before = 0;
    tick(program);
    /* The compiler has the partition's threads meet before one of them arrives. */
    if (signal->action == MBARRIER_ARRIVE) program->fenced = program->clock;
    for (i64 cta = 0; cta < ctas; cta++) {
        if (signal->action == MBARRIER_WAIT) tick(program); /* Others may have run meanwhile. */
        Toucher toucher = toucher_for(program, site, cta, 0, signal->engine);
        for (u32 targets = signal->targets[cta]; targets; targets &= targets - 1) {
            if (signal->action == MBARRIER_INIT || signal->action == MBARRIER_INVALIDATE) {
                change_life(toucher, handle, signal);
                continue;
            }
            Barrier *barrier = use_barrier(toucher, handle, __builtin_ctz(targets), false);
            if (!barrier) return 0;
            before = (barrier->phases - barrier->first_phase) & 1;
            if (signal->action == MBARRIER_WAIT) wait_for_phase(&toucher, barrier, parity);
            else arrive(&toucher, barrier, signal, toucher.use);
        }
    }
    return before;
}
