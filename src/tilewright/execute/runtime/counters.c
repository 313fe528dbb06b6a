/* Counts what a GPU's memory system would see of each access: see counting.py. */

enum { SECTOR_SHIFT = 5, GPU_LINE_SHIFT = 7, GPU_LINE_BYTES = 1 << GPU_LINE_SHIFT };
enum { ALLOCATION_SHIFT = 40, MOST_LANES = 64, MEMO_SLOTS = 1 << 12, WORK_PER_LANE = 4 };
enum { SLICE_LINES = 4 }; /* Atomics on so many adjacent lines queue together, on an H100. */
#define GOLDEN 0x9E3779B97F4A7C15

static Counting *counting;

/* Most accesses of a site differ only by whole lines, and then their requests are alike. */
static struct {
    u64 key;
    RequestCounts counts;
} memo[MEMO_SLOTS];

void tw_begin_counting(Counting *described) {
    counting = described;
    memset(memo, 0, sizeof memo);
}

INLINE u64 mixed(u64 key, u64 value) {
    key = ((key + 1) * GOLDEN + value) * GOLDEN;
    return key ^ key >> 29;
}

/* The place of a program among those that are run. */
static i64 position_of(const Program *program) {
    static i64 last;
    if (!launch->chosen) return program->index;
    if (last < launch->program_count && launch->chosen[last] == program->index) return last;
    i64 low = 0, high = launch->program_count - 1;
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (launch->chosen[middle] < program->index) low = middle + 1;
        else high = middle;
    }
    return last = low;
}

void tw_count_block(Program *program, i64 block) {
    counting->work++;
    if (counting->block_runs)
        counting->block_runs[position_of(program) * kernel->basic_block_count + block]++;
}

/* Where a row would be on a GPU, whose allocations all begin at a line. It is never 0. */
INLINE u64 on_device(const Access *access, Run row) {
    const i64 buffer = access->buffers ? access->buffers[row.element] : access->buffer;
    const i64 storage = buffers[buffer].storage;
    return ((u64)(storage + 1) << ALLOCATION_SHIFT) + (row.address - storages[storage].address);
}

/* Count some active lanes of a request, which share what they fetch. */
static void count_lanes(u64 *lanes, i64 count, i64 bytes, RequestCounts *counts) {
    for (i64 at = 1; at < count; at++) {
        u64 address = lanes[at];
        i64 place = at;
        for (; place && lanes[place - 1] > address; place--) lanes[place] = lanes[place - 1];
        lanes[place] = address;
    }
    i64 distinct = 0;
    for (i64 at = 0; at < count; at++) {
        const u64 changed = at ? lanes[at] ^ lanes[at - 1] : -1ULL;
        distinct += changed != 0;
        counts->sectors += changed >> SECTOR_SHIFT != 0;
        counts->lines += changed >> GPU_LINE_SHIFT != 0;
    }
    counts->lanes += count, counts->addresses += distinct;
    counts->fewest_sectors += (distinct * bytes + (1 << SECTOR_SHIFT) - 1) >> SECTOR_SHIFT;
}

static RequestCounts count_requests(const Access *access, const Rows *rows,
                                    const SiteCounts *site) {
    static LIST(u64) addresses;
    RESERVE(addresses, access->site->numel);
    memset(addresses.items, 0, access->site->numel * sizeof(u64));
    for (i64 at = 0; at < rows->count; at++) {
        const Run row = row_at(rows, at);
        const u64 first = on_device(access, row);
        for (i64 index = 0; index < row.count; index++)
            addresses.items[row.element + index * row.stride] = first + index * rows->step;
    }
    RequestCounts counts = {0};
    const i32 *element = site->elements;
    for (i64 request = 0; request < site->request_count; request++) {
        const i64 before = counts.lanes;
        for (i64 first = 0; first < counting->warp_size; first += site->merging_lanes) {
            u64 lanes[MOST_LANES];
            i64 count = 0;
            for (const i32 *end = element + site->merging_lanes; element < end; element++)
                if (*element >= 0 && addresses.items[*element])
                    lanes[count++] = addresses.items[*element];
            count_lanes(lanes, count, site->lane_bytes, &counts);
        }
        counts.requests += counts.lanes > before;
    }
    counting->work += site->request_count * counting->warp_size * WORK_PER_LANE;
    return counts;
}

