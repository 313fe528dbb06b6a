/* The beginning and the end of a Gluon kernel's program, and its other operations that order. */

static Chip *new_chip(Worker *worker, const Floorplan *plan) {
    Chip *chip = need(calloc(1, sizeof(Chip)));
    chip->next = worker->chips, worker->chips = chip;
    chip->plan = plan, chip->buffers = (const ChipBuffer *)(plan + 1);
    chip->agents = plan->partitions * plan->ctas;
    chip->width = chip->agents * LANES + plan->barriers;
    const i64 clocks = chip->agents + 1 + plan->barriers * (KEPT_PHASES + 1);
    chip->clocks = need(malloc(clocks * chip->width * sizeof(u32)));
    chip->barriers = need(calloc(plan->barriers + 1, sizeof(Barrier)));
    chip->partitions = need(calloc(plan->partitions, sizeof(Partition)));
    chip->partition_count = plan->partitions;
    return chip;
}

/* Returns the entry of the partition that is starting, or 0 if the program is. The rest lie in the
 * program's scratch, each with an item for each byte of its buffers, and one more. */
i64 tw_enter(Program *program, const Floorplan *plan, char *scratch, char *data, Taint *taints,
             u64 *starts, u32 *pieces) {
    Chip *chip = program->chip = program->chip ?: new_chip(program->worker, plan);
    const i64 entry = chip->entering;
    chip->entering = 0;
    if (entry) return entry;
    chip->scratch = scratch, chip->data = data, chip->taints = taints, chip->has_labels = false;
    chip->starts = memset(starts, 0, (plan->bytes / 64 + 1) * sizeof *starts);
    chip->piece_at = pieces, chip->origin = program->clock;
    chip->pieces.count = chip->reads.count = chip->free_reads = chip->barrier_count = 0;
    add_piece(chip, 0, (Piece){0});
    memset(chip->clocks, 0, (chip->agents + 1) * chip->width * sizeof(u32));
    for (Partition *each = chip->partitions; each < chip->partitions + plan->partitions; each++)
        for (Groups *groups = each->groups; groups < each->groups + BY_TRANSFER; groups++)
            groups->count = groups->time_at_wait = 0;
    chip->partitions[0].state = RUNNABLE;
    return 0;
}

/* Another CTA may get the shared memory of one that has ended. */
void tw_exit(Program *program, i64 site) {
    Chip *chip = program->chip;
    pool_clocks(program, clock_of(chip, 0));
    Toucher toucher = toucher_for(program, site, 0, 0, BY_THREADS);
    for (const ChipBuffer *each = chip->buffers; each < chip->buffers + chip->plan->buffer_count;
         each++) {
        if (is_tensor_memory(each)) continue;
        FOR_EACH_PIECE(chip, at, each->start, end_of_buffer(chip, each)) {
            check_finished(&toucher, each, at, LEFT_IN_FLIGHT);
        }
    }
}

void tw_order(Program *program, i64 site, i64 action, i64 engine, i64 count) {
    Chip *chip = program->chip;
    switch (action) {
    case ORDER_COMMIT: return commit_group(program, engine);
    case ORDER_WAIT: return wait_for_groups(program, site, engine, count);
    case ORDER_FENCE: return fence_proxies(chip);
    case ORDER_CLUSTER_BARRIER: return pool_clocks(program, clock_of(chip, agent_of(chip, 0)));
    case ORDER_HANDSHAKE: return pool_clocks(program, clock_of(chip, chip->agents));
    case ORDER_JOIN: return join_partitions(program);
    }
}

/* Take over the next program of this one's gang: see run_gangs. */
i64 tw_cancel(Program *program) {
    if (program->cancelled == program->cancellable) return -1;
    return program->index + ++program->cancelled;
}

static void forget_chips(Worker *worker) {
    for (Chip *chip; (chip = worker->chips); free(chip)) {
        worker->chips = chip->next;
        for (i64 at = 0; at < chip->partition_count; at++)
            if (chip->partitions[at].stack) release_stack(chip->partitions[at].stack, STACK_BYTES);
        RELEASE(chip->pieces);
        RELEASE(chip->reads);
        free(chip->clocks), free(chip->barriers), free(chip->partitions);
    }
}
