#include "rollout/rules/conditions.h"

#include "rollout/batch.h"
#include "rollout/queue.h"

#include <strings.h>

#define LONGEST_BLOCK (5 * MINUTE)

bool lacks_slot(const Observation *seen, Reason *why) {
    return !seen->may_list;
}

/* The write also puts a turn where release 0.1 sees it, after that release has given back the first. */
bool queue_due_renewal(const Observation *seen, Reason *why) {
    const Record *record = &seen->record;
    return seen->census_due && record_is_rolling(record) &&
           (queue_is_stale(&record->queue, &seen->config->fleet, seen->now) ||
            (record->turn_count && !json_at(record->document, "turn")));
}

bool is_halted(const Observation *seen, Reason *why) {
    return seen->record.halt.note.at != 0;
}

/* A newer model is tried only where the last one failed, which costs no instance that still works. */
bool halt_stands(const Observation *seen, Reason *why) {
    const Halt *halt = &seen->record.halt;
    bool retries = !halt->spare && text_equal(halt->instance, seen->self_id) &&
                   !text_equal(halt->model, seen->census.view.model);
    /* A spare leaves whatever has halted, but for its own removal. */
    bool leaves = is_retiring(seen) && !text_equal(halt->instance, seen->self_id);
    return !retries && !leaves && because(why, "the rollout is halted");
}

bool not_manual(const Observation *seen, Reason *why) {
    const FleetView *view = &seen->census.view;
    return !view->manual &&
           because(why, "%s", text_or(view->obstacle, "the cloud rolls the fleet by itself")) &&
           (!view->remedy || remedy(why, true, "%s", view->remedy));
}

static bool is_forced(const Observation *seen) {
    return holds_turn(seen) && own_turn(seen)->forced;
}

bool peer_yet_to_answer(const Observation *seen, Reason *why) {
    const FleetView *view = &seen->census.view;
    bool early = seen->now < seen->record.request.at + 2 * seen->config->fleet.poll_interval + 5 * SECOND;
    for (size_t i = 0; early && i < view->count; i++)
        if (!text_equal(view->instances[i].id, seen->self_id) &&
            presence_is_silent(&seen->census.presences[i], seen->record.request.at))
            return because(why, "waiting for instance %s to see the request", view->instances[i].id);
    return false;
}

/* An outdated instance may predate Launchpad, unless it is a successor that a newer model has overtaken. */
static bool should_have_supervisor(const Observation *seen, const Instance *peer) {
    return peer->latest || (seen->replaces && seen->now < peer->created + seen->config->fleet.health_timeout);
}

/* An upgrade ran the new script there, which leaves its runners as they were. */
static bool failed_on_old_disk(const Instance *peer, const Presence *presence) {
    return peer->script_failed && presence->script_failed && presence->outdated;
}

/* `why` may be NULL, here and in is_settling, since a batch has many peers to pass over. */
static bool is_down(const Observation *seen, const Instance *peer, Reason *why) {
    const Presence *presence = census_presence(&seen->census, peer);
    const char *fault = NULL;
    const char *rule = seen->record.batch.limit > 1 ? "a batch needs all the others in service"
                                                    : "only one may be out of service";
    if (peer->leaving)
        return !why || because(why, "the cloud is ending instance %s, and %s", peer->id, rule);
    if (!peer->running)
        fault = "is not running";
    else if (peer->provisioning == PROVISIONING_FAILED && !failed_on_old_disk(peer, presence))
        fault = "failed to provision";
    else if (peer->unhealthy)
        fault = "fails the cloud's health probe";
    else if (presence->present && presence->listening <= 0)
        fault = "has no runner listening";
    else if (presence_is_silent(presence, seen->record.request.at))
        fault = "has a supervisor that does not answer";
    else if (presence->withdrawn && !presence->runners)
        fault = "has no supervisor and no known runner";
    else if (!presence->present && should_have_supervisor(seen, peer))
        fault = "has no supervisor to report its health";
    if (!why)
        return fault;
    return fault && because(why, "instance %s %s, and %s", peer->id, fault, rule) &&
           remedy(why, false,
                  "if it is not just starting: repair it, delete it, or run: sudo launchpadctl rollout "
                  "--instance %s --force",
                  peer->id);
}

/* Its turn accounts for it. So does that of its successor, and a further spare is not counted on. */
static bool is_accounted_for(const Observation *seen, const Turn *unexcused, const Instance *peer) {
    EACH_TURN (turn, &seen->record)
        if (turn != unexcused && turn->shared && text_equal(turn->predecessor, peer->id))
            return true;
    const Turn *turn = record_find_turn(&seen->record, peer->id);
    return text_equal(peer->id, seen->self_id) || (turn && turn != unexcused) ||
           list_has(&seen->excused, peer->id) ||
           (seen->record.spare.more && is_spare_instance(&seen->record, peer));
}

/* Of the other turns: how many lack a successor, and of how many the holder is not in the view. */
static size_t successors_due(const Observation *seen, const Turn *unexcused, size_t *gone) {
    size_t due = 0;
    EACH_TURN (turn, &seen->record) {
        if (turn == unexcused || !turn->awaits_successor || text_equal(turn->instance, seen->self_id))
            continue;
        due += turn_lacks_successor(turn);
        *gone += !fleet_view_find(&seen->census.view, turn->instance);
    }
    return due;
}

typedef bool PeerCheck(const Observation *seen, const Instance *peer, Reason *why);

