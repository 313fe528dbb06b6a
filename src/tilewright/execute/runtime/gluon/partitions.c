/* The partitions of a warp-specialized program, as coroutines. One runs until it has to wait.
 *
 * Partition 0 is the program itself. Each other enters the kernel's function again, on a stack of
 * its own, and jumps to its code.
 */

enum { STACK_BYTES = 8 << 20, FRAMES_BYTES = 64 << 10 };

/* ASan keeps its marks on frames that a jump from another stack has abandoned. */
INLINE void forget_frames(char *top) {
#ifdef __SANITIZE_ADDRESS__
    extern void __asan_unpoison_memory_region(const volatile void *, size_t);
    __asan_unpoison_memory_region(top - FRAMES_BYTES, FRAMES_BYTES);
#endif
    (void)top;
}

/* Prepare to run a partition, or a program's fiber, on a stack of its own. */
static void make_fiber(ucontext_t *context, char *stack, void (*start)(void)) {
    forget_frames(stack + STACK_BYTES);
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(context, start, 0);
}

/* Unmap `bytes` that begin with such a stack. The next mapping may get the same addresses. */
static void release_stack(char *stack, i64 bytes) {
    forget_frames(stack + STACK_BYTES);
    munmap(stack, bytes);
}

static __thread Program *starting;

INLINE bool is_in_phase(const Barrier *barrier, i64 parity) {
    return barrier->is_live && !((barrier->phases - barrier->first_phase - parity) & 1);
}

static bool can_run(const Program *program, const Partition *partition) {
    const Chip *chip = program->chip;
    if (partition->state == BLOCKED)
        return program->asserted || !is_in_phase(partition->awaited, partition->parity);
    for (i64 at = 1; partition->state == JOINING && at < chip->partition_count; at++)
        if (chip->partitions[at].state != IDLE) return false;
    return partition->state != IDLE;
}

/* Switch to the next partition that can run. Returns, once it is this one's turn again, whether
 * there was any. */
static bool run_other_partition(Program *program) {
    Chip *chip = program->chip;
    for (i64 step = 1, own = chip ? chip->current : 0; chip && step < chip->partition_count;
         step++) {
        i64 next = (own + step) % chip->partition_count;
        if (!can_run(program, &chip->partitions[next])) continue;
        chip->current = next, starting = program;
        swapcontext(&chip->partitions[own].context, &chip->partitions[next].context);
        return true;
    }
    return false;
}

static void report_barrier(Program *program, Event event, i64 site, i64 variant,
                           const Barrier *barrier, i64 parity) {
    bool first;
    Record *found = record(program, event, site, 0, variant, 0, &first);
    BarrierState state = barrier->state;
    state.parity = parity & 1, state.phases = barrier->phases - barrier->first_phase;
    for (i64 at = 0; at < program->chip->partition_count; at++) {
        PartitionState other = program->chip->partitions[at].state;
        state.ended |= (i64)(other == IDLE || other == JOINING) << at;
    }
    if (first) memcpy(found->values, &state, sizeof state);
}

/* As for any hang, the fixed schedule decides which program is shown. */
__attribute__((noreturn)) COLD void report_blocked(Program *program) {
    if (!launch->ordered) stop(NEEDS_ORDER);
    if (schedule == IN_TURNS) learn(WAITS);
    const Chip *chip = program->chip;
    for (const Partition *each = chip->partitions; each < chip->partitions + chip->partition_count;
         each++)
        if (each->state == BLOCKED)
            report_barrier(program, NEVER_RELEASED, each->site, 0, each->awaited, each->parity);
    stop(HUNG);
}

static void suspend(Program *program, PartitionState state) {
    Partition *own = &program->chip->partitions[program->chip->current];
    for (own->state = state; !can_run(program, own);)
        if (!run_other_partition(program)) report_blocked(program);
    own->state = RUNNABLE;
}

static void partition_main(void) {
    for (Program *program = starting;;) {
        Chip *chip = program->chip;
        chip->entering = chip->partitions[chip->current].entry;
        kernel->entry(program, chip->scratch, arguments, program->worker->results.visits);
        tick(program);
        suspend(program, IDLE);
    }
}

/* Start a partition at an `entry` of the kernel. It knows what its parent does. */
void tw_spawn(Program *program, i64 number, i64 entry) {
    Chip *chip = program->chip;
    Partition *partition = &chip->partitions[number];
    if (!partition->stack)
        make_fiber(&partition->context, partition->stack = reserve(STACK_BYTES), partition_main);
    partition->state = RUNNABLE, partition->entry = entry;
    tick(program);
    program->fenced = program->clock;
    for (i64 cta = 0, ctas = chip->plan->ctas; cta < ctas; cta++)
        merge_clock(chip, clock_of(chip, number * ctas + cta), clock_of(chip, cta));
}

static void join_partitions(Program *program) {
    Chip *chip = program->chip;
    suspend(program, JOINING);
    program->fenced = program->clock;
    for (i64 ctas = chip->plan->ctas, agent = ctas; agent < chip->agents; agent++)
        merge_clock(chip, clock_of(chip, agent % ctas), clock_of(chip, agent));
}
