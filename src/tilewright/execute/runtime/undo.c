/* The undo log: keeps each page as it was before its first write, so that a launch can be run
 * again. */

enum { CHUNK_BYTES = 2 << 20, KEPT_CHUNKS = 16 };
enum { UNSAVED, LOCKED, SAVED };

/* The page's bytes follow this, and then its part of the write map. A chunk ends with bytes = 0. */
typedef struct {
    char *page;
    u8 *flags;
    u64 bytes, flag_count;
} Saved;

/* Take a page's lock, and return the state it had. */
static u32 take(u32 *state) {
    for (int tries = 0;; tries++) {
        u32 before = __atomic_exchange_n(state, LOCKED, __ATOMIC_ACQUIRE);
        if (before != LOCKED) return before;
        if (status != DONE) stop(status);
        if (tries > 200) sched_yield();
    }
}

static u64 saved_bytes(const Saved *saved) {
    return (sizeof *saved + saved->bytes + saved->flag_count + 31) / 32 * 32;
}

static void save_page(Worker *worker, const Storage *storage, u64 offset) {
    Saved saved = {(char *)storage->address + offset, NULL,
                   MIN(PAGE_BYTES, storage->bytes - offset), 0};
    if (storage->written) {
        saved.flags = storage->written + (offset >> storage->written_shift);
        saved.flag_count = ((saved.bytes - 1) >> storage->written_shift) + 1;
    }
    i64 left = CHUNK_BYTES - worker->undo_bytes % CHUNK_BYTES;
    if (saved_bytes(&saved) + sizeof saved > (u64)left) worker->undo_bytes += left;
    if (worker->undo_bytes / CHUNK_BYTES == worker->undo_chunks.count) {
        char *chunk = reserve(CHUNK_BYTES);
        *PUSH(worker->undo_chunks) = chunk;
    }
    char *to = worker->undo_chunks.items[worker->undo_bytes / CHUNK_BYTES] +
               worker->undo_bytes % CHUNK_BYTES;
    memcpy(to, &saved, sizeof saved);
    memcpy(to + sizeof saved, saved.page, saved.bytes);
    if (saved.flags) memcpy(to + sizeof saved + saved.bytes, saved.flags, saved.flag_count);
    ((Saved *)(to + saved_bytes(&saved)))->bytes = 0;
    worker->undo_bytes += saved_bytes(&saved);
}

static void save_pages(Worker *worker, i64 index, u64 offset, u64 bytes) {
    const Storage *storage = &storages[index];
    u32 *states = share(&shadows[index].pages, (storage->bytes / PAGE_BYTES + 1) * sizeof(u32));
    for (u64 page = offset / PAGE_BYTES; page <= (offset + bytes - 1) / PAGE_BYTES; page++) {
        if (__atomic_load_n(&states[page], __ATOMIC_ACQUIRE) == SAVED) continue;
        if (take(&states[page]) == UNSAVED) save_page(worker, storage, page * PAGE_BYTES);
        __atomic_store_n(&states[page], SAVED, __ATOMIC_RELEASE);
    }
}

/* Only a page that has been saved is locked for an atomic. */
static void lock_page(i64 storage, u64 offset) {
    take(&shadows[storage].pages[offset / PAGE_BYTES]);
}

static void unlock_page(i64 storage, u64 offset) {
    __atomic_store_n(&shadows[storage].pages[offset / PAGE_BYTES], SAVED, __ATOMIC_RELEASE);
}

static void end_undo(Worker *worker, bool restore) {
    for (i64 chunk = 0; restore && chunk * CHUNK_BYTES < worker->undo_bytes; chunk++) {
        for (char *at = worker->undo_chunks.items[chunk]; ((Saved *)at)->bytes;
             at += saved_bytes((Saved *)at)) {
            const Saved *saved = (Saved *)at;
            memcpy(saved->page, saved + 1, saved->bytes);
            if (saved->flags)
                memcpy(saved->flags, (char *)(saved + 1) + saved->bytes, saved->flag_count);
        }
    }
    worker->undo_bytes = 0;
    while (worker->undo_chunks.count > KEPT_CHUNKS)
        munmap(worker->undo_chunks.items[--worker->undo_chunks.count], CHUNK_BYTES);
}
