/* The fixed schedule, for programs that may wait on each other, and the hang detector.
 *
 * Programs start in order, each on a fiber, and run until they end or finish an iteration of a loop
 * that polls memory. One whose iteration changed nothing sleeps until memory changes.
 *
 * Any number of programs may wait here, so each moment is recorded at which a GPU that holds fewer
 * would be stuck. How many it does hold is known only once the kernel is compiled for it.
 */

enum { YIELD_FUEL = 1000, BLAME_NS = 200000000 };
enum { GANG = 4 };
enum { LONG_RUN = 64, FEW_WAITING = 8, MAX_SWEEPS = 1024, STALL_SWEEPS = 32, QUIET_SWEEPS = 4 };
enum { MAX_RESIDENT = 64 }; /* No GPU holds more CTAs on one multiprocessor. */
/* A stack is as large as a thread's, for unoptimized code, but costs only the pages it touches. */
static const i64 MAX_FIBER_BYTES = 16LL << 30, USUAL_STACK_BYTES = 32 << 10;

typedef enum { FINISHED, READY, WAITING, TIMED_WAIT } FiberState;

typedef struct {
    Program program;
    AccessSet touched;
    ucontext_t context;
    FiberState state;
    i64 site;
} Fiber;

static LIST(Fiber *) fibers, waiting, spare;
static ucontext_t scheduler;
static i64 fiber_bytes, epoch;
static Fiber *running;

static void made_progress(Worker *worker) { worker->watch.since_ns = 0, worker->watch.blamed = -1; }

INLINE void reset_program(Program *program) {
    program->fuel = FUEL, program->polls_at_tick = -1;
    program->asserted = false;
    program->acquired = 0;
}

static void begin_program(Program *program, i64 position) {
    i64 index = launch->chosen ? launch->chosen[position] : position;
    const i64 grid[] = {launch->grid_x, launch->grid_y, launch->grid_z};
    if (goes_by_y) {
        i64 within = index % (grid[0] * grid[1]);
        index += within / grid[1] + within % grid[1] * grid[0] - within;
    }
    program->index = index;
    for (int axis = 0; axis < 3; axis++) {
        program->ids[axis] = index % grid[axis];
        program->grid[axis] = grid[axis];
        index /= grid[axis];
    }
    reset_program(program);
}

/* Do what a worker has put off. It is `alone` if it ran every program. */
static void finish_work(Worker *worker, bool alone) {
    settle_all(worker, alone);
    FOR_EACH(route, worker->routes) catch_up_on(worker, route);
    empty_queues(&worker->claims, apply_claims);
    empty_queues(&worker->updates, apply_updates);
}

/* A run has ended, perhaps early. Its updates are made all the same. */
static void forget_work(Worker *worker) {
    empty_queues(&worker->updates, apply_updates);
    FOR_EACH(route, worker->routes) forget_route(route);
    memset(worker->claims.counts, 0, sizeof worker->claims.counts);
    worker->updates.site = NULL, worker->id_route = NULL, worker->routes.count = 0;
}

/* Whether each small store lands on another page than the last did. Then the programs that fill
 * the rest of a page are probably neighbours along the second axis, as with tokens and heads. */
static bool hops_between_pages(Worker *worker) {
    bool hops = false;
    FOR_EACH(route, worker->routes) {
        const Site *site = &kernel->sites[route - worker->routes.items];
        if (site->action != STORE || !route->last_move) continue;
        if (site->depth || site->numel * site->item_bytes > PAGE_BYTES / 4) return false;
        bool has_moved = route->last_move != route->last_address;
        hops |= has_moved && llabs((i64)route->last_move) >= PAGE_BYTES;
    }
    return hops;
}

INLINE void run_program(Program *program, Worker *worker, Entry *entry) {
    made_progress(worker);
    entry(program, worker->scratch, arguments, worker->results.visits);
    if (UNLIKELY(worker->touched.blocks.count)) publish_overlap(program);
}

/* Run the programs at some positions, one after the other, on the worker's own stack. Programs that
 * take turns come one at a time. */
static void run_range(Program *program, i64 first, i64 end) {
    Worker *worker = program->worker;
    Entry *entry = kernel->entry;
    const i64 axis = goes_by_y, step = goes_by_y ? launch->grid_x : 1;
    for (i64 position = first, count; position < end && status == DONE; position += count) {
        begin_program(program, position);
        if (schedule == IN_TURNS) begin_turn(program);
        run_program(program, worker, entry);
        if (schedule == IN_TURNS) pass_turn(program), publish_overlap(program);
        /* Its neighbours need no divisions. */
        count = launch->chosen ? 1 : MIN(end - position, program->grid[axis] - program->ids[axis]);
        for (i64 left = count - 1; left && status == DONE; left--) {
            program->index += step, program->ids[axis]++;
            reset_program(program);
            run_program(program, worker, entry);
        }
    }
    if (!first && !goes_by_y && may_go_by_y() && hops_between_pages(worker)) learn(GOES_BY_Y);
    /* Most clashes show in the first programs, and then a long run should end early. */
    if (!first && launch->program_count > LONG_RUN) finish_work(worker, false);
}

