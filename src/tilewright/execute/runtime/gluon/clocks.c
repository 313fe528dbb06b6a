/* Happens-before within one program of a Gluon kernel, as vector clocks.
 *
 * An agent is one partition in one CTA. It has a timeline for each Engine, whose operations finish
 * in order, and each mbarrier has one, which counts its phases. An agent's clock says how far it
 * knows each timeline to have got. An operation takes effect when it is issued, but nobody knows
 * that until a wait advances a clock. So what is found does not depend on the schedule.
 *
 * Two more timelines say how far an agent's threads and copies are behind a proxy fence.
 *
 * The CTAs of a cluster run in lockstep, as one program with whole tiles, but know different
 * things.
 */

enum { FENCED = BY_TRANSFER, LANES = FENCED + 2, KEPT_GROUPS = 256, KEPT_PHASES = 4 };

/* An access is over once `timeline` reaches `time`, which is 0 if there was none. */
typedef struct {
    u32 site, timeline, time;
} ChipUse;

/* The times at which an engine's groups were committed, and the latest wait for them. */
typedef struct {
    i64 count, wait_site, count_at_wait, time_at_wait;
    u32 times[KEPT_GROUPS];
} Groups;

/* It has completed `phases` since the program began, `first_phase` of them before its `init`.
 * `clocks` has what the arrivals knew, for the current phase and the last few. */
typedef struct {
    bool is_live;
    i64 phases, first_phase, waited_at;
    BarrierState state;
    u32 *clocks;
} Barrier;

typedef enum { IDLE, RUNNABLE, BLOCKED, JOINING } PartitionState;

typedef struct {
    PartitionState state;
    i64 entry, site;
    Barrier *awaited;
    i64 parity;
    ucontext_t context;
    char *stack;
    Groups groups[BY_TRANSFER];
} Partition;

/* Adjacent bytes that have had the same uses: see pieces.c. These indices count from 1. */
typedef struct {
    ChipUse write;
    u32 reads, barrier;
    bool is_written;
} Piece;

typedef struct {
    ChipUse use;
    u32 next;
} Read;

struct Chip {
    Chip *next;
    const Floorplan *plan;
    const ChipBuffer *buffers;
    char *scratch, *data;
    Taint *taints;
    bool has_labels; /* Whether some byte that was written may have a label. */
    bool is_early; /* Whether the current access reads what may still be being written. */
    u64 *starts;
    u32 *piece_at, free_reads;
    LIST(Piece) pieces;
    LIST(Read) reads;
    Barrier *barriers;
    i64 barrier_count, partition_count;
    Partition *partitions;
    i64 current, entering;
    u32 *clocks; /* For each agent, then for handshakes, then for the barriers. */
    i64 agents, width, origin;
};

INLINE i64 agent_of(const Chip *chip, i64 cta) { return chip->current * chip->plan->ctas + cta; }

/* The current partition, in each CTA. */
#define FOR_EACH_OWN_AGENT(chip, agent) \
    for (i64 agent = agent_of(chip, 0); agent < agent_of(chip, (chip)->plan->ctas); agent++)

INLINE u32 *clock_of(const Chip *chip, i64 agent) { return chip->clocks + agent * chip->width; }

INLINE Engine engine_of(const Chip *chip, ChipUse use) {
    return use.timeline < chip->agents * LANES ? use.timeline % LANES : BY_TRANSFER;
}

INLINE u32 timeline_of(const Chip *chip, const Barrier *barrier) {
    return chip->agents * LANES + (barrier - chip->barriers);
}

INLINE bool knows(const u32 *clock, ChipUse use) { return use.time <= clock[use.timeline]; }

static void merge_clock(const Chip *chip, u32 *restrict into, const u32 *restrict from) {
    for (i64 at = 0, width = chip->width; at < width; at++) into[at] = MAX(into[at], from[at]);
}

/* Return the time of a new operation. It shares the count of the accesses to global memory. */
static u32 tick(Program *program) {
    Chip *chip = program->chip;
    u32 now = ++program->clock - chip->origin;
    FOR_EACH_OWN_AGENT(chip, agent) clock_of(chip, agent)[agent * LANES + BY_THREADS] = now;
    return now;
}

static void commit_group(Program *program, Engine engine) {
    Groups *groups = &program->chip->partitions[program->chip->current].groups[engine];
    groups->times[groups->count++ % KEPT_GROUPS] = tick(program);
}

