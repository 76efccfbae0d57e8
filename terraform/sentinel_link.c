#include "terraform/sentinel_link.h"

#include "base/log.h"
#include "base/message.h"
#include "terraform/guard.h"
#include "terraform/scribe_link.h"

#include <unistd.h>

#define TIMEOUT (2 * MINUTE)

static json_t *ask(Keeper *keeper, const char *op) {
    AUTO_JSON json_t *message = message_new(op);
    const char *folder = json_text(keeper->order, "folder");
    AUTO_FREE char *runs = xstrndup(folder, (size_t)(path_name(folder) - folder));
    json_put_text(message, "id", json_text(keeper->order, "id"));
    json_put_text(message, "runs", runs);
    json_put_text(message, "job_url", json_text(keeper->order, "job_url"));
    json_put_process(message, "keeper", process_id(getpid()));
    Error error;
    if (keeper->sentinel < 0)
        keeper->sentinel = keeper_spawn(keeper, "sentinel", (int[]){-1, -1}, &(pid_t){0}, &error);
    if (keeper->sentinel < 0)
        return json_pack("{ss}", "problem", text_defuse(error.text));
    bool answered = message_send(keeper->sentinel, message, 10 * SECOND) &&
                    keeper_await(keeper, keeper->sentinel, 0, TIMEOUT);
    json_t *reply = answered ? scribe_receive(keeper->sentinel) : NULL;
    if (!reply)
        close_descriptor(&keeper->sentinel);
    return reply;
}

int sentinel_start(Keeper *keeper) {
    const char *platform = json_text(keeper->order, "platform");
    if (!platform)
        return 0;
    AUTO_JSON json_t *reply = ask(keeper, "shield");
    keeper->ground = json_at(reply, "ground") ? json_incref(json_at(reply, "ground"))
                                              : json_pack("{ss}", "platform", platform);
    const char *problem = reply ? json_text(reply, "problem") : "the platform did not answer in time";
    if (!problem)
        return 0;
    if (json_lists(json_at(keeper->order, "allow"), RULE_NO_SHIELD)) {
        say("warning: this run has no shield: %s", problem);
        return 0;
    }
    say("refused by rule " RULE_NO_SHIELD ": %s", problem);
    say("nothing was run. See 'launchpadctl doctor', or go ahead regardless with: --allow " RULE_NO_SHIELD);
    return EXIT_REFUSED;
}

void sentinel_stop(Keeper *keeper) {
    if (!keeper->ground)
        return;
    AUTO_JSON json_t *reply = ask(keeper, "lift");
    if (!reply) /* it was killed, so this starts another */
        reply = ask(keeper, "lift");
    if (!reply || json_text(reply, "problem"))
        say("warning: a shield may stay until this container ends, or until 'launchpadctl unprotect': %s",
            text_or(json_text(reply, "problem"), "the platform did not answer in time"));
    json_decref(TAKE(keeper->ground));
}