/* A log keeps every visit to the lines whose hash is below its limit. When it is full, that is
 * halved. Storages have logs of their own, so that a small one is not crowded out. */
COLD void thin_out(LineLog *log) {
    for (; log->count == LOG_VISITS; log->limit /= 2) {
        log->count = 0;
        for (const LineVisit *visit = log->visits; visit < log->visits + LOG_VISITS; visit++)
            if (visit->line * GOLDEN < log->limit / 2) log->visits[log->count++] = *visit;
    }
}

/* Note the lines of some adjacent bytes. `visit` has all but the line and the sectors. */
INLINE void visit_lines(u64 start, u64 stop, LineVisit visit, SiteCounts *site) {
    const u64 first = start >> SECTOR_SHIFT, last = (stop - 1) >> SECTOR_SHIFT;
    LineLog *log = &counting->logs[(start >> ALLOCATION_SHIFT) % LINE_LOGS];
    site->touched_sectors += last - first + 1;
    site->touched_lines += last / 4 - first / 4 + 1;
    for (visit.line = first / 4; visit.line <= last / 4; visit.line++) {
        const u64 from = MAX(first, visit.line * 4) % 4, to = MIN(last, visit.line * 4 + 3) % 4;
        if (site->heat)
            site->heat[visit.line / SLICE_LINES * GOLDEN / (-1ULL / HEAT_SLOTS + 1)] +=
                to - from + 1;
        if (LIKELY(visit.line * GOLDEN >= log->limit)) continue;
        visit.sectors = (2 << to) - (1 << from);
        log->visits[log->count++] = visit;
        if (log->count == LOG_VISITS) thin_out(log);
    }
}

void tw_count(Program *program, i64 index, Access *access) {
    access->site = &kernel->sites[index];
    const i64 item = access->site->item_bytes, position = position_of(program);
    const Rows rows = active_rows(program, access);
    const i64 step = llabs(rows.step), lines_before = counting->sites[index].touched_lines;
    SiteCounts *site = &counting->sites[index];
    const LineVisit visit = {
        .program = position, .step = counting->steps[position]++, .site = index};
    u64 key = mixed(mixed(mixed(index, rows.step), rows.stride), rows.count), origin = 0;
    for (i64 at = 0; at < rows.count; at++) {
        const Run row = row_at(&rows, at);
        const u64 address = on_device(access, row), last = address + (row.count - 1) * rows.step;
        const u64 start = MIN(address, last), stop = MAX(address, last) + item;
        if (!at) origin = address & -GPU_LINE_BYTES;
        key += mixed(address - origin, (u64)row.element << 32 | row.count);
        site->bytes += row.count * item;
        site->alignments |= rows.step == item ? address | row.count * item : (u64)item;
        if (row.count > 1) site->step = rows.step;
        if (step <= 1 << SECTOR_SHIFT) visit_lines(start, stop, visit, site);
        else
            for (i64 done = 0; done < row.count; done++)
                visit_lines(start + done * step, start + done * step + item, visit, site);
    }
    counting->work += site->touched_lines - lines_before + rows.count + access->site->numel / 64;
    site->runs++;
    program->epoch++;
    if (!site->elements) return;
    typeof(*memo) *known = &memo[key % MEMO_SLOTS];
    if (known->key != key) known->key = key, known->counts = count_requests(access, &rows, site);
    for (size_t at = 0; at < sizeof(RequestCounts) / sizeof(i64); at++)
        ((i64 *)&site->counts)[at] += ((i64 *)&known->counts)[at];
}
