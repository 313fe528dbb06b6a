/* Shadow memory for shared and tensor memory, and the test of each access against it.
 *
 * Memory is cut into pieces where accesses begin and end, so a whole tile is mostly one piece.
 * `starts` has a bit for the first byte of each, and there `piece_at` has its index. A piece keeps
 * its last write, and the latest read since then on each timeline.
 */

/* One CTA's part of an access. If it `is_sync`, it is an operation on an mbarrier. */
typedef struct {
    Program *program;
    const ChipBuffer *buffer;
    ChipUse use;
    i64 cta, issuer;
    bool writes, in_order, is_proxied, is_sync;
} Toucher;

INLINE const ChipBuffer *buffer_of(const Chip *chip, i64 handle) {
    return &chip->buffers[handle >> BUFFER_SHIFT];
}

INLINE bool is_tensor_memory(const ChipBuffer *buffer) { return buffer->rows > 1; }

/* Each CTA's part of a buffer follows that of the one before. */
INLINE i64 end_of_buffer(const Chip *chip, const ChipBuffer *buffer) {
    return buffer->start + chip->plan->ctas * buffer->extent;
}

INLINE i64 in_cta(i64 address) { return address & ((1 << ADDRESS_BITS) - 1); }

INLINE u32 flips_of(i64 handle) { return (handle & ((1LL << BUFFER_SHIFT) - 1)) >> FLIPS_SHIFT; }

/* Where in the program's memory an address of a view lies. It has the handle's flips already. */
INLINE i64 locate_on_chip(const ChipBuffer *buffer, i64 handle, u32 address) {
    return buffer->start + (address >> ADDRESS_BITS) * buffer->extent + in_cta(handle) +
           in_cta(address);
}

INLINE Piece *piece_at(const Chip *chip, i64 start) {
    return &chip->pieces.items[chip->piece_at[start]];
}

/* The start of the piece after the one at `start`, or `end`, where one must start. */
INLINE i64 next_start(const Chip *chip, i64 start) {
    i64 word = ++start / 64;
    u64 bits = chip->starts[word] & ~0ULL << start % 64;
    while (!bits) bits = chip->starts[++word];
    return word * 64 + __builtin_ctzll(bits);
}

static u32 add_read(Chip *chip, ChipUse use, u32 next) {
    u32 index = chip->free_reads;
    if (index) chip->free_reads = chip->reads.items[index - 1].next;
    else (void)PUSH(chip->reads), index = chip->reads.count;
    chip->reads.items[index - 1] = (Read){use, next};
    return index;
}

static void add_piece(Chip *chip, i64 start, Piece piece) {
    chip->starts[start / 64] |= 1ULL << start % 64;
    chip->piece_at[start] = chip->pieces.count;
    *PUSH(chip->pieces) = piece;
}

/* Make a piece start at an address. */
static void cut_at(Chip *chip, i64 address) {
    i64 word = address / 64;
    u64 bits = chip->starts[word] << (63 - address % 64) >> (63 - address % 64);
    if (bits >> address % 64) return;
    while (!bits) bits = chip->starts[--word];
    Piece piece = *piece_at(chip, word * 64 + 63 - __builtin_clzll(bits));
    u32 reads = piece.reads;
    for (piece.reads = piece.barrier = 0; reads; reads = chip->reads.items[reads - 1].next)
        piece.reads = add_read(chip, chip->reads.items[reads - 1].use, piece.reads);
    add_piece(chip, address, piece);
}

#define FOR_EACH_PIECE(chip, at, start, end) \
    for (i64 at = (cut_at(chip, start), cut_at(chip, end), start); at < (end); \
         at = next_start(chip, at))

static bool is_ordered(const Toucher *later, ChipUse earlier) {
    const Chip *chip = later->program->chip;
    return knows(clock_of(chip, later->issuer), earlier) ||
           (later->in_order && earlier.timeline == later->use.timeline);
}

static void check_order(const Toucher *later, ChipUse earlier, bool has_written, i64 address) {
    Chip *chip = later->program->chip;
    Hazard hazard = !later->writes ? READ_TOO_SOON : has_written ? WRITTEN_TWICE : WRITTEN_TOO_SOON;
    if (is_ordered(later, earlier)) {
        if (!later->is_proxied || engine_of(chip, earlier) > BY_COPY) return;
        ChipUse fenced = {earlier.site, earlier.timeline + FENCED, earlier.time};
        if (knows(clock_of(chip, later->issuer), fenced)) return;
        hazard = UNFENCED;
    } else if (later->is_sync && later->writes) {
        hazard = BARRIER_IN_USE;
    }
    chip->is_early |= hazard == READ_TOO_SOON && !later->is_sync;
    report_hazard(later->program, later->use.site, hazard, earlier, later->buffer, address,
                  later->cta);
}

