/* The runtime that compiled kernels call: memory with its checks, scheduling and numerics.
 *
 * library.py compiles abi.h, this file and the .c files, in order, as one unit. Functions named
 * tw_* are called from generated code or from Python.
 */
#include <dlfcn.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define UNUSED __attribute__((unused))
#define APART static __attribute__((noinline)) /* It keeps its callers small. */
#define COLD static __attribute__((cold, noinline))
/* Append an item, whose contents are left to the caller, and give its address. */
#define PUSH(list) \
    ((list).count == (list).capacity \
         ? (void)((list).items = grow((list).items, &(list).capacity, sizeof *(list).items)) \
         : (void)0, \
     &(list).items[(list).count++])
#define RESERVE(list, wanted) \
    while ((list).capacity < (wanted)) \
    (list).items = grow((list).items, &(list).capacity, sizeof *(list).items)
#define RELEASE(list) (free((list).items), memset(&(list), 0, sizeof(list)))
#define FOR_EACH(item, list) \
    for (typeof((list).items) item = (list).items; item < (list).items + (list).count; item++)
/* Define a function that reinterprets the bits of its argument. */
#define DEFINE_BITCAST(name, from, to) \
    INLINE to name(from value) { \
        to result; \
        memcpy(&result, &value, sizeof result); \
        return result; \
    }

typedef u16 __attribute__((aligned(1))) Loose16;
typedef u32 __attribute__((aligned(1))) Loose32;
typedef u64 __attribute__((aligned(1))) Loose64;

#define SITE_MASK ((1 << CAUSE_SHIFT) - 1)
#define TAINT(cause, site) ((Taint)(cause) << CAUSE_SHIFT | (Taint)(SITE_MASK - (site)))
#define CAUSE(taint) ((Cause)((taint) >> CAUSE_SHIFT))
#define ORIGIN(taint) (SITE_MASK - (i64)((taint) & SITE_MASK))

enum { BLOCK_WORDS = 8, WORD_GRANULES = 32, BLOCK_GRANULES = WORD_GRANULES * BLOCK_WORDS };
enum { PAGE_BYTES = 4096, FUEL = 1 << 18, MAX_THREADS = 256 };
/* The bits that one program has set for 256 granules of a storage: see overlap.c. */
typedef struct {
    u64 key, words[BLOCK_WORDS];
    u32 slot, latest, entries, index;
} Block;
/* An entry of a program's access log. `cell` is the one granule of its block that it covers, or
 * SEVERAL. */
typedef struct {
    u64 address;
    i64 time;
    u32 count, element, stride : 23, cell : 9, site, earlier, earlier_alike;
} LogEntry;
enum { SEVERAL = BLOCK_GRANULES };
/* For a block with a long list: its latest entries, by whether they are stores and by cell. */
typedef struct {
    u32 latest[2][SEVERAL + 1];
} Index;

/* What a running program has touched. The hash table `slots` indexes the blocks, and each block
 * heads a list of entries of the log. */
struct AccessSet {
    LIST(Block) blocks;
    u32 *slots;
    u64 slot_count;
    LIST(LogEntry) log;
    LIST(Index) indexes;
    LIST(u32) unfenced;
};

/* One change to memory, or else the head of a run, whose `value` counts the items that follow. */
typedef struct {
    u64 address, value;
} Cell;

/* A worker's queue for each stripe: see queues.c. Updates are all like that of `site`. */
enum { MAX_STRIPES = 64 };
typedef struct {
    Cell *cells;
    const Site *site;
    bool has_runs;
    u32 counts[MAX_STRIPES];
} Queues;

/* A storage's shadow memory for claims.c, and a worker's way to it. */
typedef struct {
    u64 *summaries, *words;
    Queues *queues;
    u64 *touched_summaries;
} Claims;

/* How one site reaches one buffer: see routes.c. An item may start at `room` addresses from `start`
 * on, and at none if the site cannot take this way. A claim has these `halves`, if one is needed.
 * `base` is the address of the storage. */
struct Route {
    i64 buffer;
    u64 start, room, item;
    u64 item_room; /* The same for tw_load_item and tw_store_item, which check less. */
    u64 magnitude, infinity; /* The bits that tell a NaN, or 0 if none is looked for. */
    const i64 *gaps;
    u8 *written;
    u32 *pages;
    u64 halves, pending_start, pending_end;
    u64 stored, counted, most_marked; /* Bytes: see written.c. */
    u64 last_address, last_move; /* Of the first row, to foresee the next access. */
    i64 last_id, id_pitch; /* See foresee_by_id. */
    bool lends, surveys;
    u8 granule_shift, written_shift;
    u64 base;
    i64 storage;
    Claims claims;
    LIST(u64) pending_rows; /* Each is yet to be claimed, for `pending_row_bytes`. */
    u64 pending_row_bytes;
    LIST(Cell) unsurveyed; /* For each row of the last loads, its address and its items so far. */
};

/* The active elements that are left of a row. */
typedef struct {
    u32 element, count;
} Part;

/* Since when no program has ended, and the loop that is to blame: see schedule.c. */
typedef struct {
    i64 since_ns, blamed;
} Watch;

typedef enum { AWAITED, HELD, PASSED } Turn;
typedef enum { KEEPS_TURN = 1, WAITS = 2, GOES_BY_Y = 4, GOES_BY_X = 8 } Habit;

