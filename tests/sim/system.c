/* The operating system as Launchpad sees it: clocks, threads, processes and logs. */
#include "tests/sim/sim.h"

#include "base/encoding.h"
#include "base/log.h"
#include "base/period.h"

#include <errno.h>
#include <malloc.h>
#include <pwd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define WINDOW_CYCLE (50 * SECOND)
#define WINDOW_LENGTH (30 * SECOND)

WRAP(pthread_create);
WRAP(pthread_setname_np);
WRAP(pthread_cond_signal);
WRAP(pthread_cond_clockwait);
WRAP(getpid);
WRAP(getpwuid);
WRAP(gethostname);
WRAP(malloc_trim);
WRAP(sd_notify);
WRAP(sd_notifyf);

Millis wall_now(void) {
    return world.now + (world.current && here() ? here()->skew : 0);
}

Millis monotonic_now(void) {
    return world.now;
}

void sleep_for(Millis duration) {
    task_sleep(duration);
}

/* Calendars have tests of their own. */
Millis schedule_opens(const Config *config, Millis now) {
    bool open = !world.scenario.windows || now % WINDOW_CYCLE < WINDOW_LENGTH || !is_stormy();
    return open ? now : now - now % WINDOW_CYCLE + WINDOW_CYCLE;
}

char *random_hex(size_t bytes) {
    char *text = xcalloc(2 * bytes + 1, 1);
    for (size_t i = 0; i < 2 * bytes; i++)
        text[i] = "0123456789abcdef"[below(16)];
    return text;
}

typedef struct {
    void *(*run)(void *context);
    void *context;
} Thread;

static void run_thread(Task *task) {
    const Thread *thread = task->data;
    thread->run(thread->context);
}

int fake_pthread_create(pthread_t *id, const pthread_attr_t *how, void *(*run)(void *), void *context) {
    Thread *thread = own_zeroed(sizeof(*thread));
    *thread = (Thread){run, context};
    Task *task = task_start(here(), world.current->name, run_thread, thread);
    task->process = world.current->process;
    task->ours = true;
    *id = 0;
    return 0;
}

int fake_pthread_setname_np(pthread_t id, const char *name) {
    world.current->name = name;
    return 0;
}

int fake_pthread_cond_signal(pthread_cond_t *condition) {
    task_signal(here(), condition);
    return 0;
}

int fake_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *lock, clockid_t clock,
                                const struct timespec *end) {
    world.current->looked_at = 0;
    pthread_mutex_unlock(lock);
    bool signalled = task_await(condition, end->tv_sec * SECOND + end->tv_nsec / 1000000 - world.now);
    pthread_mutex_lock(lock);
    return signalled ? 0 : ETIMEDOUT;
}

pid_t fake_getpid(void) {
    return world.current->process->id.pid;
}

struct passwd *fake_getpwuid(uid_t uid) {
    static struct passwd user = {.pw_name = "runner"};
    return &user;
}

int fake_gethostname(char *name, size_t size) {
    text_set(name, size, "%s", here() ? here()->cloud.host : "laptop");
    return 0;
}

static Task *find(pid_t pid) {
    Task *task = here() ? here()->tasks : NULL;
    while (task && task->id.pid != pid)
        task = task->next;
    return pid == world.current->id.pid ? world.current : task;
}

ProcessId process_id(pid_t pid) {
    return find(pid) ? find(pid)->id : (ProcessId){0};
}

bool process_read(pid_t pid, Process *process) {
    const Task *task = find(pid);
    if (task)
        *process = (Process){task->id, .group = task->group};
    return task != NULL;
}

bool process_alive(ProcessId id) {
    return id.pid && process_same(process_id(id.pid), id);
}

bool process_gone(ProcessId id) {
    return !process_alive(id);
}

Millis process_start_time(ProcessId id) {
    return id.started + here()->skew;
}

/* The only signal that Launchpad sends here asks a run process to interrupt its run. */
bool process_signal(ProcessId id, int signal) {
    Task *run = process_alive(id) ? find(id.pid) : NULL;
    if (run)
        json_put_flag(run->apply->facts, "interrupted", true);
    return run != NULL;
}

int fake_malloc_trim(size_t pad) {
    return 0;
}

int fake_sd_notify(int unset, const char *state) {
    return 0;
}

int fake_sd_notifyf(int unset, const char *format, ...) {
    return 0;
}

static PRINTF(1, 0) void log_line(const char *format, va_list args) {
    char text[2048];
    if (world.verbose && vsnprintf(text, sizeof(text), format, args) > 0)
        tell(here(), "%s: %s", world.current->name, text);
}

void log_event(int priority, const char *event, const char *field, const char *format, ...) {
    va_list args;
    va_start(args, format);
    log_line(format, args);
    va_end(args);
}

void log_trouble(Error *last, const char *event, const Error *error) {
    if (error)
        log_event(LOG_WARNING, event, NULL, "%s", error->text);
}

void say(const char *format, ...) {
    va_list args;
    va_start(args, format);
    log_line(format, args);
    va_end(args);
}
