/* Read-modify-write operations. A lock on each page makes a whole run atomic at once. */

DEFINE_BITCAST(from_bits, u32, float)
DEFINE_BITCAST(to_bits, float, u32)

INLINE float from_bfloat(u16 bits) { return from_bits((u32)bits << 16); }

INLINE u16 to_bfloat(float value) {
    u32 bits = to_bits(value);
    return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

INLINE float from_half(u16 bits) {
    u32 size = bits & 0x7FFF, sign = (u32)(bits & 0x8000) << 16;
    u32 finite = to_bits(from_bits(size << 13) * 0x1p112f);
    return from_bits(sign | (size >= 0x7C00 ? 0x7F800000 | size << 13 : finite));
}

INLINE u16 to_half(float value) {
    u32 bits = to_bits(value) & 0x7FFFFFFF, sign = to_bits(value) >> 16 & 0x8000;
    u32 normal = (bits - (112u << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    u32 tiny = to_bits(from_bits(bits) + 0.5f) - to_bits(0.5f);
    return value != value ? 0x7FFF : sign | (bits < 113u << 23 ? tiny : MIN(normal, 0x7C00));
}

/* Set each cell to `updated`, an expression of its old value `a` and the element's `b`. */
#define EACH(type, updated) \
    do { \
        typedef type __attribute__((aligned(1), may_alias)) Item; \
        Item *restrict cells = (Item *)run.address; \
        Item *restrict old = (Item *)access->result + run.element; \
        const Item *restrict data = (const Item *)access->data + run.element; \
        for (i64 i = 0; i < run.count; i++) { \
            type a = cells[i], b = data[i * stride]; \
            old[i * stride] = a; \
            cells[i] = (updated); \
        } \
    } while (0)

#define ON_INTEGERS(unsigned_type, signed_type) \
    EACH(unsigned_type, \
         update == ADD    ? a + b \
         : update == AND  ? a & b \
         : update == OR   ? a | b \
         : update == XOR  ? a ^ b \
         : update == SMAX ? ((signed_type)a > (signed_type)b ? a : b) \
         : update == SMIN ? ((signed_type)a < (signed_type)b ? a : b) \
         : update == UMAX ? MAX(a, b) \
         : update == UMIN ? MIN(a, b) \
         : update == CAS && \
                 a != ((const unsigned_type *)access->compare)[run.element + i * stride] \
             ? a \
             : b)

#define ON_FLOATS(a, b) (update == FADD ? (a) + (b) : update == FMAX ? fmax(a, b) : fmin(a, b))

static void update_cells(Access *access, Run run) {
    const i64 update = access->site->update, item = access->site->item_bytes;
    if (update == FADD && item == 4 && run.stride == 1) {
        enum { stride = 1 };
        EACH(float, a + b);
        return;
    }
    const i64 stride = run.stride;
    if (update != FADD && update != FMAX && update != FMIN) {
        if (item == 4) ON_INTEGERS(u32, i32);
        else if (item == 8) ON_INTEGERS(u64, i64);
        else if (item == 2) ON_INTEGERS(u16, int16_t);
        else ON_INTEGERS(u8, int8_t);
    } else if (item == 8) EACH(double, ON_FLOATS(a, b));
    else if (item == 4) EACH(float, ON_FLOATS(a, b));
    else if (access->site->flags & BFLOAT)
        EACH(u16, to_bfloat(ON_FLOATS(from_bfloat(a), from_bfloat(b))));
    else EACH(u16, to_half(ON_FLOATS(from_half(a), from_half(b))));
}

static bool changed_memory(const Access *access, Run run) {
    i64 item = access->site->item_bytes;
    for (i64 index = 0; index < run.count; index++)
        if (memcmp((char *)run.address + index * item,
                   access->result + (run.element + index * run.stride) * item, item))
            return true;
    return false;
}

static void update_run(Access *access, Run run, i64 storage) {
    if (launch->ordered) {
        update_cells(access, run);
        access->program->epoch += changed_memory(access, run);
        return;
    }
    access->program->epoch++;
    for (i64 item = access->site->item_bytes, left = run.count; left; left -= run.count) {
        u64 offset = run.address - storages[storage].address;
        run.count =
            MIN(left, (i64)(PAGE_BYTES - offset % PAGE_BYTES + item - 1) >> __builtin_ctzll(item));
        lock_page(storage, offset);
        update_cells(access, run);
        unlock_page(storage, offset);
        run.address += run.count * item;
        run.element += run.count * run.stride;
    }
}
