/* Time, chance and threads. */
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks */
#include "tests/sim/sim.h"

#include <sys/mman.h>

#define STACK_SIZE (512 * KIB)
#define STACK_LIMIT 16384
#define TIMER_LIMIT (1 << 20)

typedef struct {
    Millis at;
    uint64_t order;
    Event *event; /* NULL wakes the task that `subject` is */
    void *subject;
    const Machine *machine;
    unsigned stamp; /* the task's alarm, or the machine's boot */
} Timer;

World world;
static Timer timers[TIMER_LIMIT];
static size_t timer_count;
static uint64_t timers_made;
static void *stacks[STACK_LIMIT], *spare_stacks[STACK_LIMIT];
static size_t stack_count, spare_count;
#ifdef __SANITIZE_ADDRESS__
static ucontext_t home;
#else
static jmp_buf home_place;
#endif

unsigned below(Millis limit) {
    world.random = world.random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (unsigned)(world.random >> 33) % (unsigned)MAX(limit, 1);
}

void tell(const Machine *machine, const char *format, ...) {
    if (!world.verbose)
        return;
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    printf("%8.3f %3s  %s\n", (double)(world.now - world.began_at) / SECOND,
           machine ? machine->cloud.id : "-", text);
}

static bool sooner(const Timer *a, const Timer *b) {
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

static void push(Timer timer) {
    if (timer_count == TIMER_LIMIT) {
        broken(NULL, "timers are set without end");
        return;
    }
    timer.order = timers_made++;
    size_t at = timer_count++;
    for (; at && sooner(&timer, &timers[(at - 1) / 2]); at = (at - 1) / 2)
        timers[at] = timers[(at - 1) / 2];
    timers[at] = timer;
}

static Timer pop(void) {
    Timer first = timers[0], last = timers[--timer_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < timer_count; at = child) {
        child += child + 1 < timer_count && sooner(&timers[child + 1], &timers[child]);
        if (!sooner(&timers[child], &last))
            break;
        timers[at] = timers[child];
    }
    timers[at] = last;
    return first;
}

void after(Millis delay, const Machine *machine, Event *event, void *subject) {
    push((Timer){world.now + delay, 0, event, subject, machine, machine ? (unsigned)machine->boot : 0});
}

static void set_alarm(Task *task, Millis at) {
    push((Timer){at, .subject = task, .stamp = ++task->alarm});
}

/* swapcontext costs a system call, but AddressSanitizer follows nothing else. */
static void give_way(Task *task) {
#ifdef __SANITIZE_ADDRESS__
    swapcontext(task->context, &home);
#else
    if (!_setjmp(task->place))
        _longjmp(home_place, 1);
#endif
}

static void enter(void) {
    Task *task = world.current;
    task->body(task);
    task_kill(task);
    task->killed = false;
    give_way(task);
}

static void prepare(Task *task) {
    if (!spare_count)
        spare_stacks[spare_count++] = stacks[stack_count++] =
            mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    task->stack = spare_stacks[--spare_count];
    task->context = own_zeroed(sizeof(ucontext_t));
    getcontext(task->context);
    task->context->uc_stack = (stack_t){.ss_sp = task->stack, .ss_size = STACK_SIZE};
    makecontext(task->context, enter, 0);
}

static void resume(Task *task) {
    bool fresh = !task->begun;
    task->begun = true;
    if (fresh)
        prepare(task);
#ifdef __SANITIZE_ADDRESS__
    swapcontext(&home, task->context);
#else
    if (_setjmp(home_place))
        return;
    if (fresh)
        setcontext(task->context);
    _longjmp(task->place, 1);
#endif
}

Task *task_start(Machine *machine, const char *name, void (*body)(Task *task), void *data) {
    Task *task = own_zeroed(sizeof(*task));
    *task = (Task){name, machine, task, .id = {++world.pids, world.now}, .body = body, .data = data};
    task->group = task->id.pid;
    if (machine) {
        task->next = machine->tasks;
        machine->tasks = task;
    }
    set_alarm(task, world.now);
    return task;
}

void task_check(void) {
    if (world.current && world.current->dead)
        give_way(world.current);
}

void task_sleep(Millis duration) {
    Task *task = world.current;
    task_check();
    if (!task->awaits && timer_count && world.now + duration < timers[0].at) {
        world.now += duration;
        return;
    }
    set_alarm(task, world.now + duration);
    give_way(task);
}

bool task_await(const void *condition, Millis timeout) {
    Task *task = world.current;
    task->awaits = condition;
    task_sleep(MAX(timeout, 1));
    bool signalled = !task->awaits;
    task->awaits = NULL;
    return signalled;
}

void task_wake(Task *task) {
    if (!is_alive(task) || !task->awaits)
        return;
    task->awaits = NULL;
    set_alarm(task, world.now + 1 + below(30));
}

void task_signal(const Machine *machine, const void *condition) {
    for (Task *task = machine->tasks; task; task = task->next)
        if (task->awaits == condition)
            task_wake(task);
}

static void bury(void *subject) {
    Task *task = subject;
    if (task->stack)
        spare_stacks[spare_count++] = TAKE(task->stack);
}

static void mourn(void *task) {
    ((Task *)task)->ended(task);
}

static void end_thread(Task *task) {
    task->dead = task->killed = true;
    task->died_at = world.now;
    after(0, NULL, bury, task);
    if (task->ended)
        after(0, task->machine, mourn, task);
}

void task_kill(Task *task) {
    if (!is_alive(task))
        return;
    if (!task->machine) {
        end_thread(task);
        return;
    }
    for (Task **link = &task->machine->tasks; *link;) {
        if ((*link)->process != task->process) {
            link = &(*link)->next;
            continue;
        }
        end_thread(*link);
        *link = (*link)->next;
    }
}

void scheduler_run(Millis until) {
    while (timer_count && timers[0].at <= until && !world.failed && !world.settled) {
        Timer timer = pop();
        Task *task = timer.event ? NULL : timer.subject;
        world.now = MAX(world.now, timer.at);
        if (timer.event && (!timer.machine || (unsigned)timer.machine->boot == timer.stamp))
            timer.event(timer.subject);
        if (!task || task->dead || task->alarm != timer.stamp)
            continue;
        if (task->process->paused_until > world.now) {
            set_alarm(task, task->process->paused_until);
            continue;
        }
        world.digest = world.digest * 31 + (uint64_t)world.now + (uint64_t)task->id.pid;
        resume(world.current = task);
        world.current = NULL;
    }
}

void scheduler_reset(void) {
    timer_count = 0;
    memcpy(spare_stacks, stacks, stack_count * sizeof(void *));
    spare_count = stack_count;
}