/* The same under cluster launch control. A program may take over those after it in its gang, so
 * that the kernel's loop is tried, whatever the number of threads. `first` begins a gang. */
static void run_gangs(Program *program, i64 first, i64 end) {
    for (i64 position = first; position < end && status == DONE;
         position += 1 + program->cancelled) {
        begin_program(program, position);
        program->cancellable = MIN(end - position, GANG - position % GANG) - 1;
        program->cancelled = 0;
        run_program(program, program->worker, kernel->entry);
    }
}

/* A program's scratch is followed by its sources and its stamps. */
static i64 program_bytes(void) {
    return kernel->scratch_bytes + (kernel->site_count + 1) * sizeof(TaintSource) +
           kernel->basic_block_count * sizeof(i64);
}

static void lay_out(Program *program, char *scratch) {
    Worker *worker = program->worker;
    if (!worker->routes.count && kernel->site_count) {
        RESERVE(worker->routes, kernel->site_count);
        memset(worker->routes.items, 0, kernel->site_count * sizeof(Route));
        worker->routes.count = kernel->site_count;
    }
    program->routes = worker->routes.items;
    program->sources = (TaintSource *)(scratch + kernel->scratch_bytes);
    program->stamps = (i64 *)(program->sources + kernel->site_count);
    memset(program->sources, 0, program_bytes() - kernel->scratch_bytes);
}

static void fiber_main(void) {
    for (Fiber *fiber = running;;) {
        Program *program = &fiber->program;
        char *scratch = (char *)program->sources - kernel->scratch_bytes;
        kernel->entry(program, scratch, arguments, program->worker->results.visits);
        publish_overlap(program);
        fiber->state = FINISHED;
        swapcontext(&fiber->context, &scheduler);
    }
}

/* A fiber's memory is its stack, then the fiber itself, then its scratch. */
static Fiber *take_fiber(Worker *worker) {
    if (spare.count) return spare.items[--spare.count];
    if (fibers.count * (program_bytes() + USUAL_STACK_BYTES) > MAX_FIBER_BYTES) stop(OUT_OF_MEMORY);
    char *memory = reserve(fiber_bytes);
    Fiber *fiber = *PUSH(fibers) = (Fiber *)(memory + STACK_BYTES);
    fiber->program.worker = worker;
    fiber->program.touched = &fiber->touched;
    lay_out(&fiber->program, memory + fiber_bytes - program_bytes());
    make_fiber(&fiber->context, memory, fiber_main);
    return fiber;
}

/* Let a fiber run, and say whether it has more to do. */
static bool resume(Fiber *fiber) {
    if (status != DONE) stop(status);
    running = fiber;
    fiber->program.epoch = epoch;
    swapcontext(&scheduler, &fiber->context);
    epoch = fiber->program.epoch;
    if (fiber->state != FINISHED) return true;
    *PUSH(spare) = fiber;
    made_progress(fiber->program.worker);
    return false;
}

/* Resume each waiting fiber that could get further. The order alternates, so that a chain of
 * programs unwinds in one pass whichever way it points. */
static bool sweep(bool time_out) {
    bool moved = false;
    for (i64 low = 0, high = waiting.count - 1; low < high; low++, high--) {
        Fiber *fiber = waiting.items[low];
        waiting.items[low] = waiting.items[high];
        waiting.items[high] = fiber;
    }
    i64 kept = 0;
    for (i64 index = 0; index < waiting.count; index++) {
        Fiber *fiber = waiting.items[index];
        bool due = fiber->state == READY || fiber->program.epoch != epoch ||
                   (time_out && fiber->state == TIMED_WAIT);
        moved |= due;
        if (!due || resume(fiber)) waiting.items[kept++] = fiber;
    }
    waiting.count = kept;
    return moved;
}

/* Resume the waiting fibers while there are many and they make progress. Otherwise programs would
 * start faster than they end, and a scan that looks back would have ever further to look. */
static void catch_up(i64 max_sweeps) {
    for (i64 sweeps = 0, quiet = 0; sweeps < max_sweeps && quiet < QUIET_SWEEPS;) {
        i64 count = waiting.count, before = epoch;
        if (!sweep(false) || waiting.count <= FEW_WAITING) return;
        sweeps = waiting.count < count ? 0 : sweeps + 1;
        quiet = waiting.count < count || epoch != before ? 0 : quiet + 1;
    }
}

/* Whether this many programs fill a GPU that holds some whole number of CTAs on each
 * multiprocessor. */
