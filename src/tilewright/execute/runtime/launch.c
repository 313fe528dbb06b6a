/* Runs a launch: shares its programs among threads, stops it early, and cleans up after it. */

enum { LINE_WORDS = 8, KEPT_SCRATCH_BYTES = 16 << 20 };

static Worker workers[MAX_THREADS];
static i64 next_position, worker_count, serial_until_ns;

void tw_deoptimize(void) { stop(NEEDS_TAINT); }

static void drop_scratch(Worker *worker) {
    if (worker->scratch) munmap(worker->scratch, worker->scratch_bytes);
    worker->scratch = NULL;
    worker->scratch_bytes = 0;
}

static void run_shares(Worker *worker) {
    if (worker->scratch_bytes < program_bytes()) {
        drop_scratch(worker);
        worker->scratch = reserve(program_bytes());
        worker->scratch_bytes = program_bytes();
    }
    Program program = {.worker = worker, .touched = &worker->touched};
    lay_out(&program, worker->scratch);
    i64 total = launch->program_count,
        share = MAX(1, serial_until_ns ? MIN(16, 10000 / kernel->program_ns)
                                       : MIN(256, total / (worker_count * 32)));
    bool has_retired = false, in_gangs = kernel->cancels && !launch->chosen && !launch->trace;
    if (in_gangs) share = (share + GANG - 1) / GANG * GANG;
    if (schedule == IN_TURNS) share = 1, in_gangs = false, join_turns(worker);
    for (i64 first;
         (first = __atomic_fetch_add(&next_position, share, __ATOMIC_SEQ_CST)) < total;) {
        (in_gangs ? run_gangs : run_range)(&program, first, MIN(first + share, total));
        if (status != DONE) return;
        if (serial_until_ns && nanoseconds(CLOCK_MONOTONIC) > serial_until_ns) break;
        if (schedule == IN_TURNS && (has_retired = retires(worker))) break;
    }
    if (schedule == IN_TURNS) leave_turns(worker, has_retired);
    finish_work(worker, worker_count == 1 && next_position >= total);
}

static void work(i64 index) {
    Worker *worker = self = &workers[index];
    Results *results = &worker->results;
    if (_setjmp(worker->leave)) return forget_frames(__builtin_frame_address(0));
    if (!results->visits)
        results->visits = need(calloc(kernel->counter_count + LINE_WORDS, sizeof(i64)));
    if (launch->profile && !results->traffic)
        results->traffic = need(calloc(kernel->site_count + 1, sizeof(Traffic)));
    (schedule == ON_FIBERS ? run_in_order : run_shares)(worker);
}

/* A launch that was short last time starts on one thread, and adds the others only if it takes
 * longer. Its pace leaves out the wait for them, or a busy machine would make it look long. */
static void run_programs(void) {
    i64 started_ns = nanoseconds(CLOCK_MONOTONIC), *pace = &kernel->program_ns;
    i64 short_ns = team_cost_ns(started_ns), count = MAX(1, launch->program_count), work_ns = 0;
    bool one = schedule == ON_FIBERS || launch->threads == 1 || launch->program_count == 1;
    next_position = 0, worker_count = 1;
    serial_until_ns = !one && *pace && *pace < short_ns / count ? started_ns + short_ns : 0;
    if (one || serial_until_ns) work(0), work_ns = nanoseconds(CLOCK_MONOTONIC) - started_ns;
    if (!one && status == DONE && next_position < launch->program_count) {
        serial_until_ns = 0;
        worker_count = MIN(team_size(launch->threads), launch->program_count);
        work_ns += run_team(worker_count, work);
    }
    *pace = work_ns / count + 1;
}

static void survey_sites(void) {
    u32 flags = 0, ordering = 0, partitions = 0;
    for (const Site *site = kernel->sites; site < kernel->sites + kernel->site_count; site++)
        flags |= site->flags, ordering |= site->ordering, partitions |= site->partition;
    barriers_suffice = launch->cluster_size == 1 && !(flags & DESCRIBED) && !partitions;
    has_cta_scope = ordering & CTA_SCOPE;
}

