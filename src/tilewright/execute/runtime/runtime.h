/* The runtime that compiled kernels call: memory with its checks, scheduling and numerics.
 *
 * library.py compiles abi.h, this file and the .c files as one unit. Functions named tw_* are
 * called from generated code or from Python.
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

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))
#define UNUSED __attribute__((unused))
#define COLD static __attribute__((cold, noinline))
/* Append an item, whose contents are left to the caller, and give its address. */
#define PUSH(list) \
    ((list).count == (list).capacity \
         ? (void)((list).items = grow((list).items, &(list).capacity, sizeof *(list).items)) \
         : (void)0, \
     &(list).items[(list).count++])
#define RELEASE(list) (free((list).items), memset(&(list), 0, sizeof(list)))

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

struct Worker {
    Results results;
    jmp_buf leave;
    char *scratch;
    i64 scratch_bytes, last_record;
    AccessSet touched;
    LIST(char *) undo_chunks;
    i64 undo_bytes;
} __attribute__((aligned(64)));

struct TaintSource {
    i64 stamp, element, buffer, address; /* The stamp is the program's index * 8 + the cause. */
};

/* One storage's shadow memory during a run. */
typedef struct {
    bool finds_races, finds_conflicts, undoable;
    u64 *overlap; /* For overlap.c. */
    u32 *lines; /* For races.c. */
    u32 *pages; /* For undo.c. */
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
static volatile int status;
static __thread Worker *self;

/* The files are compiled in alphabetical order. These are used before they are defined. */
/* launch.c */
static void stop(Status why) __attribute__((noreturn));
static void *need(void *memory);
static void *grow(void *items, i64 *capacity, size_t item_bytes);
/* team.c */
static i64 team_size(i64 wanted);
static void run_team(i64 size, void (*job)(i64 member));
/* records.c */
static Record *record(Program *program, Event event, i64 site, i64 other, i64 variant, i64 element,
                      bool *first);
static void touch(Record *found, Touch where);
static void report_sink(Program *program, i64 site, Sink sink, Taint taint, i64 element, i64 buffer,
                        u64 address);
/* overlap.c */
static void note_overlap(Access *access, Run run, i64 storage);
static void publish_overlap(AccessSet *touched);
static void forget_touched(AccessSet *touched);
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
