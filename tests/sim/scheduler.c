#include "tests/sim/sim.h"

#include <stdio.h>

#define STACK_SIZE (512 * KIB)

World world;
static ucontext_t home;

unsigned below(unsigned limit) {
    world.random = world.random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (unsigned)(world.random >> 33) % limit;
}

void tell(const Machine *machine, const char *format, ...) {
    if (!world.verbose)
        return;
    char text[2048];
    va_list args;
    va_start(args, format);
    text_vset(text, sizeof(text), format, args);
    va_end(args);
    printf("%.12s %3s  %s\n", time_text(world.now).text + strlen("YYYY-MM-DDT"),
           machine ? machine->cloud.id : "-", text);
}

static Millis clock_now(Clock *clock) {
    const Machine *machine = world.current->machine;
    return world.now + (machine ? machine->skew : 0);
}

static void enter(void) {
    world.current->body(world.current);
    world.current->ended = true;
}

Task *task_start(Machine *machine, void (*body)(Task *task)) {
    Task *task = xcalloc(1, sizeof(*task));
    *task = (Task){.machine = machine, .body = body, .wake_at = world.now, .next = world.tasks};
    task->clock.now = clock_now;
    task->state_list = &task->states;
    task->site =
        (Site){&world.config, &task->clock, {"fleet"}, &task->fleet, &task->store, &task->state_list};
    SET_TEXT(task->site.identity.instance, "%s", machine ? machine->cloud.id : "");
    storage_connect(task);
    cloud_connect(task);
    if (machine)
        machine_connect(task);
    task->stack = xrealloc(NULL, STACK_SIZE);
    getcontext(&task->context);
    task->context.uc_stack = (stack_t){.ss_sp = task->stack, .ss_size = STACK_SIZE};
    task->context.uc_link = &home;
    makecontext(&task->context, enter, 0);
    return world.tasks = task;
}

void task_sleep(Millis duration) {
    Task *task = world.current;
    task->wake_at = world.now + duration;
    if (!task->killed)
        swapcontext(&task->context, &home);
}

void task_kill(Task **task) {
    if (*task) {
        (*task)->killed = true;
        (*task)->wake_at = (*task)->paused_until = 0;
    }
    *task = NULL;
}

static Millis due(const Task *task) {
    return MAX(task->wake_at, task->paused_until);
}

void tasks_run(Millis until) {
    while (world.tasks) {
        Task **first = &world.tasks;
        for (Task **each = first; *each; each = &(*each)->next)
            first = due(*each) < due(*first) ? each : first;
        Task *task = world.current = *first;
        if (due(task) > until)
            break;
        world.now = MAX(world.now, due(task));
        swapcontext(&home, &task->context);
        if (!task->ended)
            continue;
        while (*first != task) /* it may have started others */
            first = &(*first)->next;
        *first = task->next;
        free(task->stack);
        free(task);
    }
    world.now = until;
}

static bool strikes(void) {
    return is_stormy() && below(1000) < world.fault_rate;
}

bool travel(Millis down_until, Error *error) {
    Task *task = world.current;
    task_sleep(strikes() ? below(3000) : 1 + below(40));
    if (task->machine && task == task->machine->coordinator && strikes() && one_in(3))
        machine_stop_coordinator(task->machine);
    return !(task->killed || world.now < down_until || strikes()) ||
           FAIL(error, ERROR_UNAVAILABLE, "no way through");
}

bool come_back(Error *error) {
    return travel(0, error) || FAIL(error, ERROR_UNKNOWN, "no reply");
}