struct Worker {
    Results results;
    jmp_buf leave;
    char *scratch;
    i64 scratch_bytes, last_record;
    Watch watch;
    i64 *unpassed, joined_ns, idle_ns; /* For turns.c. */
    AccessSet touched;
    LIST(Route) routes; /* By site. */
    LIST(u64) addresses; /* These two hold the rows of one access. */
    LIST(Part) parts;
    const Route *id_route; /* With its `last_address`, the latest load of a single item. */
    Queues updates, claims;
    Chip *chips; /* A list of those that its programs have had. */
    LIST(char *) undo_chunks;
    i64 undo_bytes;
} __attribute__((aligned(64)));

struct TaintSource {
    i64 stamp, element, buffer, address; /* The stamp is the program's index * 16 + the cause. */
    i64 moment;
};

/* One storage's shadow memory during a run. */
typedef struct {
    bool finds_races, finds_conflicts, undoable;
    bool in_order; /* It is touched only in the fixed schedule, and races.c looks for its races. */
    bool claims_at_once; /* Claims stand in for both searches. */
    u64 *claims, touched_summaries; /* For claims.c. */
    u64 stored; /* These two are for written.c. */
    bool lacks_flags;
    i64 changer_rank; /* For survey.c: a site, counted from the end. */
    i64 pending; /* For routes.c. */
    u32 *lines; /* For races.c. */
    u32 *pages; /* For undo.c. */
    u64 saved_pages;
    u64 *strayed; /* For bounds.c. */
} Shadow;

/* `count` adjacent items in memory, which are the elements `element`, `element + stride`, ... */
typedef struct {
    u64 address;
    i64 count, element, stride, buffer;
} Run;

static const Launch *launch;
static Kernel *kernel;
static const i64 *arguments;
static const BufferBounds *buffers;
static const Storage *storages;
static Shadow *shadows;
static enum { UNORDERED, IN_TURNS, ON_FIBERS } schedule;
static bool goes_by_y; /* Programs start in order along the second axis of the grid. */
static volatile int status;
static __thread Worker *self;

/* End the run. The other threads notice between programs and inside loops. */
__attribute__((noreturn)) static void stop(Status why) {
    int running = DONE;
    __atomic_compare_exchange_n(&status, &running, why, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    _longjmp(self->leave, 1);
}

/* Have the launch run again, in a way that suits the kernel. */
__attribute__((noreturn)) COLD void learn(Habit habit) {
    __atomic_fetch_or(&kernel->habits, habit, __ATOMIC_RELAXED);
    stop(NEEDS_RERUN);
}

static void *need(void *memory) {
    if (!memory) stop(OUT_OF_MEMORY);
    return memory;
}

static void *grow(void *items, i64 *capacity, size_t item_bytes) {
    i64 larger = MAX(8, *capacity * 2);
    items = need(realloc(items, larger * item_bytes));
    *capacity = larger;
    return items;
}

/* Zeroed pages that cost nothing until they are touched. */
static void *try_to_reserve(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static void *reserve(size_t bytes) { return need(try_to_reserve(bytes)); }

static i64 nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Zeroed memory that the first thread to ask allocates for all. A large block is mapped, so that
 * only what is touched takes time. The line before a block has its size. */
enum { LINE_BYTES = 64, LEAST_MAPPED_BYTES = 64 << 10, MOST_KEPT_BYTES = 8 << 20 };
enum { SPARE_BLOCKS = 8 };

static void *spare_blocks[SPARE_BLOCKS];

INLINE size_t *head_of(void *block) { return (size_t *)((char *)block - LINE_BYTES); }

static void unshare_block(void *block) {
    if (!block) return;
    if (*head_of(block) < LEAST_MAPPED_BYTES) free(head_of(block));
    else munmap(head_of(block), *head_of(block));
}

/* A block that was mostly used is cleared and kept, which costs less than fresh pages. */
static void keep_block(void *block) {
    static u64 turn;
    size_t bytes = *head_of(block);
    if (bytes < LEAST_MAPPED_BYTES || bytes > MOST_KEPT_BYTES) return unshare_block(block);
    void **slot = spare_blocks;
    while (*slot && slot < spare_blocks + SPARE_BLOCKS - 1) slot++;
    if (*slot) unshare_block(*(slot = &spare_blocks[turn++ % SPARE_BLOCKS]));
    *slot = memset(block, 0, bytes - LINE_BYTES);
}

COLD void *share_first(void **slot, size_t bytes) {
    static bool is_locked;
    while (__atomic_test_and_set(&is_locked, __ATOMIC_ACQUIRE)) sched_yield();
    void *block = *slot;
    for (void **spare = spare_blocks; !block && spare < spare_blocks + SPARE_BLOCKS; spare++)
        if (*spare && *head_of(*spare) == bytes) block = *spare, *spare = NULL;
    if (!block) {
        size_t *head = bytes < LEAST_MAPPED_BYTES ? calloc(bytes, 1) : try_to_reserve(bytes);
        if (head) *head = bytes, block = (char *)head + LINE_BYTES;
    }
    __atomic_store_n(slot, block, __ATOMIC_RELEASE);
    __atomic_clear(&is_locked, __ATOMIC_RELEASE);
    return need(block);
}

INLINE void *share(void *slot, size_t bytes) {
    void *known = __atomic_load_n((void **)slot, __ATOMIC_ACQUIRE);
    return known ? known : share_first(slot, bytes + LINE_BYTES);
}
