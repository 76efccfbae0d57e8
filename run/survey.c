#include "run/survey.h"

#include "base/config.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/paths.h"

static int64_t count_busy(const char *fleet, bool protect, bool *spare) {
    AUTO_JSON json_t *request = message_new("survey");
    json_put_flag(request, "protect", protect);
    Error error;
    AUTO_JSON json_t *reply = supervisor_ask(request, 3 * MINUTE, &error);
    if (!reply)
        say("cannot tell which instances are busy: %s", error.text);
    bool same = text_equal(fleet, ANY_FLEET) || text_equal_nocase(fleet, json_text(reply, "fleet"));
    *spare = same && json_flag(reply, "spare");
    return reply && same ? json_int(reply, "busy") : BUSY_UNKNOWN;
}

static bool check_with_busy(const json_t *plan, const char *fleet, const List *allowed, bool protect,
                            Verdict *verdict, Error *error) {
    if (!guard_check(plan, fleet, BUSY_UNKNOWN, allowed, verdict, error))
        return false;
    /* With a rule allowed, protection may be all that stands between the apply and this instance. */
    bool overruled = protect && verdict->count && !verdict_refuses(verdict);
    if (!verdict->scales_in && !overruled)
        return true;
    bool spare = false;
    if (!guard_check(plan, fleet, count_busy(fleet, protect, &spare), allowed, verdict, error))
        return false;
    if (spare)
        guard_check_spare(plan, fleet, allowed, verdict);
    return true;
}

static bool size_follows_jobs(const char *fleet) {
    AUTO(config_clear) Config config = {0};
    AUTO_FREE char *own = own_fleet();
    Error ignored;
    return text_equal_nocase(own, fleet) && config_load(&config, CONFIG_PATH, &ignored) && config.capacity.on;
}

bool guard_with_survey(const json_t *plan, const char *fleet, const List *allowed, bool protect,
                       Verdict *verdict, Error *error) {
    if (!check_with_busy(plan, fleet, allowed, protect, verdict, error))
        return false;
    if (size_follows_jobs(fleet))
        guard_check_capacity(plan, fleet, allowed, verdict);
    return true;
}

char *own_fleet(void) {
    Error ignored;
    AUTO_JSON json_t *identity = json_read_file(IDENTITY_PATH, 1, &ignored);
    return xstrdup(text_or(json_text(identity, "fleet"), file_exists(CONFIG_PATH) ? ANY_FLEET : NULL));
}
