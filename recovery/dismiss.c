/* A person's word that a finding needs nothing more. */
#include "recovery/recovery.h"

#include <unistd.h>

void finding_dismiss(const json_t *finding, const char *reason, json_t *patch) {
    AUTO_JSON json_t *dismissed = json_object();
    json_put_text(json_child(dismissed, json_text(finding, "address")), "reason", reason);
    claim_patch(patch, &(Claim){json_text(finding, "run"), .dismissed = dismissed});
}

static bool dismiss_one(Recovery *recovery, const List *names, const char *name, const char *reason,
                        json_t *patch, Error *error) {
    const json_t *rescue = json_object_get(recovery->rescues, name);
    Claim claim = claim_find(recovery->state.ledger, name);
    bool found = false;
    if (rescue)
        return rescue_settle(recovery, rescue, true, error);
    if (claim.id && claim_judge(&recovery->liveness, &claim).is == HOLDER_ALIVE)
        return FAIL(error, ERROR_REFUSED,
                    "run %s is still going. Wait for it, or end it with: launchpadctl cancel %s", name, name);
    JSON_EACH (finding, claim.id ? recovery->findings : NULL) {
        if (finding_is(finding, "lost") && text_equal(json_text(finding, "run"), name) &&
            !list_has(names, json_text(finding, "address")))
            return FAIL(error, ERROR_REFUSED,
                        "run %s created %s, which can still be imported. Run 'launchpadctl recover' in its "
                        "checkout first, or dismiss that address",
                        name, json_text(finding, "address"));
    }
    if (claim.id) {
        claim_patch(patch, &(Claim){name, .dismissed_whole = true});
        return true;
    }
    JSON_EACH (finding, recovery->findings) {
        if (!text_equal(json_text(finding, "address"), name) &&
            !text_equal(json_text(finding, "target"), name))
            continue;
        finding_dismiss(finding, reason, patch);
        found = true;
    }
    JSON_EACH (repeat, recovery->repeats) {
        if (!text_equal(json_text(repeat, "address"), name))
            continue;
        finding_dismiss(repeat, reason, patch);
        found = true;
    }
    return found || ledger_entry(&recovery->state, "dismissals", name) ||
           FAIL(error, ERROR_USAGE,
                "nothing is open for '%s'. Give --dismiss a name that 'launchpadctl recover' lists, in "
                "single quotes",
                name);
}

bool recovery_dismiss(Recovery *recovery, const List *names, const char *reason, Error *error) {
    AUTO_JSON json_t *patch = json_object();
    AUTO_FREE char *who = user_at_host(getuid());
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (!dismiss_one(recovery, names, name, reason, patch, error))
            return false;
        const json_t *earlier = ledger_entry(&recovery->state, "dismissals", name);
        if (text_equal(json_text(earlier, "reason"), reason) && !json_at(patch, "claims"))
            continue;
        json_t *entry = patch_entry(patch, "dismissals", name);
        json_put_time(entry, "at", wall_now());
        json_put_text(entry, "by", who);
        json_put_text(entry, "reason", reason);
        list_addf(&recovery->done, "dismissed %s", name);
    }
    return ledger_merge(&recovery->state, TAKE(patch), error);
}
