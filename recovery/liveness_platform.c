/* The liveness check in a container. The platform's word that another is gone counts once that one's time to
 * stop has passed on our own clock, with no sign of life. */
#include "recovery/recovery.h"

#include "base/log.h"
#include "providers/platform.h"

#define ASK_GAP (2 * SECOND)

static void ask(Platform *platform, const json_t *container, json_t *answer) {
    Fate fate = {0};
    platform->fate(platform, container, &fate);
    Millis now = monotonic_now();
    bool first = !json_int(answer, "sure_at"),
         stirs = !first && !text_equal(fate.sign, json_text(answer, "sign"));
    if (!fate.gone || first || stirs)
        json_put_int(answer, "sure_at", fate.gone ? now + fate.linger : 0);
    json_put_flag(answer, "dead", fate.gone && now >= json_int(answer, "sure_at"));
    json_put_flag(answer, "stirs", stirs && *fate.sign);
    json_put_flag(answer, "namesake", fate.namesake);
    json_put_text(answer, "sign", fate.sign);
    json_put_text(answer, "evidence", text_defuse(fate.evidence));
    json_put_int(answer, "ask_at", now + ASK_GAP);
}

static bool is_going(const json_t *answer) {
    return json_int(answer, "sure_at") && !json_flag(answer, "dead") && !json_flag(answer, "stirs");
}

static void judge(LivenessCheck *liveness, const json_t *container, bool may_wait, Proof *proof) {
    const char *id = json_text(container, "id");
    if (!id || !text_equal(json_text(container, "scope"), json_text(liveness->machine, "container.scope")))
        return;
    liveness->answers = liveness->answers ? liveness->answers : json_object();
    json_t *answer = json_child(liveness->answers, id);
    if (!json_flag(answer, "dead") && monotonic_now() >= json_int(answer, "ask_at"))
        ask(liveness->platform, container, answer);
    bool waits = may_wait && liveness->patient && !json_flag(answer, "waited") && is_going(answer);
    if (waits)
        say("%s, but may take %s to stop. Waiting for that", json_text(answer, "evidence"),
            duration_rough(json_int(answer, "sure_at") - monotonic_now()).text);
    for (; waits && is_going(answer) && !engine_was_interrupted();
         ask(liveness->platform, container, answer)) {
        json_put_flag(answer, "waited", true);
        sleep_for(MIN(ASK_GAP, MAX(json_int(answer, "sure_at") - monotonic_now(), 0)));
    }
    proof->is = json_flag(answer, "dead") ? HOLDER_DEAD : HOLDER_UNKNOWN;
    proof->namesake = json_flag(answer, "namesake");
    SET_TEXT(proof->evidence, "%s%s", json_text(answer, "evidence"),
             json_flag(answer, "stirs") ? " by the platform's account, but still shows life"
             : is_going(answer)         ? ", but may still be stopping"
                                        : "");
}

void liveness_check_join_platform(LivenessCheck *liveness) {
    Error ignored;
    liveness->platform = platform_name() ? platform_open(&ignored) : NULL;
    if (!liveness->platform)
        return;
    json_t *container = liveness->platform->container(liveness->platform);
    /* A merge into an earlier claim must leave none of that one's. */
    if (!json_at(container, "scope"))
        json_put_text(container, "scope", NULL);
    json_object_set_new(liveness->machine, "container", container);
    liveness->container = judge;
}