static void touch_piece(const Toucher *toucher, i64 start) {
    Chip *chip = toucher->program->chip;
    Piece *piece = piece_at(chip, start);
    if (piece->write.time) check_order(toucher, piece->write, true, start);
    if (toucher->writes) {
        for (u32 at = piece->reads, next; at; at = next) {
            Read *read = &chip->reads.items[at - 1];
            check_order(toucher, read->use, false, start);
            next = read->next, read->next = chip->free_reads, chip->free_reads = at;
        }
        piece->write = toucher->use, piece->reads = 0, piece->is_written = true;
        return;
    }
    for (u32 at = piece->reads; at; at = chip->reads.items[at - 1].next) {
        ChipUse *known = &chip->reads.items[at - 1].use;
        if (known->timeline != toucher->use.timeline) continue;
        *known = toucher->use;
        return;
    }
    piece->reads = add_read(chip, toucher->use, piece->reads);
}

/* Report the asynchronous operations on a piece that are not known to be over. */
static void check_finished(const Toucher *toucher, const ChipBuffer *buffer, i64 start,
                           Hazard hazard) {
    const Chip *chip = toucher->program->chip;
    const Piece *piece = piece_at(chip, start);
    if (piece->barrier) return;
    Read write = {piece->write, piece->reads}; /* The write heads the list of reads. */
    for (const Read *each = &write;; each = &chip->reads.items[each->next - 1]) {
        if (engine_of(chip, each->use) != BY_THREADS && !is_ordered(toucher, each->use))
            report_hazard(toucher->program, toucher->use.site, hazard, each->use, buffer, start,
                          toucher->cta);
        if (!each->next) return;
    }
}

/* A buffer dies at its last use in the source, even if an operation on it is still in flight, and
 * the compiler then gives its addresses to another. These are written, in one CTA. */
static void check_reuse(const Toucher *toucher, i64 place, i64 bytes, bool in_tensor_memory) {
    Chip *chip = toucher->program->chip;
    for (const ChipBuffer *other = chip->buffers; other < chip->buffers + chip->plan->buffer_count;
         other++) {
        if (other == toucher->buffer || other->place < 0) continue;
        if (is_tensor_memory(other) != in_tensor_memory) continue;
        i64 first = other->start + toucher->cta * other->extent;
        i64 start = first + MAX(place - other->place, 0);
        i64 end = first + MIN(place + bytes - other->place, other->extent);
        if (start >= end) continue;
        FOR_EACH_PIECE(chip, at, start, end) check_finished(toucher, other, at, REUSED);
    }
}

static Toucher toucher_for(Program *program, i64 site, i64 cta, i64 leaders, Engine engine) {
    const Chip *chip = program->chip;
    const i64 issuer = agent_of(chip, cta & ~leaders);
    ChipUse use = {site, issuer * LANES + engine, program->clock - chip->origin};
    return (Toucher){.program = program, .use = use, .cta = cta, .issuer = issuer};
}

/* Check and record an access to some adjacent bytes. Returns whether they were all written. */
static bool touch_run(const Toucher *toucher, i64 start, i64 bytes) {
    Chip *chip = toucher->program->chip;
    const ChipBuffer *buffer = toucher->buffer;
    bool is_written = true;
    FOR_EACH_PIECE(chip, at, start, start + bytes) {
        const Piece *piece = piece_at(chip, at);
        Barrier *barrier = piece->barrier ? &chip->barriers[piece->barrier - 1] : NULL;
        if (barrier && barrier->is_live && toucher->writes && !toucher->is_sync)
            report_barrier(toucher->program, MISUSE, toucher->use.site, OVERWRITTEN_LIVE, barrier,
                           0);
        is_written &= piece->is_written;
        touch_piece(toucher, at);
    }
    if (toucher->writes && buffer->place >= 0) {
        Toucher there = *toucher;
        there.cta = (start - buffer->start) / buffer->extent;
        i64 place = buffer->place + (start - buffer->start) % buffer->extent;
        check_reuse(&there, place, bytes, is_tensor_memory(buffer));
    }
    return is_written;
}

/* The compiler's own use of shared memory, as for a change of layout or a reduction. */
void tw_scratch(Program *program, i64 site, i64 place, i64 bytes) {
    for (i64 cta = 0; cta < program->chip->plan->ctas && !launch->bare; cta++) {
        Toucher toucher = toucher_for(program, site, cta, 0, BY_THREADS);
        check_reuse(&toucher, place, bytes, false);
    }
}

/* A handle from an index that is out of bounds has that index and its site. */
COLD void report_outside(Program *program, i64 site, i64 handle) {
    bool first;
    if (program->asserted) return;
    i64 view = handle < 0 ? handle >> 32 & INT32_MAX : site;
    Record *found = record(program, OUTSIDE_BUFFER, view, site,
                           handle < 0 ? BY_INDEX : BY_REINTERPRETING, 0, &first);
    if (first) found->values[0] = handle < 0 ? (i32)handle : buffer_of(program->chip, handle)->site;
    program->asserted = true; /* What follows is a consequence. */
}

/* Whether the addresses that have at most the bits of `reach` lie in a handle's buffer. */
static bool is_inside(Program *program, i64 site, i64 handle, i64 reach) {
    bool inside = handle >= 0 && in_cta(handle) + in_cta(reach | flips_of(handle)) <
                                     buffer_of(program->chip, handle)->extent;
    if (!inside) report_outside(program, site, handle);
    return inside;
}