static void make_shadows(void) {
    shadows = need(calloc(launch->storage_count + 1, sizeof(Shadow)));
    for (i64 index = 0; index < launch->storage_count; index++) {
        const Storage *storage = &storages[index];
        Shadow *shadow = &shadows[index];
        bool changes = storage->uses & (WRITES | UPDATES);
        bool conflicts =
            storage->uses & WRITES ||
            (changes && (storage->uses & READS || kernel->synchronizes || has_cta_scope));
        shadow->finds_races = conflicts && launch->program_count > 1 && !launch->bare;
        shadow->finds_conflicts = launch->cta_threads && storage->uses & WRITES;
        bool is_contested = storage->uses & UPDATES || kernel->contested >> index % 64 & 1;
        shadow->in_order = schedule == IN_TURNS ? changes && is_contested : schedule == ON_FIBERS;
        shadow->claims_at_once = (shadow->finds_races || shadow->finds_conflicts) &&
                                 !shadow->in_order && !launch->bare &&
                                 !(kernel->revisited >> index % 64 & 1);
        bool may_rerun = !kernel->tracks_taint || schedule != ON_FIBERS;
        /* What is only written needs no restoring: a second run writes it again. */
        shadow->undoable = may_rerun && changes && storage->uses & (READS | UPDATES);
    }
}

static void free_shadows(void) {
    for (i64 index = 0; shadows && index < launch->storage_count; index++) {
        forget_claims(index);
        unshare_block(shadows[index].lines);
        unshare_block(shadows[index].pages);
        unshare_block(shadows[index].strayed);
    }
    free(shadows);
    shadows = NULL;
}

static void clear_results(Results *results) {
    FOR_EACH(found, results->records) RELEASE(found->touches);
    FOR_EACH(conflict, results->conflicts) free(conflict->pairs), free(conflict->passed);
    RELEASE(results->records);
    RELEASE(results->conflicts);
    RELEASE(results->tallies);
    free(results->tally_slots);
    RELEASE(results->unlisted);
    RELEASE(results->printed);
    RELEASE(results->text);
    free(results->visits);
    free(results->traffic);
    *results = (Results){0};
}

static void interrupt(int signal UNUSED) { status = INTERRUPTED; }

/* Run one launch at a time. Returns its Status, with HAS_RESULTS if a worker has any. A run that
 * must be repeated restores the memory that it both read and changed. */
int tw_run(const Launch *described) {
    launch = described, kernel = launch->kernel;
    arguments = (const i64 *)(launch + 1);
    buffers = (const BufferBounds *)(arguments + launch->argument_count);
    storages = (const Storage *)(buffers + launch->buffer_count);
    for (i64 index = 0; index < worker_count; index++) clear_results(&workers[index].results);
    status = DONE;

    struct sigaction ours = {.sa_handler = interrupt}, theirs;
    sigaction(SIGINT, &ours, &theirs);
    if (theirs.sa_handler == SIG_IGN) sigaction(SIGINT, &theirs, NULL);
    self = &workers[0];
    if (!_setjmp(self->leave)) {
        survey_sites();
        choose_schedule();
        make_shadows();
        count_stripes(launch->program_count > 1 ? llabs(launch->threads) : 1);
        run_programs();
    }
    sigaction(SIGINT, &theirs, NULL);

    for (i64 index = 0; index < worker_count; index++) forget_work(&workers[index]);
    finish_write_maps();
    bool has_results = false;
    for (Worker *worker = workers; worker < workers + worker_count; worker++) {
        end_undo(worker, status == NEEDS_TAINT || status == NEEDS_ORDER || status == STORES_NAN ||
                             status == NEEDS_RERUN || status == NEEDS_ALLOCATIONS ||
                             status == NEEDS_MAPS || status == OUT_OF_MEMORY);
        forget_touched(&worker->touched);
        forget_chips(worker);
        if (worker->scratch_bytes > KEPT_SCRATCH_BYTES) drop_scratch(worker);
        Results *results = &worker->results;
        FOR_EACH(conflict, results->conflicts) results->incomplete |= !list_pairs(conflict);
        has_results |= results->records.count || results->printed.count ||
                       results->conflicts.count || results->incomplete;
    }
    forget_schedule();
    forget_races();
    forget_unfenced_stores();
    forget_order();
    free_shadows();
    return status | (has_results ? HAS_RESULTS : 0);
}

const Results *tw_results(i64 worker) {
    return worker < worker_count ? &workers[worker].results : NULL;
}