static bool could_fill_gpu(i64 programs) {
    if (!launch->multiprocessors || launch->chosen) return false;
    i64 each = (programs * launch->cluster_size - 1) / launch->multiprocessors + 1;
    return each <= MAX_RESIDENT &&
           each * launch->multiprocessors / launch->cluster_size == programs;
}

/* Let the waiting programs get as far as they can with no other starting. If they all come to wait
 * for ever, record that, and return true. */
static bool stalls(void) {
    i64 count = waiting.count;
    Fiber *first = NULL;
    catch_up(STALL_SWEEPS);
    if (waiting.count < count) return false;
    FOR_EACH(fiber, waiting) {
        if ((*fiber)->state != WAITING || (*fiber)->program.epoch != epoch) return false;
        if (!first || (*fiber)->program.index < first->program.index) first = *fiber;
    }
    record(&first->program, STALLED, first->site, count, 0, 0, NULL);
    return true;
}

static void report_deadlock(Worker *worker) {
    finish_work(worker, false);
    FOR_EACH(fiber, waiting) record(&(*fiber)->program, DEADLOCK, (*fiber)->site, 0, 0, 0, NULL);
    stop(HUNG);
}

static void run_in_order(Worker *worker) {
    fiber_bytes = STACK_BYTES + (sizeof(Fiber) + 63) / 64 * 64 + program_bytes();
    made_progress(worker);
    for (i64 position = 0, next_sweep = 0, stalled = 0; position < launch->program_count;
         position++) {
        if (waiting.count > stalled && could_fill_gpu(waiting.count) && stalls())
            stalled = waiting.count;
        Fiber *fiber = take_fiber(worker);
        begin_program(&fiber->program, position);
        fiber->program.now = kernel->synchronizes ? event_after(0, 0) : 0;
        if (resume(fiber)) *PUSH(waiting) = fiber;
        if (position >= next_sweep) catch_up(MAX_SWEEPS), next_sweep = position + waiting.count;
    }
    while (waiting.count)
        if (!sweep(false) && !sweep(true)) report_deadlock(worker);
    finish_work(worker, false);
}

static void forget_schedule(void) {
    FOR_EACH(fiber, fibers) {
        forget_touched(&(*fiber)->touched);
        release_stack((char *)*fiber - STACK_BYTES, fiber_bytes);
    }
    RELEASE(fibers);
    RELEASE(waiting);
    RELEASE(spare);
}

static void yield(Program *program, FiberState state, i64 site) {
    if (schedule == IN_TURNS) learn(WAITS);
    Fiber *fiber = (Fiber *)program;
    fiber->state = state;
    fiber->site = site;
    program->fuel -= YIELD_FUEL;
    swapcontext(&fiber->context, &scheduler);
}

/* Sleep until memory changes. Returns false if it never will and the caller may time out. */
static bool wait_for_change(Program *program, i64 site, bool may_time_out) {
    i64 before = program->epoch;
    if (run_other_partition(program) && program->epoch != before) return true;
    if (!launch->ordered) stop(NEEDS_ORDER);
    yield(program, may_time_out ? TIMED_WAIT : WAITING, site);
    return program->epoch != before;
}

/* The end of an iteration of a `while` loop. `epoch_then` and `polls_then` are from its start. */
void tw_back_edge(Program *program, i64 site, i64 state_changed, i64 epoch_then, i64 polls_then) {
    if (!state_changed && program->epoch == epoch_then) wait_for_change(program, site, false);
    else if (launch->ordered && program->polls != polls_then)
        run_other_partition(program), yield(program, READY, site);
}

i64 tw_differs(const char *left, const char *right, i64 bytes) {
    return memcmp(left, right, bytes) != 0;
}

/* A loop has used up its fuel. Past the time limit, every iteration comes here for a short while,
 * and the outermost loop that still iterates is the one that never ends. */
void tw_tick(Program *program, i64 site) {
    if (status != DONE) stop(status);
    finish_work(program->worker, false); /* A race may be why the loop goes on. */
    Watch *watch = &program->worker->watch;
    i64 now = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    if (!watch->since_ns) watch->since_ns = now;
    i64 overdue = now - watch->since_ns - launch->limit_ns;
    /* If it hangs, later programs must not have started. */
    if (schedule == IN_TURNS && now - watch->since_ns >= launch->limit_ns / 8) learn(WAITS);
    if (overdue < 0) {
        bool polls = program->polls_at_tick >= 0 && program->polls != program->polls_at_tick;
        program->fuel = FUEL, program->polls_at_tick = program->polls;
        if (launch->ordered && polls) yield(program, READY, site);
        return;
    }
    if (watch->blamed < 0 || kernel->sites[site].depth < kernel->sites[watch->blamed].depth)
        watch->blamed = site;
    if (overdue < MIN(BLAME_NS, launch->limit_ns)) return;
    record(program, TIME_LIMIT, watch->blamed, 0, 0, 0, NULL);
    stop(HUNG);
}
