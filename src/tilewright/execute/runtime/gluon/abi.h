/* The structs that the runtime shares for Gluon kernels. ir/gluon/model.py describes the first
 * three, and their addresses. */

/* It lies at `start` in the program's memory, with `extent` bytes for each CTA. `place` is negative
 * unless the compiler gave some of its addresses to something else too. */
typedef struct {
    i64 site, start, extent, rows, row_bytes, place;
} ChipBuffer;

/* `reach` has every bit of an element's address, and `origins` is negative for an idle CTA. */
typedef struct {
    i64 engine, item_bytes, bits, copies, reach, run_bytes, run_bits, leaders, in_order, is_proxied;
    u32 steps[24], run_steps[24];
    i32 origins[16];
} ChipView;

typedef struct {
    i64 action, count, size_bytes, engine;
    u32 targets[16];
} Signal;

/* What a kernel has on the chip. Its buffers follow this header. In a kernel that was widened to
 * float64, addresses are shifted by `spread`, so that each byte has room for an element. */
typedef struct {
    i64 ctas, partitions, barriers, bytes, spread, buffer_count;
} Floorplan;

/* These are the `values` of records. A buffer is given by the site that allocates it. */

/* Two uses that nothing orders. These are the earlier one's `engine`, `partition` and `cta`.
 *
 * If it belongs to a group, `wait` is the latest wait for those since it was issued, and `later`
 * counts the groups that followed it by then. Otherwise it ends with a `phase` of a barrier, which
 * was last waited for at `wait`. What is absent is negative. */
typedef struct {
    i64 buffer, offset, time, engine, partition, cta, own_cta;
    i64 is_finished; /* As its own partition knows. */
    i64 wait, later, barrier, barrier_offset, phase;
} Conflicting;

/* An mbarrier, as a misuse or an endless wait finds it. A site that it lacks is negative. */
typedef struct {
    i64 buffer, offset, cta, parity, phases, count, pending, expected_bytes, arrived_bytes;
    i64 changed_at, expected_at; /* The sites of its `init` or `invalidate`, and its `expect`. */
    i64 arrived_at, ended; /* The second has a bit for each partition that has ended. */
} BarrierState;
