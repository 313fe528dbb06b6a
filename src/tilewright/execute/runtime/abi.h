/* The structs that the runtime shares with Python and with generated code. abi.py reads each
 * `typedef struct { ... } Name;` here, and defines the enums and constants. */
#include <stdbool.h>
#include <stdint.h>

typedef int64_t i64;
typedef uint64_t u64;
typedef int32_t i32;
typedef uint32_t u32;
typedef uint16_t u16;
typedef uint8_t u8;
typedef u32 Taint; /* See taint_label in abi.py. */
typedef struct AccessSet AccessSet;
typedef struct Chip Chip;
typedef struct Route Route;
typedef struct TaintSource TaintSource;
typedef struct Worker Worker;

#define LIST(type) \
    struct { \
        type *items; \
        i64 count, capacity; \
    }

/* An operation of the kernel that calls the runtime, inside `depth` loops. `follows` has the `bit`
 * of each load that a store's data is computed from element by element. `partition` is 0 but in the
 * workers of a warp-specialized kernel. */
typedef struct {
    i64 action, item_bytes, numel, update;
    u32 ordering, flags;
    i32 depth, partition;
    i64 bit, follows;
} Site;

/* The state of one running program. */
typedef struct {
    i64 fuel; /* Counts down in loops. */
    i64 epoch; /* Grows whenever memory may have changed. */
    i64 polls; /* Counts the reads that could see another program's progress. */
    i64 polls_at_tick; /* When its fuel last ran out, or -1. */
    i64 clock; /* Counts accesses. */
    i64 fenced; /* The clock at the last barrier. */
    i64 *stamps; /* By basic block: the clock when it last ran. */
    AccessSet *touched;
    Worker *worker;
    Route *routes;
    i64 index;
    i32 ids[3], grid[3];
    bool asserted;
    i32 turn;
    u32 now, acquired; /* Events of the happens-before graph. */
    TaintSource *sources; /* By site: the first element of this program that was tainted there. */
    Chip *chip; /* What a Gluon kernel has in shared and tensor memory. */
    i64 cancellable, cancelled; /* The programs after it that it may take over, and that it has. */
} Program;

typedef void Entry(Program *, char *scratch, const i64 *arguments, i64 *visits);

/* A compiled kernel. `entry` runs one program. */
typedef struct {
    Entry *entry;
    const Site *sites;
    i64 scratch_bytes, site_count, counter_count, basic_block_count, tracks_taint, synchronizes;
    i64 cancels; /* Whether its programs try to take over others. */
    i64 program_ns; /* How long one program took in the last launch. */
    /* What runs have shown. Bit `storage % 64` says that one program may touch an element twice, or
     * that two may: see claims.c. `habits` has a bit for each Habit. */
    u64 revisited, contested, habits;
} Kernel;

/* The bytes a pointer may touch: those of [start, start + bytes) that `gaps` leaves, which is
 * NULL or {block bytes, dimensions, then count, stride and reach of each, widest first}. */
typedef struct {
    u64 start, bytes;
    i64 storage;
    const i64 *gaps;
} BufferBounds;

/* An allocation. `written` is its write map, or NULL. */
typedef struct {
    u64 address, bytes;
    i64 uses, granule_shift;
    u8 *written;
    i64 written_shift;
} Storage;

/* A program passed a marker, whose operands lie at `offset` in the trace's data. */
typedef struct {
    i64 program, site, offset;
} Mark;

/* Where the markers of one `program` go, or of all if that is negative: see tracing.py. */
typedef struct {
    i64 program;
    const u8 *wanted; /* By marker. */
    Mark *marks;
    char *data;
    i64 count, max_count, bytes, max_bytes;
} Trace;

/* The next five are for counting.py, which says what the figures mean. */
typedef struct {
    i64 requests, lanes, addresses, sectors, lines, fewest_sectors;
} RequestCounts;

typedef struct {
    const i32 *elements; /* NULL if no thread makes the access. */
    i64 request_count, lane_bytes, merging_lanes;
    i64 *heat; /* For an atomic: the sectors that it touches, by a hash of their place. */
    RequestCounts counts;
    i64 runs, bytes, touched_sectors, touched_lines, alignments, step;
} SiteCounts;

typedef struct {
    u64 line;
    u32 program, step, site, sectors;
} LineVisit;

typedef struct {
    LineVisit *visits;
    i64 count;
    u64 limit;
} LineLog;

typedef struct {
    SiteCounts *sites;
    i64 *steps; /* By program: its accesses so far. */
    i64 *block_runs; /* NULL, or by program and then by basic block. */
    i64 warp_size, work;
    LineLog logs[16];
} Counting;

/* The arguments, the buffers and the storages follow this header in memory. Buffer 0 is empty;
 * those from `first_allocation` on are whole storages, by address. */