static bool any_peer(const Observation *seen, const Turn *unexcused, PeerCheck *check, Reason *why) {
    const FleetView *view = &seen->census.view;
    size_t due = successors_due(seen, unexcused, &(size_t){0});
    for (const Instance *peer = view->instances; peer < view->instances + view->count; peer++) {
        if (!check(seen, peer, NULL) || is_accounted_for(seen, unexcused, peer))
            continue;
        if (!due || list_has(&seen->record.earlier_instances, peer->id))
            return check(seen, peer, why);
        due--;
    }
    return false;
}

static bool is_short_or_down(const Observation *seen, const Turn *unexcused, Reason *why) {
    const FleetView *view = &seen->census.view;
    size_t gone = 0;
    if (is_forced(seen))
        return false;
    successors_due(seen, unexcused, &gone);
    if (view->count + gone < view->capacity)
        return because(why, "the fleet has %zu of its %zu instances", view->count, view->capacity) &&
               remedy(why, false, SHORT_FLEET_REMEDY);
    return any_peer(seen, unexcused, is_down, why);
}

static bool is_settling(const Observation *seen, const Instance *peer, Reason *why) {
    return peer->provisioning == PROVISIONING_BUSY && !is_forced(seen) &&
           !list_has(&seen->passing, peer->id) &&
           (!why || because(why, "waiting for the cloud to finish a change to instance %s", peer->id));
}

bool peer_down(const Observation *seen, Reason *why) {
    return is_short_or_down(seen, NULL, why);
}

bool peer_settling(const Observation *seen, Reason *why) {
    return any_peer(seen, NULL, is_settling, why);
}

bool fleet_is_unwell(const Observation *seen, const Turn *unexcused, Reason *why) {
    return is_short_or_down(seen, unexcused, why) || any_peer(seen, unexcused, is_settling, why);
}

static bool from_this_host(const Observation *seen, const StateLock *lock) {
    const char *host = text_after(strrchr(lock->who, '@'), "@");
    size_t length = strcspn(seen->host_name, ".");
    return host && strcspn(host, ".") == length && strncasecmp(host, seen->host_name, length) == 0;
}

static const char *why_it_matters(const Observation *seen, const StateLock *lock) {
    if (state_lock_is_kept(lock->id)) /* no apply runs under it */
        return NULL;
    bool named = *seen->record.fleet_state || seen->fleet_states.count;
    bool manages =
        text_equal(lock->state, seen->record.fleet_state) || list_has(&seen->fleet_states, lock->state);
    if (manages)
        return "that state manages the fleet";
    if (from_this_host(seen, lock))
        return "it was taken from this host";
    if (!*lock->who)
        return "it may have been taken from this host";
    return named ? NULL : "that state may manage the fleet (fleet_key in [state] would tell)";
}

bool lock_in_the_way(const Observation *seen, Reason *why) {
    for (const StateLock *lock = seen->locks.items; lock < seen->locks.items + seen->locks.count; lock++) {
        const char *matter = why_it_matters(seen, lock);
        if (!matter)
            continue;
        SET_TEXT(why->job_url, "%s", seen->local.job_url);
        because(why, "waiting for the lock of %s on %s: %s", text_or(lock->who, "an unknown holder"),
                lock->state, matter);
        return remedy(why, false, "if this lasts, see who holds it with: launchpadctl locks");
    }
    return false;
}

/* With intake closed, the job that would repair a dead lock could never run. */
bool blocked_too_long(const Observation *seen, Reason *why) {
    Millis limit =
        MIN(MAX(seen->config->fleet.patience, 2 * seen->config->fleet.poll_interval), LONGEST_BLOCK);
    return seen->now - seen->drained_since >= limit &&
           (lock_in_the_way(seen, why) || peer_settling(seen, why) || self_settling(seen, why));
}

/* Most changes take a second. After a turn was lost to one, intake is not closed for it again. */
bool still_settling(const Observation *seen, Reason *why) {
    return record_last_mark(&seen->record, "setbacks", seen->self_id) >= seen->record.request.at &&
           (peer_settling(seen, why) || self_settling(seen, why)) &&
           remedy(why, false, "if this lasts, look for %s",
                  seen->replaces ? "a lifecycle hook or Standby that holds it"
                                 : "an extension that hangs there");
}

bool all_supervised_current(const Observation *seen, Reason *why) {
    const Census *census = &seen->census;
    size_t unsupervised = 0, pinned = 0;
    if (seen->record.spare.phase)
        return false;
    for (const Instance *each = census->view.instances; each < census->view.instances + census->view.count;
         each++) {
        bool self = text_equal(each->id, seen->self_id);
        if (!census_outdated(census, each))
            continue;
        if (census_pinned(census, each))
            pinned++;
        else if (self || census_presence(census, each)->present)
            return false;
        else
            unsupervised++;
    }
    if (pinned)
        return because(why, "%zu instance%s left outdated, %zu of them protected by someone else",
                       pinned + unsupervised, plural(pinned + unsupervised), pinned);
    if (unsupervised)
        return because(why, "%zu instance%s with no supervisor left outdated", unsupervised,
                       plural(unsupervised));
    return because(why, "every instance is up to date");
}

bool only_pinned_are_left(const Observation *seen, Reason *why) {
    return seen->record.request.at && self_pinned(seen, &(Reason){0}) && all_supervised_current(seen, why);
}
