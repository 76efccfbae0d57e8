#include "terraform/scribe_link.h"

#include "base/encoding.h"
#include "base/log.h"
#include "base/message.h"
#include "terraform/apply_args.h"
#include "terraform/output.h"
#include "terraform/run.h"

#include <fcntl.h>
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

/* Takes `message`. */
static void tell(Keeper *keeper, json_t *message) {
    if (keeper->scribe >= 0 && !message_send(keeper->scribe, message, 10 * SECOND))
        close_descriptor(&keeper->scribe);
    json_decref(message);
}

void scribe_start(Keeper *keeper, json_t *order, int plan, int plan_json) {
    Error error;
    keeper->scribe = keeper_spawn(keeper, "scribe", (int[]){plan, plan_json}, &keeper->scribe_pid, &error);
    if (keeper->scribe < 0)
        say("%s", error.text);
    tell(keeper, order);
}

/* Takes `message`. */
static json_t *ask(Keeper *keeper, json_t *message) {
    tell(keeper, message);
    if (keeper->scribe < 0)
        return NULL;
    json_t *reply =
        keeper_await(keeper, keeper->scribe, keeper->scribe_pid, 0) ? scribe_receive(keeper->scribe) : NULL;
    if (!reply)
        close_descriptor(&keeper->scribe);
    return reply;
}

json_t *scribe_ask(Keeper *keeper, const char *op) {
    AUTO_JSON json_t *reply = ask(keeper, message_new(op));
    if (json_is_integer(json_at(reply, "code"))) {
        keeper->credential_lifetime =
            json_flag(reply, "credentials_last") ? 0 : json_int(keeper->order, "credential_lifetime_ms");
        return TAKE(reply);
    }
    if (!keeper->interrupted)
        say("nothing was applied, since the process that checks the state ended without an answer. It may "
            "have run out of memory. Run the same command again");
    return json_pack("{si}", "code", EXIT_FAILED);
}

int scribe_clear_to_start(Keeper *keeper, const char *op, List *environment, char **state) {
    AUTO_JSON json_t *reply = scribe_ask(keeper, op);
    if (json_text(reply, "variable"))
        list_add(environment, json_text(reply, "variable"));
    if (state)
        *state = xstrdup(json_text(reply, "state"));
    return (int)json_int(reply, "code");
}

int scribe_plan_step(Keeper *keeper, Launch *step) {
    bool claims =
        json_text(keeper->order, "platform") != NULL; /* no supervisor watches a container's engines */
    AUTO_JSON json_t *message = message_new(claims ? "planning" : "killed");
    json_put_time(message, "at", wall_now());
    json_put_int(message, "stdout", lseek(STDOUT_FILENO, 0, SEEK_END));
    json_put_int(message, "stderr", lseek(STDERR_FILENO, 0, SEEK_END));
    int code = 0;
    pid_t child = keeper_launch(keeper, step, &code);
    if (child <= 0)
        return code;
    json_put_process(message, "process", process_id(child));
    if (claims)
        tell(keeper, TAKE(message));
    code = keeper_wait(keeper, child);
    if (claims) {
        json_decref(ask(keeper, json_pack("{ss si}", "op", "ended", "code", code)));
    } else if (code != 0) {
        json_put_int(message, "code", code);
        json_decref(ask(keeper, TAKE(message)));
    }
    return code;
}

static void await_scribe(Keeper *keeper) {
    AUTO_JSON json_t *message =
        keeper_await(keeper, keeper->scribe, 0, ENDING_TIMEOUT) ? scribe_receive(keeper->scribe) : NULL;
    if (!text_equal(json_text(message, "op"), "importing") ||
        !keeper_await(keeper, keeper->scribe, keeper->scribe_pid, 0))
        return;
    AUTO_JSON json_t *outcome = scribe_receive(keeper->scribe);
    keeper->imported = text_equal(json_text(outcome, "op"), "imported");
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
    /* After a success the scribe only tidies up. But a container may end with this run. */
    if (keeper->scribe >= 0 && (code != 0 || json_text(keeper->order, "platform")))
        await_scribe(keeper);
    if (code == 0)
        return code;
    AUTO_FREE char *path = xasprintf("%s/stdout", json_text(keeper->order, "folder"));
    AUTO_CLOSE int output = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(output_clear) OutputReader reader = {0};
    output_follow(&reader, output, &from);
    *touched = output < 0 || run_output_is_cut(output) || reader.events > 0 ||
               engine_options(step->argv, &keeper->environment).silent;
    return code;
}