typedef struct {
    Kernel *kernel;
    i64 grid_x, grid_y, grid_z;
    const i64 *chosen; /* The programs to run, or NULL for all. */
    i64 threads; /* If negative, a default that may be lowered to the number PyTorch uses. */
    i64 cta_threads; /* A GPU's threads in one program, or 0 to look for no conflicts in a CTA. */
    i64 cluster_size; /* The CTAs of one program. */
    i64 multiprocessors; /* The GPU's, or 0 not to ask how many programs must be resident. */
    i64 program_count, ordered, profile, limit_ns;
    Trace *trace; /* NULL unless the kernel has markers. */
    i64 bare; /* Look for no race and follow no taint. Only the bounds of storages are kept. */
    i64 watches_nans; /* Stop when a NaN is about to be stored. */
    u64 watched; /* The stores to this address are recorded. */
    i64 surveys; /* SURVEYS_ACCESSES and SURVEYS_CHANGES: see survey.c. */
    i64 lists_all; /* Whether every live allocation is among the buffers: see listing.py. */
    i64 argument_count, buffer_count, first_allocation, storage_count;
} Launch;

/* One execution of a memory operation. Element i's value is at `data + i * site->item_bytes`. */
typedef struct {
    const u64 *rows; /* The address of the first element of each row. */
    i64 width, step; /* A row has `width` elements, `step` bytes apart. */
    i64 stride; /* In the tile they are this many elements apart. */
    i32 buffer;
    const i32 *buffers; /* NULL, or each element's own buffer, and then `width` is 1. */
    u8 *mask; /* NULL if every element is active. */
    char *result; /* NULL for a store. A load may point it at the elements in memory. */
    const char *data; /* NULL for a load. */
    /* NULL, or what memory should hold: for a store, what was loaded. For a load, it flags the
     * elements that are used. */
    const char *compare;
    /* With taint on the addresses or the mask, `width` is 1 and there is a mask. */
    const Taint *address_taint, *mask_taint, *data_taint;
    Taint *result_taint;
    /* Generated code sets the fields above, and the runtime those below. */
    Program *program;
    const Site *site;
    i64 index;
    i64 narrowed_to; /* These three are cached by conflicts.c and races.c. */
    u64 number;
    u32 unfenced;
    bool tainted;
    bool inside; /* Some element was in its view. */
    bool overhangs; /* The run being performed is the stray part of a longer one. */
    i64 sink; /* What its data reaches. */
    i64 stray_record; /* The record of its stray elements, counting from 1. */
} Access;

typedef struct {
    i64 program, buffer, address, bytes;
} Touch;

/* All that one worker saw of one event at one site; the details are those of its first element. */
typedef struct {
    i64 event, site, other, variant;
    i64 program, element, buffer, address, count;
    i64 last, strays; /* The highest address, and the Stray flags, of all its elements. */
    i64 moment; /* See trace.c. */
    i64 values[13];
    LIST(Touch) touches;
} Record;

typedef struct {
    i64 program, start, bytes;
} Printed;

/* What one site did. A kernel that tracks taint notes the `end`: how many bytes from the start of
 * its buffer the farthest access reaches. The rest is only for a profile. */
typedef struct {
    i64 elements, active, uncoalesced, end;
} Traffic;

/* The pairs of elements at which two sites of one program overlap. `passed` flags the basic blocks
 * that always ran between them. */
typedef struct {
    i64 first, second, relation, fenced, program, buffer, pair_count;
    i64 *pairs;
    u8 *passed;
    u64 **shifts;
} Conflict;

/* Bytes of a storage. The key is the storage << 32 | the site << 1 | whether they changed. */
typedef struct {
    i64 key, start, stop;
} Reach;

/* A bit for each of the items from the offset `start` on, under the key of a Reach. */
typedef struct {
    i64 key, start, item_bytes;
    u64 bits[32];
} Tally;

/* An address that lies in none of the listed allocations. */
typedef struct {
    u64 value;
} Address;

/* What Python reads of a worker after a run. */
typedef struct {
    LIST(Record) records;
    LIST(Printed) printed;
    LIST(char) text;
    i64 *visits;
    Traffic *traffic;
    LIST(Conflict) conflicts;
    LIST(Tally) tallies;
    u32 *tally_slots; /* A hash table of them. */
    i64 tally_slot_count;
    LIST(Address) unlisted;
    i64 pair_bytes, incomplete;
} Results;

/* A batch of fp32 matrices. The strides count bytes. */
typedef struct {
    const float *data;
    i64 matrix_stride, row_stride, column_stride;
} Factor;

/* out = a @ b for each of the `matrices`, where `out` is contiguous. */
typedef struct {
    Factor a, b;
    float *out;
    i64 matrices, m, n, k;
} Product;
