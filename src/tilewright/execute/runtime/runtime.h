/* The runtime that compiled kernels call: memory with its checks, scheduling and numerics.
 *
 * The .c files beside this one are compiled as one unit. Functions named tw_* are called from
 * generated code or from Python; the enums and the structs of 64-bit fields mirror abi.py.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE /* Its longjmp refuses to leave a fiber's stack. */
#include <dlfcn.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

typedef int64_t i64;
typedef uint64_t u64;
typedef int32_t i32;
typedef uint32_t u32;
typedef uint16_t u16;
typedef uint8_t u8;

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))
#define COLD static __attribute__((cold, noinline))
#define LIST(type) \
    struct { \
        type *items; \
        i64 count, capacity; \
    }
/* Append an item, whose contents are left to the caller, and give its address. */
#define PUSH(list) \
    ((list).count == (list).capacity \
         ? (void)((list).items = grow((list).items, &(list).capacity, sizeof *(list).items)) \
         : (void)0, \
     &(list).items[(list).count++])
#define RELEASE(list) (free((list).items), memset(&(list), 0, sizeof(list)))

typedef enum { DONE, NEEDS_TRACING, NEEDS_ORDER, HUNG, INTERRUPTED, OUT_OF_MEMORY } Status;
typedef enum { LOAD, STORE, ATOMIC_LOAD, ATOMIC_STORE, ATOMIC_UPDATE, POLL } Action;
typedef enum {
    AND = 1,
    OR,
    XOR,
    ADD,
    FADD,
    SMAX,
    SMIN,
    UMAX,
    UMIN,
    EXCHANGE,
    CAS,
    FMAX,
    FMIN
} Update;
typedef enum {
    ACQUIRES = 1,
    RELEASES = 2,
    VOLATILE = 4,
    COPIES = 8,
    PADS = 16,
    BFLOAT = 32,
    SPREADS = 64
} SiteFlag;
typedef enum { READS = 1, WRITES = 2, UPDATES = 4 } Use;
typedef enum { TO_STORE, TO_ADDRESS, TO_MASK, TO_BRANCH } Sink;
typedef enum { IN_TURN, SAME_STORE, RELEASED } Relation;
typedef enum { DIVISIBILITY, CONTIGUITY, CONSTANCY } Hint;
typedef enum {
    OUTSIDE_STORAGE,
    OUTSIDE_VIEW,
    READ_UNWRITTEN,
    REACHED,
    RACE,
    FAILED,
    FALSE_HINT,
    DEADLOCK,
    TIME_LIMIT,
    DESCRIPTOR,
    FOOTPRINT
} Event;

/* Why a lane's value is suspect, and the site where that began. Of two marks the larger wins:
 * the graver cause, then the earlier site. FAULTED follows from a fault already reported. */
typedef u32 Mark;
typedef enum { NOT_FINITE = 1, PADDING, WRAPPED, DIVIDED, UNWRITTEN, STRAY, FAULTED } Cause;
#define MARK(cause, site) ((Mark)(cause) << 24 | (Mark)(0xFFFFFF - (site)))
#define CAUSE(mark) ((Cause)((mark) >> 24))
#define ORIGIN(mark) (0xFFFFFF - (i64)((mark) & 0xFFFFFF))

/* One operation of the kernel that calls the runtime. `follows` has the `bit` of each load that a
 * store's data is computed from lane by lane. */
typedef struct {
    i64 action, item_bytes, lanes, update, flags, depth, bit, follows;
} Site;

/* The bytes a pointer may touch: those of [start, start + bytes) that `gaps` leaves, which is
 * NULL or {block bytes, dimensions, then count, stride and reach of each, widest first}. */
typedef struct {
    u64 start, bytes;
    i64 storage;
    const i64 *gaps;
} Region;

typedef struct {
    u64 address, bytes;
    i64 uses, granule_shift;
    u8 *written;
    i64 written_shift;
} Storage;

typedef struct Program Program;
typedef void Kernel(Program *, char *scratch, const i64 *arguments, const i32 *ids, i64 *visits);

/* The arguments, the regions and the storages follow this header in memory. Region 0 is empty;
 * those from `first_allocation` on are whole storages, by address. Negative `threads`
 * is a default, which may be lowered to the number that PyTorch uses. */
typedef struct {
    Kernel *kernel;
    i64 scratch_bytes;
    const Site *sites;
    i64 site_count, block_count, stretch_count, traced, synchronizes;
    i64 *program_ns; /* How long a program of this kernel took last time. */
    i64 grid[3];
    const i64 *chosen;
    i64 program_count, threads, ordered, profile, limit_ns;
    i64 program_threads; /* A GPU's threads in one program, or 0 to look for no hazards. */
    i64 argument_count, region_count, first_allocation, storage_count;
} Launch;

typedef struct {
    i64 program, region, address, count;
} Touch;

/* All that one worker saw of one event at one site; the details are those of its first lane. */
typedef struct {
    i64 event, site, other, variant;
    i64 program, lane, region, address, count;
    i64 values[12];
    LIST(Touch) touches;
} Record;

typedef struct {
    i64 program, start, bytes;
} Printed;
typedef struct {
    i64 lanes, active, uncoalesced;
} Traffic;

/* The lanes of two sites that meet. `passed` flags the stretches of code that always ran between.
 */
