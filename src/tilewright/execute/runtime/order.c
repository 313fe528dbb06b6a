/* Happens-before between programs, as a graph of events that acquires and releases extend.
 *
 * Vector clocks would cost the square of the number of programs. Here an acquire costs one node,
 * and the graph is searched only when two accesses conflict. Events are numbered as they occur,
 * so a search back from a program goes no further than the event it looks for, and the next
 * search by the same program takes up where it stopped.
 */

typedef struct {
    u32 parents[2], seen;
} Node;

static LIST(Node) nodes;
static LIST(u32) frontier; /* A max-heap of the ancestors whose parents are not yet seen. */
static i64 searcher = -1;
static u32 search;

static u32 event_after(u32 first, u32 second) {
    if (!nodes.count) *PUSH(nodes) = (Node){0};
    if (nodes.count == INT32_MAX) stop(OUT_OF_MEMORY);
    *PUSH(nodes) = (Node){.parents = {first, second}};
    return nodes.count - 1;
}

static void see(u32 node) {
    if (!node || nodes.items[node].seen == search) return;
    nodes.items[node].seen = search;
    u32 *end = PUSH(frontier), *heap = frontier.items;
    i64 at = end - heap;
    for (; at && heap[(at - 1) / 2] < node; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = node;
}

static u32 take_latest(void) {
    u32 *heap = frontier.items, latest = heap[0], moved = heap[--frontier.count];
    i64 at = 0;
    for (i64 child; (child = 2 * at + 1) < frontier.count; at = child) {
        child += child + 1 < frontier.count && heap[child + 1] > heap[child];
        if (heap[child] <= moved) break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return latest;
}

static bool happened_before(u32 earlier, Program *program) {
    if (!kernel->synchronizes) return false;
    if (searcher != program->index) searcher = program->index, search++, frontier.count = 0;
    see(program->now);
    while (nodes.items[earlier].seen != search && frontier.count && frontier.items[0] > earlier) {
        Node node = nodes.items[take_latest()];
        see(node.parents[0]);
        see(node.parents[1]);
    }
    return nodes.items[earlier].seen == search;
}

static void forget_order(void) {
    RELEASE(nodes);
    RELEASE(frontier);
    searcher = -1, search = 0;
}
