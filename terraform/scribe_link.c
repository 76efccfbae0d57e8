#include "terraform/scribe_link.h"

#include "base/encoding.h"
#include "base/log.h"
#include "base/message.h"
#include "terraform/apply_args.h"
#include "terraform/output.h"
#include "terraform/run.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

/* After this the scribe goes on alone. */
#define ENDING_TIMEOUT MINUTE

json_t *scribe_receive(int socket) {
    AUTO_BUF Buf line = {0};
    for (char chunk[4 * KIB]; !text_ends(line.data, "\n");) {
        ssize_t got = recv(socket, chunk, sizeof(chunk), MSG_PEEK);
        const char *end = got > 0 ? memchr(chunk, '\n', (size_t)got) : NULL;
        if (got <= 0 || (got = read(socket, chunk, end ? (size_t)(end - chunk) + 1 : (size_t)got)) <= 0)
            return NULL;
        buf_add(&line, chunk, (size_t)got);
    }
    return json_loads(line.data, 0, NULL);
}

json_t *scribe_order(const Keeper *keeper, const List *words) {
    static const char *const copied[] = {"id", "folder", "job_url", "allow", "merge_output"};
    json_t *order = message_new("open");
    for (size_t i = 0; i < COUNT(copied); i++)
        json_object_set(order, copied[i], json_object_get(keeper->order, copied[i]));
    AUTO_LIST List command = {0};
    list_add(&command, keeper->command.items[1]);
    list_extend(&command, words->items);
    AUTO_FREE char *packed = list_pack(&command);
    json_put_text(order, "command", packed);
    return order;
}

static pid_t spawn(const Keeper *keeper, const int *from) {
    static const int to[] = {STDIN_FILENO, SCRIBE_PLAN_FD, SCRIBE_JSON_FD};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    int moved[COUNT(to)]; /* any of them may sit on a number that another is about to take */
    for (size_t i = 0; i < COUNT(to); i++)
        if ((moved[i] = fcntl(from[i], F_DUPFD_CLOEXEC, SCRIBE_JSON_FD + 1)) >= 0)
            posix_spawn_file_actions_adddup2(&actions, moved[i], to[i]);
    pid_t pid = 0;
    int code = posix_spawn(&pid, keeper->scribe_program, &actions, &attributes,
                           (char *[]){"launchpad-scribe", "--scribe", NULL}, keeper->environment.items);
    for (size_t i = 0; i < COUNT(to); i++)
        close_descriptor(&moved[i]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (code != 0)
        say("warning: cannot run %s, so this run has no journal: %s", keeper->scribe_program, strerror(code));
    return code == 0 ? pid : 0;
}

/* Takes `message`. */
static void tell(Keeper *keeper, json_t *message) {
    if (keeper->scribe >= 0 && !message_send(keeper->scribe, message, 10 * SECOND))
        close_descriptor(&keeper->scribe);
    json_decref(message);
}

void scribe_start(Keeper *keeper, json_t *order, int plan, int plan_json) {
    int pair[2] = {-1, -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0 &&
        (keeper->scribe_pid = spawn(keeper, (int[]){pair[1], plan, plan_json})))
        keeper->scribe = take_descriptor(&pair[0]);
    close_descriptor(&pair[0]);
    close_descriptor(&pair[1]);
    tell(keeper, order);
}

/* Takes `message`. */
static json_t *ask(Keeper *keeper, json_t *message) {
    tell(keeper, message);
    if (keeper->scribe < 0)
        return NULL;
    json_t *reply =
        keeper_await(keeper, keeper->scribe, keeper->scribe_pid, 0) ? scribe_receive(keeper->scribe) : NULL;
    if (!reply) {
        close_descriptor(&keeper->scribe);
        if (!keeper->interrupted)
            say("warning: the check of the state ended early, so this run has no journal");
    }
    return reply;
}

json_t *scribe_ask(Keeper *keeper, const char *op) {
    return ask(keeper, message_new(op));
}

int scribe_plan_step(Keeper *keeper, Launch *step) {
    AUTO_JSON json_t *message = message_new("killed");
    json_put_time(message, "at", wall_now());
    int code = 0;
    pid_t child = keeper_launch(keeper, step, &code);
    json_put_process(message, "process", process_id(child));
    code = child > 0 ? keeper_wait(keeper, child) : code;
    /* With 0 or 1 it has unlocked. */
    if (child > 0 && code > 1)
        json_decref(ask(keeper, TAKE(message)));
    return code;
}

int scribe_step(Keeper *keeper, Launch *step, bool *touched) {
    int64_t from = lseek(STDOUT_FILENO, 0, SEEK_END);
    json_t *message = message_new("started");
    json_put_int(message, "stdout", from);
    json_put_int(message, "stderr", lseek(STDERR_FILENO, 0, SEEK_END));
    json_put_time(message, "at", wall_now());
    int code = 0;
    pid_t child = keeper_launch(keeper, step, &code);
    *touched = child > 0;
    json_put_process(message, "process", process_id(child));
    if (child <= 0) {
        json_decref(message);
        return code;
    }
    tell(keeper, message);
    code = keeper_wait(keeper, child);
    message = message_new("ended");
    json_put_int(message, "code", code);
    tell(keeper, message);
    /* After a success the state is saved, and what is left for the scribe is to tidy up. */
    if (code == 0)
        return code;
    if (keeper->scribe >= 0)
        keeper_await(keeper, keeper->scribe, 0, ENDING_TIMEOUT);
    AUTO_FREE char *path = xasprintf("%s/stdout", json_text(keeper->order, "folder"));
    AUTO_CLOSE int output = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(output_clear) OutputReader reader = {0};
    output_follow(&reader, output, &from);
    *touched = output < 0 || run_output_is_cut(output) || reader.events > 0 ||
               engine_options(step->argv, &keeper->environment).silent;
    return code;
}