typedef struct {
    i64 first, second, relation, program, region, pair_count;
    i64 *pairs;
    u8 *passed;
    u64 **shifts;
} Hazard;

/* What Python reads of a worker after a run. */
typedef struct {
    LIST(Record) records;
    LIST(Printed) printed;
    LIST(char) text;
    i64 *visits;
    Traffic *traffic;
    LIST(Hazard) hazards;
    i64 pair_bytes, incomplete;
} Results;

enum { BLOCK_WORDS = 8, WORD_GRANULES = 32, BLOCK_GRANULES = WORD_GRANULES * BLOCK_WORDS };
enum { PAGE_BYTES = 4096, FUEL = 1 << 18, MAX_THREADS = 256 };
typedef struct {
    u64 key, words[BLOCK_WORDS];
    u32 slot, latest, entries, index;
} Block;
/* `cell` is the one granule of its block that it covers, or SEVERAL. */
typedef struct {
    u64 address;
    i64 time;
    u32 count, lane, stride : 23, cell : 9, site, earlier, earlier_alike;
} Logged;
enum { SEVERAL = BLOCK_GRANULES };
/* For a block with a long list: its latest entries, by whether they are stores and by cell. */
typedef struct {
    u32 latest[2][SEVERAL + 1];
} Index;

/* What a running program has touched. The hash table `slots` indexes the blocks, and each block
 * heads a list of entries of the log. */
typedef struct {
    LIST(Block) blocks;
    u32 *slots;
    u64 slot_count;
    LIST(Logged) log;
    LIST(Index) indexes;
    LIST(u32) unfenced;
} Touched;

typedef struct {
    Results results;
    jmp_buf leave;
    char *scratch;
    i64 scratch_bytes, last_record;
    Touched touched;
    LIST(char *) undo_chunks;
    i64 undo_bytes;
} __attribute__((aligned(64))) Worker;

typedef struct {
    i64 program, lane, region, address;
} Source;

struct Program {
    /* Generated code uses the first six fields. */
    i64 fuel; /* Counts down in loops. */
    i64 epoch; /* Grows whenever memory may have changed. */
    i64 polls; /* Counts the reads that could see another program's progress. */
    i64 clock; /* Counts accesses. */
    i64 fenced; /* The clock at the last barrier. */
    i64 *stamps; /* By stretch of code: the clock when it last ran. */
    Touched *touched;
    Worker *worker;
    i64 index;
    i32 ids[6];
    bool asserted;
    u32 now, acquired;
    Source *sources; /* By site: the first lane of this program that was marked there. */
};

/* One storage's state during a run. */
typedef struct {
    bool tracked, watched, undoable; /* For races, for hazards, for a second run. */
    u64 *overlap;
    u32 *lines;
    u32 *pages;
} Shadow;

/* One execution of a memory operation. Lane i's value is at `data + i * site->item_bytes`. */
typedef struct {
    Program *program;
    const Site *site;
    i64 index;
    char *result;
    const char *data, *compare;
    const Mark *data_marks;
    Mark *marks;
    bool marked;
    i64 narrowed_to; /* These three are notes of hazards.c and races.c. */
    u64 number;
    u32 exposure;
} Access;

/* `count` adjacent elements, which belong to lanes `lane`, `lane + stride`, ... */
typedef struct {
    u64 address;
    i64 count, lane, stride, region;
} Run;

static const Launch *launch;
static const i64 *arguments;
static const Region *regions;
static const Storage *storages;
static Shadow *shadows;
static volatile int status;
static __thread Worker *self;

/* launch.c */
static void stop(Status why) __attribute__((noreturn));
static void *need(void *memory);
static void *grow(void *items, i64 *capacity, size_t item_bytes);
static void *reserve(size_t bytes);
static i64 nanoseconds(clockid_t clock);
static void begin_program(Program *program, i64 position);
static i64 program_bytes(void);
static void lay_out(Program *program, char *scratch);
/* team.c */
static i64 team_size(i64 wanted);
static void run_team(i64 size, void (*job)(i64 member));
/* records.c */
static Record *record(Program *program, Event event, i64 site, i64 other, i64 variant, i64 lane,
                      bool *first);
static void touch(Record *found, Touch where);
static void reach(Program *program, i64 site, Sink sink, Mark mark, i64 lane, i64 region,
                  u64 address);
/* overlap.c */
static void note_overlap(Access *access, Run run, i64 storage);
static void publish_overlap(Touched *touched);
static void forget_touched(Touched *touched);
/* races.c and order.c */
static void find_races(Access *access, Run run, i64 storage);
static void forget_races(void);
static u32 event_after(u32 first, u32 second);
static bool happened_before(u32 earlier, Program *program);
static void forget_order(void);
/* undo.c */
static void *share(void *slot, size_t bytes);
static void save_pages(Worker *worker, i64 storage, u64 offset, u64 bytes);
static void lock_page(i64 storage, u64 offset);
static void unlock_page(i64 storage, u64 offset);
static void end_undo(Worker *worker, bool restore);
/* atomics.c */
static void update_run(Access *access, Run run, i64 storage);
/* schedule.c */
static void run_in_order(Worker *worker);
static void forget_schedule(void);
static bool wait_for_change(Program *program, i64 site, bool may_time_out);
static void made_progress(void);