static void wait_for_groups(Program *program, i64 site, Engine engine, i64 left) {
    Chip *chip = program->chip;
    Groups *groups = &chip->partitions[chip->current].groups[engine];
    groups->wait_site = site, groups->count_at_wait = groups->count;
    groups->time_at_wait = tick(program);
    if (groups->count <= left) return;
    u32 time = groups->times[(groups->count - 1 - MIN(left, KEPT_GROUPS - 1)) % KEPT_GROUPS];
    FOR_EACH_OWN_AGENT(chip, agent) {
        u32 *known = &clock_of(chip, agent)[agent * LANES + engine];
        *known = MAX(*known, time);
    }
}

/* A fence covers all that its agent knows of, whoever made it. */
static void fence_proxies(Chip *chip) {
    FOR_EACH_OWN_AGENT(chip, agent) {
        for (i64 other = 0; other < chip->agents; other++) {
            u32 *lanes = clock_of(chip, agent) + other * LANES;
            lanes[FENCED + BY_THREADS] = lanes[BY_THREADS];
            lanes[FENCED + BY_COPY] = lanes[BY_COPY];
        }
    }
}

/* The current partition's agents all learn what any of them knows, and what `shared` does. */
static void pool_clocks(Program *program, u32 *shared) {
    Chip *chip = program->chip;
    tick(program);
    FOR_EACH_OWN_AGENT(chip, agent) {
        if (clock_of(chip, agent) != shared) merge_clock(chip, shared, clock_of(chip, agent));
    }
    FOR_EACH_OWN_AGENT(chip, agent) {
        memmove(clock_of(chip, agent), shared, chip->width * sizeof *shared);
    }
}

/* Say what would have finished an earlier use. */
static Conflicting describe_use(const Chip *chip, ChipUse use) {
    Conflicting found = {.engine = engine_of(chip, use), .wait = -1, .later = -1, .barrier = -1};
    if (found.engine == BY_TRANSFER) {
        const Barrier *barrier = &chip->barriers[use.timeline - chip->agents * LANES];
        found.partition = kernel->sites[use.site].partition, found.cta = barrier->state.cta;
        found.barrier = barrier->state.buffer, found.barrier_offset = barrier->state.offset;
        found.phase = use.time - 1 - barrier->first_phase, found.wait = barrier->waited_at;
        return found;
    }
    i64 agent = use.timeline / LANES;
    found.partition = agent / chip->plan->ctas, found.cta = agent % chip->plan->ctas;
    found.is_finished = knows(clock_of(chip, agent), use);
    const Groups *groups = &chip->partitions[found.partition].groups[found.engine];
    bool was_awaited = groups->time_at_wait > use.time;
    if (was_awaited) found.wait = groups->wait_site;
    for (i64 at = was_awaited ? groups->count_at_wait : groups->count;
         at > MAX(0, groups->count - KEPT_GROUPS) && groups->times[--at % KEPT_GROUPS] >= use.time;)
        found.later++;
    return found;
}

/* `buffer` may be NULL, and `cta` is that of the later use. */
COLD void report_hazard(Program *program, i64 site, Hazard hazard, ChipUse earlier,
                        const ChipBuffer *buffer, i64 address, i64 cta) {
    bool first;
    if (program->asserted || launch->bare) return;
    Record *found = record(program, HAZARD, site, earlier.site, hazard, 0, &first);
    if (!first) return;
    Conflicting details = describe_use(program->chip, earlier);
    details.buffer = buffer ? buffer->site : -1;
    details.offset = buffer ? (address - buffer->start) % buffer->extent : 0;
    details.time = program->clock - program->chip->origin, details.own_cta = cta;
    memcpy(found->values, &details, sizeof details);
}

/* Whether another partition's access to global memory, at a `time` of the program's clock, came
 * before now. */
static bool follows_partition(const Program *program, i64 partition, i64 time) {
    const Chip *chip = program->chip;
    ChipUse use = {0, partition * chip->plan->ctas * LANES + BY_THREADS, time - chip->origin};
    return knows(clock_of(chip, agent_of(chip, 0)), use);
}

/* The result of an asynchronous wgmma has a ticket: its site, and the time of its group. */
u64 tw_ticket(Program *program, i64 site) { return site << 32 | tick(program); }

void tw_landed(Program *program, i64 site, u64 ticket) {
    const i64 agent = agent_of(program->chip, 0);
    ChipUse use = {ticket >> 32, agent * LANES + BY_WGMMA, ticket};
    if (!knows(clock_of(program->chip, agent), use))
        report_hazard(program, site, IN_FLIGHT, use, NULL, 0, 0);
}
