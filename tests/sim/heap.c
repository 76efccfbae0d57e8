/* Memory: where an allocation fails, and where most of a seed's time would otherwise go. */
#include "tests/sim/sim.h"

#include <sys/mman.h>

WRAP(calloc);
WRAP(realloc);
WRAP(reallocarray);
WRAP(free);
WRAP(abort);

static bool is_refused(void) {
    const Task *task = world.current;
    if (!task || !task->ours || world.own_allocations || !is_stormy())
        return false;
    return ++world.allocations == world.scenario.point && world.scenario.fault == FAULT_NO_MEMORY;
}

/* Launchpad answers a lack of memory by aborting. Any other abort is a fault of its own. */
void fake_abort(void) {
    if (!world.current)
        real_abort();
    if (world.scenario.fault != FAULT_NO_MEMORY || world.allocations != world.scenario.point)
        broken(here(), "%s aborts", world.current->name);
    tell(here(), "FAULT: %s is out of memory", world.current->name);
    task_kill(world.current);
    task_check();
    real_abort();
}

#ifdef __SANITIZE_ADDRESS__
void heap_reset(void) {
}

static void *resize(void *memory, size_t size) {
    return real_realloc(memory, size);
}

void fake_free(void *memory) {
    real_free(memory);
}
#else
#define HEAP_SIZE (8192 * MIB)
#define HEADER 16

/* Blocks of a power of two, each with that power before it. */
static char *heap, *top;
static void *free_blocks[48];

void heap_reset(void) {
    if (!heap)
        heap =
            mmap(NULL, HEAP_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    top = heap;
    memset(free_blocks, 0, sizeof(free_blocks));
}

static size_t *power_of(void *memory) {
    return (size_t *)((char *)memory - HEADER);
}

void fake_free(void *memory) {
    if (!memory || (uintptr_t)memory - (uintptr_t)heap >= HEAP_SIZE) {
        if (memory)
            real_free(memory);
        return;
    }
    *(void **)memory = free_blocks[*power_of(memory)];
    free_blocks[*power_of(memory)] = memory;
}

static void *resize(void *memory, size_t size) {
    size_t power = 64 - (size_t)__builtin_clzl((size + HEADER - 1) | 31);
    if (memory && power <= *power_of(memory))
        return memory;
    void *block = free_blocks[power];
    if (block) {
        free_blocks[power] = *(void **)block;
    } else {
        block = top + HEADER;
        top += (size_t)1 << power;
        if (top > heap + HEAP_SIZE)
            return NULL;
        *power_of(block) = power;
    }
    if (memory) {
        memcpy(block, memory, ((size_t)1 << *power_of(memory)) - HEADER);
        fake_free(memory);
    }
    return block;
}
#endif

void *fake_realloc(void *memory, size_t size) {
    return is_refused() ? NULL : resize(memory, size);
}

void *fake_reallocarray(void *memory, size_t count, size_t size) {
    return fake_realloc(memory, count * size);
}

void *fake_calloc(size_t count, size_t size) {
    void *memory = fake_realloc(NULL, count * size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

void *own_zeroed(size_t size) {
    world.own_allocations++;
    void *memory = xcalloc(1, size);
    world.own_allocations--;
    return memory;
}

char *own_copy(const char *text) {
    return text ? memcpy(own_zeroed(strlen(text) + 1), text, strlen(text)) : NULL;
}

void *own_grow(void *array, size_t count, size_t size) {
    world.own_allocations++;
    array = grow_array(array, count, size);
    world.own_allocations--;
    return array;
}
